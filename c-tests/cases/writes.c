// Nodes that write through a view: the write must reach the root, wherever the node runs.
#include "rig.h"

// a = 2x on `owner`, p = 5x on `other`, then a += p, read on `other`. Returns where the write ran.
static ggml_backend_t add_in_place(ggml_backend_t owner, ggml_backend_t other, ggml_backend_t assigned) {
    new_sched();
    tensor *x = input("x", WIDTH);
    tensor *a = output(on(owner, times(2, x)));
    tensor *write = ggml_add_inplace(rig.ctx, a, on(other, times(5, x)));
    if (assigned) on(assigned, write);
    struct job job = allocated(job_of(x, on(other, times(1, write)), 7));
    compute(job.g, x);
    CHECK_ALL(job.y, 7);
    CHECK_ALL(a, 7);
    stream(job);
    CHECK_ALL(a, 7 * ROUNDS);
    return ggml_backend_sched_get_tensor_backend(rig.sched, write);
}

FAULT(write_moves_to_the_cpu, "kernel on DEV0 uses host memory") {
    CHECK(add_in_place(rig.cpu, DISCRETE(), NULL) == rig.cpu);
}

FAULT(write_moves_to_the_other_device, "foreign device memory") {
    ggml_backend_t owner = DISCRETE();
    CHECK(add_in_place(owner, DISCRETE(), NULL) == owner);
}

FAULT(write_assigned_to_a_device_is_written_back, "uses host memory") {
    ggml_backend_t device = DISCRETE();
    CHECK(add_in_place(rig.cpu, device, device) == device);
}

FAULT(write_assigned_to_the_cpu_is_written_back, "foreign device memory") {
    CHECK(add_in_place(DISCRETE(), rig.cpu, rig.cpu) == rig.cpu);
}

FAULT(write_that_the_owner_refuses_is_written_back, "foreign device memory") {
    CHECK(add_in_place(DISCRETE(.refuses = GGML_OP_ADD), rig.cpu, NULL) == rig.cpu);
}

// Which inputs stock would spare in such a graph is unknown.
FERRY_TEST(mended_write_spares_the_inputs) {
    ggml_backend_t device = DISCRETE();
    new_sched();
    tensor *x = input("x", WIDTH), *write = ggml_scale_inplace(rig.ctx, on(rig.cpu, times(2, x)), 3);
    struct job job = allocated(job_of(x, times(1, on(device, write)), 6));
    compute(job.g, x);
    CHECK_ALL(job.y, 6);
    CHECK_ALL(x, 1);
}

enum { SIDE = 4 };

// Copies 2x into a block of a 4 x 4 cache on a device that cannot copy, and reads the cache there.
static void copy_into_cache(int columns, int rows, int first_column, int first_row) {
    ggml_backend_t device = DISCRETE(.refuses = GGML_OP_CPY);
    tensor *cache = stored(device, SIDE * SIDE, 9);
    new_sched();
    tensor *x = input("x", columns * rows);
    tensor *block = ggml_view_2d(rig.ctx, cache, columns, rows, SIDE * sizeof(float),
                                 (size_t)(first_row * SIDE + first_column) * sizeof(float));
    tensor *write = ggml_cpy(rig.ctx, ggml_reshape_2d(rig.ctx, times(2, x), columns, rows), block);
    tensor *seen = output(on(device, times(1, cache)));
    graph *g = GRAPH(write, seen);
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, g));
    compute(g, x);

    float expected[SIDE * SIDE], actual[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++) {
        int column = i % SIDE - first_column, row = i / SIDE - first_row;
        expected[i] = column >= 0 && column < columns && row >= 0 && row < rows ? 2 : 9;
    }
    ggml_backend_tensor_get(cache, actual, 0, sizeof actual);
    CHECK_FLOATS(actual, expected, SIDE * SIDE);
    ggml_backend_tensor_get(seen, actual, 0, sizeof actual);
    CHECK_FLOATS(actual, expected, SIDE * SIDE);
}

FAULT(refused_copy_into_a_preallocated_row, "pre-allocated") { copy_into_cache(SIDE, 1, 0, 2); }
FAULT(refused_copy_keeps_the_gaps_of_a_strided_view, "pre-allocated") { copy_into_cache(2, 3, 1, 1); }

FAULT(copy_made_before_a_write_is_not_reused_after_it, "wrong value") {
    ggml_backend_t device = DISCRETE();
    new_sched();
    tensor *x = input("x", WIDTH);
    tensor *a = on(rig.cpu, times(2, x));
    tensor *before = on(device, times(1, a));
    tensor *write = on(rig.cpu, ggml_scale_inplace(rig.ctx, a, 10));
    tensor *y = output(on(device, plus(before, a)));
    stream(allocated((struct job){GRAPH(before, write, y), x, y, 22}));
}

// A second place would shift the layout from stock's.
TEST(copy_keeps_its_place_after_a_write_to_its_source) {
    ggml_backend_t device = DISCRETE();
    new_sched();
    tensor *a = on(rig.cpu, times(2, input("x", WIDTH))), *before = on(device, times(1, a));
    tensor *write = on(rig.cpu, ggml_scale_inplace(rig.ctx, a, 10)), *y = output(on(device, plus(before, a)));
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, GRAPH(before, write, y)));
    CHECK(y->src[1] != a && y->src[1] == before->src[0]);
}

FAULT(write_to_a_host_tensor_waits_for_its_reader, "wrong value") {
    ggml_backend_t device = DEVICE(.reads_host = true), other = DEVICE(.registry = "OTHER");
    tensor *state = stored(rig.cpu, WIDTH, 3);
    new_sched();
    tensor *x = input("x", WIDTH);
    tensor *update = on(other, times(5, x));
    tensor *seen = output(on(device, times(1, state)));
    graph *g = GRAPH(update, seen, on(rig.cpu, ggml_add_inplace(rig.ctx, state, update)));
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, g));
    compute(g, x);
    CHECK_ALL(seen, 3);
    CHECK_ALL(state, 8);
}

TEST(state_on_a_device_accumulates_across_submits) {
    ggml_backend_t device = DISCRETE();
    tensor *total = stored(device, WIDTH, 0);
    new_sched();
    tensor *x = input("x", WIDTH);
    tensor *y = output(on(device, times(2, x)));
    stream(allocated((struct job){GRAPH(ggml_add_inplace(rig.ctx, total, y)), x, y, 2}));
    CHECK_ALL(total, ROUNDS * (ROUNDS + 1));
}
