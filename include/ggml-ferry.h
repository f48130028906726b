// Ferry: ggml's backend layer, allocator and scheduler. Generated from src/abi by cbindgen; do not edit.
//
// A function that ggml's headers declare too has ggml's contract, and is declared again here so that a wrong
// signature fails the build. Only what differs is documented.
//
// - A handle may be NULL only where ggml allows it. Misuse that a function cannot report ends in ggml_abort, with a
//   message that names the cause.
// - A C++ exception from a backend or a callback passes through, and the scheduler stays usable.
// - One object is for one thread at a time. Different objects may be used from different threads at once.

#pragma once

#include "ggml.h"
#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-ferry-vk.h"

// Defined in ggml-backend-impl.h, which only backends include.
struct ggml_backend_buffer_i;

// With MSVC, ggml declares its functions as imports, and a declaration that does not say so reaches the same function.
// ggml-backend-impl.h must then come before this header.
#ifdef _MSC_VER
#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Winconsistent-dllimport"
#else
#pragma warning(push)
#pragma warning(disable : 4273)
#endif
#endif

// Before 0.12 ggml may declare these two without const, so there its own declarations are left to stand alone.
#ifndef GGML_BACKEND_META_MAX_DEVICES
#define ggml_backend_tensor_copy ferry_unchecked_copy
#define ggml_backend_tensor_copy_async ferry_unchecked_copy_async
#endif

// ggml's headers have these two only from 0.27 on.
typedef bool (*ggml_backend_sched_copy_callback)(ggml_backend_t backend, const struct ggml_tensor *src,
                                                 struct ggml_tensor *dst, struct ggml_cgraph *graph, void *user_data);
typedef void (*ggml_backend_sched_realloc_callback)(ggml_backend_sched_t sched, struct ggml_cgraph *graph,
                                                    bool backend_ids_changed, bool graph_size_changed, void *user_data);

// Where a device's memory comes from.
enum ferry_pool {
  // The device is a GPU that does not report its memory.
  FERRY_POOL_UNKNOWN = 0,
  // Memory of its own.
  FERRY_POOL_DEDICATED = 1,
  // Mostly RAM that the firmware set aside for it. What it takes beyond that comes from the shared pool.
  FERRY_POOL_CARVE_OUT = 2,
  // The host's RAM.
  FERRY_POOL_SHARED = 3,
};

// How sure a budget's free bytes are.
enum ferry_certainty {
  FERRY_CERTAINTY_UNKNOWN = 0,
  // Made from a total: what other processes hold is not known.
  FERRY_CERTAINTY_ESTIMATED = 1,
  FERRY_CERTAINTY_MEASURED = 2,
};

enum ferry_race_kind {
  FERRY_RACE_WRITE_AFTER_READ = 0,
  FERRY_RACE_READ_AFTER_WRITE = 1,
  FERRY_RACE_WRITE_AFTER_WRITE = 2,
  FERRY_RACE_FREE_IN_FLIGHT = 3,
  // A graph uid was submitted again with moved addresses.
  FERRY_RACE_STALE_UID = 4,
};

// Whether a device reads host memory where it lies, instead of an uploaded copy.
enum ferry_in_place {
  // Where the backend accepts the buffer type.
  FERRY_IN_PLACE_AUTO = 0,
  // Also on CUDA and ROCm, from the scheduler's own pinned buffers.
  FERRY_IN_PLACE_ON = 1,
  // Inputs and results of CPU splits are always uploaded.
  FERRY_IN_PLACE_OFF = 2,
};

enum ferry_sanitizer_mode {
  FERRY_SANITIZER_OFF = 0,
  // Reports the first race, and aborts.
  FERRY_SANITIZER_ABORT = 1,
  // Reports each race, and goes on.
  FERRY_SANITIZER_CONTINUE = 2,
};

// What a device can take now. Later versions may add fields at the end.
struct ferry_budget {
  enum ferry_pool pool;
  enum ferry_certainty certainty;
  // The bytes that it can still take if nothing else takes any. 0 in an unknown pool.
  size_t free;
  size_t total;
  // The free bytes that `ggml_backend_dev_memory` reports. They leave room for others in a shared pool.
  size_t offered;
  // The bytes in this process's buffers there.
  size_t allocated;
  // The cap from `FERRY_MEMORY_LIMIT`, which `free` and `total` respect, or `SIZE_MAX`.
  size_t limit;
};

// The pool that allocations do not fit. Later versions may add fields at the end.
struct ferry_shortfall {
  // NULL for the host's RAM, which several devices may draw on.
  ggml_backend_dev_t device;
  size_t bytes;
  enum ferry_pool pool;
};

// One side of a race. Later releases may add fields at the end.
struct ferry_race_access {
  // A backend instance, such as "CUDA0" or "CUDA0/2", or a thread, such as "thread 1".
  const char *actor;
  // The time on that actor's own clock.
  uint64_t clock;
  bool writes;
  // The scheduler's split, or -1.
  int64_t split;
  // The node's op; outside a graph, the call, such as "tensor_set"; or what else happened, such as "raw write".
  const char *op;
  // The tensor's name, or "".
  const char *tensor;
  // For a view, the name of the tensor that owns the bytes; otherwise NULL.
  const char *root;
};

// A report. It and all that it points to live until the callback returns. Later releases may add fields at the end.
struct ferry_race {
  enum ferry_race_kind kind;
  // The buffer's name, or "host" for memory in no buffer.
  const char *buffer;
  // Offsets in the buffer; for "host", addresses.
  uint64_t begin;
  uint64_t end;
  const struct ferry_race_access *first;
  const struct ferry_race_access *second;
  const char *missing_edge;
  // The call that would supply the edge.
  const char *remedy;
};

// Runs on the thread that found the race, after the report is printed and before any abort. It may not throw.
typedef void (*ferry_race_callback)(const struct ferry_race *race, void *user_data);

// An environment variable that concerns Ferry. Later versions may add fields at the end.
struct ferry_setting {
  const char *name;
  // The values that it takes, in words. NULL if the name is no setting's, but close to one.
  const char *accepts;
  // NULL if it is not set.
  const char *value;
  // Why it is ignored or may not mean what was intended, or NULL.
  const char *warning;
};

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

bool ggml_op_can_inplace(enum ggml_op op);

struct ggml_tallocr ggml_tallocr_new(ggml_backend_buffer_t buffer);

enum ggml_status ggml_tallocr_alloc(struct ggml_tallocr *talloc, struct ggml_tensor * tensor);

ggml_backend_buffer_t ggml_backend_alloc_ctx_tensors_from_buft(struct ggml_context * ctx,
                                                               ggml_backend_buffer_type_t buft);

size_t ggml_backend_alloc_ctx_tensors_from_buft_size(struct ggml_context * ctx, ggml_backend_buffer_type_t buft);

ggml_backend_buffer_t ggml_backend_alloc_ctx_tensors(struct ggml_context * ctx, ggml_backend_t backend);

ggml_gallocr_t ggml_gallocr_new(ggml_backend_buffer_type_t buft);

ggml_gallocr_t ggml_gallocr_new_n(ggml_backend_buffer_type_t * bufts, int n_bufs);

void ggml_gallocr_free(ggml_gallocr_t galloc);

bool ggml_gallocr_reserve(ggml_gallocr_t galloc, struct ggml_cgraph * graph);

bool ggml_gallocr_reserve_n(ggml_gallocr_t galloc,
                            struct ggml_cgraph * graph,
                            const int *node_buffer_ids,
                            const int *leaf_buffer_ids);

void ggml_gallocr_reserve_n_size(ggml_gallocr_t galloc,
                                 struct ggml_cgraph * graph,
                                 const int *node_buffer_ids,
                                 const int *leaf_buffer_ids,
                                 size_t *sizes);

bool ggml_gallocr_alloc_graph(ggml_gallocr_t galloc, struct ggml_cgraph * graph);

size_t ggml_gallocr_get_buffer_size(ggml_gallocr_t galloc, int buffer_id);

// Keeps the view root of `tensor` from being freed or reused in place, in every graph that is reserved or allocated
// until `ggml_gallocr_clear_pins`.
void ggml_gallocr_pin_tensor(ggml_gallocr_t galloc, struct ggml_tensor * tensor);

// Drops all pins. A graph that is already allocated keeps its addresses.
void ggml_gallocr_clear_pins(ggml_gallocr_t galloc);

ggml_guid_t ggml_backend_guid(ggml_backend_t backend);

const char *ggml_backend_name(ggml_backend_t backend);

void ggml_backend_free(ggml_backend_t backend);

ggml_backend_dev_t ggml_backend_get_device(ggml_backend_t backend);

ggml_backend_buffer_type_t ggml_backend_get_default_buffer_type(ggml_backend_t backend);

ggml_backend_buffer_t ggml_backend_alloc_buffer(ggml_backend_t backend, size_t size);

size_t ggml_backend_get_alignment(ggml_backend_t backend);

size_t ggml_backend_get_max_size(ggml_backend_t backend);

void ggml_backend_synchronize(ggml_backend_t backend);

enum ggml_status ggml_backend_graph_compute(ggml_backend_t backend, struct ggml_cgraph * cgraph);

enum ggml_status ggml_backend_graph_compute_async(ggml_backend_t backend, struct ggml_cgraph * cgraph);

ggml_backend_graph_plan_t ggml_backend_graph_plan_create(ggml_backend_t backend, struct ggml_cgraph * cgraph);

void ggml_backend_graph_plan_free(ggml_backend_t backend, ggml_backend_graph_plan_t plan);

enum ggml_status ggml_backend_graph_plan_compute(ggml_backend_t backend, ggml_backend_graph_plan_t plan);

bool ggml_backend_supports_op(ggml_backend_t backend, const struct ggml_tensor * op);

bool ggml_backend_supports_buft(ggml_backend_t backend, ggml_backend_buffer_type_t buft);

bool ggml_backend_offload_op(ggml_backend_t backend, const struct ggml_tensor * op);

ggml_backend_event_t ggml_backend_event_new(ggml_backend_dev_t device);

void ggml_backend_event_free(ggml_backend_event_t event);

void ggml_backend_event_record(ggml_backend_event_t event, ggml_backend_t backend);

void ggml_backend_event_synchronize(ggml_backend_event_t event);

void ggml_backend_event_wait(ggml_backend_t backend, ggml_backend_event_t event);

// Gives the budget of `device`, or with NULL the host's. `size` is `sizeof *budget`. Returns whether it is known;
// while calls go to stock ggml, none is.
bool ferry_budget_get(ggml_backend_dev_t device, struct ferry_budget *budget, size_t size);

// Whether `n` more allocations fit together: `sizes[i]` bytes on `devices[i]`, where NULL is the host. A device may be
// listed more than once, and RAM counts once for all that share it. Nothing fits an unknown pool.
//
// Unless it is NULL, `shortfall` gets the pool that lacks the most, or zeros. `size` is `sizeof *shortfall`.
bool ferry_budget_fits(const ggml_backend_dev_t *devices,
                       const size_t *sizes,
                       size_t n,
                       struct ferry_shortfall *shortfall,
                       size_t size);

// "dedicated", "carve-out", "shared", or for any other value "unknown".
const char *ferry_budget_pool_name(enum ferry_pool pool);

// "estimated", "measured", or for any other value "unknown".
const char *ferry_budget_certainty_name(enum ferry_certainty certainty);

// Whether Ferry placed `buffer` in managed memory; for a multi-buffer, all of its parts.
bool ferry_buffer_is_managed(ggml_backend_buffer_t buffer);

// The host's address of the buffer's base, if it is a host buffer or Ferry placed it in managed or system memory.
// Otherwise NULL, and also for a multi-buffer: ask about `tensor->buffer`. A tensor lies at this address plus its
// offset from `ggml_backend_buffer_get_base`. A loader may read straight into it while no queued work uses those bytes.
void *ferry_buffer_host_ptr(ggml_backend_buffer_t buffer);

ggml_backend_buffer_t ggml_backend_buffer_init(ggml_backend_buffer_type_t buft,
                                               struct ggml_backend_buffer_i iface,
                                               void *context,
                                               size_t size);

const char *ggml_backend_buffer_name(ggml_backend_buffer_t buffer);

void ggml_backend_buffer_free(ggml_backend_buffer_t buffer);

void *ggml_backend_buffer_get_base(ggml_backend_buffer_t buffer);

size_t ggml_backend_buffer_get_size(ggml_backend_buffer_t buffer);

enum ggml_status ggml_backend_buffer_init_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor * tensor);

size_t ggml_backend_buffer_get_alignment(ggml_backend_buffer_t buffer);

size_t ggml_backend_buffer_get_max_size(ggml_backend_buffer_t buffer);

size_t ggml_backend_buffer_get_alloc_size(ggml_backend_buffer_t buffer, const struct ggml_tensor * tensor);

void ggml_backend_buffer_clear(ggml_backend_buffer_t buffer, uint8_t value);

bool ggml_backend_buffer_is_host(ggml_backend_buffer_t buffer);

void ggml_backend_buffer_set_usage(ggml_backend_buffer_t buffer, enum ggml_backend_buffer_usage usage);

enum ggml_backend_buffer_usage ggml_backend_buffer_get_usage(ggml_backend_buffer_t buffer);

ggml_backend_buffer_type_t ggml_backend_buffer_get_type(ggml_backend_buffer_t buffer);

void ggml_backend_buffer_reset(ggml_backend_buffer_t buffer);

bool ggml_backend_buffer_copy_tensor(const struct ggml_tensor * src, struct ggml_tensor * dst);

ggml_backend_buffer_t ggml_backend_cpu_buffer_from_ptr(void *ptr, size_t size);

ggml_backend_buffer_t ggml_backend_multi_buffer_alloc_buffer(ggml_backend_buffer_t * buffers, size_t n_buffers);

bool ggml_backend_buffer_is_multi_buffer(ggml_backend_buffer_t buffer);

void ggml_backend_multi_buffer_set_usage(ggml_backend_buffer_t buffer, enum ggml_backend_buffer_usage usage);

const char *ggml_backend_buft_name(ggml_backend_buffer_type_t buft);

ggml_backend_buffer_t ggml_backend_buft_alloc_buffer(ggml_backend_buffer_type_t buft, size_t size);

ggml_backend_buffer_t ggml_backend_buft_alloc_buffer_n(ggml_backend_buffer_type_t buft,
                                                       struct ggml_tensor ** tensors,
                                                       int n_tensors);

size_t ggml_backend_buft_get_alignment(ggml_backend_buffer_type_t buft);

size_t ggml_backend_buft_get_max_size(ggml_backend_buffer_type_t buft);

size_t ggml_backend_buft_get_alloc_size(ggml_backend_buffer_type_t buft, const struct ggml_tensor * tensor);

size_t ggml_backend_buft_get_alloc_size_n(ggml_backend_buffer_type_t buft,
                                          struct ggml_tensor ** tensors,
                                          int n_tensors);

bool ggml_backend_buft_is_host(ggml_backend_buffer_type_t buft);

ggml_backend_dev_t ggml_backend_buft_get_device(ggml_backend_buffer_type_t buft);

ggml_backend_buffer_type_t ggml_backend_cpu_buffer_type(void);

bool ggml_op_alloc_size_may_expand(enum ggml_op op);

const char *ggml_backend_dev_name(ggml_backend_dev_t device);

const char *ggml_backend_dev_description(ggml_backend_dev_t device);

void ggml_backend_dev_memory(ggml_backend_dev_t device, size_t *free, size_t *total);

enum ggml_backend_dev_type ggml_backend_dev_type(ggml_backend_dev_t device);

void ggml_backend_dev_get_props(ggml_backend_dev_t device, struct ggml_backend_dev_props *props);

ggml_backend_reg_t ggml_backend_dev_backend_reg(ggml_backend_dev_t device);

ggml_backend_t ggml_backend_dev_init(ggml_backend_dev_t device, const char *params);

ggml_backend_buffer_type_t ggml_backend_dev_buffer_type(ggml_backend_dev_t device);

ggml_backend_buffer_type_t ggml_backend_dev_host_buffer_type(ggml_backend_dev_t device);

ggml_backend_buffer_t ggml_backend_dev_buffer_from_host_ptr(ggml_backend_dev_t device,
                                                            void *ptr,
                                                            size_t size,
                                                            size_t max_tensor_size);

bool ggml_backend_dev_supports_op(ggml_backend_dev_t device, const struct ggml_tensor * op);

bool ggml_backend_dev_supports_buft(ggml_backend_dev_t device, ggml_backend_buffer_type_t buft);

bool ggml_backend_dev_offload_op(ggml_backend_dev_t device, const struct ggml_tensor * op);

const char *ggml_backend_reg_name(ggml_backend_reg_t reg);

size_t ggml_backend_reg_dev_count(ggml_backend_reg_t reg);

ggml_backend_dev_t ggml_backend_reg_dev_get(ggml_backend_reg_t reg, size_t index);

void *ggml_backend_reg_get_proc_address(ggml_backend_reg_t reg, const char *name);

// The name of the layout that the engine's ggml has, such as "0.12". NULL if Ferry does not know the layout, or if the
// process has no ggml yet. The text lives as long as the process.
const char *ferry_engine_layout(void);

// NULL if Ferry does the work of the calls that reach it. Otherwise why not: the layout is unknown, `FERRY_DISABLE` is
// set, the engine was loaded ahead of Ferry, or the process has no ggml yet. The text lives as long as the process.
//
// With such a reason, ggml's functions are stock's, and the `ferry_sched_*` ones do nothing and return 0 or false.
const char *ferry_hand_over_reason(void);

// Ferry's version, such as "0.1.0". It needs no ggml in the process.
const char *ferry_version(void);

// Sets the input ring's depth, as `GGML_SCHED_UMA_RING` does, from the next graph that is reserved or allocated.
// 0 or 1 turns protection off. Outside 0 to 4 it logs an error, changes nothing and returns false.
bool ferry_sched_set_ring_depth(ggml_backend_sched_t sched, int depth);

// Sets in-place reads, as `FERRY_IN_PLACE` does, from the next graph that is reserved or allocated. For an unknown
// `mode` it logs an error, changes nothing and returns false.
bool ferry_sched_set_in_place(ggml_backend_sched_t sched, enum ferry_in_place mode);

// The bytes of host memory in the input ring's slots, at this moment.
size_t ferry_sched_get_ring_size(ggml_backend_sched_t sched);

// The bytes of `backend`'s memory in the slots that host weights are streamed into, at this moment. Neither
// `ggml_backend_sched_reserve_size` nor `ggml_backend_sched_get_buffer_size` counts them.
size_t ferry_sched_get_stream_size(ggml_backend_sched_t sched, ggml_backend_t backend);

// The bytes of `backend`'s memory that the window has for held graphs and their weights, at this moment. Like stream
// slots, they are in no other size that the scheduler reports.
size_t ferry_sched_get_window_size(ggml_backend_sched_t sched, ggml_backend_t backend);

// The bytes of host memory that Ferry has page-locked in this process: weights, staging rings, registered system
// memory, and the large pinned buffers that it made for the engine.
size_t ferry_pinned_bytes(void);

// Gives back the optional memory that this library holds, after waiting for the work that uses it, and returns its
// bytes. Ferry takes it again when it is next of use.
size_t ferry_release_optional_memory(void);

// For the shim of the CMake route: describes the engine from its headers, before Ferry's first use.
void ferry_attach_engine(int api_version, size_t buffer_type_vtable_size, size_t buffer_vtable_size, bool no_realloc);

// For the shim of the CMake route: hands over one of the engine's functions, which a static engine has no other way to
// provide. Ferry sets up the copies of itself that serve further ggmls with it too. A NULL name or address is ignored.
void ferry_attach_symbol(const char *name, void (*address)(void));

struct ggml_backend_graph_copy ggml_backend_graph_copy(ggml_backend_t backend, struct ggml_cgraph * graph);

void ggml_backend_graph_copy_free(struct ggml_backend_graph_copy copy);

bool ggml_backend_compare_graph_backend(ggml_backend_t backend1,
                                        ggml_backend_t backend2,
                                        struct ggml_cgraph * graph,
                                        ggml_backend_eval_callback callback,
                                        void *user_data,
                                        const struct ggml_tensor * const * test_nodes,
                                        size_t num_test_nodes);

// Turns the sanitizer on or off for the whole process, whatever `GGML_SCHED_SANITIZE` says. Work that is already
// queued is not checked. For an unknown `mode` it logs an error, changes nothing and returns false. It also returns
// false where calls go to stock ggml.
bool ferry_sanitizer_enable(enum ferry_sanitizer_mode mode);

// The races reported since the last reset, without repeats. It first looks for raw writes to all that is in flight.
uint64_t ferry_sanitizer_race_count(void);

// How often a race that was already reported has recurred since the last reset.
uint64_t ferry_sanitizer_repeat_count(void);

// The accesses checked since the last reset. A test that expects no races should also expect this to be above 0.
uint64_t ferry_sanitizer_access_count(void);

// Zeroes the counts, and lets earlier races be reported again. What is in flight stays known, and the closing line
// still covers the whole run.
void ferry_sanitizer_reset(void);

// Has each race, but no repeat, handed to `callback`, from any thread. NULL removes it.
void ferry_sanitizer_set_callback(ferry_race_callback callback, void *user_data);

// Announces that the host writes these bytes through `tensor->data`, just before or just after it does. It only
// checks: it neither writes nor waits.
void ggml_backend_tensor_set_direct(struct ggml_tensor * tensor, size_t offset, size_t size);

// For testing the sanitizer: **causes races**. The scheduler leaves out the `n`th wait from now, counting from 1; 0
// leaves out none. Returns how many waits were still to come until the last such request was met, so 0 if it was.
size_t ferry_sched_skip_wait(ggml_backend_sched_t sched, size_t n);

// `graph_size` is no limit: the scheduler grows with its graphs.
ggml_backend_sched_t ggml_backend_sched_new(ggml_backend_t * backends,
                                            ggml_backend_buffer_type_t * bufts,
                                            int n_backends,
                                            size_t graph_size,
                                            bool parallel,
                                            bool op_offload);

void ggml_backend_sched_free(ggml_backend_sched_t sched);

// Without the slots of the input ring and of streamed weights, which are taken later and only from what is free.
void ggml_backend_sched_reserve_size(ggml_backend_sched_t sched, struct ggml_cgraph * measure_graph, size_t *sizes);

bool ggml_backend_sched_reserve(ggml_backend_sched_t sched, struct ggml_cgraph * measure_graph);

int ggml_backend_sched_get_n_backends(ggml_backend_sched_t sched);

ggml_backend_t ggml_backend_sched_get_backend(ggml_backend_sched_t sched, int i);

int ggml_backend_sched_get_n_splits(ggml_backend_sched_t sched);

// The input ring's depth, or 1 if the scheduler has no ring.
int ggml_backend_sched_get_n_copies(ggml_backend_sched_t sched);

ggml_backend_buffer_type_t ggml_backend_sched_get_buffer_type(ggml_backend_sched_t sched, ggml_backend_t backend);

// Without the input ring's slots: see `ferry_sched_get_ring_size`.
size_t ggml_backend_sched_get_buffer_size(ggml_backend_sched_t sched, ggml_backend_t backend);

void ggml_backend_sched_set_tensor_backend(ggml_backend_sched_t sched,
                                           struct ggml_tensor * node,
                                           ggml_backend_t backend);

ggml_backend_t ggml_backend_sched_get_tensor_backend(ggml_backend_sched_t sched, struct ggml_tensor * node);

void ggml_backend_sched_split_graph(ggml_backend_sched_t sched, struct ggml_cgraph * graph);

bool ggml_backend_sched_alloc_graph(ggml_backend_sched_t sched, struct ggml_cgraph * graph);

// Moves the allocated graph's inputs into a slot of the ring that no device is using, so that the next compute need not
// copy them. It waits only if the ring is full.
//
// The inputs' `data` changes and their old contents are not kept: write all of them after each call. Once a graph has
// had this call, make it before every later write to its inputs. Inputs that the caller allocated are never moved.
void ggml_backend_sched_prepare_inputs(ggml_backend_sched_t sched);

enum ggml_status ggml_backend_sched_graph_compute(ggml_backend_sched_t sched, struct ggml_cgraph * graph);

// When this returns, the caller may rewrite every input that the host can address.
enum ggml_status ggml_backend_sched_graph_compute_async(ggml_backend_sched_t sched, struct ggml_cgraph * graph);

void ggml_backend_sched_synchronize(ggml_backend_sched_t sched);

void ggml_backend_sched_reset(ggml_backend_sched_t sched);

void ggml_backend_sched_set_eval_callback(ggml_backend_sched_t sched,
                                          ggml_backend_sched_eval_callback callback,
                                          void *user_data);

void ggml_backend_sched_set_copy_callback(ggml_backend_sched_t sched,
                                          ggml_backend_sched_copy_callback callback,
                                          void *user_data);

void ggml_backend_sched_set_realloc_callback(ggml_backend_sched_t sched,
                                             ggml_backend_sched_realloc_callback callback,
                                             void *user_data);

// Calls `visit` with each setting as the environment has it now, and then with each variable that looks like a mistyped
// one. The texts last for that call. It needs no ggml in the process, and does nothing if `visit` is NULL.
void ferry_settings_visit(void (*visit)(const struct ferry_setting *setting, void *user_data), void *user_data);

// The entry point that ggml looks for in a backend library, so that `GGML_BACKEND_PATH=libggml_ferry.so` loads the
// simulated devices. Returns the same registry as `ferry_sim_reg`.
ggml_backend_reg_t ggml_backend_init(void);

// The registry of the simulated devices, for `ggml_backend_register`. The first call reads the `FERRY_SIM*`
// variables. The registry lives as long as the process. NULL if Ferry does not know the engine's layout.
ggml_backend_reg_t ferry_sim_reg(void);

// Replaces the failures that the simulated devices are to have. `failures` is written like `FERRY_SIM_FAIL`, as in
// "alloc:2,compute:1", and counts calls from now; NULL or "" asks for none. If it cannot be read, this logs a
// warning, changes nothing and returns false.
bool ferry_sim_fail(const char *failures);

// How many graphs and copies are queued on the simulated devices and have not finished. Runs none of them, so under
// the `late` schedule it shows whether a call waited for a device.
size_t ferry_sim_pending(void);

enum ggml_status ggml_backend_tensor_alloc(ggml_backend_buffer_t buffer, struct ggml_tensor * tensor, void *addr);

enum ggml_status ggml_backend_view_init(struct ggml_tensor * tensor);

void ggml_backend_tensor_set(struct ggml_tensor * tensor, const void *data, size_t offset, size_t size);

void ggml_backend_tensor_set_async(ggml_backend_t backend,
                                   struct ggml_tensor * tensor,
                                   const void *data,
                                   size_t offset,
                                   size_t size);

void ggml_backend_tensor_set_2d(struct ggml_tensor * tensor,
                                const void *data,
                                size_t offset,
                                size_t size,
                                size_t n_copies,
                                size_t stride_tensor,
                                size_t stride_data);

void ggml_backend_tensor_set_2d_async(ggml_backend_t backend,
                                      struct ggml_tensor * tensor,
                                      const void *data,
                                      size_t offset,
                                      size_t size,
                                      size_t n_copies,
                                      size_t stride_tensor,
                                      size_t stride_data);

void ggml_backend_tensor_get(const struct ggml_tensor * tensor, void *data, size_t offset, size_t size);

void ggml_backend_tensor_get_async(ggml_backend_t backend,
                                   const struct ggml_tensor * tensor,
                                   void *data,
                                   size_t offset,
                                   size_t size);

void ggml_backend_tensor_get_2d(const struct ggml_tensor * tensor,
                                void *data,
                                size_t offset,
                                size_t size,
                                size_t n_copies,
                                size_t stride_tensor,
                                size_t stride_data);

void ggml_backend_tensor_get_2d_async(ggml_backend_t backend,
                                      const struct ggml_tensor * tensor,
                                      void *data,
                                      size_t offset,
                                      size_t size,
                                      size_t n_copies,
                                      size_t stride_tensor,
                                      size_t stride_data);

void ggml_backend_tensor_memset(struct ggml_tensor * tensor, uint8_t value, size_t offset, size_t size);

void ggml_backend_tensor_copy(const struct ggml_tensor * src, struct ggml_tensor * dst);

void ggml_backend_tensor_copy_async(ggml_backend_t backend_src,
                                    ggml_backend_t backend_dst,
                                    const struct ggml_tensor * src,
                                    struct ggml_tensor * dst);

void ggml_backend_tensor_copy_n(const struct ggml_tensor * const * srcs,
                                struct ggml_tensor * const * dsts,
                                size_t n_tensors);

void ggml_backend_tensor_set_n(struct ggml_tensor * const * tensors,
                               const void *data,
                               const size_t *offsets,
                               const size_t *sizes,
                               const size_t *data_offsets,
                               size_t n_tensors);

void ggml_backend_tensor_get_n(const struct ggml_tensor * const * tensors,
                               void *data,
                               const size_t *offsets,
                               const size_t *sizes,
                               const size_t *data_offsets,
                               size_t n_tensors);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#undef ggml_backend_tensor_copy
#undef ggml_backend_tensor_copy_async

#ifdef _MSC_VER
#ifdef __clang__
#pragma clang diagnostic pop
#else
#pragma warning(pop)
#endif
#endif
