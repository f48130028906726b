// A device that reads host memory. Stock lets its results take over the inputs' bytes, and Ferry may keep them apart.
#include "rig.h"

enum { SMALL = 1 << 10, LARGE = 1 << 18, FLOAT = sizeof(float) };

static size_t bytes_on(ggml_backend_t backend) { return ggml_backend_sched_get_buffer_size(rig.sched, backend); }

// The first elements of 2x. Stock doubles x in place, and has only y on the device.
static struct job head_of_double(ggml_backend_t device, tensor *x) {
    tensor *head = ggml_view_1d(rig.ctx, on(device, times(2, x)), WIDTH, 0);
    return job_of(x, output(on(device, ggml_cont(rig.ctx, head))), 2);
}

static void check_output_outlives_the_next_inputs(struct job job) {
    fill(job.x, 1);
    CHECK_EQ(ggml_backend_sched_graph_compute_async(rig.sched, job.g), GGML_STATUS_SUCCESS);
    fill(job.x, 7);
    ggml_backend_sched_synchronize(rig.sched);
    CHECK_ALL(job.y, job.gain);
}

static void check_stocks_sizes(ggml_backend_t device, struct job job, size_t on_device) {
    size_t measured[2];
    ggml_backend_sched_reserve_size(rig.sched, job.g, measured);
    stream(allocated(job));
    CHECK_EQ(measured[0], on_device);
    CHECK_EQ(bytes_on(device), on_device);
    CHECK_EQ(bytes_on(rig.cpu), measured[1]);
}

FERRY_TEST(small_result_stays_apart_so_that_submit_need_not_wait) {
    ggml_backend_t device = DEVICE(.reads_host = true);
    new_sched();
    submit(allocated(head_of_double(device, input("x", SMALL))), 1);
    CHECK(mock_is_busy(device));
    check_submitted();
    CHECK_EQ(bytes_on(device), (SMALL + WIDTH) * FLOAT);
}

FERRY_TEST(large_result_lies_where_stock_has_it) {
    ggml_backend_t device = DEVICE(.reads_host = true);
    new_sched();
    check_stocks_sizes(device, head_of_double(device, input("x", LARGE)), WIDTH * FLOAT);
}

FERRY_TEST(device_with_nothing_to_spare_gets_stocks_sizes) {
    for (int n = SMALL; n <= LARGE; n *= LARGE / SMALL) {
        ggml_backend_t device = DEVICE(.reads_host = true, .seems_full = true);
        new_sched();
        check_stocks_sizes(device, doubling(device, n), 0);
        rig_reopen();
    }
}

FERRY_TEST(llama_gets_stocks_sizes) {
    ggml_backend_t device = DEVICE(.reads_host = true);
    new_sched();
    tensor *tokens = input("inp_tokens", WIDTH);
    struct job job = head_of_double(device, input("inp_embd", SMALL));
    ggml_build_forward_expand(job.g, tokens);
    check_stocks_sizes(device, job, WIDTH * FLOAT);
}

FERRY_TEST(large_output_stays_off_the_inputs) {
    ggml_backend_t device = DEVICE(.reads_host = true);
    size_t measured[2];
    new_sched();
    struct job job = doubling(device, LARGE);
    ggml_backend_sched_reserve_size(rig.sched, job.g, measured);
    check_output_outlives_the_next_inputs(allocated(job));
    CHECK_EQ(bytes_on(device), measured[0]);
}

FERRY_TEST(large_output_stays_off_the_inputs_after_a_graph_that_shared) {
    ggml_backend_t device = DEVICE(.reads_host = true);
    new_sched();
    stream(allocated(head_of_double(device, input("x", LARGE))));
    next_graph();
    check_output_outlives_the_next_inputs(allocated(doubling(device, LARGE)));
}

// Has stock double x in place, and repeat that on the device.
static struct job repeated_double(ggml_backend_t device) {
    tensor *x = input("x", SMALL);
    return job_of(x, output(on(device, ggml_repeat(rig.ctx, on(device, times(2, x)), vector(2 * LARGE)))), 2);
}

FERRY_TEST(reservation_outlasts_the_start_of_sharing) {
    ggml_backend_t device = DEVICE(.reads_host = true);
    new_sched();
    CHECK(ggml_backend_sched_reserve(rig.sched, repeated_double(device).g));
    next_graph();
    CHECK(ggml_backend_sched_reserve(rig.sched, head_of_double(device, input("x", 4 * LARGE)).g));
    next_graph();
    long allocations = mock.calls[MOCK_ALLOC_BUFFER];
    struct job job = allocated(repeated_double(device));
    CHECK_EQ(mock.calls[MOCK_ALLOC_BUFFER], allocations);
    CHECK_EQ(bytes_on(device), 2 * LARGE * FLOAT);
    stream(job);
}
