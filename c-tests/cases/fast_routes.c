// Staging, page-locking and fast pinning, from the public calls down to the driver's.
#include "routes.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// LARGE goes round the ring twice, and ends within a piece.
enum { LARGE = 2 * RING_BYTES + 1000 };

static ggml_backend_t without_driver(void) { return DISCRETE(.registry = "CUDA", .offloads = true); }
static ggml_backend_t with_driver(void) { return mock_cuda_attach(without_driver()); }

// Staging.

static uint32_t sent[LARGE / 4], received[LARGE / 4];

static tensor *large_tensor(ggml_backend_t device) {
    for (int i = 0; i < COUNT(sent); i++) sent[i] = (uint32_t)i + 1;
    return stored_3d(memory_of(device), COUNT(sent), 1, 1);
}

static void round_trip(tensor *t) {
    ggml_backend_tensor_set(t, sent, 0, LARGE);
    ggml_backend_tensor_get(t, received, 0, LARGE);
    CHECK(!memcmp(sent, received, LARGE));
}

static void check_plain_round_trip(tensor *t) {
    long sets = mock.calls[MOCK_SET];
    round_trip(t);
    CHECK_EQ(mock.calls[MOCK_SET], sets + 1);
    CHECK_EQ(mock.calls[MOCK_GET], 1);
    CHECK_EQ(mock.calls[MOCK_SET_ASYNC] + mock.calls[MOCK_GET_ASYNC], 0);
    CHECK_EQ(ferry_pinned_bytes(), 0);
}

static void check_staged(size_t bytes, size_t on_engine) {
    struct traffic traffic = take_traffic();
    CHECK_EQ(traffic.pageable, 0);
    CHECK_EQ(traffic.registered, bytes);
    CHECK_EQ(traffic.registered_on_engine, on_engine);
    CHECK_EQ(traffic.largest_registered, RING_PIECE);
    CHECK_EQ(ferry_pinned_bytes(), RING_BYTES);
}

FERRY_TEST(without_a_driver_copies_are_plain) {
    tensor *t = large_tensor(without_driver());
    earn_ring(t);
    check_plain_round_trip(t);
    check_said_once(GGML_LOG_LEVEL_INFO, "found no CUDA driver");
}

FERRY_TEST(blocking_copies_are_staged_off_the_engines_queue) {
    tensor *t = large_tensor(with_driver());
    earn_ring(t);
    ggml_backend_tensor_set(t, sent, 0, LARGE);
    // The last element, by the plain route, which waits for no queue.
    ggml_backend_tensor_get(t, received, LARGE - 4, 4);
    CHECK_EQ(received[0], COUNT(sent));
    take_traffic();

    round_trip(t);
    check_staged(2 * LARGE, 0);
    excuse_ring();
}

FERRY_TEST(async_copies_are_staged_in_the_engines_queue) {
    ggml_backend_t device = with_driver();
    tensor *t = large_tensor(device);
    earn_ring(t);
    ggml_backend_tensor_set_async(device, t, sent, 0, LARGE);
    CHECK(mock_is_busy(device));
    ggml_backend_tensor_get_async(device, t, received, 0, LARGE);
    ggml_backend_synchronize(device);
    CHECK(!memcmp(sent, received, LARGE));
    check_staged(2 * LARGE, 2 * LARGE);
    excuse_ring();
}

FERRY_TEST(ring_that_cannot_be_registered_leaves_copies_plain) {
    tensor *t = large_tensor(with_driver());
    mock_cuda.refuses_all = true;
    earn_ring(t);
    check_plain_round_trip(t);
    CHECK_EQ(mock_cuda.register_calls, 1);
    check_said_once(GGML_LOG_LEVEL_WARN, "plain route from now on: cuMemHostRegister");
    excuse_ring();
}

// Page-locking, under streamed offload.

// The weights lie back to back, so that neither they nor their buffer start or end with a page.
enum { ELEMENTS = (128 << 10) + 3 * WIDTH, BYTES = ELEMENTS * sizeof(float), LAYERS = 3, SLOTS = 2 };
enum { MARGIN = 64, MODEL_BYTES = LAYERS * BYTES, MAPPED_BYTES = MARGIN + MODEL_BYTES };

static struct {
    char *mapping;
    ggml_backend_buffer_t buffer;
    struct job job;
    bool is_writable;
} model;

enum access { READ_ONLY, WRITABLE };

// y = x + the sum of the weights. Element i of weight n is (n + 1) * i, and every sum is exact.
static void load_model(ggml_backend_t device, enum access access) {
    setenv("FERRY_STREAM", "on", 1);
    model.mapping = map_pages(MAPPED_BYTES);
    model.buffer = ggml_backend_cpu_buffer_from_ptr(model.mapping + MARGIN, MODEL_BYTES);
    ggml_backend_buffer_set_usage(model.buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    tensor *x = input("x", WIDTH), *y = x;
    for (int n = 0; n < LAYERS; n++) {
        float *values = (float *)(model.mapping + MARGIN) + n * ELEMENTS;
        for (int i = 0; i < ELEMENTS; i++) values[i] = (float)((n + 1) * i);
        tensor *w = vector(ELEMENTS);
        CHECK_EQ(ggml_backend_tensor_alloc(model.buffer, w, values), GGML_STATUS_SUCCESS);
        y = plus(w, y);
    }
    model.is_writable = access == WRITABLE;
    if (!model.is_writable) make_read_only(model.mapping, MAPPED_BYTES);
    new_sched();
    model.job = allocated(job_of(x, y, 0));
    CHECK_EQ(ferry_sched_get_stream_size(rig.sched, device), SLOTS * BYTES);
}

static void free_model(void) {
    ggml_backend_buffer_free(model.buffer);
    CHECK_EQ(mock_cuda_registered(model.mapping, MAPPED_BYTES), 0);
    unmap_pages(model.mapping, MAPPED_BYTES);
}

// Returns the uploads that it queued.
static struct traffic start(float x) {
    take_traffic();
    fill(model.job.x, x);
    CHECK_EQ(ggml_backend_sched_graph_compute_async(rig.sched, model.job.g), GGML_STATUS_SUCCESS);
    return take_traffic();
}

static void check_result(float x) {
    static float actual[ELEMENTS], expected[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++) expected[i] = x + (float)(LAYERS * (LAYERS + 1) / 2 * i);
    ggml_backend_tensor_get(model.job.y, actual, 0, BYTES);
    CHECK_FLOATS(actual, expected, ELEMENTS);
}

static void check_locked_on_the_second_upload(void) {
    size_t page = (size_t)getpagesize(), whole_pages = (MAPPED_BYTES / page - 1) * page;
    size_t before = ferry_pinned_bytes();
    start(1);
    check_result(1);
    CHECK_EQ(ferry_pinned_bytes(), before);

    struct traffic traffic = start(2);
    CHECK_EQ(mock_cuda_registered(model.mapping + page, whole_pages), whole_pages);
    CHECK_EQ(mock_cuda.registered_bytes, before + whole_pages);
    CHECK_EQ(ferry_pinned_bytes(), before + whole_pages);
    CHECK_EQ(traffic.registered, whole_pages);
    CHECK_EQ(traffic.registered_on_engine, 0);

    // Submit returns once the caller is free to write the weights.
    CHECK_EQ(mock_cuda_in_flight(model.mapping + page, whole_pages), !model.is_writable);
    free_model();
    CHECK_EQ(ferry_pinned_bytes(), before);
    check_result(2);
}

FERRY_TEST(streamed_weights_are_locked_until_their_buffer_is_freed) {
    load_model(with_driver(), WRITABLE);
    check_locked_on_the_second_upload();
}

static bool upload_in_halves(ggml_backend_t backend, const tensor *weight, tensor *copy, graph *split UNUSED,
                             void *calls) {
    for (size_t at = 0; at < BYTES; at += BYTES / 2)
        ggml_backend_tensor_set_async(backend, copy, (const char *)weight->data + at, at, BYTES / 2);
    ++*(int *)calls;
    return true;
}

FERRY_TEST(weights_that_a_callback_uploads_are_locked) {
    int calls = 0;
    load_model(with_driver(), WRITABLE);
    ggml_backend_sched_set_copy_callback(rig.sched, upload_in_halves, &calls);
    check_locked_on_the_second_upload();
    CHECK_EQ(calls, 2 * LAYERS);
}

FERRY_TEST(read_only_weights_are_locked_for_reading) {
    load_model(with_driver(), READ_ONLY);
    mock_cuda.refuses_writable = true;
    check_locked_on_the_second_upload();
    CHECK(!logged(GGML_LOG_LEVEL_WARN, "."));
}

FERRY_TEST(weights_past_the_limit_share_the_ring_with_other_queues) {
    ggml_backend_t device = with_driver();
    setenv("FERRY_PIN_LIMIT", "600K", 1);
    tensor *t = large_tensor(device);
    earn_ring(t);
    load_model(device, WRITABLE);
    struct traffic traffic = start(1);
    CHECK_EQ(traffic.registered, MODEL_BYTES);
    CHECK_EQ(traffic.registered_on_engine, 0);
    // The ring still holds pieces that the second queue has yet to upload.
    round_trip(t);
    check_result(1);

    start(2);
    size_t locked = mock_cuda_registered(model.mapping, MAPPED_BYTES);
    CHECK(locked > 0 && locked <= 600 << 10);
    CHECK_EQ(ferry_pinned_bytes(), RING_BYTES + locked);
    check_result(2);
    check_said_once(GGML_LOG_LEVEL_WARN, "FERRY_PIN_LIMIT");
    free_model();
    excuse_ring();
}

FERRY_TEST(weights_that_cannot_be_registered_are_still_uploaded) {
    load_model(with_driver(), WRITABLE);
    mock_cuda.refuses_all = true;
    start(1);
    start(2);
    check_result(2);
    CHECK_EQ(mock_cuda.register_calls, 2);  // the first weight, as writable and as read-only
    CHECK_EQ(ferry_pinned_bytes(), 0);
    check_said_once(GGML_LOG_LEVEL_WARN, "no more weights are page-locked: cuMemHostRegister");
    free_model();
}

// Fast pinning.

FERRY_TEST(large_pinned_buffer_is_registered_while_it_lives) {
    ggml_backend_buffer_t buffer = pinned_buffer(with_driver());
    CHECK_EQ(mock.calls[MOCK_ALLOC_BUFFER], 0);
    CHECK_EQ(mock_cuda_registered(ggml_backend_buffer_get_base(buffer), PINNED_BYTES), PINNED_BYTES);
    CHECK_EQ(ferry_pinned_bytes(), PINNED_BYTES);
    ggml_backend_buffer_free(buffer);
    CHECK_EQ(mock_cuda.registered_bytes, 0);
    CHECK_EQ(ferry_pinned_bytes(), 0);
}

FERRY_TEST(pinned_buffers_that_kernels_could_not_follow_are_left_to_the_backend) {
    ggml_backend_t device = with_driver();
    mock_cuda.maps_elsewhere = true;
    owned_buffer(pinned_buffer(device));
    owned_buffer(pinned_buffer(device));
    CHECK_EQ(mock.calls[MOCK_ALLOC_BUFFER], 2);
    CHECK_EQ(mock_cuda.register_calls, 1);
    CHECK_EQ(mock_cuda.registered_bytes, 0);
    check_said_once(GGML_LOG_LEVEL_WARN, "left to the backend");
}
