// Memory that is rewritten while queued work has yet to read it.
#include "rig.h"

// Submits y = 2x to the rig's first device.
static void stream_doubling(void) {
    new_sched();
    stream(allocated(doubling(rig.devices[0], WIDTH)));
}

RACE(input_read_in_place, "result 1\\[0\\] is 20,") {
    DEVICE(.reads_host = true);
    stream_doubling();
}

RACE(input_read_in_place_from_pinned_memory, "wrong value") {
    DEVICE(.reads_pinned = true);
    stream_doubling();
}

RACE(input_read_in_place_without_events, "wrong value") {
    DEVICE(.reads_host = true, .no_events = true);
    stream_doubling();
}

RACE(input_read_in_place_by_a_replayed_graph, "wrong value") {
    DEVICE(.reads_host = true, .replays = true);
    stream_doubling();
}

RACE(input_read_in_place_with_pipeline_copies, "wrong value") {
    DEVICE(.reads_host = true);
    rig.parallel = true;
    stream_doubling();
}

// Stock is right here only because it blocks.
RACE(input_uploaded_late, NULL) {
    DISCRETE();
    stream_doubling();
}

TEST(input_of_a_device_with_only_blocking_uploads) {
    DEVICE();
    stream_doubling();
}

// Large enough for the copy into a slot to be divided among threads, and odd in length.
RACE(large_input, "wrong value") {
    ggml_backend_t device = DEVICE(.reads_host = true);
    new_sched();
    tensor *x = input("x", (5 << 20) + 3);
    tensor *tail = ggml_view_1d(rig.ctx, x, WIDTH, ggml_nbytes(x) - WIDTH * sizeof(float));
    tensor *middle = ggml_view_1d(rig.ctx, x, WIDTH, ggml_nbytes(x) / 8 * 4);
    struct job job = allocated(job_of(x, on(device, plus(middle, tail)), 2));
    for (int i = 1; i <= 3; i++) submit(job, (float)i);
    check_submitted();
}

static void stream_view(ggml_backend_t device) {
    new_sched();
    tensor *x = input("x", 3 * WIDTH);
    tensor *rows = ggml_reshape_2d(rig.ctx, x, WIDTH, 3);
    stream(allocated(job_of(x, on(device, times(2, ggml_view_1d(rig.ctx, rows, WIDTH, rows->nb[1]))), 2)));
}

RACE(view_of_an_input_uploaded_late, "result 1\\[0\\] is 4,") { stream_view(DEVICE(.copies_from_host = true)); }
RACE(view_of_an_input_read_in_place, "wrong value") { stream_view(DEVICE(.reads_host = true)); }
RACE(view_of_an_input_set_asynchronously, NULL) { stream_view(DISCRETE()); }

// A CPU split feeds every device in turn.
static struct job through_all_devices(int64_t n) {
    tensor *x = input("x", n);
    tensor *embedded = on(rig.cpu, times(2, x)), *y = embedded;
    for (int i = 0; i < rig.n_devices; i++) y = on(rig.devices[i], plus(y, embedded));
    return job_of(x, y, 2 + 2 * (float)rig.n_devices);
}

static void stream_reused_graph(void) {
    new_sched();
    stream(allocated(through_all_devices(WIDTH)));
}

// Sizes vary, so that each graph's inputs land on other bytes of the one before.
static void stream_rebuilt_graphs(void) {
    new_sched();
    CHECK(ggml_backend_sched_reserve(rig.sched, through_all_devices(4 * WIDTH).g));
    for (int i = 1; i <= ROUNDS; i++) {
        next_graph();
        submit(allocated(through_all_devices((1 + i % 4) * WIDTH)), (float)i);
    }
    check_submitted();
}

RACE(cpu_result_uploaded_late, "wrong value") {
    DEVICE(.copies_from_host = true);
    stream_reused_graph();
}

RACE(cpu_result_read_in_place, "wrong value") {
    DEVICE(.reads_host = true);
    stream_reused_graph();
}

// Waits derived from byte ranges order this one, so it stays right with the ring off.
FAULT(cpu_split_of_the_next_graph_overwrites_an_upload, "wrong value") {
    for (int i = 0; i < 2; i++) DEVICE(.copies_from_host = true, .peer = MOCK_PEER_ON_SOURCE);
    rig.parallel = true;
    stream_rebuilt_graphs();
}

RACE(next_graph_is_allocated_over_memory_read_in_place, "wrong value") {
    DEVICE(.reads_host = true);
    stream_rebuilt_graphs();
}

RACE(next_graph_grows_the_buffers_in_flight, "wrong value") {
    ggml_backend_t device = DEVICE(.reads_host = true);
    new_sched();
    for (int i = 1; i <= 4; i++) {
        next_graph();
        struct job job = allocated(doubling(device, i * i * WIDTH));
        submit(job, (float)i);
        submit(job, (float)-i);
    }
    check_submitted();
}

// The copy runs on the queue of the producer, which is free to get a whole submit ahead.
FAULT(peer_copy_overtakes_the_last_reader, "wrong value") {
    ggml_backend_t producer = DISCRETE(), consumer = DISCRETE();
    rig.parallel = true;
    new_sched();
    tensor *x = input("x", WIDTH);
    stream(allocated(job_of(x, on(consumer, times(3, on(producer, times(2, x)))), 6)));
}

FAULT(producer_overtakes_a_peer_copy, "wrong value") {
    ggml_backend_t producer = DEVICE(.eager = true), consumer = DEVICE(.peer = MOCK_PEER_ON_DESTINATION);
    new_sched();
    tensor *x = input("x", WIDTH);
    stream(allocated(job_of(x, on(consumer, times(3, on(producer, times(2, x)))), 6)));
}

// `shared` is dead in graph order once `reader` has been submitted, so its host memory is offered to
// the download of `early` and to the last CPU node, while the device has yet to read it.
static void reuse_host_memory(ggml_backend_t reading_device, ggml_backend_t early_device) {
    new_sched();
    tensor *x = output(input("x", WIDTH));
    tensor *early = on(early_device, times(5, x));
    tensor *shared = on(rig.cpu, times(2, x));
    tensor *reader = output(on(reading_device, ggml_cont(rig.ctx, shared)));
    tensor *late = output(on(rig.cpu, times(7, early)));
    graph *g = GRAPH(early, reader, late);
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, g));
    compute(g, x);
    CHECK_ALL(reader, 2);
    CHECK_ALL(late, 35);
}

FAULT(prefetch_overwrites_memory_read_in_place, "wrong value: reader") {
    ggml_backend_t device = DEVICE(.reads_host = true);
    reuse_host_memory(device, device);
}

FAULT(download_from_another_device_overwrites_memory_read_in_place, "wrong value: reader") {
    ggml_backend_t device = DEVICE(.reads_host = true);
    reuse_host_memory(device, DEVICE(.registry = "OTHER"));
}

static void stream_own_input(ggml_backend_t device, ggml_backend_t home) {
    new_sched();
    tensor *x = stored(home, WIDTH, 0);
    ggml_set_input(x);
    const void *address = x->data;
    stream(allocated(job_of(x, on(device, times(2, x)), 2)));
    CHECK(x->data == address);
}

RACE(callers_host_input_read_in_place, "wrong value") { stream_own_input(DEVICE(.reads_host = true), rig.cpu); }
RACE(callers_host_input_uploaded_late, NULL) { stream_own_input(DISCRETE(), rig.cpu); }

static void stream_unflagged_input(int64_t n) {
    ggml_backend_t device = DEVICE(.reads_host = true);
    new_sched();
    tensor *x = stored(rig.cpu, n, 0);
    stream(allocated(job_of(x, on(device, times(2, x)), 2)));
}

RACE(unflagged_host_input_read_in_place, "wrong value") { stream_unflagged_input(WIDTH); }
RACE(unflagged_host_input_too_large_for_a_slot, "wrong value") { stream_unflagged_input(300 << 10); }

FAULT(blocking_set_of_the_callers_device_input, "wrong value") {
    ggml_backend_t device = DISCRETE();
    stream_own_input(device, device);
}

FAULT(blocking_set_of_an_input_assigned_to_a_device, "wrong value") {
    ggml_backend_t device = DISCRETE();
    new_sched();
    struct job job = doubling(device, WIDTH);
    on(device, job.x);
    stream(allocated(job));
}

FAULT(device_writes_an_input_in_place, "wrong value") {
    ggml_backend_t device = DEVICE(.reads_host = true);
    new_sched();
    tensor *x = input("x", WIDTH);
    tensor *doubled = on(device, ggml_scale_inplace(rig.ctx, x, 2));
    stream(allocated(job_of(x, on(device, times(3, doubled)), 6)));
}
