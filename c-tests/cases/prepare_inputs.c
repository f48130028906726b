// Engines that call ggml_backend_sched_prepare_inputs write straight into a slot.
#include "trial.h"
#include "workload.h"

static void opt_in(ggml_backend_sched_t sched UNUSED, uint64_t seed UNUSED) {
    rig.before_write = ggml_backend_sched_prepare_inputs;
}

static void new_preparing_sched(void) { opt_in(new_sched(), 0); }

FERRY_TEST(device_reads_the_bytes_that_the_caller_wrote) {
    ggml_backend_t device = DEVICE(.reads_host = true, .replays = true);
    new_preparing_sched();
    tensor *x = input("x", 2 * WIDTH), *view = ggml_view_1d(rig.ctx, x, WIDTH, WIDTH * sizeof(float));
    struct job job = allocated(job_of(x, on(device, times(2, view)), 2));
    const void *previous = NULL;
    for (int i = 1; i <= ROUNDS; i++) {
        submit(job, (float)i);
        CHECK(x->data != previous && view->data == (float *)x->data + WIDTH);
        CHECK(mock_stats(device)->last_source == view->data);
        CHECK_EQ(mock.stalls, i > 2 ? i - 2 : 0);
        previous = x->data;
    }
    check_submitted();
    CHECK_EQ(mock_stats(device)->captures, 2);
}

FERRY_TEST(rebound_input_can_be_set_and_read_through_the_api) {
    ggml_backend_t device = DISCRETE();
    new_sched();
    struct job job = allocated(doubling(device, 1));
    ggml_backend_sched_prepare_inputs(rig.sched);
    char *base = ggml_backend_buffer_get_base(job.x->buffer), *data = job.x->data;
    CHECK(data >= base && data < base + ggml_backend_buffer_get_size(job.x->buffer));
    ggml_backend_tensor_set(job.x, &(float){21}, 0, sizeof(float));
    CHECK_ALL(job.x, 21);
    CHECK_EQ(ggml_backend_sched_graph_compute(rig.sched, job.g), GGML_STATUS_SUCCESS);
    CHECK_ALL(job.y, 42);
}

// Once a graph has had the call it needs it before every write, but the next graph is free again.
FERRY_TEST(calls_may_start_late_be_repeated_and_end_with_the_graph) {
    workload_setup();
    new_sched();
    const int calls[] = {0, 0, 0, 1, 2, 1, 3, 1};
    for (int graphs = 0; graphs < 3; graphs++) {
        struct job job = allocated(workload_job(WIDTH));
        for (int i = 0; i < COUNT(calls); i++) {
            for (int call = 0; call < calls[i]; call++) ggml_backend_sched_prepare_inputs(rig.sched);
            submit(job, (float)(10 * graphs + i));
        }
    }
    check_submitted();
}

FERRY_TEST(callers_own_input_is_not_rebound) {
    ggml_backend_t device = DEVICE(.reads_host = true);
    tensor *x = stored(rig.cpu, WIDTH, 0);
    ggml_set_input(x);
    const tensor before = *x;
    new_preparing_sched();
    stream(allocated(job_of(x, on(device, times(2, x)), 2)));
    CHECK(x->data == before.data && x->buffer == before.buffer);
}

FERRY_TEST(without_a_ring_inputs_stay_where_they_are) {
    new_preparing_sched();
    struct job job = allocated(doubling(rig.cpu, WIDTH));
    const void *address = job.x->data;
    stream(job);
    CHECK(job.x->data == address);
}

FERRY_TEST(random_graphs) {
    for (int rebuilds = 0; rebuilds <= 1; rebuilds++) {
        run_trials((struct trial){500, .writes_through_views = true, .rebuilds = rebuilds, .configure = opt_in});
    }
}
