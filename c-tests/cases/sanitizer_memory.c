// The sanitizer and the timeline keep only what is in flight.
#include "reports.h"

#include <stdlib.h>

#ifndef SUBMISSIONS
#define SUBMISSIONS 100000
#endif

// The first half of the rounds fills every bounded table.
static void check_flat(int rounds, void (*round)(int)) {
    size_t most[2] = {0, 0};
    for (int i = 0; i < rounds; i++) {
        round(i);
        size_t *half = &most[i >= rounds / 2], now = i % 50 == 0 ? heap_in_use() : 0;
        if (now > *half) *half = now;
    }
    now_trying("%zu bytes, then %zu", most[0], most[1]);
    CHECK(most[1] <= most[0] + 8192);
    CHECK_NO_RACE();
}

static struct job job;
static float host[WIDTH];

static void submit_without_waiting(int i) {
    fill(job.x, (float)i);
    CHECK_EQ(ggml_backend_sched_graph_compute_async(rig.sched, job.g), GGML_STATUS_SUCCESS);
}

static void submit_rebuilt(int i) {
    next_graph();
    job = allocated(doubling(rig.devices[0], WIDTH));
    submit_without_waiting(i);
}

static void submit_unscheduled(int i UNUSED) {
    queue(rig.devices[0], job.g);
    ggml_backend_tensor_set_async(rig.devices[0], job.x, host, 0, sizeof host);
}

static void use_a_backend(int i UNUSED) {
    ggml_backend_dev_t device = mock_device_new("SHORT", (struct mock_options){.sets_async = true, .reads_host = true});
    ggml_backend_t backend = ggml_backend_dev_init(device, NULL);
    ggml_backend_event_t event = ggml_backend_event_new(device);
    queue(backend, job.g);
    ggml_backend_event_record(event, backend);
    ggml_backend_event_wait(rig.devices[0], event);
    ggml_backend_synchronize(rig.devices[0]);
    ggml_backend_event_free(event);
    ggml_backend_free(backend);
    mock_device_free(device);
}

FERRY_TEST(over_submissions) {
    ggml_backend_t device = DISCRETE(.eager = true);
    sanitize();
    job = direct_doubling(device, stored(device, WIDTH, 1));
    check_flat(SUBMISSIONS, submit_unscheduled);
    new_sched();
    job = allocated(doubling(device, WIDTH));
    check_flat(SUBMISSIONS, submit_without_waiting);
    check_flat(SUBMISSIONS, submit_rebuilt);
}

FERRY_TEST(over_backends_made_and_freed) {
    setenv("FERRY_TRACE", NULL_DEVICE, 1);
    DISCRETE();
    sanitize();
    job = direct_doubling(rig.cpu, stored(rig.cpu, WIDTH, 1));
    check_flat(1000, use_a_backend);
}
