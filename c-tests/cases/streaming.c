// Host weights that are uploaded on a second queue while earlier splits compute.
#include "routes.h"

#include <stdlib.h>
#include <unistd.h>

// Large enough to be worth streaming.
enum { ELEMENTS = 4096, BYTES = ELEMENTS * sizeof(float), LAYERS = 9, SLOTS = 4 };

static ggml_backend_t streaming_device(void) {
    setenv("FERRY_STREAM", "on", 1);
    return DISCRETE(.offloads = true);
}

// Every weight has another value, so a slot that is reused too early changes the result.
static struct job layers(void) {
    tensor *x = input("x", ELEMENTS), *y = x;
    float gain = 1;
    for (int i = 0; i < LAYERS; i++) {
        y = ggml_mul(rig.ctx, y, as_weight(stored(rig.cpu, ELEMENTS, (float)(i + 1))));
        gain *= (float)(i + 1);
    }
    return job_of(x, y, gain);
}

static size_t slots_of(ggml_backend_t device) { return ferry_sched_get_stream_size(rig.sched, device); }

FERRY_TEST(weights_share_the_slots_and_the_host_does_not_wait) {
    ggml_backend_t device = streaming_device();
    new_sched();
    struct job job = allocated(layers());
    CHECK_EQ(slots_of(device), SLOTS * BYTES);
    submit(job, 1);
    submit(job, 2);
    CHECK_EQ(mock.stalls, 0);
    check_submitted();
    stream(job);
}

// With one size for each slot, a larger weight would fit no slot that a smaller one had left.
FERRY_TEST(weights_that_differ_slightly_in_size_still_get_two_slots) {
    setenv("FERRY_STREAM_MEMORY", "40 KiB", 1);
    ggml_backend_t device = streaming_device();
    new_sched();
    graph *g = GRAPH(input("x", 1));
    for (int i = 0; i < LAYERS; i++) {
        int64_t n = ELEMENTS - (i % 3 == 2 ? 0 : WIDTH);
        ggml_build_forward_expand(g, ggml_mul(rig.ctx, input("x", n), as_weight(stored(rig.cpu, n, 1))));
    }
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, g));
    CHECK_EQ(slots_of(device), 2 * BYTES);
}

FERRY_TEST(reservation_leaves_out_the_slots) {
    ggml_backend_t device = streaming_device();
    new_sched();
    struct job job = layers();
    size_t sizes[2], before = mock.live_bytes;
    ggml_backend_sched_reserve_size(rig.sched, job.g, sizes);
    CHECK(ggml_backend_sched_reserve(rig.sched, job.g));
    CHECK_EQ(sizes[0], ggml_backend_sched_get_buffer_size(rig.sched, device));
    CHECK_EQ(sizes[0] + sizes[1], mock.live_bytes - before);
}

FERRY_TEST(settings_bound_the_slots) {
    const struct {
        const char *name, *value;
        int slots;
    } cases[] = {{"FERRY_STREAM_SLOTS", "2", 2},      {"FERRY_STREAM_MEMORY", "48 KiB", 3},
                 {"FERRY_STREAM_MEMORY", "20k", 0},   {"FERRY_STREAM", "OFF", 0},
                 {"FERRY_STREAM", "auto", 0}};  // the mock is no family that is known to gain
    for (int i = 0; i < COUNT(cases); i++) {
        now_trying("%s=%s", cases[i].name, cases[i].value);
        rig_reopen();
        ggml_backend_t device = streaming_device();
        setenv(cases[i].name, cases[i].value, 1);
        new_sched();
        stream(allocated(layers()));
        CHECK_EQ(slots_of(device), cases[i].slots * BYTES);
        unsetenv(cases[i].name);
    }
}

FERRY_TEST(device_without_events_is_not_streamed_to) {
    setenv("FERRY_STREAM", "on", 1);
    ggml_backend_t device = DISCRETE(.offloads = true, .no_events = true);
    new_sched();
    stream(allocated(layers()));
    CHECK_EQ(slots_of(device), 0);
}

FERRY_TEST(graph_runs_without_slots_that_do_not_fit) {
    ggml_backend_t device = streaming_device();
    new_sched();
    struct job job = layers();
    // The device's and the host's compute buffers come first.
    mock.fail_allocation = mock.calls[MOCK_ALLOC_BUFFER] + 3;
    allocated(job);
    CHECK(logged(GGML_LOG_LEVEL_WARN, "will not be streamed"));
    // Ferry asks again a second later, so this cannot wait until the graph has run.
    CHECK_EQ(slots_of(device), 0);
    stream(job);

    ggml_backend_sched_reset(rig.sched);
    stream(allocated(job));
    CHECK_EQ(slots_of(device), SLOTS * BYTES);
}

typedef void upload_fn(ggml_backend_t, const tensor *weight, tensor *copy);

static bool call_upload(ggml_backend_t backend, const tensor *weight, tensor *copy, graph *split UNUSED, void *upload) {
    CHECK(backend == rig.devices[0]);
    (*(upload_fn **)upload)(backend, weight, copy);
    return true;
}

static void stream_through(upload_fn *upload) {
    ggml_backend_t device = streaming_device();
    ggml_backend_sched_set_copy_callback(new_sched(), call_upload, &upload);
    stream(allocated(layers()));
    CHECK_EQ(slots_of(device), SLOTS * BYTES);
}

static void in_halves(ggml_backend_t backend, const tensor *weight, tensor *copy) {
    for (size_t at = 0; at < BYTES; at += BYTES / 2)
        ggml_backend_tensor_set_async(backend, copy, (const char *)weight->data + at, at, BYTES / 2);
}

static void past_the_backend(ggml_backend_t backend, const tensor *weight, tensor *copy) {
    ggml_backend_synchronize(backend);
    in_halves(backend, weight, copy);
    CHECK(!mock_is_busy(backend));
}

FERRY_TEST(callback_uploads_leave_the_computing_queue) { stream_through(past_the_backend); }

static int halves_on_the_computing_queue;

static void count_on_the_computing_queue(ggml_backend_t backend, const void *to UNUSED, const void *from UNUSED,
                                         size_t size) {
    halves_on_the_computing_queue += backend == rig.devices[0] && size == BYTES / 2;
}

// The wait runs the second queue as far ahead of the first as its events let it.
static void then_wait_for_the_last(ggml_backend_t backend, const tensor *weight, tensor *copy) {
    in_halves(backend, weight, copy);
    if (*(const float *)weight->data == LAYERS) ggml_backend_synchronize(backend);
}

FERRY_TEST(callback_uploads_leave_it_while_their_slot_is_still_being_read) {
    mock.on_copy = count_on_the_computing_queue;
    stream_through(then_wait_for_the_last);
    CHECK_EQ(halves_on_the_computing_queue, 0);
}

static void then_read_back(ggml_backend_t backend, const tensor *weight, tensor *copy) {
    float last = 0;
    in_halves(backend, weight, copy);
    ggml_backend_tensor_get_async(backend, copy, &last, BYTES - sizeof last, sizeof last);
    ggml_backend_synchronize(backend);
    CHECK(last == *(const float *)weight->data);
}

FERRY_TEST(callback_reads_back_what_it_queued) { stream_through(then_read_back); }

static void from_a_weight_that_it_then_changes(ggml_backend_t backend, const tensor *weight, tensor *copy) {
    float *first = weight->data, value = *first;
    in_halves(backend, weight, copy);
    ggml_backend_synchronize(backend);
    *first = -1;
    CHECK_ALL(copy, value);
    *first = value;
}

FERRY_TEST(callback_waits_for_its_uploads_by_synchronizing) { stream_through(from_a_weight_that_it_then_changes); }

static void over_its_own_zeros(ggml_backend_t backend, const tensor *weight, tensor *copy) {
    static const float zeros[ELEMENTS];
    ggml_backend_tensor_set_async(backend, copy, zeros, 0, BYTES);
    in_halves(backend, weight, copy);
}

FERRY_TEST(callback_writes_stay_in_order) { stream_through(over_its_own_zeros); }

static void over_another_queues_zeros(ggml_backend_t backend, const tensor *weight, tensor *copy) {
    static const float zeros[ELEMENTS];
    ggml_backend_t other = ggml_backend_dev_init(ggml_backend_get_device(backend), NULL);
    ggml_backend_event_t zeroed = ggml_backend_event_new(ggml_backend_get_device(backend));
    ggml_backend_synchronize(backend);
    ggml_backend_tensor_set_async(other, copy, zeros, 0, BYTES);
    ggml_backend_event_record(zeroed, other);
    ggml_backend_event_wait(backend, zeroed);
    in_halves(backend, weight, copy);
    ggml_backend_synchronize(backend);
    ggml_backend_event_free(zeroed);
    ggml_backend_free(other);
}

FERRY_TEST(callback_uploads_stay_behind_an_event_that_it_waits_for) { stream_through(over_another_queues_zeros); }

enum { LARGE = 1 << 20, LARGE_BYTES = LARGE * sizeof(float) };

static struct job large_layers(void) {
    tensor *x = input("x", LARGE), *y = x;
    for (int i = 0; i < SLOTS + 2; i++) y = ggml_mul(rig.ctx, y, as_weight(stored(rig.cpu, LARGE, (float)(i + 1))));
    return allocated(job_of(x, y, 720));
}

LINUX_TEST(host_stores_weights_to_a_vulkan_card_that_maps_its_memory) {
    ggml_backend_t device = DISCRETE(.registry = "Vulkan", .offloads = true);
    struct job job = {0};
    // Ferry times a set to tell, and a loaded machine can delay that.
    for (int tries = 0; tries < 20 && !(rig.sched && slots_of(device)); tries++) {
        ggml_backend_sched_free(rig.sched), rig.sched = NULL;
        new_sched(), next_graph();
        job = large_layers();
    }
    if (!slots_of(device)) stop_case("every set is slow");
    CHECK_EQ(slots_of(device), SLOTS * LARGE_BYTES);
    submit(job, 1);
    CHECK_EQ(mock.calls[MOCK_SET_ASYNC], 1);
    check_submitted();
}

static void delay_sets(enum mock_call call) {
    if (call == MOCK_SET) usleep(50);
}

LINUX_TEST(vulkan_card_that_maps_nothing_streams_only_in_a_window) {
    mock_default_transfer_settings();
    for (int is_held = 0; is_held < 2; is_held++) {
        rig_reopen();
        setenv("FERRY_WINDOW", is_held ? "on" : "off", 1);
        ggml_backend_t device = DISCRETE(.registry = "Vulkan", .offloads = true);
        mock.on_call = delay_sets;
        new_sched();
        struct job job = large_layers();
        long before = mock.calls[MOCK_SET];
        for (int x = 1; x <= 3; x++) submit(job, (float)x);
        check_submitted();
        CHECK_EQ(slots_of(device), 0);
        CHECK_EQ(mock.calls[MOCK_SET] > before, is_held);
    }
}
