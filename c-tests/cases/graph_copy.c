// Copying a graph to another backend, and comparing two backends on it.
#include "rig.h"

// Nodes: 0 a = 2x + 1, 1 the upper half of a, 2 y = 3 * half. Allocated on the CPU, with x = 1.
static graph *sample(void) {
    tensor *x = input("x", 2 * WIDTH), *a = ggml_scale_bias(rig.ctx, x, 2, 1);
    graph *g = GRAPH(ggml_set_name(times(3, ggml_view_1d(rig.ctx, a, WIDTH, WIDTH * sizeof(float))), "y"));
    owned_buffer(ggml_backend_alloc_ctx_tensors(rig.ctx, rig.cpu));
    fill(x, 1);
    return g;
}

TEST(copy_is_complete_and_independent) {
    ggml_backend_t device = DISCRETE();
    graph *g = sample();
    struct ggml_backend_graph_copy copy = ggml_backend_graph_copy(device, g);
    next_graph();
    CHECK_EQ(ggml_graph_n_nodes(copy.graph), 3);
    tensor *a = ggml_graph_node(copy.graph, 0), *half = ggml_graph_node(copy.graph, 1),
           *y = ggml_graph_node(copy.graph, 2);
    CHECK(half->view_src == a && half->data == (float *)a->data + WIDTH && y->src[0] == half);
    CHECK(a->src[0]->flags & GGML_TENSOR_FLAG_INPUT);
    CHECK_TEXT(y->name, "y");
    CHECK_EQ(ggml_backend_graph_compute(device, copy.graph), GGML_STATUS_SUCCESS);
    CHECK_ALL(y, 9);
    ggml_backend_graph_copy_free(copy);
    CHECK_EQ(mock.live_buffers, 1);
}

struct visits {
    unsigned nodes;  // a bit for each
    bool go_on;
};

static bool visit(int index, tensor *original, tensor *copy, void *user_data) {
    struct visits *visits = user_data;
    visits->nodes |= 1u << index;
    CHECK(original->buffer->buft == memory_of(rig.cpu) && copy->buffer->buft == memory_of(rig.devices[0]));
    CHECK_ALL(original, index == 0 ? 3 : 9);
    CHECK_ALL(copy, index == 0 ? 3 : 9);
    return visits->go_on;
}

static unsigned compare(graph *g, bool go_on, const tensor *only) {
    struct visits visits = {0, go_on};
    CHECK(
        ggml_backend_compare_graph_backend(rig.cpu, DISCRETE(), g, visit, &visits, only ? &only : NULL, only ? 1 : 0));
    return visits.nodes;
}

TEST(comparison_visits_every_node_but_views) { CHECK_EQ(compare(sample(), true, NULL), 1 << 0 | 1 << 2); }

TEST(comparison_stops_when_told_to) {
    CHECK_EQ(compare(sample(), false, NULL), 1 << 0);
    CHECK_EQ(mock_stats(rig.devices[0])->kernels, 1);
}

TEST(comparison_visits_only_the_chosen_nodes) {
    graph *g = sample();
    CHECK_EQ(compare(g, true, ggml_graph_node(g, 2)), 1 << 2);
}

TEST(copy_and_comparison_report_a_failed_allocation) {
    ggml_backend_t device = DISCRETE(.max_buffer = 1);
    graph *g = sample();
    struct ggml_backend_graph_copy copy = ggml_backend_graph_copy(device, g);
    CHECK(!copy.buffer && !copy.graph && !copy.ctx_allocated && !copy.ctx_unallocated);
    CHECK(!ggml_backend_compare_graph_backend(rig.cpu, device, g, visit, NULL, NULL, 0));
}
