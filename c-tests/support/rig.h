// What a case works with: devices, a scheduler, tensors and graphs.
//
// The rig owns all that it hands out. It is opened before each case and closed after it, and
// closing fails the case if a buffer, an event or a backend is left over.
#pragma once

#include "check.h"
#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "mock.h"

#include "ggml-ferry.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ggml_tensor tensor;
typedef struct ggml_cgraph graph;

enum {
    WIDTH = 16,   // elements in an ordinary tensor
    ROUNDS = 10,  // more submits than the deepest ring holds
    MAX_BACKENDS = 64,
};

struct rig {
    ggml_backend_t cpu;
    ggml_backend_t devices[MAX_BACKENDS];
    int n_devices;
    ggml_backend_sched_t sched;
    struct ggml_context *ctx;  // for the current graph

    // Read by new_sched.
    size_t graph_size;
    bool parallel, op_offload;
    // Called before stream and submit write an input.
    void (*before_write)(ggml_backend_sched_t);
};
extern struct rig rig;

void rig_open(void);
// For a child process: captures messages and opens the rig, unless it has inherited both.
void rig_enter(void);
void rig_close(void);
// Starts one step of a loop afresh.
void rig_reopen(void);

// Devices are named DEV0, DEV1 and so on, and take priority in that order.
ggml_backend_t add_device(struct mock_options options);
#define DEVICE(...) add_device((struct mock_options){__VA_ARGS__})
// Has the transfers of ggml's CUDA backend.
#define DISCRETE(...) DEVICE(.pinned = true, .sets_async = true, .peer = MOCK_PEER_ON_SOURCE, __VA_ARGS__)

ggml_backend_buffer_type_t memory_of(ggml_backend_t backend);
// Over all devices and the CPU. As in llama.cpp, the CPU uses the first device's pinned memory.
ggml_backend_sched_t new_sched(void);
ggml_backend_buffer_t owned_buffer(ggml_backend_buffer_t buffer);
ggml_gallocr_t owned_gallocr(ggml_gallocr_t gallocr);

// The bytes of the scheduler's compute buffers, on all backends.
size_t compute_bytes(void);

// Discards the current graph and resets the scheduler. The next graph's tensors get the same
// addresses, as they do in llama.cpp.
void next_graph(void);
tensor *vector(int64_t n);
tensor *input(const char *name, int64_t n);
tensor *output(tensor *result);
// Assigns by hand, and returns `node`.
tensor *on(ggml_backend_t backend, tensor *node);
tensor *times(float factor, tensor *x);
tensor *plus(tensor *a, tensor *b);
// Computes the results in the order given.
graph *graph_of_list(tensor *const *results);
#define GRAPH(...) graph_of_list((tensor *const[]){__VA_ARGS__, NULL})

// Tensors with buffers of their own, which outlive next_graph.
tensor *stored_3d(ggml_backend_buffer_type_t type, int64_t ne0, int64_t ne1, int64_t ne2);
tensor *stored(ggml_backend_t backend, int64_t n, float value);
tensor *as_weight(tensor *stored_tensor);
tensor *weight(ggml_backend_t backend, float value);

// Writes through the raw pointer where the host can, as llama.cpp does.
void fill(tensor *t, float value);
#define CHECK_ALL(t, expected) check_all_at(__FILE__, __LINE__, #t, t, expected)
void check_all_at(const char *file, int line, const char *what, const tensor *t, float expected);

// A graph in which every element of y is gain * x.
struct job {
    graph *g;
    tensor *x, *y;
    float gain;
};
struct job job_of(tensor *x, tensor *y, float gain);
struct job allocated(struct job job);
// y = 2x on one device.
struct job doubling(ggml_backend_t device, int64_t n);

// Writes x, computes without waiting, and queues a read of y.
void submit(struct job job, float x);
// Synchronizes, and checks every result that has been submitted since the last call.
void check_submitted(void);
// Submits x = 1 .. ROUNDS, then checks.
void stream(struct job job);
// Fills x with 1, computes and waits.
void compute(graph *g, tensor *x);

#ifdef __cplusplus
}
#endif
