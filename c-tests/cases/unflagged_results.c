// Results without the output flag, which a program can read for as long as stock's layout happens to leave them alone.
#include "rig.h"

#include <stdlib.h>

enum { N = 64 << 10 };

struct graph_with_threes {
    graph *g;
    tensor *ones, *three, *threes, *wide, *y;
};

// Stock lays `wide` above the rest, where a tighter layout has it on `threes`. Stock's y, which has `n` elements of 4,
// reaches those only if it has more than N.
static struct graph_with_threes build(int64_t n, bool as_llama) {
    next_graph();
    struct graph_with_threes it = {.ones = input("inp_tokens", WIDTH)};
    it.three = input(as_llama ? "inp_embd" : "x", WIDTH);
    tensor *ones = ggml_repeat(rig.ctx, it.ones, vector(N));
    it.threes = ggml_repeat(rig.ctx, it.three, vector(N));
    it.wide = ggml_repeat(rig.ctx, plus(plus(stored(rig.cpu, 2 * N, 0), ones), it.threes), vector(4 * N));
    it.y = output(ggml_cont(rig.ctx, ggml_view_1d(rig.ctx, it.wide, n, 0)));
    it.g = GRAPH(ones, it.threes, it.y);
    return it;
}

static void reserve(const char *packing, int64_t n, bool as_llama) {
    setenv("FERRY_TIGHT_PACKING", packing, 1);
    new_sched();
    CHECK(ggml_backend_sched_reserve(rig.sched, build(n, as_llama).g));
}

static tensor *run(struct graph_with_threes it) {
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, it.g));
    fill(it.three, 3);
    compute(it.g, it.ones);
    CHECK_ALL(it.y, 4);
    return it.threes;
}

static tensor *threes_after(const char *packing, int64_t reserved, bool as_llama) {
    reserve(packing, reserved, as_llama);
    return run(build(N, as_llama));
}

TEST(result_outlasts_the_graph) { CHECK_ALL(threes_after("auto", N, false), 3); }
TEST(result_outlasts_a_smaller_graph) { CHECK_ALL(threes_after("auto", 3 * N, false), 3); }
TEST(llamas_result_lasts_without_tight_packing) { CHECK_ALL(threes_after("off", N, true), 3); }
FERRY_TEST(tight_packing_reuses_that_result) { CHECK_ALL(threes_after("on", N, false), 4); }
FERRY_TEST(llamas_result_is_reused) { CHECK_ALL(threes_after("auto", N, true), 4); }

static int checks;

static bool check_threes_after_wide(tensor *node, bool ask, void *user_data) {
    const struct graph_with_threes *it = user_data;
    if (ask) return node == it->wide;
    CHECK_ALL(it->threes, 3);
    return ++checks;
}

// As in llama.cpp, the callback is set only after the reservation.
static void read_in_a_callback(bool as_llama) {
    reserve("auto", 3 * N, as_llama);
    struct graph_with_threes it = build(3 * N, as_llama);
    ggml_backend_sched_set_eval_callback(rig.sched, check_threes_after_wide, &it);
    run(it);
    CHECK_EQ(checks, 1);
}

TEST(result_outlasts_its_last_reader) { read_in_a_callback(false); }
TEST(llamas_result_outlasts_its_last_reader_for_a_callback) { read_in_a_callback(true); }

FERRY_TEST(growth_to_stocks_size_is_no_unexpected_reallocation) {
    setenv("GGML_SCHED_DEBUG_REALLOC", "2", 1);
    read_in_a_callback(true);
}

// Stock computes the threes in the bytes of x, where no later result of the device lands.
TEST(intermediate_is_spared_on_a_device_that_reads_host_memory) {
    ggml_backend_t device = DEVICE(.reads_host = true);
    new_sched();
    tensor *x = input("x", WIDTH), *threes = on(device, times(3, x));
    tensor *copy = on(device, times(2, ggml_cont(rig.ctx, threes)));
    struct job job = allocated(job_of(x, on(device, ggml_cont(rig.ctx, copy)), 6));
    compute(job.g, x);
    CHECK_ALL(job.y, 6);
    CHECK_ALL(threes, 3);
}
