// Placement, and the scheduler's ordinary life cycle.
#include "workload.h"

#include <string.h>

static ggml_backend_t place_of(tensor *t) { return ggml_backend_sched_get_tensor_backend(rig.sched, t); }

TEST(scheduler_reports_its_backends_and_buffers) {
    ggml_backend_t backends[] = {DISCRETE(), rig.cpu};
    rig.sched = ggml_backend_sched_new(backends, NULL, 2, 64, false, false);
    CHECK_EQ(ggml_backend_sched_get_n_backends(rig.sched), 2);
    CHECK_EQ(ggml_backend_sched_get_buffer_size(rig.sched, backends[0]), 0);
    struct job job = allocated(doubling(backends[0], WIDTH));
    for (int i = 0; i < 2; i++) {
        CHECK(ggml_backend_sched_get_backend(rig.sched, i) == backends[i]);
        CHECK(ggml_backend_sched_get_buffer_type(rig.sched, backends[i]) == memory_of(backends[i]));
        CHECK_EQ(ggml_backend_sched_get_buffer_size(rig.sched, backends[i]), (i == 0 ? job.y : job.x)->buffer->size);
    }
    CHECK(!place_of(vector(1)));
}

TEST(nodes_follow_their_weights_and_neighbours) {
    ggml_backend_t first = DISCRETE(), second = DISCRETE();
    tensor *first_weight = weight(first, 3), *second_weight = weight(second, 5);
    new_sched();
    tensor *x = input("x", WIDTH), *before = times(2, x);
    tensor *between = times(2, ggml_mul(rig.ctx, before, first_weight));
    tensor *after = times(2, ggml_mul(rig.ctx, between, second_weight));
    struct job job = allocated(job_of(x, after, 120));
    CHECK(place_of(x) == rig.cpu && place_of(before) == first && place_of(between) == first &&
          place_of(after) == second);
    CHECK_EQ(ggml_backend_sched_get_n_splits(rig.sched), 2);
    compute(job.g, x);
    CHECK_ALL(after, 120);
}

TEST(refused_op_falls_back_to_the_cpu) {
    ggml_backend_t device = DISCRETE(.refuses = GGML_OP_ADD);
    new_sched();
    tensor *x = input("x", WIDTH), *sum = plus(on(device, times(2, x)), x);
    stream(allocated(job_of(x, on(device, times(5, sum)), 15)));
    CHECK(place_of(sum) == rig.cpu);
    CHECK_EQ(ggml_backend_sched_get_n_splits(rig.sched), 3);
}

TEST(host_weight_is_offloaded_only_when_both_sides_agree) {
    for (int variant = 0; variant < 4; variant++) {
        ggml_backend_t device = DISCRETE(.offloads = variant & 1);
        rig.op_offload = variant & 2;
        new_sched();
        tensor *x = input("x", WIDTH), *y = ggml_mul(rig.ctx, x, weight(rig.cpu, 3));
        stream(allocated(job_of(x, y, 3)));
        CHECK(place_of(y) == (variant == 3 ? device : rig.cpu));
        rig_reopen();
    }
}

TEST(split_graph_places_without_allocating) {
    ggml_backend_t device = DISCRETE();
    new_sched();
    tensor *x = input("x", WIDTH), *y = times(3, on(rig.cpu, times(2, x)));
    ggml_backend_sched_split_graph(rig.sched, GRAPH(on(device, y)));
    CHECK_EQ(ggml_backend_sched_get_n_splits(rig.sched), 2);
    CHECK(place_of(x) == rig.cpu && !y->data && mock.calls[MOCK_ALLOC_BUFFER] == 0);
    ggml_backend_sched_reset(rig.sched);
    CHECK(!place_of(y));
}

TEST(compute_allocates_a_graph_itself) {
    tensor *y = times(2, weight(DISCRETE(), 3));
    CHECK_EQ(ggml_backend_sched_graph_compute(new_sched(), GRAPH(y)), GGML_STATUS_SUCCESS);
    CHECK_ALL(y, 6);
}

TEST(graph_without_work_is_computed) {
    tensor *w = weight(DISCRETE(), 1), *empty = ggml_view_1d(rig.ctx, w, 0, 0);
    graph *graphs[] = {graph_of_list((tensor *[]){NULL}), GRAPH(ggml_view_1d(rig.ctx, weight(rig.cpu, 1), 1, 0)),
                       GRAPH(times(2, w), times(2, empty))};
    new_sched();
    for (int i = 0; i < COUNT(graphs); i++) {
        ggml_backend_sched_reset(rig.sched);
        CHECK_EQ(ggml_backend_sched_graph_compute(rig.sched, graphs[i]), GGML_STATUS_SUCCESS);
    }
    CHECK_EQ(mock_stats(rig.devices[0])->kernels, 1);
}

TEST(unread_result_survives_a_reset) {
    ggml_backend_t device = DISCRETE();
    new_sched();
    tensor *x = input("x", WIDTH), *unread = on(device, times(2, x));
    graph *g = GRAPH(unread, on(device, ggml_cont(rig.ctx, on(device, ggml_cont(rig.ctx, x)))));
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, g));
    compute(g, x);
    ggml_backend_sched_reset(rig.sched);
    CHECK_ALL(unread, 2);
}

TEST(unselected_branch_is_neither_copied_nor_computed) {
    ggml_backend_t device = DEVICE();
    new_sched();
    tensor *x = input("x", WIDTH);
    tensor *branches[] = {on(device, times(2, input("unused", WIDTH))), on(device, times(3, x))};
    graph *g = graph_of_list((tensor *[]){NULL});
    tensor *y = output(ggml_build_forward_select(g, branches, 2, 1));
    stream(allocated((struct job){g, x, y, 3}));
    CHECK_EQ(mock.calls[MOCK_SET], ROUNDS);
    CHECK_EQ(mock_stats(device)->kernels, ROUNDS);
}

TEST(split_with_many_inputs) {
    ggml_backend_t device = DISCRETE(.max_buffer = 16 * WIDTH * sizeof(float));
    new_sched();
    tensor *inputs[70], *y = NULL;
    for (int i = 0; i < COUNT(inputs); i++) {
        inputs[i] = input("x", WIDTH);
        y = y ? on(device, plus(y, inputs[i])) : inputs[i];
    }
    struct job job = allocated(job_of(inputs[0], y, 0));
    for (int i = 0; i < COUNT(inputs); i++) fill(inputs[i], (float)i + 1);
    compute(job.g, job.x);
    CHECK_ALL(y, 70 * 71 / 2);
}

static bool note_order(tensor *t, bool ask UNUSED, void *order) {
    strcat(order, t->name);
    return false;
}

TEST(optimizer_may_name_the_first_node_of_the_next_split) {
    ggml_backend_t device = DISCRETE(.optimizes = true);
    new_sched();
    tensor *x = input("x", WIDTH), *router = on(device, ggml_set_name(times(3, on(device, times(2, x))), "router"));
    struct job job = allocated(job_of(x, on(device, times(7, on(rig.cpu, times(5, router)))), 210));
    CHECK(mock.calls[MOCK_OPTIMIZE] > 0 && router->data != router->src[0]->data);
    stream(job);
}

// The device swaps a and b, then runs them in the opposite order again. Without its allocation
// dependency, the later of the two would overwrite s in place before the other has read it.
TEST(optimizer_is_heard_for_every_graph) {
    ggml_backend_t device = DISCRETE(.optimizes = true);
    new_sched();
    for (int i = 1; i <= 3; i++) {
        next_graph();
        tensor *x = input("x", WIDTH), *s = on(device, ggml_set_name(times(2, x), "s"));
        tensor *a = ggml_set_name(times(3, s), "a"), *b = ggml_set_name(times(5, s), "b");
        struct job job = allocated(job_of(x, ggml_set_name(ggml_sub(rig.ctx, a, b), "y"), -4));
        CHECK_EQ(mock.calls[MOCK_OPTIMIZE], i);
        submit(job, (float)i);

        char order[16] = "";
        ggml_backend_sched_set_eval_callback(rig.sched, note_order, order);
        submit(job, (float)-i);
        ggml_backend_sched_set_eval_callback(rig.sched, NULL, NULL);
        CHECK_TEXT(order, "sbay");
        CHECK_EQ(mock_stats(device)->out_of_order, 2 * i);
    }
    check_submitted();
}

TEST(failed_compute_is_reported_and_can_be_repeated) {
    workload_setup();
    new_sched();
    struct job job = allocated(workload_job(WIDTH));
    mock.compute_status = GGML_STATUS_ABORTED;
    CHECK_EQ(ggml_backend_sched_graph_compute(rig.sched, job.g), GGML_STATUS_ABORTED);
    mock.compute_status = GGML_STATUS_SUCCESS;
    compute(job.g, job.x);
    CHECK_ALL(job.y, job.gain);
}

FAULT(op_that_no_backend_supports_is_an_error, "ggml_abort") {
    ggml_backend_t device = DISCRETE();
    new_sched();
    CHECK(!ggml_backend_sched_reserve(rig.sched, GRAPH(ggml_sqr(rig.ctx, input("x", WIDTH)))));
    next_graph();
    graph *g = GRAPH(ggml_set_name(ggml_sqr(rig.ctx, input("x", WIDTH)), "orphan"));
    CHECK(!ggml_backend_sched_alloc_graph(rig.sched, g));
    CHECK(logged(GGML_LOG_LEVEL_ERROR, "orphan"));
    CHECK_EQ(ggml_backend_sched_graph_compute(rig.sched, g), GGML_STATUS_ALLOC_FAILED);
    next_graph();
    stream(allocated(doubling(device, WIDTH)));
}

FAULT(freeing_the_scheduler_finishes_its_work_first, "unallocated memory") {
    ggml_backend_t device = DISCRETE();
    tensor *total = stored(device, WIDTH, 0);
    new_sched();
    tensor *x = input("x", WIDTH);
    struct job job = allocated(job_of(x, ggml_add_inplace(rig.ctx, total, x), 1));
    fill(x, 4);
    CHECK_EQ(ggml_backend_sched_graph_compute_async(rig.sched, job.g), GGML_STATUS_SUCCESS);
    ggml_backend_sched_free(rig.sched);
    rig.sched = NULL;
    ggml_backend_synchronize(device);
    CHECK_ALL(total, 4);
}
