// One graph that goes from one scheduler to another, and a tensor that two of them share. The first has pointed the
// graph's nodes at copies of their sources.
#include "rig.h"

// y = 6x, with a copy to the device and one back.
static struct job round_trip(void) {
    tensor *on_host = weight(rig.cpu, 2), *on_device = weight(DISCRETE(), 3), *one = weight(rig.cpu, 1);
    tensor *x = input("x", WIDTH), *there = ggml_mul(rig.ctx, ggml_mul(rig.ctx, x, on_host), on_device);
    return job_of(x, output(ggml_mul(rig.ctx, there, one)), 6);
}

// Gives the rig a new scheduler, and returns the one that it had.
static ggml_backend_sched_t set_aside(void) {
    ggml_backend_sched_t first = rig.sched;
    rig.sched = NULL;
    new_sched();
    return first;
}

FERRY_TEST(split_by_one_and_computed_by_another) {
    struct job job = round_trip();
    ggml_backend_sched_split_graph(new_sched(), job.g);
    ggml_backend_sched_t first = set_aside();
    stream(allocated(job));
    ggml_backend_sched_free(first);
}

FERRY_TEST(graph_keeps_no_memory_of_the_first) {
    struct job job = round_trip();
    new_sched();
    stream(allocated(job));
    ggml_backend_sched_t first = set_aside();
    allocated(job);
    ggml_backend_sched_free(first);
    stream(job);
}

FERRY_TEST(graph_goes_back_and_forth) {
    struct job job = round_trip();
    new_sched();
    ggml_backend_sched_t both[] = {set_aside(), NULL};
    both[1] = rig.sched;
    for (int turn = 0; turn < 6; turn++) {
        rig.sched = both[turn % 2];
        ggml_backend_sched_reset(rig.sched);
        stream(allocated(job));
    }
    ggml_backend_sched_free(both[0]);
}

// Here only the input ring has edited the graph.
FERRY_TEST(graph_of_one_device_that_reads_the_host) {
    tensor *factor = weight(DEVICE(.reads_pinned = true), 3), *x = input("x", WIDTH);
    struct job job = job_of(x, output(ggml_mul(rig.ctx, x, factor)), 3);
    new_sched();
    stream(allocated(job));
    ggml_backend_sched_t first = set_aside();
    stream(allocated(job));
    ggml_backend_sched_free(first);
}

TEST(first_goes_on_with_a_graph_that_another_has_measured_and_reserved) {
    struct job job = round_trip();
    new_sched();
    compute(allocated(job).g, job.x);
    ggml_backend_sched_t first = set_aside(), second = rig.sched;
    size_t sizes[MAX_BACKENDS];
    ggml_backend_sched_reserve_size(second, job.g, sizes);
    CHECK(ggml_backend_sched_reserve(second, job.g));
    CHECK_ALL(job.y, 6);
    ggml_backend_sched_free(second);
    rig.sched = first;
    fill(job.x, 2);
    CHECK_EQ(ggml_backend_sched_graph_compute(first, job.g), GGML_STATUS_SUCCESS);
    CHECK_ALL(job.y, 12);
}

// Returns the first scheduler, which has computed the graph. The rig's is a second, which has then allocated it.
static ggml_backend_sched_t allocated_by_both(struct job job) {
    new_sched();
    compute(allocated(job).g, job.x);
    ggml_backend_sched_t first = set_aside();
    allocated(job);
    return first;
}

static void compute_on(ggml_backend_sched_t sched, struct job job, float x) {
    fill(job.x, x);
    CHECK_EQ(ggml_backend_sched_graph_compute(sched, job.g), GGML_STATUS_SUCCESS);
    CHECK_ALL(job.y, job.gain * x);
}

TEST(first_goes_on_with_a_graph_that_another_has_split) {
    struct job job = round_trip();
    new_sched();
    allocated(job);
    ggml_backend_sched_t first = set_aside();
    ggml_backend_sched_split_graph(rig.sched, job.g);
    ggml_backend_sched_free(rig.sched);
    compute_on(rig.sched = first, job, 2);
}

TEST(first_goes_on_with_a_graph_that_another_has_allocated) {
    struct job job = round_trip();
    ggml_backend_sched_t first = allocated_by_both(job);
    CHECK_ALL(job.y, 6);
    CHECK_EQ(compute_bytes(), 0);
    compute_on(first, job, 2);
    ggml_backend_sched_free(rig.sched);
    compute_on(rig.sched = first, job, 3);
}

TEST(first_goes_on_with_an_edited_graph_that_another_has_allocated) {
    struct job job = round_trip();
    job = job_of(job.x, output(times(2, job.y)), 30);
    new_sched();
    allocated(job);
    ((float *)job.y->op_params)[0] = 5;
    ggml_backend_sched_t first = set_aside();
    compute_on(first, allocated(job), 2);
    ggml_backend_sched_free(first);
}

FERRY_TEST(new_output_moves_the_graph_to_the_second) {
    ggml_backend_t device = DISCRETE();
    new_sched();
    tensor *x = input("x", WIDTH), *twice = on(device, times(2, x));
    struct job job = allocated(job_of(x, on(device, times(3, twice)), 6));
    ggml_backend_sched_t first = set_aside();
    on(device, output(twice));
    compute_on(rig.sched, allocated(job), 1);
    CHECK_ALL(twice, 2);
    ggml_backend_sched_free(first);
}

// 2x on the device. Stock's allocator aborts on a shorter graph: its hash table has no room for another scheduler's copy.
static tensor *doubled(ggml_backend_t device, tensor *x) {
    return on(device, ggml_mul(rig.ctx, on(device, ggml_mul(rig.ctx, x, weight(device, 1))), weight(device, 2)));
}

TEST(first_goes_on_when_a_result_that_lasts_has_become_an_output) {
    ggml_backend_t device = DISCRETE();
    new_sched();
    tensor *x = input("x", WIDTH), *twice = doubled(device, x);
    struct job job = allocated(job_of(x, output(on(device, ggml_cont(rig.ctx, twice))), 2));
    ggml_backend_sched_t first = set_aside();
    output(twice);
    allocated(job);
    compute_on(first, job, 3);
    CHECK_ALL(twice, 6);
    ggml_backend_sched_free(first);
}

static void resize(tensor *t, int64_t length) {
    t->ne[0] = length;
    t->nb[1] = t->nb[2] = t->nb[3] = (size_t)length * sizeof(float);
}

// Returns the first scheduler, which has allocated y = 2x + c. The device has the cache and `reader` repeats a view of it
// to c. That view has then grown, before the rig's scheduler has allocated the graph.
static ggml_backend_sched_t with_a_grown_view(struct job *job, ggml_backend_t device, ggml_backend_t reader) {
    tensor *view = ggml_view_1d(rig.ctx, stored(device, WIDTH, 0), 1, 0), *x = input("x", WIDTH);
    new_sched();
    tensor *c = on(reader, ggml_repeat(rig.ctx, view, x));
    *job = allocated(job_of(x, output(on(device, plus(doubled(device, x), c))), 2));
    resize(view, WIDTH);
    ggml_backend_sched_t first = set_aside();
    on(reader, c);
    allocated(*job);
    return first;
}

TEST(first_goes_on_when_a_view_has_grown) {
    struct job job;
    ggml_backend_t device = DISCRETE();
    ggml_backend_sched_t first = with_a_grown_view(&job, device, device);
    compute_on(first, job, 3);
    ggml_backend_sched_free(first);
}

FERRY_TEST(view_that_has_outgrown_its_copy_moves_the_graph_to_the_second) {
    struct job job;
    ggml_backend_sched_t first = with_a_grown_view(&job, DISCRETE(), rig.cpu);
    compute_on(rig.sched, job, 3);
    ggml_backend_sched_free(first);
}

FERRY_TEST(result_that_has_grown_moves_the_graph_to_the_second) {
    ggml_backend_t device = DISCRETE();
    new_sched();
    tensor *x = input("x", WIDTH);
    struct job job = allocated(job_of(x, output(on(device, ggml_repeat(rig.ctx, doubled(device, x), x))), 2));
    resize(job.y, 64 * WIDTH);
    ggml_backend_sched_t first = set_aside();
    compute_on(rig.sched, allocated(job), 3);
    CHECK(compute_bytes() >= ggml_nbytes(job.y));
    ggml_backend_sched_free(first);
}

// The first would put its copy of `state` on the new output.
FERRY_TEST(new_output_moves_a_graph_that_is_written_back) {
    ggml_backend_t device = DISCRETE();
    tensor *state = stored(device, WIDTH, 0), *x = input("x", WIDTH);
    new_sched();
    tensor *early = on(rig.cpu, ggml_cont(rig.ctx, x));
    graph *g = GRAPH(output(on(device, times(2, early))), on(rig.cpu, ggml_scale_inplace(rig.ctx, state, 2)));
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, g));
    ggml_backend_sched_t first = set_aside();
    output(early);
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, g));
    CHECK_EQ(ggml_backend_sched_graph_compute(first, g), GGML_STATUS_FAILED);
    compute(g, x);
    CHECK_ALL(early, 1);
    ggml_backend_sched_free(first);
}

FERRY_TEST(node_that_is_written_back_outlasts_its_scheduler) {
    ggml_backend_t device = DISCRETE();
    tensor *state = stored(device, WIDTH, 0), *sum = ggml_add_inplace(rig.ctx, state, stored(device, WIDTH, 1));
    graph *g = GRAPH(sum);
    for (int turn = 1; turn <= 2; turn++) {
        new_sched();
        on(rig.cpu, sum);
        CHECK_EQ(ggml_backend_sched_graph_compute(rig.sched, g), GGML_STATUS_SUCCESS);
        CHECK_ALL(state, turn);
        ggml_backend_sched_free(rig.sched);
        rig.sched = NULL;
    }
}

// Stock loses the write.
FERRY_TEST(both_compute_a_graph_that_is_written_back) {
    ggml_backend_t device = DISCRETE();
    tensor *state = stored(device, WIDTH, 0);
    new_sched();
    tensor *x = input("x", WIDTH), *sum = on(rig.cpu, ggml_add_inplace(rig.ctx, state, on(device, times(2, x))));
    struct job job = allocated(job_of(x, sum, 1));
    ggml_backend_sched_t both[] = {set_aside(), NULL};
    both[1] = rig.sched;
    allocated(job);
    for (int turn = 0; turn < 4; turn++) {
        fill(x, 1);
        CHECK_EQ(ggml_backend_sched_graph_compute(both[turn % 2], job.g), GGML_STATUS_SUCCESS);
        CHECK_ALL(state, 2 * (turn + 1));
    }
    ggml_backend_sched_free(both[0]);
}

// Stock's second scheduler never makes the copies.
FERRY_TEST(both_compute_a_graph_in_turn) {
    struct job job = round_trip();
    ggml_backend_sched_t both[] = {allocated_by_both(job), NULL};
    both[1] = rig.sched;
    for (int turn = 0; turn < 6; turn++) compute_on(both[turn % 2], job, (float)turn);
    ggml_backend_sched_free(both[0]);
}

FERRY_TEST(second_goes_on_when_the_first_takes_other_graphs) {
    struct job job = round_trip(), other = round_trip();
    ggml_backend_sched_t first = allocated_by_both(job);
    for (int turn = 0; turn < 3; turn++) {
        fill(job.x, 5);
        ggml_backend_sched_reset(first);
        CHECK(ggml_backend_sched_alloc_graph(first, other.g));
        compute_on(first, other, 2);
        CHECK_EQ(ggml_backend_sched_graph_compute(rig.sched, job.g), GGML_STATUS_SUCCESS);
        CHECK_ALL(job.y, 30);
        CHECK_ALL(other.y, 12);
    }
    ggml_backend_sched_free(first);
}

// y = 2x on the device, which reads a copy of x.
static struct job upload_and_double(ggml_backend_t device) {
    tensor *x = input("x", WIDTH);
    return job_of(x, output(ggml_mul(rig.ctx, x, weight(device, 2))), 2);
}

FERRY_TEST(first_takes_its_buffers_back_when_it_can_get_no_others) {
    ggml_backend_t device = DISCRETE();
    struct job job = upload_and_double(device), other = upload_and_double(device);
    ggml_backend_sched_t first = allocated_by_both(job);
    size_t held = mock_stats(device)->live_bytes;
    ggml_backend_sched_reset(first);
    mock.fail_allocation = mock.calls[MOCK_ALLOC_BUFFER] + 1;
    CHECK(ggml_backend_sched_alloc_graph(first, other.g));
    CHECK_EQ(mock_stats(device)->live_bytes, held);
    compute_on(first, other, 2);
    CHECK_EQ(ggml_backend_sched_graph_compute(rig.sched, job.g), GGML_STATUS_FAILED);
    ggml_backend_sched_reset(rig.sched);
    compute_on(rig.sched, allocated(job), 3);
    ggml_backend_sched_free(first);
}

FERRY_TEST(second_goes_on_when_the_first_asks_for_more_than_there_is) {
    ggml_backend_t device = DISCRETE(.capacity = 1 << 20);
    struct job job = upload_and_double(device);
    ggml_backend_sched_t first = allocated_by_both(job);
    graph *large = GRAPH(ggml_mul(rig.ctx, input("large", 1 << 20), weight(device, 1)));
    size_t held = mock_stats(device)->live_bytes;
    ggml_backend_sched_reset(first);
    CHECK(!ggml_backend_sched_reserve(first, large));
    CHECK_EQ(mock_stats(device)->live_bytes, held);
    compute_on(rig.sched, job, 2);
    ggml_backend_sched_free(first);
}

FERRY_TEST(graph_comes_back_after_the_first_is_freed) {
    struct job job = round_trip(), other = round_trip();
    ggml_backend_sched_free(allocated_by_both(job));
    for (int turn = 0; turn < 4; turn++) {
        ggml_backend_sched_reset(rig.sched);
        stream(allocated(turn % 2 ? job : other));
    }
}

FERRY_TEST(graph_that_was_reserved_outlasts_the_first) {
    struct job job = round_trip();
    new_sched();
    allocated(job);
    ggml_backend_sched_t first = set_aside();
    CHECK(ggml_backend_sched_reserve(rig.sched, job.g));
    ggml_backend_sched_free(first);
    stream(allocated(job));
}

FERRY_TEST(second_refuses_a_graph_that_the_first_has_allocated_again) {
    struct job job = round_trip();
    ggml_backend_sched_t first = allocated_by_both(job);
    ggml_backend_sched_reset(first);
    CHECK(ggml_backend_sched_alloc_graph(first, job.g));
    CHECK_EQ(ggml_backend_sched_graph_compute(rig.sched, job.g), GGML_STATUS_FAILED);
    compute_on(first, job, 2);
    ggml_backend_sched_free(first);
}

TEST(results_outlast_a_reset_and_anothers_reservation) {
    struct job job = round_trip();
    new_sched();
    compute(allocated(job).g, job.x);
    ggml_backend_sched_t first = set_aside();
    ggml_backend_sched_reset(first);
    CHECK(ggml_backend_sched_reserve(rig.sched, job.g));
    CHECK_ALL(job.y, 6);
    ggml_backend_sched_free(first);
}

FERRY_TEST(second_goes_on_with_a_graph_that_the_first_has_measured) {
    struct job job = round_trip();
    ggml_backend_sched_t first = allocated_by_both(job);
    size_t sizes[MAX_BACKENDS];
    ggml_backend_sched_reserve_size(first, job.g, sizes);
    compute_on(rig.sched, job, 2);
    ggml_backend_sched_free(first);
}

TEST(first_keeps_its_buffers_once_the_second_is_reset) {
    struct job job = round_trip(), other = round_trip();
    ggml_backend_sched_t first = allocated_by_both(job);
    ggml_backend_sched_reset(rig.sched);
    ggml_backend_sched_reset(first);
    CHECK(ggml_backend_sched_alloc_graph(first, other.g));
    CHECK(other.x->buffer == job.x->buffer);
    ggml_backend_sched_free(first);
}

FERRY_TEST(borrowed_input_serves_another_graph_after_the_first_is_freed) {
    struct job job = round_trip();
    ggml_backend_sched_free(allocated_by_both(job));
    ggml_backend_sched_reset(rig.sched);
    stream(allocated(job_of(job.x, on(rig.devices[0], times(5, job.x)), 5)));
    CHECK(ggml_backend_buffer_get_size(job.x->buffer) > 0);
}

FERRY_TEST(graph_is_expanded_from_borrowed_nodes) {
    ggml_backend_t device = DISCRETE();
    new_sched();
    struct job job = allocated(doubling(device, WIDTH));
    ggml_backend_sched_t first = set_aside();
    compute_on(rig.sched, allocated(job), 1);
    ggml_backend_sched_reset(rig.sched);
    compute_on(rig.sched, allocated(job_of(job.x, on(device, times(3, job.y)), 6)), 7);
    CHECK_EQ(ggml_backend_sched_graph_compute(first, job.g), GGML_STATUS_FAILED);
    ggml_backend_sched_free(first);
}

// Stock aborts: the second scheduler cannot reach the device's buffer.
FERRY_TEST(first_refuses_to_compute_a_graph_that_has_moved) {
    ggml_backend_t device = DISCRETE();
    new_sched();
    struct job job = allocated(doubling(device, WIDTH));
    ggml_backend_sched_t second = ggml_backend_sched_new(&rig.cpu, NULL, 1, rig.graph_size, false, true);
    CHECK(ggml_backend_sched_alloc_graph(second, job.g));
    CHECK_EQ(ggml_backend_sched_graph_compute(rig.sched, job.g), GGML_STATUS_FAILED);
    CHECK(logged(GGML_LOG_LEVEL_ERROR, "another scheduler"));
    compute_on(second, job, 2);
    ggml_backend_sched_free(second);
}

// Only a graph that the first has edited is taken from it.
FERRY_TEST(result_of_one_is_read_in_place_by_another) {
    struct job job = round_trip();
    new_sched();
    compute(allocated(job).g, job.x);
    void *address = job.y->data;
    ggml_backend_sched_t first = set_aside();
    tensor *x = input("x", WIDTH), *y = output(ggml_mul(rig.ctx, x, ggml_view_tensor(rig.ctx, job.y)));
    compute(allocated(job_of(x, y, 6)).g, x);
    CHECK_ALL(y, 6);
    CHECK(job.y->data == address);
    ggml_backend_sched_free(first);
}

// The rig's scheduler queues cache = 3. Another, with backends of its own, then computes 2 * cache.
static void share_a_cache(ggml_backend_t device, ggml_backend_t holder) {
    tensor *cache = stored(holder, WIDTH, 0), *three = stored(device, WIDTH, 3);
    ggml_backend_t backends[] = {ggml_backend_dev_init(ggml_backend_get_device(device), NULL),
                                 ggml_backend_dev_init(ggml_backend_get_device(rig.cpu), NULL)};
    ggml_backend_sched_t reader = ggml_backend_sched_new(backends, NULL, COUNT(backends), rig.graph_size, false, true);
    new_sched();
    graph *write = GRAPH(on(device, ggml_cpy(rig.ctx, three, cache)));
    tensor *y = output(times(2, cache));
    ggml_backend_sched_set_tensor_backend(reader, y, backends[0]);

    CHECK_EQ(ggml_backend_sched_graph_compute_async(rig.sched, write), GGML_STATUS_SUCCESS);
    CHECK_EQ(ggml_backend_sched_graph_compute(reader, GRAPH(y)), GGML_STATUS_SUCCESS);
    CHECK_ALL(y, 6);
    ggml_backend_sched_free(reader);
    for (int i = 0; i < COUNT(backends); i++) ggml_backend_free(backends[i]);
}

FERRY_TEST(write_to_a_shared_cache_is_seen_by_the_other) {
    ggml_backend_t device = DISCRETE();
    share_a_cache(device, device);
}

FERRY_TEST(write_to_a_shared_cache_on_the_host_is_seen_by_the_other) {
    share_a_cache(DEVICE(.reads_host = true), rig.cpu);
}
