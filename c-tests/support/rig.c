#include "rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OWNED = 64, MAX_NODES = 512, CONTEXT_BYTES = 1 << 19 };

struct rig rig;

static struct {
    struct ggml_context *stored;
    ggml_backend_buffer_t buffers[MAX_OWNED];
    ggml_gallocr_t gallocrs[MAX_OWNED];
    int n_buffers, n_gallocrs;
    struct {
        float values[WIDTH], expected[WIDTH];
    } results[MAX_OWNED];
    int n_results;
} owned;

static struct ggml_context *new_context(void *memory) {
    return ggml_init((struct ggml_init_params){CONTEXT_BYTES, memory, /*no_alloc=*/true});
}

static ggml_backend_t start(const char *name, struct mock_options options) {
    // Not ggml_backend_dev_init: a case may have to set a variable before the first call into Ferry.
    ggml_backend_dev_t device = mock_device_new(name, options);
    return device->iface.init_backend(device, NULL);
}

void rig_open(void) {
    mock = (struct mock_state){0};
    memset(&owned, 0, sizeof owned);
    rig = (struct rig){.graph_size = MAX_NODES, .op_offload = true};
    rig.cpu = start("CPU", (struct mock_options){.is_cpu = true});
    rig.ctx = new_context(NULL);
    owned.stored = new_context(NULL);
}

void rig_enter(void) {
    if (rig.ctx) return;
    capture_messages();
    rig_open();
}

void rig_close(void) {
    if (rig.sched) ggml_backend_sched_synchronize(rig.sched);
    ggml_backend_sched_free(rig.sched);
    for (int i = 0; i < owned.n_gallocrs; i++) ggml_gallocr_free(owned.gallocrs[i]);

    ggml_backend_dev_t devices[MAX_BACKENDS + 1];
    for (int i = 0; i <= rig.n_devices; i++) {
        ggml_backend_t backend = i < rig.n_devices ? rig.devices[i] : rig.cpu;
        devices[i] = ggml_backend_get_device(backend);
        ggml_backend_free(backend);
    }
    for (int i = 0; i < owned.n_buffers; i++) ggml_backend_buffer_free(owned.buffers[i]);
    for (int i = 0; i <= rig.n_devices; i++) mock_device_free(devices[i]);
    ggml_free(rig.ctx);
    ggml_free(owned.stored);
    CHECK_EQ(mock.live_buffers, 0);
    CHECK_EQ(mock.live_events, 0);
    CHECK_EQ(mock.live_backends, 0);
    // A pointer left here would hide a leak from valgrind.
    memset(&owned, 0, sizeof owned);
    memset(&rig, 0, sizeof rig);
}

void rig_reopen(void) {
    rig_close();
    forget_messages();
    rig_open();
}

ggml_backend_t add_device(struct mock_options options) {
    char name[16];
    CHECK(rig.n_devices < MAX_BACKENDS);
    snprintf(name, sizeof name, "DEV%d", rig.n_devices);
    return rig.devices[rig.n_devices++] = start(name, options);
}

ggml_backend_buffer_type_t memory_of(ggml_backend_t backend) { return ggml_backend_get_default_buffer_type(backend); }

ggml_backend_sched_t new_sched(void) {
    ggml_backend_t backends[MAX_BACKENDS + 1];
    ggml_backend_buffer_type_t types[MAX_BACKENDS + 1];
    int n = rig.n_devices;
    for (int i = 0; i <= n; i++) {
        backends[i] = i < n ? rig.devices[i] : rig.cpu;
        types[i] = memory_of(backends[i]);
    }
    ggml_backend_buffer_type_t pinned = ggml_backend_dev_host_buffer_type(ggml_backend_get_device(backends[0]));
    if (pinned) types[n] = pinned;
    CHECK(!rig.sched);
    return rig.sched = ggml_backend_sched_new(backends, types, n + 1, rig.graph_size, rig.parallel, rig.op_offload);
}

size_t compute_bytes(void) {
    size_t bytes = 0;
    for (int i = 0; i < ggml_backend_sched_get_n_backends(rig.sched); i++)
        bytes += ggml_backend_sched_get_buffer_size(rig.sched, ggml_backend_sched_get_backend(rig.sched, i));
    return bytes;
}

ggml_backend_buffer_t owned_buffer(ggml_backend_buffer_t buffer) {
    CHECK(buffer && owned.n_buffers < MAX_OWNED);
    return owned.buffers[owned.n_buffers++] = buffer;
}

ggml_gallocr_t owned_gallocr(ggml_gallocr_t gallocr) {
    CHECK(gallocr && owned.n_gallocrs < MAX_OWNED);
    return owned.gallocrs[owned.n_gallocrs++] = gallocr;
}

void next_graph(void) {
    // The old graph is gone before the reset, which callers are free to arrange.
    memset(ggml_get_mem_buffer(rig.ctx), 0xa5, ggml_used_mem(rig.ctx));
    ggml_reset(rig.ctx);
    if (rig.sched) ggml_backend_sched_reset(rig.sched);
}

tensor *vector(int64_t n) { return ggml_new_tensor_1d(rig.ctx, GGML_TYPE_F32, n); }

tensor *input(const char *name, int64_t n) {
    tensor *x = ggml_set_name(vector(n), name);
    ggml_set_input(x);
    return x;
}

tensor *output(tensor *result) {
    ggml_set_output(result);
    return result;
}

tensor *on(ggml_backend_t backend, tensor *node) {
    ggml_backend_sched_set_tensor_backend(rig.sched, node, backend);
    return node;
}

tensor *times(float factor, tensor *x) { return ggml_scale(rig.ctx, x, factor); }
tensor *plus(tensor *a, tensor *b) { return ggml_add(rig.ctx, a, b); }

graph *graph_of_list(tensor *const *results) {
    graph *g = ggml_new_graph_custom(rig.ctx, MAX_NODES, false);
    for (; *results; results++) ggml_build_forward_expand(g, *results);
    return g;
}

tensor *stored_3d(ggml_backend_buffer_type_t type, int64_t ne0, int64_t ne1, int64_t ne2) {
    tensor *t = ggml_new_tensor_3d(owned.stored, GGML_TYPE_F32, ne0, ne1, ne2);
    ggml_format_name(t, "stored%d", owned.n_buffers);
    owned_buffer(ggml_backend_buft_alloc_buffer_n(type, &t, 1));
    return t;
}

tensor *stored(ggml_backend_t backend, int64_t n, float value) {
    tensor *t = stored_3d(memory_of(backend), n, 1, 1);
    fill(t, value);
    return t;
}

tensor *as_weight(tensor *stored_tensor) {
    ggml_backend_buffer_set_usage(stored_tensor->buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    return stored_tensor;
}

tensor *weight(ggml_backend_t backend, float value) { return as_weight(stored(backend, WIDTH, value)); }

static float *repeated(float value, float *values, int64_t n) {
    for (int64_t i = 0; i < n; i++) values[i] = value;
    return values;
}

void fill(tensor *t, float value) {
    CHECK(t->buffer && t->data);
    if (ggml_backend_buffer_is_host(t->buffer)) {
        repeated(value, t->data, ggml_nelements(t));
        return;
    }
    // Static, so that nothing leaks when the set throws.
    static float staging[4096];
    CHECK(ggml_nelements(t) <= COUNT(staging));
    ggml_backend_tensor_set(t, repeated(value, staging, ggml_nelements(t)), 0, ggml_nbytes(t));
}

void check_all_at(const char *file, int line, const char *what, const tensor *t, float expected) {
    int64_t n = ggml_nelements(t);
    float *values = malloc(2 * ggml_nbytes(t));
    ggml_backend_tensor_get(t, values, 0, ggml_nbytes(t));
    check_floats_at(file, line, what, values, repeated(expected, values + n, n), (size_t)n);
    free(values);
}

struct job job_of(tensor *x, tensor *y, float gain) { return (struct job){GRAPH(output(y)), x, y, gain}; }

struct job allocated(struct job job) {
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, job.g));
    return job;
}

struct job doubling(ggml_backend_t device, int64_t n) {
    tensor *x = input("x", n);
    return job_of(x, on(device, ggml_set_name(times(2, x), "y")), 2);
}

void submit(struct job job, float x) {
    if (rig.before_write) rig.before_write(rig.sched);
    fill(job.x, x);
    CHECK_EQ(ggml_backend_sched_graph_compute_async(rig.sched, job.g), GGML_STATUS_SUCCESS);

    // The last elements, because a truncated copy spares the first ones.
    CHECK(owned.n_results < MAX_OWNED);
    size_t size = WIDTH * sizeof(float);
    ggml_backend_t owner = ggml_backend_sched_get_tensor_backend(rig.sched, job.y);
    ggml_backend_tensor_get_async(owner, job.y, owned.results[owned.n_results].values, ggml_nbytes(job.y) - size, size);
    repeated(job.gain * x, owned.results[owned.n_results++].expected, WIDTH);
}

void check_submitted(void) {
    ggml_backend_sched_synchronize(rig.sched);
    for (int i = 0; i < owned.n_results; i++) {
        char what[32];
        snprintf(what, sizeof what, "result %d", i + 1);
        check_floats_at(__FILE__, __LINE__, what, owned.results[i].values, owned.results[i].expected, WIDTH);
    }
    memset(owned.results, 0, sizeof owned.results);
    owned.n_results = 0;
}

void stream(struct job job) {
    for (int x = 1; x <= ROUNDS; x++) submit(job, (float)x);
    check_submitted();
}

void compute(graph *g, tensor *x) {
    fill(x, 1);
    CHECK_EQ(ggml_backend_sched_graph_compute(rig.sched, g), GGML_STATUS_SUCCESS);
}
