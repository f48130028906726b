// Fails each buffer allocation in turn. The rig and valgrind look for what is left behind.
#include "workload.h"

#include <stdlib.h>

// Runs `attempt` with allocation 1, 2, ... failing, until it makes no more. Returns how many it makes.
static int fail_each_allocation(void (*setup)(void), void (*attempt)(void)) {
    for (int nth = 1;; nth++) {
        now_trying("failing allocation %d", nth);
        setup();
        mock.fail_allocation = mock.calls[MOCK_ALLOC_BUFFER] + nth;
        attempt();
        if (mock.calls[MOCK_ALLOC_BUFFER] < mock.fail_allocation) return nth - 1;
        rig_reopen();
    }
}

static int errors, absorbed, slots_missed;

// Makes a call that may meet the failure, and repeats it if it reports one.
static void with_retry(bool (*call)(ggml_backend_sched_t, graph *), int64_t n, struct job *job) {
    bool ahead = mock.calls[MOCK_ALLOC_BUFFER] < mock.fail_allocation;
    *job = workload_job(n);
    bool ok = call(rig.sched, job->g);
    bool met = ahead && mock.calls[MOCK_ALLOC_BUFFER] >= mock.fail_allocation;
    absorbed += ok && met;
    if (ok) return;
    errors++;
    CHECK(met && logged(GGML_LOG_LEVEL_ERROR, "DEV[0-9]"));
    CHECK(call(rig.sched, job->g));
}

static void reserve_run_and_grow(void) {
    struct job job;
    new_sched();
    with_retry(ggml_backend_sched_reserve, 2 * WIDTH, &job);
    for (int64_t n = WIDTH; n <= 8 * WIDTH; n *= 8) {
        with_retry(ggml_backend_sched_alloc_graph, n, &job);
        bool ahead = mock.calls[MOCK_ALLOC_BUFFER] < mock.fail_allocation;
        for (int x = 1; x <= 4; x++) submit(job, (float)(n + x));
        slots_missed += ahead && mock.calls[MOCK_ALLOC_BUFFER] >= mock.fail_allocation;
    }
    check_submitted();
}

FERRY_TEST(scheduler_reports_a_missing_buffer_and_waits_for_a_missing_slot) {
    // Backends then share bytes from the start, which leaves no smaller layout for a second try.
    setenv("FERRY_TIGHT_PACKING", "off", 1);
    fail_each_allocation(workload_setup, reserve_run_and_grow);
    // Four compute buffers are allocated once and grown once. By then the ring has slots to give back for a second try.
    CHECK_EQ(errors, 4);
    CHECK_EQ(absorbed, 4);
    CHECK(slots_missed >= 2);
}

FERRY_TEST(scheduler_tries_again_with_backends_that_share_bytes) {
    fail_each_allocation(workload_setup, reserve_run_and_grow);
    // Until they do, there are five compute buffers.
    CHECK_EQ(errors, 0);
    CHECK_EQ(absorbed, 10);
    CHECK(slots_missed >= 2);
}

static void integrated_device(void) { DEVICE(.reads_host = true, .replays = true); }

static void stream_if_allocated(void) {
    new_sched();
    struct job job = doubling(rig.devices[0], WIDTH);
    if (!ggml_backend_sched_alloc_graph(rig.sched, job.g)) return;
    stream(job);
    absorbed += mock.calls[MOCK_ALLOC_BUFFER] >= mock.fail_allocation;
    rig.before_write = ggml_backend_sched_prepare_inputs;
    stream(job);
}

FERRY_TEST(device_that_reads_in_place_is_safe_without_its_slots) {
    fail_each_allocation(integrated_device, stream_if_allocated);
    CHECK(absorbed >= 1);
}

// Four tensors on a device whose buffers hold one each.
static graph *four_buffers;

static void small_buffers(void) {
    DISCRETE(.max_buffer = WIDTH * sizeof(float));
    tensor *x = output(input("x", WIDTH));
    four_buffers = GRAPH(times(2, x), times(3, x), times(4, x));
}

static bool was_met(void) { return mock.calls[MOCK_ALLOC_BUFFER] >= mock.fail_allocation; }

static void allocate_context(void) {
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(rig.ctx, rig.devices[0]);
    CHECK_EQ(buffer == NULL, was_met());
    ggml_backend_buffer_free(buffer);
    CHECK_EQ(mock.live_buffers, 0);
}

static void allocate_context_twice(void) {
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(rig.ctx, rig.devices[0]);
    owned_buffer(buffer ? buffer : ggml_backend_alloc_ctx_tensors(rig.ctx, rig.devices[0]));
    CHECK_EQ(mock.live_buffers, 4);
}

static void allocate_graph(void) {
    ggml_gallocr_t gallocr = owned_gallocr(ggml_gallocr_new(memory_of(rig.devices[0])));
    bool ok = ggml_gallocr_alloc_graph(gallocr, four_buffers);
    CHECK_EQ(ok, !was_met());
    CHECK(ok || ggml_gallocr_alloc_graph(gallocr, four_buffers));
    fill(ggml_graph_node(four_buffers, 0)->src[0], 1);
    CHECK_EQ(ggml_backend_graph_compute(rig.devices[0], four_buffers), GGML_STATUS_SUCCESS);
    for (int i = 0; i < 3; i++) CHECK_ALL(ggml_graph_node(four_buffers, i), (float)i + 2);
}

static void graph_on_the_cpu(void) {
    small_buffers();
    owned_buffer(ggml_backend_alloc_ctx_tensors(rig.ctx, rig.cpu));
}

static void copy_graph(void) {
    struct ggml_backend_graph_copy copy = ggml_backend_graph_copy(rig.devices[0], four_buffers);
    CHECK_EQ(copy.buffer == NULL, was_met());
    ggml_backend_graph_copy_free(copy);
    CHECK_EQ(mock.live_buffers, 1);
}

FERRY_TEST(context) { CHECK_EQ(fail_each_allocation(small_buffers, allocate_context), 4); }
FERRY_TEST(context_can_be_allocated_again) { CHECK_EQ(fail_each_allocation(small_buffers, allocate_context_twice), 4); }
FERRY_TEST(graph_allocator) { CHECK_EQ(fail_each_allocation(small_buffers, allocate_graph), 4); }
FERRY_TEST(graph_copy) { CHECK_EQ(fail_each_allocation(graph_on_the_cpu, copy_graph), 4); }

FERRY_TEST(compute_reports_a_graph_that_it_cannot_allocate) {
    tensor *y = times(2, weight(DISCRETE(), 3));
    graph *g = GRAPH(y);
    mock.fail_allocation = mock.calls[MOCK_ALLOC_BUFFER] + 1;
    CHECK_EQ(ggml_backend_sched_graph_compute(new_sched(), g), GGML_STATUS_ALLOC_FAILED);
    CHECK_EQ(ggml_backend_sched_graph_compute(rig.sched, g), GGML_STATUS_SUCCESS);
    CHECK_ALL(y, 6);
}

FERRY_TEST(graph_stays_with_its_scheduler_if_another_has_no_memory_for_it) {
    ggml_backend_t device = DISCRETE();
    new_sched();
    struct job job = allocated(doubling(device, WIDTH));
    ggml_backend_sched_t second = ggml_backend_sched_new(&rig.cpu, NULL, 1, rig.graph_size, false, true);
    mock.fail_allocation = mock.calls[MOCK_ALLOC_BUFFER] + 1;
    CHECK(!ggml_backend_sched_alloc_graph(second, job.g));
    ggml_backend_sched_free(second);
    stream(job);
}
