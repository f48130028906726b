// A ggml device for tests, independent of Ferry's simulated one.
//
// It behaves like a driver: tensor addresses are captured at submit, queued work runs only when
// something waits for it, and blocking transfers are unordered against the queue. Its memory has
// addresses that the host cannot follow, and starts out as NaN. Anything that would be undefined
// on real hardware fails the running case.
#pragma once

#include "ggml-backend-impl.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { MOCK_ALIGNMENT = 64, MOCK_ROW_PADDING = 192, MOCK_MEMORY = 1 << 30 };

// Which queue carries a copy between two devices of one registry.
enum mock_peer { MOCK_PEER_NONE, MOCK_PEER_ON_SOURCE, MOCK_PEER_ON_DESTINATION };

struct mock_options {
    const char *registry;  // NULL means "MOCK"
    bool is_cpu;           // synchronous, with host memory
    bool synchronous;      // no queue and no synchronize slot
    bool eager;            // runs work as early as is legal instead of as late
    bool reads_host;       // accepts every host buffer type
    bool reads_pinned;     // accepts pinned buffer types; implies `pinned`
    bool pinned;           // offers a pinned host buffer type
    bool seems_integrated;  // is an integrated GPU whatever it accepts, as on Vulkan
    bool no_events;
    bool sets_async;        // has set_tensor_async
    bool copies_from_host;  // cpy_tensor_async takes host sources
    enum mock_peer peer;
    enum ggml_op refuses;  // GGML_OP_NONE refuses nothing
    bool offloads;         // asks for ops whose weights are on the host
    size_t max_buffer;     // 0 means no limit
    bool optimizes;        // reorders nodes, and runs independent neighbours out of order
    bool replays;          // caches submissions by nodes[0], and trusts an unchanged uid
    bool optional_slots;   // has its own memset, 2D, batched and device-to-device transfers
    bool keeps_tensors;    // follows pointers into earlier graphs until synchronized; implied by registry "Vulkan"
    size_t capacity;       // of its own memory, which it then reports; 0 shares MOCK_MEMORY and refuses nothing
    bool seems_full;       // reports none of its memory as free
};

// The slots whose calls are counted and can be intercepted.
enum mock_call {
    MOCK_ALLOC_BUFFER,
    MOCK_ALLOC_SIZE,
    MOCK_INIT_TENSOR,
    MOCK_RESET_BUFFER,
    MOCK_SET,
    MOCK_GET,
    MOCK_MEMSET,
    MOCK_SET_2D,
    MOCK_GET_2D,
    MOCK_SET_N,
    MOCK_GET_N,
    MOCK_COPY,
    MOCK_COPY_N,
    MOCK_SET_ASYNC,
    MOCK_GET_ASYNC,
    MOCK_SET_2D_ASYNC,
    MOCK_GET_2D_ASYNC,
    MOCK_COPY_ASYNC,
    MOCK_SYNCHRONIZE,
    MOCK_COMPUTE,
    MOCK_OPTIMIZE,
    MOCK_EVENT_NEW,
    MOCK_EVENT_RECORD,
    MOCK_EVENT_WAIT,
    MOCK_EVENT_SYNCHRONIZE,
    MOCK_SUPPORTS_OP,
    MOCK_SUPPORTS_BUFT,
    MOCK_OFFLOAD_OP,
    MOCK_N_CALLS
};

// Shared by all devices.
struct mock_state {
    long calls[MOCK_N_CALLS];
    long stalls;  // host waits that found unfinished work
    long live_buffers, live_events, live_backends, live_plans;
    size_t live_bytes;
    // Lets a malloc counter leave the mock out. Volatile, as compilers assume that calloc reads no global.
    volatile bool in_own_allocation;

    long fail_allocation;  // the value of calls[MOCK_ALLOC_BUFFER] at which allocation fails
    enum ggml_status init_status, compute_status;
    void (*on_call)(enum mock_call);  // runs before the slot has any effect, so it may throw
    // Sees each queued copy as it is issued, and each blocking set and get, which have no backend.
    void (*on_copy)(ggml_backend_t, const void *to, const void *from, size_t size);
    // Sees the host bytes that a 2D copy spans, before on_copy sees its rows.
    void (*on_rows)(const void *host, size_t extent);
    // Says, as a copy runs, whether its first byte arrives wrong.
    bool (*garbles)(const void *to, const void *from, size_t size);
};
extern struct mock_state mock;

struct mock_stats {
    long kernels;        // submitted
    long host_operands;  // operands of those kernels that were in host memory
    long out_of_order;   // pairs of kernels that ran in the opposite order
    long captures, replays;
    const void *last_source;  // first operand of the last kernel submitted
    size_t live_bytes, live_pinned_bytes;
};

ggml_backend_dev_t mock_device_new(const char *name, struct mock_options options);
void mock_device_free(ggml_backend_dev_t device);
struct mock_stats *mock_stats(ggml_backend_t backend);
bool mock_is_busy(ggml_backend_t backend);
// Whether its kernels can use pinned memory, which its device may not accept.
bool mock_reaches_pinned(ggml_backend_t backend);
// Whether a device that optimizes may run `second` before `first`, provided that their memory is kept apart.
bool mock_may_overtake(const struct ggml_tensor *first, const struct ggml_tensor *second);
// A tensor's bytes as they are now, without a call into Ferry or a wait.
char *mock_peek(const struct ggml_tensor *tensor);

#ifdef __cplusplus
}
#endif
