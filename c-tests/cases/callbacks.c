// The scheduler's eval, copy and realloc callbacks. Each calls back into the API.
#include "rig.h"

#include <string.h>

static char trace[256];

static void note(const char *mark, const tensor *t) { strcat(strcat(trace, mark), t->name); }

// With x = 1: a = 2 and b = 6 on the device, c = 30 on the CPU, d = 210 on the device.
static struct job four_nodes(ggml_backend_t device) {
    const float factors[] = {2, 3, 5, 7};
    tensor *x = input("x", WIDTH), *y = x;
    for (int i = 0; i < 4; i++)
        y = on(i == 2 ? rig.cpu : device, ggml_format_name(times(factors[i], y), "%c", 'a' + i));
    return job_of(x, y, 210);
}

struct observer {
    const char *wanted;  // names of nodes
    char cancel_at;
};

static bool observe(tensor *t, bool ask, void *user_data) {
    const struct observer *observer = user_data;
    note(ask ? " ?" : " !", t);
    if (ask) return strstr(observer->wanted, t->name);

    const float values[] = {2, 6, 30, 210};
    CHECK_ALL(t, values[t->name[0] - 'a']);
    CHECK_EQ(ggml_backend_sched_get_n_splits(rig.sched), 3);
    CHECK_EQ(ggml_backend_sched_get_tensor_backend(rig.sched, t) == rig.cpu, t->name[0] == 'c');
    ggml_backend_sched_synchronize(rig.sched);
    return t->name[0] != observer->cancel_at;
}

static struct job observed(ggml_backend_t device, struct observer observer) {
    ggml_backend_sched_set_eval_callback(new_sched(), observe, &observer);
    struct job job = allocated(four_nodes(device));
    compute(job.g, job.x);
    ggml_backend_sched_set_eval_callback(rig.sched, NULL, NULL);
    return job;
}

TEST(eval_sees_each_node_once_and_in_order) {
    observed(DISCRETE(.replays = true), (struct observer){"abcd", 0});
    CHECK_TEXT(trace, " ?a !a ?b !b ?c !c ?d !d");
}

TEST(eval_sees_no_helper_nodes_on_a_device_that_reads_in_place) {
    struct job job = observed(DEVICE(.reads_host = true, .replays = true), (struct observer){"ad", 0});
    compute(job.g, job.x);
    CHECK_TEXT(trace, " ?a !a ?b ?c ?d !d");
    CHECK_ALL(job.y, 210);
}

TEST(eval_batches_the_nodes_that_it_skips) {
    CHECK_ALL(observed(DISCRETE(), (struct observer){"b", 0}).y, 210);
    CHECK_TEXT(trace, " ?a ?b !b ?c ?d");
    CHECK_EQ(mock.calls[MOCK_COMPUTE], 3);
}

FAULT(eval_cancels_the_rest_of_the_graph, "wrong value: t") {
    struct job job = observed(DISCRETE(), (struct observer){"abcd", 'a'});
    CHECK_TEXT(trace, " ?a !a");
    CHECK_EQ(mock.calls[MOCK_COMPUTE], 1);
    stream(job);
}

// As imatrix does, reads the operand of a node and parses its name.
static bool inspect_operand(tensor *t, bool ask, void *user_data UNUSED) {
    if (!ask) {
        note("", t->src[0]);
        CHECK_ALL(t->src[0], 1);
        ggml_backend_sched_set_eval_callback(rig.sched, NULL, NULL);
    }
    return true;
}

TEST(eval_sees_copies_by_name_and_may_remove_itself) {
    ggml_backend_t device = DISCRETE();
    ggml_backend_sched_set_eval_callback(new_sched(), inspect_operand, NULL);
    tensor *x = input("x", WIDTH);
    stream(allocated(job_of(x, on(device, ggml_cont(rig.ctx, x)), 1)));
    CHECK_TEXT(trace, "DEV0#x#0");
}

// Uploads 7s in place of the weight, if *user_data says so.
static bool substitute(ggml_backend_t backend, const tensor *source, tensor *copy, graph *split, void *user_data) {
    static const float sevens[WIDTH] = {7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7};
    note(" ", source);
    CHECK(backend == rig.devices[0] && ggml_graph_node(split, 0)->src[1] == copy);
    CHECK(ggml_backend_sched_get_tensor_backend(rig.sched, ggml_graph_node(split, 0)) == backend);
    if (*(bool *)user_data) ggml_backend_tensor_set_async(backend, copy, sevens, 0, sizeof sevens);
    return *(bool *)user_data;
}

// y = x * w * v * w + plain, where w = 2 and v = 3 are host weights and plain = 0 is not a weight.
static void offer_weights(bool accept, float gain, const char *offers) {
    ggml_backend_t device = DISCRETE(.offloads = true);
    tensor *w = ggml_set_name(weight(rig.cpu, 2), "w"), *v = ggml_set_name(weight(rig.cpu, 3), "v");
    ggml_backend_sched_set_copy_callback(new_sched(), substitute, &accept);
    tensor *x = input("x", WIDTH);
    tensor *product = ggml_mul(rig.ctx, ggml_mul(rig.ctx, ggml_mul(rig.ctx, x, w), v), w);
    struct job job = allocated(job_of(x, on(device, plus(product, stored(rig.cpu, WIDTH, 0))), gain));
    for (int i = 1; i <= 3; i++) {
        trace[0] = '\0';
        submit(job, (float)i);
        CHECK_TEXT(trace, offers);
    }
    check_submitted();
}

TEST(declined_weight_is_copied_whole_and_not_offered_again) { offer_weights(false, 12, " w v"); }
FAULT(accepted_weight_is_offered_to_each_split, "trace is \" w v\"") { offer_weights(true, 343, " w v w"); }

// After the node named "first", fills its second source with tens.
static bool edit_operand(tensor *t, bool ask, void *user_data UNUSED) {
    if (!ask) fill(t->src[1], 10);
    return !ask || !strcmp(t->name, "first");
}

static bool replace_sevens(tensor *t, bool ask, void *watched) {
    if (ask) return t == watched;
    CHECK_ALL(t, 7);
    fill(t, 10);
    return true;
}

FERRY_TEST(eval_sees_and_edits_a_node_that_is_written_back) {
    ggml_backend_t device = DISCRETE();
    tensor *x = input("x", WIDTH), *state = stored(device, WIDTH, 6), *write = ggml_add_inplace(rig.ctx, state, x);
    ggml_backend_sched_set_eval_callback(new_sched(), replace_sevens, write);
    struct job job = allocated(job_of(x, on(device, times(2, on(rig.cpu, write))), 20));
    compute(job.g, x);
    CHECK_ALL(job.y, 20);
}

TEST(eval_write_to_a_copy_outlasts_a_write_elsewhere_in_its_source) {
    ggml_backend_t device = DISCRETE();
    tensor *cache = stored(rig.cpu, 2 * WIDTH, 2), *x = input("x", WIDTH);
    tensor *low = ggml_view_1d(rig.ctx, cache, WIDTH, 0), *high = ggml_view_1d(rig.ctx, cache, WIDTH, ggml_nbytes(low));
    ggml_backend_sched_set_eval_callback(new_sched(), edit_operand, NULL);
    tensor *first = on(device, ggml_set_name(plus(x, low), "first")), *y = output(on(device, plus(first, low)));
    graph *g = GRAPH(first, on(rig.cpu, ggml_cpy(rig.ctx, x, high)), y);
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, g));
    compute(g, x);
    CHECK_ALL(y, 13);
}

TEST(eval_write_to_a_copy_outlasts_a_further_reader_of_its_weight) {
    ggml_backend_t device = DISCRETE(.offloads = true);
    tensor *w = weight(rig.cpu, 2), *x = input("x", WIDTH);
    ggml_backend_sched_set_eval_callback(new_sched(), edit_operand, NULL);
    ggml_backend_sched_set_copy_callback(rig.sched, substitute, &(bool){true});
    tensor *between = on(rig.cpu, times(1, on(device, ggml_set_name(ggml_mul(rig.ctx, x, w), "first"))));
    struct job job = allocated(job_of(x, on(device, ggml_mul(rig.ctx, between, w)), 70));
    compute(job.g, x);
    CHECK_ALL(job.y, 70);
}

enum write_call { SET, SET_ASYNC, SET_N, MEMSET, COPY, COPY_ASYNC, COPY_N, N_WRITE_CALLS };

struct clearing {
    enum write_call call;
    tensor *after, *target, *zeros;
};

static bool clear_target(tensor *t, bool ask, void *user_data) {
    static const float zeros[WIDTH];
    struct clearing *it = user_data;
    if (ask) return t == it->after;
    ggml_backend_t device = rig.devices[0];
    const size_t start = 0, size = sizeof zeros;
    switch (it->call) {
    case SET: ggml_backend_tensor_set(it->target, zeros, 0, size); break;
    case SET_ASYNC: ggml_backend_tensor_set_async(device, it->target, zeros, 0, size); break;
    case SET_N: ggml_backend_tensor_set_n(&it->target, zeros, &start, &size, &start, 1); break;
    case MEMSET: ggml_backend_tensor_memset(it->target, 0, 0, size); break;
    case COPY: ggml_backend_tensor_copy(it->zeros, it->target); break;
    case COPY_ASYNC: ggml_backend_tensor_copy_async(device, device, it->zeros, it->target); break;
    default: ggml_backend_tensor_copy_n((const tensor *[]){it->zeros}, &it->target, 1);
    }
    return true;
}

// The device doubles x in place. Two splits later the callback clears x or 2x, and the split after that downloads 2x.
static void clear_before_a_download(enum write_call call, bool clears_x, float expected) {
    ggml_backend_t device = DISCRETE();
    tensor *zeros = stored(device, WIDTH, 0), *state = stored(rig.cpu, WIDTH, 1);
    new_sched();
    tensor *x = on(device, input("x", WIDTH)), *twice = on(device, times(2, x));
    tensor *between = output(on(device, times(1, output(on(rig.cpu, times(1, state))))));
    tensor *y = output(on(rig.cpu, times(3, twice)));
    struct clearing clearing = {call, between, clears_x ? x : twice, zeros};
    ggml_backend_sched_set_eval_callback(rig.sched, clear_target, &clearing);
    graph *g = GRAPH(twice, between, y);
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, g));
    CHECK(twice->data == x->data);
    compute(g, x);
    CHECK_ALL(y, expected);
    CHECK_ALL(x, 0);
    rig_reopen();
}

TEST(eval_write_to_a_dead_input_spares_the_next_download) {
    for (int call = 0; call < N_WRITE_CALLS; call++) clear_before_a_download(call, true, 6);
}

// Stock has made the download by then.
FERRY_TEST(eval_write_to_a_result_reaches_the_next_download) {
    for (int call = 0; call < N_WRITE_CALLS; call++) clear_before_a_download(call, false, 0);
}

// As llama.cpp does, reads the router's ids and uploads only the expert that they select.
static bool upload_selected(ggml_backend_t backend, const tensor *source, tensor *copy, graph *split,
                            void *user_data UNUSED) {
    const tensor *node = ggml_graph_node(split, 0);
    CHECK(node->op == GGML_OP_MUL_MAT_ID && node->src[0] == copy);
    int32_t expert = -1;
    ggml_backend_tensor_get_async(backend, node->src[2], &expert, 0, sizeof expert);
    ggml_backend_synchronize(backend);
    CHECK(expert >= 0 && expert < source->ne[2]);
    size_t offset = (size_t)expert * source->nb[2];
    ggml_backend_tensor_set_async(backend, copy, (const char *)source->data + offset, offset, source->nb[2]);
    return true;
}

// Expert e multiplies by e + 2. Two nodes share the experts and select different ones.
static void route_to_experts(ggml_backend_t device) {
    enum { EXPERTS = 4, CELLS = WIDTH * WIDTH };
    tensor *experts = as_weight(stored_3d(memory_of(rig.cpu), WIDTH, WIDTH, EXPERTS));
    for (int i = 0; i < EXPERTS * CELLS; i++) ((float *)experts->data)[i] = (float)(i / CELLS + 2) / WIDTH;
    ggml_backend_sched_set_copy_callback(new_sched(), upload_selected, NULL);

    tensor *x = input("x", WIDTH), *y = x, *ids[2];
    for (int i = 0; i < COUNT(ids); i++) {
        ggml_set_input(ids[i] = ggml_new_tensor_1d(rig.ctx, GGML_TYPE_I32, 1));
        y = ggml_mul_mat_id(rig.ctx, experts, y, ids[i]);
    }
    struct job job = allocated(job_of(x, y, 0));
    for (int32_t first = 0; first + 1 < EXPERTS; first++) {
        for (int i = 0; i < COUNT(ids); i++) *(int32_t *)ids[i]->data = first + i;
        job.gain = (float)((first + 2) * (first + 3));
        submit(job, 1);
    }
    check_submitted();
    CHECK_EQ(mock_stats(device)->kernels, 2 * (EXPERTS - 1));
}

FAULT(partial_upload_does_not_serve_a_later_reader, "wrong value") { route_to_experts(DISCRETE(.offloads = true)); }

FAULT(partial_upload_with_ids_read_in_place, "wrong value") {
    route_to_experts(DISCRETE(.offloads = true, .reads_pinned = true, .replays = true));
}

struct growth {
    int calls;
    bool ids_changed, size_changed;
    size_t size_before;
};

static void on_growth(ggml_backend_sched_t sched, graph *g, bool ids_changed, bool size_changed, void *user_data) {
    struct growth *growth = user_data;
    CHECK(sched == rig.sched && ggml_graph_n_nodes(g) > 0);
    *growth = (struct growth){growth->calls + 1, ids_changed, size_changed,
                              ggml_backend_sched_get_buffer_size(sched, rig.devices[0])};
    ggml_backend_sched_synchronize(sched);
}

// Reserves y = 2x at 4 * WIDTH, then runs `nodes` doublings over `n` elements on `place`.
static struct growth growth_for(ggml_backend_t place, int64_t n, int nodes) {
    static struct growth growth;
    ggml_backend_sched_set_realloc_callback(new_sched(), on_growth, &growth);
    CHECK(ggml_backend_sched_reserve(rig.sched, doubling(rig.devices[0], 4 * WIDTH).g));
    next_graph();
    tensor *x = input("x", n), *y = x;
    for (int i = 0; i < nodes; i++) y = on(place, times(2, y));
    stream(allocated(job_of(x, y, (float)(1 << nodes))));
    return growth;
}

TEST(realloc_is_silent_within_the_reservation) { CHECK_EQ(growth_for(DISCRETE(), WIDTH, 1).calls, 0); }
FAULT(realloc_is_silent_for_another_shape_that_fits, "calls is 1") {
    CHECK_EQ(growth_for(DISCRETE(), WIDTH, 3).calls, 0);
}

TEST(realloc_fires_before_a_buffer_grows) {
    struct growth growth = growth_for(DISCRETE(), 64 * WIDTH, 1);
    CHECK(growth.calls == 1 && !growth.ids_changed && !growth.size_changed);
    CHECK(growth.size_before < ggml_backend_sched_get_buffer_size(rig.sched, rig.devices[0]));
}

TEST(realloc_reports_a_changed_graph_size) {
    struct growth growth = growth_for(DISCRETE(), 64 * WIDTH, 2);
    CHECK(growth.calls == 1 && growth.size_changed);
}

TEST(realloc_reports_changed_backends) {
    DISCRETE();
    struct growth growth = growth_for(DISCRETE(), WIDTH, 1);
    CHECK(growth.calls == 1 && growth.ids_changed && !growth.size_changed);
}
