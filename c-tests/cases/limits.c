// What lies past a documented limit is refused at once, with the limit in the message. misuse.c has the limit on
// backends.
#include "rig.h"

#include "ggml-impl.h"

enum { MAX_TENSORS = 1 << 24, MAX_BUFFER_TYPES = 256 };

static bool complained(const char *pattern) {
    bool found = logged(GGML_LOG_LEVEL_ERROR, pattern);
    forget_messages();
    return found;
}

// Claims more nodes than it has, so reading them would crash.
static graph *oversized_graph(void) {
    graph *g = doubling(rig.cpu, WIDTH).g;
    g->n_nodes = MAX_TENSORS + 1 - g->n_leafs;
    return g;
}

#define TOO_MANY_TENSORS "16777217.*16777216"

FERRY_TEST(scheduler_refuses_too_many_nodes_and_goes_on) {
    ggml_backend_t device = DISCRETE();
    new_sched();
    graph *g = oversized_graph();
    CHECK(!ggml_backend_sched_reserve(rig.sched, g) && complained(TOO_MANY_TENSORS));
    CHECK(!ggml_backend_sched_alloc_graph(rig.sched, g) && complained(TOO_MANY_TENSORS));
    CHECK_EQ(ggml_backend_sched_graph_compute(rig.sched, g), GGML_STATUS_ALLOC_FAILED);
    next_graph();
    stream(allocated(doubling(device, WIDTH)));
}

FERRY_TEST(graph_allocator_refuses_too_many_nodes_and_goes_on) {
    new_sched();
    ggml_gallocr_t gallocr = owned_gallocr(ggml_gallocr_new(memory_of(rig.cpu)));
    CHECK(!ggml_gallocr_reserve(gallocr, oversized_graph()) && complained(TOO_MANY_TENSORS));
    CHECK(!ggml_gallocr_alloc_graph(gallocr, oversized_graph()) && complained(TOO_MANY_TENSORS));
    CHECK(ggml_gallocr_alloc_graph(gallocr, doubling(rig.cpu, WIDTH).g));
}

ABORTS(measuring_too_many_nodes, TOO_MANY_TENSORS) {
    new_sched();
    ggml_backend_sched_reserve_size(rig.sched, oversized_graph(), (size_t[1]){0});
}

ABORTS(measuring_too_many_nodes_without_a_scheduler, TOO_MANY_TENSORS) {
    new_sched();
    ggml_gallocr_reserve_n_size(ggml_gallocr_new(memory_of(rig.cpu)), oversized_graph(), NULL, NULL, (size_t[1]){0});
}

// More than 16-bit ids could number.
FERRY_TEST(long_graph_that_crosses_devices_is_computed) {
    enum { NODES = 70000, STRETCH = 1000 };
    ggml_backend_t backends[] = {DISCRETE(), rig.cpu};
    new_sched();
    ggml_free(rig.ctx);
    size_t bytes = (NODES + 8) * ggml_tensor_overhead() + ggml_graph_overhead_custom(NODES, false);
    rig.ctx = ggml_init((struct ggml_init_params){bytes, NULL, /*no_alloc=*/true});
    graph *g = ggml_new_graph_custom(rig.ctx, NODES, false);
    tensor *x = input("x", 1), *y = x;
    for (int i = 0; i < NODES; i++) ggml_build_forward_expand(g, y = on(backends[i / STRETCH % 2], plus(y, x)));
    output(y);
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, g));
    compute(g, x);
    CHECK_ALL(y, NODES + 1);
}

#define TOO_LARGE "9223372036854775807"

// A backend that rounded such a size up would get a small one.
FERRY_TEST(buffer_past_the_limit_never_reaches_the_backend) {
    ggml_backend_buffer_type_t types[] = {memory_of(DISCRETE()), ggml_backend_cpu_buffer_type()};
    for (int i = 0; i < COUNT(types); i++) {
        CHECK(!ggml_backend_buft_alloc_buffer(types[i], (size_t)PTRDIFF_MAX + 1) && complained(TOO_LARGE));
        CHECK(!ggml_backend_buft_alloc_buffer(types[i], SIZE_MAX) && complained(TOO_LARGE));
    }
    CHECK_EQ(mock.calls[MOCK_ALLOC_BUFFER], 0);
}

// Its size wraps to 0 when it is rounded up to any alignment.
static tensor *enormous(void) { return ggml_set_name(vector((INT64_C(1) << 62) - 1), "enormous"); }

FERRY_TEST(tensor_past_the_limit_gets_no_buffer) {
    tensor *small = vector(WIDTH), *large = enormous();
    ggml_backend_buffer_type_t type = memory_of(DISCRETE());
    CHECK(ggml_backend_alloc_ctx_tensors_from_buft_size(rig.ctx, type) > PTRDIFF_MAX);
    CHECK(!ggml_backend_alloc_ctx_tensors_from_buft(rig.ctx, type) && complained(TOO_LARGE));
    CHECK(!small->data && !large->data);
}

ABORTS(tensor_past_the_limit_fits_no_buffer, "enormous") {
    struct ggml_tallocr tallocr = ggml_tallocr_new(ggml_backend_alloc_buffer(rig.cpu, 256));
    ggml_tallocr_alloc(&tallocr, enormous());
}

FERRY_TEST(graph_with_a_tensor_past_the_limit_is_refused) {
    ggml_backend_t device = DISCRETE();
    new_sched();
    tensor *x = enormous();
    ggml_set_input(x);
    graph *g = GRAPH(on(device, times(2, x)));
    size_t sizes[2];
    ggml_backend_sched_reserve_size(rig.sched, g, sizes);
    CHECK(sizes[0] > PTRDIFF_MAX && sizes[1] > PTRDIFF_MAX);
    CHECK(!ggml_backend_sched_alloc_graph(rig.sched, g) && complained(TOO_LARGE));
    next_graph();
    stream(allocated(doubling(device, WIDTH)));
}

static void allocator_over(int n_types) {
    ggml_backend_buffer_type_t types[MAX_BUFFER_TYPES + 1];
    for (int i = 0; i < n_types; i++) types[i] = memory_of(rig.cpu);
    ggml_gallocr_t gallocr = owned_gallocr(ggml_gallocr_new_n(types, n_types));
    CHECK(ggml_gallocr_reserve_n(gallocr, GRAPH(times(2, vector(1))), (int[]){n_types - 1}, (int[]){0}));
}

FERRY_TEST(graph_allocator_takes_256_buffer_types) { allocator_over(MAX_BUFFER_TYPES); }
ABORTS(graph_allocator_with_257_buffer_types, "256.*257") { allocator_over(MAX_BUFFER_TYPES + 1); }
