// Slots are held only for speed: they never cost the engine room, and results are right without them.
#include "rig.h"

#include <stdlib.h>
#include <unistd.h>

enum { ELEMENTS = 4096, BYTES = ELEMENTS * sizeof(float), LAYERS = 9, SLOT_BYTES = 4 * BYTES, CAPACITY = 1 << 20 };

static ggml_backend_t small_card(const char *streaming) {
    setenv("FERRY_STREAM", streaming, 1);
    ggml_backend_t device = DISCRETE(.offloads = true, .capacity = CAPACITY);
    new_sched();
    return device;
}

// Every weight is on the host and has another value.
static struct job layers(void) {
    tensor *x = input("x", ELEMENTS), *y = x;
    float gain = 1;
    for (int i = 1; i <= LAYERS; i++) {
        y = ggml_mul(rig.ctx, y, as_weight(stored(rig.cpu, ELEMENTS, (float)i)));
        gain *= (float)i;
    }
    return job_of(x, y, gain);
}

static size_t stream_bytes(void) { return ferry_sched_get_stream_size(rig.sched, rig.devices[0]); }
static size_t ring_bytes(void) { return ferry_sched_get_ring_size(rig.sched); }
static size_t free_bytes(void) { return CAPACITY - mock_stats(rig.devices[0])->live_bytes; }

FERRY_TEST(streaming_does_not_change_the_measured_sizes) {
    size_t without[2], with[2];
    small_card("off");
    ggml_backend_sched_reserve_size(rig.sched, layers().g, without);
    rig_reopen();

    small_card("on");
    struct job job = layers();
    for (int holds_slots = 0; holds_slots <= 1; holds_slots++) {
        now_trying("%s slots", holds_slots ? "with" : "without");
        ggml_backend_sched_reserve_size(rig.sched, job.g, with);
        for (int i = 0; i < COUNT(with); i++) CHECK_EQ(with[i], without[i]);
        ggml_backend_sched_reset(rig.sched);
        stream(allocated(job));
        CHECK_EQ(stream_bytes(), SLOT_BYTES);
    }
}

FERRY_TEST(slots_in_use_make_way_for_a_buffer_of_the_engines) {
    ggml_backend_t device = small_card("on");
    struct job job = allocated(layers());
    submit(job, 1);
    submit(job, 2);
    CHECK_EQ(stream_bytes(), SLOT_BYTES);

    owned_buffer(ggml_backend_alloc_buffer(device, free_bytes() + SLOT_BYTES));
    CHECK_EQ(stream_bytes(), 0);
    CHECK(!logged(GGML_LOG_LEVEL_ERROR, "."));
    stream(job);
    CHECK_EQ(stream_bytes(), 0);
}

FERRY_TEST(slots_make_way_for_a_larger_compute_buffer) {
    ggml_backend_t device = small_card("on");
    submit(allocated(layers()), 1);
    CHECK_EQ(stream_bytes(), SLOT_BYTES);

    next_graph();
    tensor *x = input("x", WIDTH);
    tensor *y = ggml_repeat(rig.ctx, x, vector((CAPACITY - SLOT_BYTES / 2) / sizeof(float)));
    submit(allocated(job_of(x, on(device, y), 1)), 2);
    CHECK_EQ(stream_bytes(), 0);
    check_submitted();
}

// The slots would fit, but would eat into the quarter of the card that is left to the backend.
FERRY_TEST(nearly_full_card_gets_no_slots) {
    ggml_backend_t device = small_card("on");
    owned_buffer(ggml_backend_alloc_buffer(device, CAPACITY - CAPACITY / 4));
    stream(allocated(layers()));
    CHECK(free_bytes() >= SLOT_BYTES);
    CHECK_EQ(stream_bytes(), 0);
}

// The mock is not thread-safe, so this calls nothing of it while Ferry's own thread may be freeing buffers.
static void wait_until_given_back(void) {
    enum { PAUSE_US = 100000, PAUSES = 300 };
    for (int i = 0; i < PAUSES && stream_bytes() + ring_bytes() > 0; i++) usleep(PAUSE_US);
    CHECK_EQ(stream_bytes(), 0);
    CHECK_EQ(ring_bytes(), 0);
}

FERRY_TEST(idle_slots_are_given_back_and_taken_again) {
    small_card("on");
    struct job job = allocated(layers());
    stream(job);
    size_t ring = ring_bytes(), held = mock.live_bytes;
    CHECK(ring > 0);
    CHECK_EQ(stream_bytes(), SLOT_BYTES);

    wait_until_given_back();
    CHECK_EQ(mock.live_bytes, held - ring - SLOT_BYTES);

    stream(job);
    CHECK_EQ(ring_bytes(), ring);
    CHECK_EQ(stream_bytes(), SLOT_BYTES);
}

FERRY_TEST(memory_of_held_graphs_is_never_idle) {
    setenv("FERRY_WINDOW", "on", 1);
    ggml_backend_t device = small_card("on");
    submit(allocated(layers()), 1);
    size_t window = ferry_sched_get_window_size(rig.sched, device);
    long computed = mock.calls[MOCK_COMPUTE];
    // The slots of a second scheduler are needed after the window's memory, and so expire after it.
    ggml_backend_sched_t holding = rig.sched;
    setenv("FERRY_WINDOW", "off", 1);
    rig.sched = NULL;
    new_sched(), next_graph(), allocated(layers());
    CHECK(window > 0 && stream_bytes() > 0);

    wait_until_given_back();
    ggml_backend_sched_free(rig.sched), rig.sched = holding;
    CHECK(computed < LAYERS && mock.calls[MOCK_COMPUTE] == computed);
    CHECK_EQ(ferry_sched_get_window_size(rig.sched, device), window);
    check_submitted();
}
