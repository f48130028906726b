// Pinning a tensor in the graph allocator.
#include "rig.h"

enum pin { NOTHING, THE_TENSOR, A_VIEW_OF_IT };

// Computes a = 2x and then both an in-place candidate and nodes that could take a's memory.
// Returns whether `a` still holds its value.
static bool survives(ggml_gallocr_t gallocr, enum pin pin) {
    next_graph();
    tensor *x = input("x", WIDTH), *a = times(2, x), *y = times(3, a);
    for (int i = 0; i < 3; i++) y = ggml_cont(rig.ctx, y);
    graph *g = GRAPH(output(y));
    if (pin != NOTHING)
        ggml_gallocr_pin_tensor(gallocr, pin == THE_TENSOR ? a : ggml_view_1d(rig.ctx, a, 1, sizeof(float)));
    CHECK(ggml_gallocr_alloc_graph(gallocr, g));
    fill(x, 1);
    CHECK_EQ(ggml_backend_graph_compute(rig.cpu, g), GGML_STATUS_SUCCESS);
    CHECK_ALL(y, 6);
    return *(float *)a->data == 2;
}

static void pin_then_clear(enum pin pin) {
    ggml_gallocr_t gallocr = owned_gallocr(ggml_gallocr_new(memory_of(rig.cpu)));
    CHECK(!survives(gallocr, NOTHING));
    CHECK(survives(gallocr, pin));
    ggml_gallocr_clear_pins(gallocr);
    CHECK(!survives(gallocr, NOTHING));
}

FERRY_TEST(pinned_tensor_is_neither_freed_nor_reused) { pin_then_clear(THE_TENSOR); }
FERRY_TEST(pinning_a_view_pins_its_root) { pin_then_clear(A_VIEW_OF_IT); }

FERRY_TEST(reservation_counts_pins) {
    ggml_gallocr_t gallocr = owned_gallocr(ggml_gallocr_new(memory_of(rig.cpu)));
    tensor *x = input("x", WIDTH);
    graph *g = GRAPH(times(2, x));
    size_t size;
    ggml_gallocr_pin_tensor(gallocr, x);
    ggml_gallocr_pin_tensor(gallocr, x);
    ggml_gallocr_reserve_n_size(gallocr, g, NULL, NULL, &size);
    CHECK_EQ(size, 2 * ggml_nbytes(x));
    ggml_gallocr_clear_pins(gallocr);
    ggml_gallocr_reserve_n_size(gallocr, g, NULL, NULL, &size);
    CHECK_EQ(size, ggml_nbytes(x));
}
