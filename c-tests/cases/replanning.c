// What one graph leaves behind must not mislead the next.
#include "rig.h"

enum ending { B_PLUS_B, B_PLUS_A, B_PLUS_B_KEEPING_A };

// a = 2x, b = 3a, and an ending. All three graphs have the same number and sizes of tensors.
static void run_ending(enum ending ending, ggml_gallocr_t gallocr) {
    next_graph();
    tensor *x = input("x", WIDTH), *a = times(2, x), *b = times(3, a);
    if (ending == B_PLUS_B_KEEPING_A) output(a);
    tensor *y = output(plus(b, ending == B_PLUS_A ? a : b));
    graph *g = GRAPH(y);
    CHECK(gallocr ? ggml_gallocr_alloc_graph(gallocr, g) : ggml_backend_sched_alloc_graph(rig.sched, g));
    fill(x, 1);
    CHECK_EQ(gallocr ? ggml_backend_graph_compute(rig.cpu, g) : ggml_backend_sched_graph_compute(rig.sched, g),
             GGML_STATUS_SUCCESS);
    CHECK_ALL(y, ending == B_PLUS_A ? 8 : 12);
    if (ending == B_PLUS_B_KEEPING_A) CHECK_ALL(a, 2);
}

static void change_ending(enum ending second, ggml_gallocr_t gallocr) {
    run_ending(B_PLUS_B, gallocr);
    run_ending(second, gallocr);
    run_ending(B_PLUS_B, gallocr);
}

static ggml_gallocr_t cpu_gallocr(void) { return owned_gallocr(ggml_gallocr_new(memory_of(rig.cpu))); }

FAULT(allocator_sees_a_changed_source, "is 12, expected 8") { change_ending(B_PLUS_A, cpu_gallocr()); }
FAULT(allocator_sees_a_changed_flag, "wrong value: a") { change_ending(B_PLUS_B_KEEPING_A, cpu_gallocr()); }

FAULT(scheduler_sees_a_changed_source, "is 12, expected 8") {
    new_sched();
    change_ending(B_PLUS_A, NULL);
}

FAULT(scheduler_sees_a_changed_flag, "wrong value: a") {
    new_sched();
    change_ending(B_PLUS_B_KEEPING_A, NULL);
}

TEST(scheduler_sees_a_changed_assignment) {
    ggml_backend_t places[] = {DISCRETE(), DISCRETE(), rig.cpu};
    new_sched();
    for (int i = 0; i < 2 * COUNT(places); i++) {
        ggml_backend_t place = places[i % COUNT(places)];
        long kernels = mock_stats(place)->kernels;
        next_graph();
        submit(allocated(doubling(place, WIDTH)), (float)i);
        CHECK_EQ(mock_stats(place)->kernels, kernels + 1);
    }
    check_submitted();
}

TEST(graph_that_comes_again_without_its_assignments_stays_where_it_lies) {
    DISCRETE();
    ggml_backend_t second = DISCRETE();
    new_sched();
    tensor *x = on(second, input("x", WIDTH)), *y = output(on(second, times(2, x)));
    struct job job = allocated(job_of(x, y, 2));
    for (int round = 1; round <= 3; round++) {
        ggml_backend_sched_reset(rig.sched);
        submit(allocated(job), (float)round);
        check_submitted();
        CHECK(ggml_backend_sched_get_tensor_backend(rig.sched, y) == second);
    }
}

TEST(scheduler_sees_a_changed_buffer_usage) {
    ggml_backend_t device = DISCRETE(.offloads = true);
    tensor *factor = stored(rig.cpu, WIDTH, 3);
    new_sched();
    for (int is_weight = 0; is_weight <= 1; is_weight++) {
        if (is_weight) as_weight(factor);
        next_graph();
        tensor *x = input("x", WIDTH);
        struct job job = allocated(job_of(x, ggml_mul(rig.ctx, x, factor), 3));
        CHECK(ggml_backend_sched_get_tensor_backend(rig.sched, job.y) == (is_weight ? device : rig.cpu));
        stream(job);
    }
}

TEST(same_shape_with_other_weights_offsets_and_parameters) {
    ggml_backend_t device = DISCRETE(.replays = true);
    tensor *weights[] = {weight(device, 3), weight(device, 5)};
    tensor *table = stored(rig.cpu, 2 * WIDTH, 1);
    for (int i = 0; i < WIDTH; i++) ((float *)table->data)[WIDTH + i] = 7;
    new_sched();
    for (int variant = 0; variant < 8; variant++) {
        int which = variant & 1, row = variant >> 1 & 1;
        float factor = variant & 4 ? 2 : 1;
        next_graph();
        tensor *x = input("x", WIDTH);
        tensor *entry = ggml_view_1d(rig.ctx, table, WIDTH, (size_t)row * WIDTH * sizeof(float));
        tensor *y = times(factor, ggml_mul(rig.ctx, ggml_mul(rig.ctx, x, weights[which]), entry));
        submit(allocated(job_of(x, y, (which ? 5 : 3) * (row ? 7 : 1) * factor)), 1);
    }
    check_submitted();
}

static struct job times_device_weight(void) {
    tensor *w = weight(DISCRETE(), 3);
    new_sched();
    tensor *x = input("x", WIDTH);
    return job_of(x, ggml_mul(rig.ctx, x, w), 3);
}

FAULT(one_graph_is_reserved_then_allocated, "wrong value") {
    struct job job = times_device_weight();
    CHECK(ggml_backend_sched_reserve(rig.sched, job.g));
    submit(allocated(job), 2);
    check_submitted();
}

FAULT(one_graph_is_measured_split_reserved_and_allocated, "wrong value") {
    struct job job = times_device_weight();
    size_t sizes[2];
    ggml_backend_sched_reserve_size(rig.sched, job.g, sizes);
    ggml_backend_sched_reset(rig.sched);
    ggml_backend_sched_split_graph(rig.sched, job.g);
    ggml_backend_sched_reset(rig.sched);
    CHECK(ggml_backend_sched_reserve(rig.sched, job.g));
    stream(allocated(job));
}

FAULT(one_graph_is_allocated_again_after_a_reset, "wrong value|ggml_abort") {
    struct job job = times_device_weight();
    for (int i = 1; i <= 3; i++) {
        ggml_backend_sched_reset(rig.sched);
        submit(allocated(job), (float)i);
    }
    check_submitted();
}

FAULT(allocator_retries_after_running_out_of_memory, "Segmentation fault") {
    ggml_gallocr_t gallocr = cpu_gallocr();
    tensor *x = input("x", WIDTH), *y = output(times(2, x));
    graph *g = GRAPH(y);
    mock.fail_allocation = 1;
    CHECK(!ggml_gallocr_alloc_graph(gallocr, g));
    CHECK(ggml_gallocr_alloc_graph(gallocr, g));
    fill(x, 1);
    CHECK_EQ(ggml_backend_graph_compute(rig.cpu, g), GGML_STATUS_SUCCESS);
    CHECK_ALL(y, 2);
}

FAULT(scheduler_retries_after_running_out_of_memory, "Segmentation fault|wrong value") {
    struct job job = times_device_weight();
    mock.fail_allocation = mock.calls[MOCK_ALLOC_BUFFER] + 1;
    CHECK(!ggml_backend_sched_alloc_graph(rig.sched, job.g));
    stream(allocated(job));
}

// 100 additions on a scheduler made for 16 tensors. With `places`, each is assigned in turn.
static void outgrow(const ggml_backend_t *places, int n_places) {
    rig.graph_size = 16;
    new_sched();
    tensor *x = input("x", WIDTH), *y = x;
    for (int i = 0; i < 100; i++) {
        y = plus(y, x);
        if (places) on(places[i % n_places], y);
    }
    stream(allocated(job_of(x, y, 101)));
}

FAULT(graph_outgrows_graph_size, "ggml_abort") { outgrow(NULL, 0); }

FAULT(assignments_and_splits_outgrow_graph_size, "ggml_abort") {
    outgrow((ggml_backend_t[]){DISCRETE(), DISCRETE(), rig.cpu}, 3);
    CHECK_EQ(ggml_backend_sched_get_n_splits(rig.sched), 100);
}

// Expanding a scheduled node walks its rewritten sources, so the new graph lists the scheduler's copies as leafs.
FERRY_TEST(graph_is_built_on_a_copied_input) {
    struct job first = allocated(times_device_weight());
    stream(first);
    ggml_backend_sched_reset(rig.sched);
    stream(allocated(job_of(first.x, on(rig.cpu, times(2, first.y)), 6)));
}

FERRY_TEST(graph_built_on_a_copied_result_is_refused_until_expanded_again) {
    tensor *on_host = weight(rig.cpu, 2), *on_device = weight(DISCRETE(), 3);
    new_sched();
    tensor *x = input("x", WIDTH), *y = ggml_mul(rig.ctx, ggml_mul(rig.ctx, x, on_host), on_device);
    stream(allocated(job_of(x, y, 6)));
    ggml_backend_sched_reset(rig.sched);
    tensor *z = times(2, y);
    CHECK(!ggml_backend_sched_alloc_graph(rig.sched, job_of(x, z, 12).g));
    CHECK(logged(GGML_LOG_LEVEL_ERROR, "expand it again"));
    stream(allocated(job_of(x, z, 12)));
}

// As with a forward graph and the backward graph that was made from it.
TEST(allocator_leaves_an_allocated_part_of_its_graph_in_place) {
    ggml_gallocr_t gallocr = cpu_gallocr();
    tensor *x = input("x", WIDTH), *w = input("w", WIDTH), *b = output(times(3, times(2, x)));
    tensor *y = output(plus(plus(b, b->src[0]), plus(x, w)));
    graph *part = GRAPH(b), *whole = GRAPH(y);
    CHECK(ggml_gallocr_alloc_graph(gallocr, whole));
    CHECK(ggml_gallocr_alloc_graph(gallocr, part));
    fill(x, 1);
    fill(w, 10);
    CHECK_EQ(ggml_backend_graph_compute(rig.cpu, whole), GGML_STATUS_SUCCESS);
    CHECK_ALL(y, 19);
}

TEST(smaller_host_tensor_of_the_caller_does_not_grow_a_reservation) {
    ggml_backend_t device = DISCRETE();
    tensor *large = stored(rig.cpu, 1 << 19, 1), *small = stored(rig.cpu, 1 << 10, 1);
    new_sched();
    CHECK(ggml_backend_sched_reserve(rig.sched, job_of(large, on(device, times(2, large)), 2).g));
    size_t reserved = compute_bytes();
    next_graph();
    stream(allocated(job_of(small, on(device, times(2, small)), 2)));
    CHECK_EQ(compute_bytes(), reserved);
}

static ggml_backend_buffer_t (*allocate_pinned)(ggml_backend_buffer_type_t, size_t);

// As ggml-vulkan's pinned buffers are.
static ggml_backend_buffer_t allocate_larger(ggml_backend_buffer_type_t type, size_t size) {
    return allocate_pinned(type, size + 32);
}

TEST(buffer_that_is_larger_than_was_asked_for_is_kept) {
    ggml_backend_t device = DISCRETE();
    struct ggml_backend_buffer_type_i *pinned = &ggml_backend_dev_host_buffer_type(device->device)->iface;
    allocate_pinned = pinned->alloc_buffer, pinned->alloc_buffer = allocate_larger;
    new_sched();
    long buffers = 0;
    for (int i = 0; i < 3; i++) {
        next_graph();
        struct job job = allocated(doubling(device, WIDTH));
        compute(job.g, job.x);
        if (!i) buffers = mock.calls[MOCK_ALLOC_BUFFER];
        CHECK_EQ(mock.calls[MOCK_ALLOC_BUFFER], buffers);
    }
    pinned->alloc_buffer = allocate_pinned;
}
