// Graphs that are held, and run together so that each weight is uploaded once.
#include "rig.h"

#include <pthread.h>
#include <stdlib.h>

enum { ELEMENTS = 4096, BYTES = ELEMENTS * sizeof(float), LAYERS = 8, LONGEST = 16 };
// The layers that run at once, since their weights have room together.
enum { HEAD = 3 };

static tensor *weights[LAYERS];

static ggml_backend_t card(const char *window, size_t capacity) {
    setenv("FERRY_WINDOW", window, 1);
    setenv("FERRY_STREAM", "on", 1);
    ggml_backend_t device = DISCRETE(.offloads = true, .capacity = capacity);
    for (int i = 0; i < LAYERS; i++) weights[i] = as_weight(stored(rig.cpu, ELEMENTS, (float)(i + 1)));
    new_sched();
    return device;
}

static struct job layers(void) {
    tensor *x = input("x", ELEMENTS), *y = x;
    float gain = 1;
    for (int i = 0; i < LAYERS; i++) y = ggml_mul(rig.ctx, y, weights[i]), gain *= (float)(i + 1);
    return allocated(job_of(x, y, gain));
}

static size_t window_bytes(void) { return ferry_sched_get_window_size(rig.sched, rig.devices[0]); }

static size_t received;

static void count_uploads(ggml_backend_t backend UNUSED, const void *to UNUSED, const void *from UNUSED, size_t size) {
    received += size == BYTES ? size : 0;
}

// The bytes of weights and inputs that the device receives for a prompt of this many graphs.
static size_t prompt(struct job job, int n_graphs) {
    mock.on_copy = count_uploads, received = 0;
    for (int x = 1; x <= n_graphs; x++) submit(job, (float)x);
    check_submitted();
    return received;
}

#define AS_STOCK(n_graphs) ((size_t)(n_graphs) * (LAYERS + 1) * BYTES)

FERRY_TEST(kept_graph_gives_each_result) {
    card("on", 0);
    stream(layers());
    CHECK(logged(GGML_LOG_LEVEL_INFO, "window: 10 graphs"));
}

FERRY_TEST(rebuilt_graphs_give_each_result) {
    card("on", 0);
    for (int x = 1; x <= ROUNDS; x++) next_graph(), submit(layers(), (float)x);
    check_submitted();
    CHECK(logged(GGML_LOG_LEVEL_INFO, "window: 10 graphs"));
}

FERRY_TEST(each_weight_crosses_once) {
    card("on", 0);
    size_t inputs_and_weights = (LONGEST + LAYERS) * BYTES;
    CHECK_EQ(prompt(layers(), LONGEST), inputs_and_weights);
}

FERRY_TEST(graphs_with_outputs_are_held_only_if_asked) {
    const char *values[] = {"auto", "OFF"};
    for (int i = 0; i < COUNT(values); i++) {
        now_trying("%s", values[i]);
        rig_reopen();
        card(values[i], 0);
        CHECK_EQ(prompt(layers(), LONGEST), AS_STOCK(LONGEST));
        CHECK_EQ(window_bytes(), 0);
    }
}

FERRY_TEST(full_window_runs_by_itself) {
    card("on", 0);
    struct job job = layers();
    for (int x = 1; x < LONGEST; x++) submit(job, (float)x);
    CHECK_EQ(mock.calls[MOCK_COMPUTE], (LONGEST - 1) * HEAD);
    submit(job, 1);
    CHECK_EQ(mock.calls[MOCK_COMPUTE], LONGEST * LAYERS);
    check_submitted();
}

FERRY_TEST(inputs_that_the_first_layer_is_done_with_are_not_copied) {
    card("on", 0);
    prompt(layers(), LONGEST);
    CHECK(window_bytes() > 0);
    CHECK_EQ(ferry_sched_get_window_size(rig.sched, rig.cpu), 0);
}

FERRY_TEST(graph_that_starts_with_what_the_last_one_ends_with_runs_the_window) {
    ggml_backend_t device = card("on", 0);
    tensor *state = stored(device, ELEMENTS, 0), *x = input("x", ELEMENTS), *y = on(device, plus(x, state));
    for (int i = 0; i < LAYERS; i++) y = ggml_mul(rig.ctx, y, weights[0]);
    graph *g = GRAPH(ggml_cpy(rig.ctx, ggml_mul(rig.ctx, y, weights[1]), state));
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, g));
    for (int i = 1; i <= 3; i++) {
        fill(x, (float)i);
        CHECK_EQ(ggml_backend_sched_graph_compute_async(rig.sched, g), GGML_STATUS_SUCCESS);
    }
    CHECK_ALL(state, 2 * (3 + 2 * (2 + 2 * 1)));
    CHECK(logged(GGML_LOG_LEVEL_DEBUG, "runs: Conflict"));
}

// The graphs carry little, but the card has no room for another weight.
FERRY_TEST(weights_lodge_in_the_compute_buffer_of_a_full_card) {
    enum { ROWS = ELEMENTS / WIDTH, MATRIX = 4 * BYTES };
    setenv("FERRY_WINDOW", "on", 1);
    ggml_backend_t device = DISCRETE(.offloads = true, .capacity = 9 * MATRIX / 4);
    new_sched();
    tensor *x = input("x", WIDTH), *y = x;
    for (int i = 0; i < LAYERS; i++) {
        tensor *w = as_weight(stored_3d(memory_of(rig.cpu), WIDTH, 4 * ROWS, 1));
        fill(w, 1.0f / WIDTH * (float)(i + 1));
        y = ggml_view_1d(rig.ctx, ggml_mul_mat(rig.ctx, w, y), WIDTH, 0);
    }
    struct job job = allocated(job_of(x, times(1, y), 40320));
    for (int i = 0; i < 2; i++) prompt(job, 3);
    CHECK(logged(GGML_LOG_LEVEL_DEBUG, "a window of 3 runs"));
    CHECK(ferry_sched_get_window_size(rig.sched, device) < MATRIX);
}

FERRY_TEST(work_on_other_bytes_leaves_it_held) {
    ggml_backend_t device = card("on", 0);
    tensor *other = stored(device, WIDTH, 1);
    submit(layers(), 1);
    fill(other, 2);
    CHECK_ALL(other, 2);
    CHECK_ALL(weights[0], 1);
    ggml_backend_buffer_free(ggml_backend_alloc_buffer(device, BYTES));
    CHECK_EQ(mock.calls[MOCK_COMPUTE], HEAD);
    check_submitted();
}

FERRY_TEST(with_less_memory_the_window_is_shorter) {
    size_t before = AS_STOCK(LONGEST) + 1;
    // A quarter of each is left to the backend.
    const size_t capacities[] = {6 * BYTES, 16 * BYTES, 64 * BYTES};
    for (int i = 0; i < COUNT(capacities); i++) {
        now_trying("%zu bytes", capacities[i]);
        rig_reopen();
        card("on", capacities[i]);
        size_t bytes = prompt(layers(), LONGEST);
        CHECK(i ? bytes < before : bytes == AS_STOCK(LONGEST));
        before = bytes;
    }
}

FERRY_TEST(any_allocation_for_the_window_may_fail) {
    for (int failing = 1; failing <= ROUNDS; failing++) {
        now_trying("allocation %d", failing);
        rig_reopen();
        card("on", 0);
        struct job job = layers();
        mock.fail_allocation = mock.calls[MOCK_ALLOC_BUFFER] + failing;
        stream(job);
    }
}

FERRY_TEST(held_graphs_run_and_make_way_for_a_buffer_of_the_engines) {
    enum { CAPACITY = 64 * BYTES };
    ggml_backend_t device = card("on", CAPACITY);
    struct job job = layers();
    submit(job, 1);
    submit(job, 2);
    CHECK(window_bytes() > 0 && mock.calls[MOCK_COMPUTE] == 2 * HEAD);
    owned_buffer(ggml_backend_alloc_buffer(device, CAPACITY - ggml_backend_sched_get_buffer_size(rig.sched, device)));
    CHECK_EQ(window_bytes(), 0);
    stream(job);
}

FERRY_TEST(memory_that_growing_graphs_leave_behind_is_freed) {
    enum { GRAPHS = 12 * LONGEST, LARGEST = GRAPHS * WIDTH * sizeof(float) };
    ggml_backend_t device = card("on", 0);
    for (int i = 1; i <= GRAPHS; i++) {
        next_graph();
        struct job job = allocated(doubling(device, i * WIDTH));
        fill(job.x, 1);
        CHECK_EQ(ggml_backend_sched_graph_compute_async(rig.sched, job.g), GGML_STATUS_SUCCESS);
    }
    // Each graph of two windows has a copy of its input.
    size_t bytes = ferry_sched_get_window_size(rig.sched, rig.cpu);
    CHECK(bytes > 0 && bytes <= 2 * LONGEST * LARGEST);
}

static int offers;

static bool upload(ggml_backend_t backend, const tensor *weight, tensor *copy, graph *split UNUSED, void *from) {
    offers++;
    ggml_backend_tensor_set_async(backend, copy, from ? from : weight->data, 0, BYTES);
    return true;
}

static void set_upload(ggml_backend_sched_t sched) { ggml_backend_sched_set_copy_callback(sched, upload, NULL); }

FERRY_TEST(callback_that_only_uploads_is_left_out_after_one_graph) {
    card("on", 0);
    // Setting the same callback again changes nothing.
    rig.before_write = set_upload;
    stream(layers());
    CHECK_EQ(offers, LAYERS);
}

FERRY_TEST(callback_that_uploads_other_bytes_is_always_called) {
    static float ones[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++) ones[i] = 1;
    card("on", 0);
    ggml_backend_sched_set_copy_callback(rig.sched, upload, ones);
    struct job job = layers();
    job.gain = 1;
    stream(job);
    CHECK_EQ(offers, ROUNDS * LAYERS);
}

static void *read_result(void *job) {
    CHECK_ALL(((struct job *)job)->y, 2 * ((struct job *)job)->gain);
    return NULL;
}

FERRY_TEST(another_thread_runs_it_to_read_a_result) {
    card("on", 0);
    struct job job = layers();
    submit(job, 1);
    submit(job, 2);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, read_result, &job), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    check_submitted();
}

static struct job held_and_bound_to_fail(void) {
    card("on", 0);
    struct job job = layers();
    fill(job.x, 1);
    CHECK_EQ(ggml_backend_sched_graph_compute_async(rig.sched, job.g), GGML_STATUS_SUCCESS);
    mock.compute_status = GGML_STATUS_ALLOC_FAILED;
    return job;
}

FERRY_TEST(failure_is_returned_by_the_compute_that_runs_it_and_by_all_later_ones) {
    struct job job = held_and_bound_to_fail();
    CHECK_EQ(ggml_backend_sched_graph_compute(rig.sched, job.g), GGML_STATUS_ALLOC_FAILED);
    mock.compute_status = GGML_STATUS_SUCCESS;
    CHECK_EQ(ggml_backend_sched_graph_compute_async(rig.sched, job.g), GGML_STATUS_ALLOC_FAILED);
    ggml_backend_sched_synchronize(rig.sched);
    CHECK_EQ(mock.calls[MOCK_COMPUTE], HEAD + 1);
    CHECK(logged(GGML_LOG_LEVEL_ERROR, "computes nothing more"));
}

FERRY_TEST(failure_before_a_free_is_kept_for_the_next_compute) {
    card("on", 0);
    tensor *factor = vector(WIDTH);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(rig.ctx, rig.devices[0]);
    tensor *x = input("x", WIDTH);
    struct job product = allocated(job_of(x, ggml_mul(rig.ctx, x, factor), 1));
    CHECK_EQ(ggml_backend_sched_graph_compute_async(rig.sched, product.g), GGML_STATUS_SUCCESS);
    mock.compute_status = GGML_STATUS_ABORTED;
    ggml_backend_buffer_free(buffer);
    mock.compute_status = GGML_STATUS_SUCCESS;
    next_graph();
    CHECK_EQ(ggml_backend_sched_graph_compute_async(rig.sched, layers().g), GGML_STATUS_ABORTED);
}

FERRY_TEST(failure_that_nothing_has_read_is_logged) {
    held_and_bound_to_fail();
    ggml_backend_sched_free(rig.sched), rig.sched = NULL;
    CHECK(logged(GGML_LOG_LEVEL_ERROR, "held in the window failed"));
}

ABORTS(failure_ends_a_synchronize, "held in the window failed") {
    held_and_bound_to_fail();
    ggml_backend_sched_synchronize(rig.sched);
}

ABORTS(failure_ends_a_read, "held in the window failed") { CHECK_ALL(held_and_bound_to_fail().y, 0); }
