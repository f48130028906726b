// What a caller may do with a graph between computes, and what it may expect to find there afterwards.
#include "rig.h"

#include <stdlib.h>
#include <string.h>

static void compute_as_it_is(graph *g) {
    CHECK_EQ(ggml_backend_sched_graph_compute(rig.sched, g), GGML_STATUS_SUCCESS);
}

// Slides a view along a host tensor that holds 0, 1, 2 and so on, as engines do with a cache.
static void slide_view(ggml_backend_t device) {
    enum { STEPS = 4, BYTES = WIDTH * sizeof(float) };
    tensor *cache = stored(rig.cpu, STEPS * WIDTH, 0);
    for (int i = 0; i < STEPS * WIDTH; i++) ((float *)cache->data)[i] = (float)i;
    new_sched();
    tensor *view = ggml_view_1d(rig.ctx, cache, WIDTH, 0), *y = output(on(device, times(2, view)));
    graph *g = GRAPH(y);
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, g));
    for (int step = 0; step < STEPS; step++) {
        now_trying("step %d", step);
        view->view_offs = (size_t)step * BYTES;
        view->data = (char *)cache->data + view->view_offs;
        compute_as_it_is(g);
        float actual[WIDTH], expected[WIDTH];
        for (int i = 0; i < WIDTH; i++) expected[i] = (float)(2 * (step * WIDTH + i));
        ggml_backend_tensor_get(y, actual, 0, BYTES);
        CHECK_FLOATS(actual, expected, WIDTH);
    }
}

TEST(moved_view_is_uploaded_from_its_new_place) { slide_view(DISCRETE()); }
TEST(moved_view_is_read_in_its_new_place) { slide_view(DEVICE(.reads_host = true)); }

// An idle Vulkan device gets a kept graph ahead of the search for edits. Each round here finds it idle, and zeroes the
// view's bytes right after the submit. The view moves in every third round.
static void move_view_while_idle(bool on_host) {
    enum { ROUNDS = 9, BYTES = WIDTH * sizeof(float) };
    ggml_backend_t device = DISCRETE(.registry = "Vulkan", .replays = true);
    tensor *cache = stored(on_host ? rig.cpu : device, ROUNDS * WIDTH, 0);
    new_sched();
    tensor *view = ggml_view_1d(rig.ctx, cache, WIDTH, 0), *y = output(on(device, times(2, view)));
    graph *g = GRAPH(y);
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, g));
    for (int round = 0; round < ROUNDS; round++) {
        now_trying("round %d", round);
        // Moving it back makes the graph unedited again.
        view->view_offs = round % 3 == 2 ? (size_t)round * BYTES : 0;
        view->data = (char *)cache->data + view->view_offs;
        float row[WIDTH];
        for (int i = 0; i < WIDTH; i++) row[i] = (float)(1 + round);
        ggml_backend_tensor_set(cache, row, view->view_offs, BYTES);
        CHECK_EQ(ggml_backend_sched_graph_compute_async(rig.sched, g), GGML_STATUS_SUCCESS);
        ggml_backend_tensor_memset(cache, 0, view->view_offs, BYTES);
        ggml_backend_sched_synchronize(rig.sched);
        CHECK_ALL(y, (float)(2 + 2 * round));
    }
}

RACE(view_moves_in_an_idle_vulkan_device, "wrong value") { move_view_while_idle(false); }
TEST(view_moves_in_an_upload_to_an_idle_vulkan_device) { move_view_while_idle(true); }

static tensor *twice_as_long(tensor *t) { return ggml_repeat(rig.ctx, t, vector(2 * t->ne[0])); }

// y = 2x. Stock leaves x alone only because y does not fit into its hole; a tighter layout would lay y over it.
static struct job widening(tensor *x) {
    tensor *r = twice_as_long(x);
    return job_of(x, plus(r, r), 2);
}

static void twice_through_a_scheduler(int64_t n) {
    CHECK(ggml_backend_sched_reserve(new_sched(), widening(input("x", n)).g));
    next_graph();
    struct job job = allocated(widening(input("x", n)));
    fill(job.x, 1);
    for (int i = 0; i < 2; i++) {
        compute_as_it_is(job.g);
        CHECK_ALL(job.y, 2);
    }
    CHECK_ALL(job.x, 1);
}

static void twice_through_an_allocator(int64_t n) {
    ggml_gallocr_t gallocr = owned_gallocr(ggml_gallocr_new(memory_of(rig.cpu)));
    struct job job = widening(input("x", n));
    CHECK(ggml_gallocr_reserve(gallocr, job.g) && ggml_gallocr_alloc_graph(gallocr, job.g));
    fill(job.x, 1);
    for (int i = 0; i < 2; i++) {
        CHECK_EQ(ggml_backend_graph_compute(rig.cpu, job.g), GGML_STATUS_SUCCESS);
        CHECK_ALL(job.y, 2);
    }
    CHECK_ALL(job.x, 1);
}

static void at_each_size_and_packing(void (*run)(int64_t n)) {
    const char *packings[] = {"auto", "on", "off"};
    const int lengths[] = {64, 80 << 10};
    for (int i = 0; i < COUNT(packings) * COUNT(lengths); i++) {
        const char *packing = packings[i / COUNT(lengths)];
        int n = lengths[i % COUNT(lengths)];
        now_trying("%d elements, FERRY_TIGHT_PACKING=%s", n, packing);
        setenv("FERRY_TIGHT_PACKING", packing, 1);
        run(n);
        rig_reopen();
    }
}

TEST(scheduler_spares_an_input_that_stock_spares) { at_each_size_and_packing(twice_through_a_scheduler); }
TEST(allocator_spares_an_input_that_stock_spares) { at_each_size_and_packing(twice_through_an_allocator); }

// y = x, beside a branch that is a bare input of this name. Returns whether y lies on that input.
static bool lies_on_unread_input(const char *name) {
    enum { N = 16 << 10 };
    tensor *x = input("inp_tokens", N), *unread = input(name, N), *y = output(ggml_cont(rig.ctx, x));
    graph *g = ggml_new_graph(rig.ctx);
    ggml_build_forward_select(g, (tensor *[]){y, unread, times(5, x)}, 3, 0);
    CHECK(ggml_backend_sched_reserve(new_sched(), g) && ggml_backend_sched_alloc_graph(rig.sched, g));
    return y->data == unread->data;
}

TEST(unread_input_beside_a_branch_is_spared) { CHECK(!lies_on_unread_input("unread")); }
FERRY_TEST(llamas_unread_embeddings_are_reused) { CHECK(lies_on_unread_input("inp_embd")); }

TEST(graph_that_the_scheduler_only_allocates_goes_straight_to_a_device) {
    ggml_backend_t device = DEVICE(.reads_host = true);
    new_sched();
    struct job job = allocated(doubling(device, WIDTH));
    fill(job.x, 3);
    CHECK_EQ(ggml_backend_graph_compute(device, job.g), GGML_STATUS_SUCCESS);
    CHECK_ALL(job.y, 6);

    // A submit in between leaves the graph reading the caller's input.
    submit(job, 4);
    check_submitted();
    fill(job.x, 5);
    CHECK_EQ(ggml_backend_graph_compute(device, job.g), GGML_STATUS_SUCCESS);
    CHECK_ALL(job.y, 10);
}

// On stock the submit displaces what the device has captured of the graph. A window gives the device other nodes.
TEST(edit_after_a_submit_reaches_a_device_that_gets_the_graph_straight) {
    setenv("FERRY_WINDOW", "on", 1);
    ggml_backend_t device = DEVICE(.reads_host = true, .replays = true);
    new_sched();
    struct job job = allocated(doubling(device, WIDTH));
    fill(job.x, 5);
    CHECK_EQ(ggml_backend_graph_compute(device, job.g), GGML_STATUS_SUCCESS);
    submit(job, 4);
    check_submitted();
    job.gain = 3;
    memcpy(job.y->op_params, &job.gain, sizeof job.gain);
    fill(job.x, 5);
    CHECK_EQ(ggml_backend_graph_compute(device, job.g), GGML_STATUS_SUCCESS);
    CHECK_ALL(job.y, 15);
}

// Stock's uploads block, so its callers may write a weight as soon as a submit returns.
static void rewrite_weight_after_each_submit(const char *streaming) {
    enum { ELEMENTS = 4096 };  // large enough to be worth streaming
    setenv("FERRY_STREAM", streaming, 1);
    ggml_backend_t device = DISCRETE(.offloads = true);
    tensor *w = as_weight(stored(rig.cpu, ELEMENTS, 3)), *x = input("x", ELEMENTS);
    new_sched();
    struct job job = allocated(job_of(x, ggml_mul(rig.ctx, x, w), 3));
    for (int i = 0; i < ROUNDS; i++) {
        submit(job, 1);
        fill(w, ++job.gain);
    }
    check_submitted();
    CHECK_EQ(mock_stats(device)->kernels, ROUNDS);
}

TEST(raw_write_of_an_uploaded_weight_spares_the_last_submit) { rewrite_weight_after_each_submit("off"); }
TEST(raw_write_of_a_streamed_weight_spares_the_last_submit) { rewrite_weight_after_each_submit("on"); }

FAULT(edited_parameter_reaches_a_device_that_replays, "expected 3") {
    ggml_backend_t device = DISCRETE(.replays = true);
    new_sched();
    struct job job = allocated(doubling(device, WIDTH));
    stream(job);
    job.gain = 3;
    memcpy(job.y->op_params, &job.gain, sizeof job.gain);
    stream(job);
}
