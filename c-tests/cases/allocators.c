// The tensor allocator and the graph allocator.
#include "ggml-impl.h"
#include "rig.h"

enum { BYTES = WIDTH * sizeof(float) };

static ggml_gallocr_t gallocr_on(ggml_backend_t backend) { return owned_gallocr(ggml_gallocr_new(memory_of(backend))); }

static void run(ggml_backend_t backend, struct job job) {
    fill(job.x, 1);
    CHECK_EQ(ggml_backend_graph_compute(backend, job.g), GGML_STATUS_SUCCESS);
    CHECK_ALL(job.y, job.gain);
}

// Keeps `count` tensors alive at once, then adds them up.
static struct job fan(int64_t n, int count) {
    tensor *x = input("x", n), *terms[16] = {0};
    for (int i = 0; i < count; i++) terms[i] = times((float)i + 1, x);
    graph *g = graph_of_list(terms);
    tensor *y = terms[0];
    for (int i = 1; i < count; i++) y = plus(y, terms[i]);
    ggml_build_forward_expand(g, output(y));
    return (struct job){g, x, y, (float)(count * (count + 1) / 2)};
}

TEST(tallocr_packs_aligned_and_padded_tensors) {
    ggml_backend_buffer_t buffer = owned_buffer(ggml_backend_alloc_buffer(DISCRETE(), 384));
    struct ggml_tallocr tallocr = ggml_tallocr_new(buffer);
    tensor *tensors[] = {vector(1), ggml_new_tensor_1d(rig.ctx, GGML_TYPE_Q8_0, 32), vector(WIDTH)};
    const int offsets[] = {0, 64, 320};
    for (int i = 0; i < COUNT(tensors); i++) {
        CHECK_EQ(ggml_tallocr_alloc(&tallocr, tensors[i]), GGML_STATUS_SUCCESS);
        CHECK_EQ((char *)tensors[i]->data - (char *)tallocr.base, offsets[i]);
    }
    CHECK_EQ(tallocr.offset, 384);
}

TEST(ops_that_run_in_place_or_need_scratch_space) {
    int in_place = 0, expanding = 0;
    for (int op = 0; op < GGML_OP_COUNT; op++) {
        in_place += ggml_op_can_inplace(op);
        expanding += ggml_op_alloc_size_may_expand(op);
    }
    CHECK(in_place == 20 && ggml_op_can_inplace(GGML_OP_SOFT_MAX) && !ggml_op_can_inplace(GGML_OP_MUL_MAT));
    CHECK(expanding == 8 && ggml_op_alloc_size_may_expand(GGML_OP_MUL_MAT) &&
          !ggml_op_alloc_size_may_expand(GGML_OP_ADD));
}

TEST(chain_runs_in_the_memory_of_its_input) {
    ggml_backend_t device = DISCRETE();
    ggml_gallocr_t gallocr = gallocr_on(device);
    tensor *x = input("x", WIDTH);
    struct job job = job_of(x, times(5, times(3, times(2, x))), 30);
    CHECK_EQ(ggml_gallocr_get_buffer_size(gallocr, 0), 0);
    CHECK(ggml_gallocr_alloc_graph(gallocr, job.g));
    CHECK_EQ(ggml_gallocr_get_buffer_size(gallocr, 0), BYTES);
    CHECK_EQ(x->buffer->usage, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
    CHECK(mock.calls[MOCK_INIT_TENSOR] == 4 && mock.calls[MOCK_RESET_BUFFER] == 1);
    run(device, job);
}

TEST(outputs_unread_nodes_and_viewed_roots_survive) {
    tensor *x = input("x", WIDTH);
    tensor *flagged = output(times(2, x)), *unread = times(3, flagged), *root = times(5, flagged);
    tensor *view = ggml_view_1d(rig.ctx, root, WIDTH, 0);
    tensor *y = plus(ggml_cont(rig.ctx, ggml_cont(rig.ctx, times(2, root))), view);
    struct job job = {GRAPH(unread, view, y), x, y, 30};
    CHECK(ggml_gallocr_alloc_graph(gallocr_on(rig.cpu), job.g));
    run(rig.cpu, job);
    CHECK_ALL(flagged, 2);
    CHECK_ALL(unread, 6);
}

TEST(late_input_is_not_given_memory_that_is_written_earlier) {
    tensor *x = input("x", WIDTH), *late = input("late", WIDTH);
    struct job job = job_of(x, plus(ggml_cont(rig.ctx, ggml_cont(rig.ctx, x)), late), 8);
    CHECK(ggml_gallocr_alloc_graph(gallocr_on(rig.cpu), job.g));
    fill(late, 7);
    run(rig.cpu, job);
}

TEST(preallocated_tensors_are_left_alone) {
    tensor *x = stored(rig.cpu, WIDTH, 0), *view = ggml_view_1d(rig.ctx, x, WIDTH, 0);
    const void *address = x->data;
    struct job job = job_of(x, times(2, view), 2);
    CHECK(ggml_gallocr_alloc_graph(gallocr_on(rig.cpu), job.g));
    run(rig.cpu, job);
    CHECK(x->data == address && view->buffer == x->buffer);
    CHECK_ALL(x, 1);
}

TEST(reservation_serves_smaller_graphs_and_grows_for_larger) {
    ggml_gallocr_t gallocr = gallocr_on(rig.cpu);
    struct job measured = fan(8 * WIDTH, 4);
    CHECK(ggml_gallocr_reserve(gallocr, measured.g));
    CHECK(!measured.x->data && !measured.y->data);
    for (int n = WIDTH; n <= 9 * WIDTH; n += WIDTH) {
        next_graph();
        struct job job = fan(n, 4);
        CHECK(ggml_gallocr_alloc_graph(gallocr, job.g));
        run(rig.cpu, job);
        CHECK_EQ(mock.calls[MOCK_ALLOC_BUFFER], n <= 8 * WIDTH ? 1 : 2);
    }
    CHECK_EQ(mock.live_buffers, 1);
}

TEST(graph_larger_than_one_buffer_is_divided) {
    ggml_backend_t device = DISCRETE(.max_buffer = 3 * BYTES);
    ggml_gallocr_t gallocr = gallocr_on(device);
    struct job job = fan(WIDTH, 10);
    CHECK(ggml_gallocr_alloc_graph(gallocr, job.g));
    CHECK_EQ(mock.live_buffers, 4);
    CHECK_EQ(ggml_gallocr_get_buffer_size(gallocr, 0), mock.live_bytes);
    run(device, job);
}

TEST(tensor_larger_than_any_buffer_is_an_error) {
    CHECK(!ggml_gallocr_alloc_graph(gallocr_on(DISCRETE(.max_buffer = BYTES)), fan(2 * WIDTH, 2).g));
}

// x, then two copies of it: three tensors, for buffers 0, 1 and 2.
static struct job three_tensors(void) {
    tensor *x = input("x", WIDTH);
    return job_of(x, ggml_cont(rig.ctx, output(ggml_cont(rig.ctx, output(x)))), 1);
}

static const int leaf_ids[] = {0}, node_ids[] = {1, 2};

TEST(tensors_go_to_the_buffers_named_for_them) {
    ggml_backend_buffer_type_t types[] = {memory_of(rig.cpu), memory_of(DISCRETE()), memory_of(DISCRETE())};
    ggml_gallocr_t gallocr = owned_gallocr(ggml_gallocr_new_n(types, 3));
    struct job job = three_tensors();
    CHECK(!ggml_gallocr_alloc_graph(gallocr, job.g));

    size_t sizes[3];
    ggml_gallocr_reserve_n_size(gallocr, job.g, node_ids, leaf_ids, sizes);
    CHECK_EQ(mock.calls[MOCK_ALLOC_BUFFER], 0);
    CHECK(ggml_gallocr_reserve_n(gallocr, job.g, node_ids, leaf_ids));
    CHECK(ggml_gallocr_alloc_graph(gallocr, job.g));
    const tensor *placed[] = {job.x, job.y->src[0], job.y};
    for (int i = 0; i < 3; i++) {
        CHECK(placed[i]->buffer->buft == types[i]);
        CHECK(sizes[i] == BYTES && ggml_gallocr_get_buffer_size(gallocr, i) == BYTES);
    }
}

TEST(repeated_buffer_type_shares_one_buffer) {
    ggml_backend_buffer_type_t type = memory_of(rig.cpu);
    ggml_gallocr_t gallocr = owned_gallocr(ggml_gallocr_new_n((ggml_backend_buffer_type_t[]){type, type, type}, 3));
    struct job job = three_tensors();
    CHECK(ggml_gallocr_reserve_n(gallocr, job.g, node_ids, leaf_ids) && ggml_gallocr_alloc_graph(gallocr, job.g));
    run(rig.cpu, job);
    CHECK_EQ(mock.live_buffers, 1);
    for (int i = 0; i < 3; i++) CHECK_EQ(ggml_gallocr_get_buffer_size(gallocr, i), i == 0 ? 3 * BYTES : 0);
}
