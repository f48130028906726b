// Where graphs are held by default, and what a window costs a card.
#include "ggml-cpu.h"
#include "ggml-impl.h"
#include "rig.h"

#include <stdlib.h>
#include <string.h>

enum { ELEMENTS = 4096, BYTES = ELEMENTS * sizeof(float), LAYERS = 8, GRAPHS = 4 };

static tensor *weights[LAYERS];

static ggml_backend_t card(struct mock_options options) {
    setenv("FERRY_STREAM_MEMORY", "64 KiB", 0);
    options.offloads = options.pinned = options.sets_async = true;
    ggml_backend_t device = add_device(options);
    for (int i = 0; i < LAYERS; i++) weights[i] = as_weight(stored(rig.cpu, ELEMENTS, (float)(i + 1)));
    return device;
}

#define CUDA_CARD() card((struct mock_options){.registry = "CUDA"})

// Like llama.cpp's, a micro-batch that is not the last ends in an empty tensor.
static struct job micro_batch(bool is_last) {
    next_graph();
    tensor *x = input("x", ELEMENTS), *y = x;
    float gain = 1;
    for (int i = 0; i < LAYERS; i++) y = ggml_mul(rig.ctx, y, weights[i]), gain *= (float)(i + 1);
    struct job job = job_of(x, y, gain);
    if (!is_last) ggml_build_forward_expand(job.g, ggml_view_1d(rig.ctx, y, 0, 0));
    return allocated(job);
}

static bool prompt_is_held(bool has_empty_outputs) {
    forget_messages();
    for (int i = 1; i <= GRAPHS; i++) submit(micro_batch(i == GRAPHS || !has_empty_outputs), (float)i);
    check_submitted();
    CHECK(!logged(GGML_LOG_LEVEL_DEBUG, "a window of [123] runs"));
    return logged(GGML_LOG_LEVEL_DEBUG, "a window of 4 runs");
}

FERRY_TEST(prompt_is_held_on_the_cards_that_gain) {
    const struct {
        struct mock_options options;
        bool is_held;
    } cases[] = {{{.registry = "CUDA"}, true},
                 {{.registry = "Vulkan"}, true},
                 {{.registry = "CUDA", .reads_pinned = true}, false},
                 {{.registry = "ROCm"}, false}};
    for (int i = 0; i < COUNT(cases); i++) {
        now_trying("case %d", i);
        rig_reopen();
        card(cases[i].options);
        new_sched();
        CHECK_EQ(prompt_is_held(true), cases[i].is_held);
    }
}

FERRY_TEST(graphs_that_all_have_outputs_are_not_held) {
    CUDA_CARD();
    new_sched();
    CHECK(!prompt_is_held(false));
}

FERRY_TEST(prompt_goes_on_behind_the_outputs_of_other_requests) {
    CUDA_CARD();
    new_sched();
    CHECK(prompt_is_held(true));
    CHECK(prompt_is_held(false));
}

FERRY_TEST(window_makes_way_for_the_scratch_of_another_scheduler) {
    enum { CAPACITY = 26 * BYTES };
    ggml_backend_t device = card((struct mock_options){.registry = "CUDA", .capacity = CAPACITY});
    ggml_backend_sched_t other = new_sched();
    CHECK(ggml_backend_sched_reserve(other, doubling(device, 4 * ELEMENTS).g));
    rig.sched = NULL;
    ggml_backend_sched_t holding = new_sched();
    CHECK(prompt_is_held(true));
    CHECK(CAPACITY - mock_stats(device)->live_bytes < CAPACITY / 4 + ggml_backend_sched_get_buffer_size(other, device));

    rig.sched = other;
    next_graph();
    stream(allocated(doubling(device, 4 * ELEMENTS)));
    CHECK_EQ(ferry_sched_get_window_size(holding, device), 0);
    ggml_backend_sched_free(holding);
}

FERRY_TEST(weights_that_stream_slots_can_hold_are_only_streamed) {
    setenv("FERRY_STREAM_MEMORY", "128 KiB", 1);
    CUDA_CARD();
    new_sched();
    CHECK(!prompt_is_held(true));
}

static bool never_abort(void *user UNUSED) { return false; }

FERRY_TEST(graphs_that_may_be_aborted_are_not_held) {
    ggml_backend_t backends[] = {CUDA_CARD(), ggml_backend_cpu_init()};
    rig.sched = ggml_backend_sched_new(backends, NULL, 2, 64, false, true);
    CHECK(prompt_is_held(true));
    ggml_backend_cpu_set_abort_callback(backends[1], never_abort, NULL);
    CHECK(!prompt_is_held(true));
    ggml_backend_sched_free(rig.sched), rig.sched = NULL;
    ggml_backend_free(backends[1]);
}

FERRY_TEST(window_and_stream_slots_take_turns_with_the_memory) {
    ggml_backend_t device = CUDA_CARD();
    new_sched();
    for (int turn = 0; turn < 4; turn++) {
        bool is_long = turn % 2;
        if (is_long) {
            CHECK(prompt_is_held(true));
        } else {
            struct job job = micro_batch(true);
            compute(job.g, job.x);
        }
        CHECK_EQ(ferry_sched_get_window_size(rig.sched, device) > 0, is_long);
        CHECK_EQ(ferry_sched_get_stream_size(rig.sched, device) > 0, !is_long);
    }
}

static enum ggml_status (*mock_compute)(ggml_backend_t, graph *);
static struct {
    const tensor *key;
    tensor node;
} computed[3 * GRAPHS * LAYERS];
static int n_computed, captures;

// CUDA captures a graph that is given to it twice, under the address of its first node.
static enum ggml_status compute_and_capture(ggml_backend_t backend, graph *split) {
    int at = 0;
    while (at < n_computed && computed[at].key != split->nodes[0]) at++;
    captures += at < n_computed && !memcmp(&computed[at].node, split->nodes[0], sizeof(tensor));
    n_computed += at == n_computed;
    memcpy(&computed[at].node, computed[at].key = split->nodes[0], sizeof(tensor));
    return mock_compute(backend, split);
}

FERRY_TEST(card_captures_no_more_graphs_than_on_stock) {
    ggml_backend_t device = CUDA_CARD();
    mock_compute = device->iface.graph_compute, device->iface.graph_compute = compute_and_capture;
    new_sched();
    for (int i = 0; i < 3; i++) captures = 0, CHECK(prompt_is_held(true));
    CHECK_EQ(captures, LAYERS);
}
