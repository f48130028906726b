// Moving bytes. Each transfer is tried where the backend has a slot for it and where it has none.
#include "rig.h"

#include <string.h>

#define F sizeof(float)

static const float ramp[WIDTH] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};

enum { CPU, BARE, FULL, N_KINDS };

static ggml_backend_t backend_of_kind(int kind) {
    now_trying("backend kind %d", kind);
    return kind == CPU ? rig.cpu : kind == BARE ? DEVICE() : DISCRETE(.optional_slots = true);
}

static tensor *holding_ramp(ggml_backend_t backend) {
    tensor *t = stored(backend, WIDTH, 0);
    ggml_backend_tensor_set(t, ramp, 0, sizeof ramp);
    return t;
}

static void check_contents(const tensor *t, const float *expected) {
    float contents[WIDTH];
    ggml_backend_tensor_get(t, contents, 0, sizeof contents);
    CHECK_FLOATS(contents, expected, WIDTH);
}

TEST(set_and_get_a_range_through_a_view) {
    for (int kind = 0; kind < N_KINDS; kind++) {
        tensor *t = stored(backend_of_kind(kind), WIDTH, 0), *view = ggml_view_1d(rig.ctx, t, 8, 4 * F);
        ggml_backend_tensor_set(view, ramp, 1 * F, 3 * F);
        check_contents(t, (float[WIDTH]){[5] = 1, 2, 3});
        float part[3] = {0};
        ggml_backend_tensor_get(view, part, 2 * F, 2 * F);
        CHECK_FLOATS(part, ((float[]){2, 3, 0}), 3);
    }
}

TEST(empty_transfers_never_reach_the_backend) {
    tensor *t = stored_3d(memory_of(backend_of_kind(FULL)), WIDTH, 1, 1);
    struct mock_state before = mock;
    ggml_backend_tensor_set(t, NULL, 0, 0);
    ggml_backend_tensor_get(t, NULL, 0, 0);
    ggml_backend_tensor_memset(t, 1, 0, 0);
    ggml_backend_tensor_set_2d(t, NULL, 0, 0, 2, F, F);
    ggml_backend_tensor_get_2d(t, NULL, 0, F, 0, F, F);
    ggml_backend_tensor_set_n(NULL, NULL, NULL, NULL, NULL, 0);
    ggml_backend_tensor_get_n(NULL, NULL, NULL, NULL, NULL, 0);
    ggml_backend_tensor_copy_n(NULL, NULL, 0);
    ggml_backend_tensor_copy(t, t);
    CHECK(!memcmp(before.calls, mock.calls, sizeof mock.calls));
}

// More than a mebibyte, in case the fallback works in pieces.
TEST(memset_covers_exactly_its_range) {
    enum { BYTES = 3 << 19 };
    static uint8_t actual[BYTES], expected[BYTES];
    memset(expected + 3, 0x5a, BYTES - 8);
    for (int kind = 0; kind < N_KINDS; kind++) {
        tensor *t = stored_3d(memory_of(backend_of_kind(kind)), BYTES / F, 1, 1);
        ggml_backend_buffer_clear(t->buffer, 0);
        ggml_backend_tensor_memset(t, 0x5a, 3, BYTES - 8);
        ggml_backend_tensor_get(t, actual, 0, BYTES);
        CHECK(!memcmp(actual, expected, BYTES));
    }
    CHECK_EQ(mock.calls[MOCK_MEMSET], 1);
}

// Three rows of two, four apart in the tensor and three apart in host memory.
#define BLOCK 1 * F, 2 * F, 3, 4 * F, 3 * F
static const float block_in_tensor[WIDTH] = {0, 1, 2, 0, 0, 4, 5, 0, 0, 7, 8};
static const float block_on_host[WIDTH] = {1, 2, 0, 4, 5, 0, 7, 8};

TEST(two_dimensional) {
    for (int kind = 0; kind < N_KINDS; kind++) {
        tensor *t = stored(backend_of_kind(kind), WIDTH, 0);
        float back[WIDTH] = {0};
        ggml_backend_tensor_set_2d(t, ramp, BLOCK);
        check_contents(t, block_in_tensor);
        ggml_backend_tensor_get_2d(t, back, BLOCK);
        CHECK_FLOATS(back, block_on_host, WIDTH);
    }
    CHECK(mock.calls[MOCK_SET_2D] == 1 && mock.calls[MOCK_GET_2D] == 1);
}

TEST(two_dimensional_async) {
    for (int kind = 0; kind < N_KINDS; kind++) {
        ggml_backend_t backend = backend_of_kind(kind);
        tensor *t = stored(backend, WIDTH, 0);
        float back[WIDTH] = {0};
        ggml_backend_tensor_set_2d_async(backend, t, ramp, BLOCK);
        ggml_backend_tensor_get_2d_async(backend, t, back, BLOCK);
        ggml_backend_synchronize(backend);
        CHECK_FLOATS(back, block_on_host, WIDTH);
        check_contents(t, block_in_tensor);
    }
    CHECK(mock.calls[MOCK_SET_2D_ASYNC] == 1 && mock.calls[MOCK_GET_2D_ASYNC] == 1);
}

// On the bare device the set has to block, and must first let the queued get finish.
TEST(async_transfers_keep_queue_order) {
    for (int kind = 0; kind < N_KINDS; kind++) {
        ggml_backend_t backend = backend_of_kind(kind);
        tensor *t = stored(backend, WIDTH, 9);
        float before = 0, after = 0;
        ggml_backend_tensor_get_async(backend, t, &before, 2 * F, F);
        ggml_backend_tensor_set_async(backend, t, ramp, F, 4 * F);
        ggml_backend_tensor_get_async(backend, t, &after, 2 * F, F);
        CHECK_EQ(before, kind == FULL ? 0 : 9);
        ggml_backend_synchronize(backend);
        CHECK(before == 9 && after == 2);
    }
}

TEST(batch_over_several_buffer_types) {
    enum { N = 2 * N_KINDS };
    ggml_backend_t backends[] = {backend_of_kind(CPU), backend_of_kind(BARE), backend_of_kind(FULL)};
    tensor *tensors[N];
    size_t offsets[N], sizes[N], data_offsets[N];
    for (size_t i = 0; i < N; i++) {
        tensors[i] = stored(backends[i % N_KINDS], WIDTH, 0);
        offsets[i] = i * F, sizes[i] = 2 * F, data_offsets[i] = 2 * i * F;
    }
    ggml_backend_tensor_set_n(tensors, ramp, offsets, sizes, data_offsets, N);
    for (int i = 0; i < N; i++) {
        float expected[WIDTH] = {0};
        memcpy(expected + i, ramp + 2 * i, 2 * F);
        check_contents(tensors[i], expected);
    }
    float back[2 * N] = {0};
    ggml_backend_tensor_get_n((const tensor *const *)tensors, back, offsets, sizes, data_offsets, N);
    CHECK_FLOATS(back, ramp, 2 * N);
    CHECK(mock.calls[MOCK_SET_N] == 1 && mock.calls[MOCK_GET_N] == 1);
}

TEST(regular_batch_becomes_one_2d_transfer) {
    tensor *t = stored(backend_of_kind(FULL), WIDTH, 0);
    t->buffer->iface.set_tensor_n = NULL;
    t->buffer->iface.get_tensor_n = NULL;
    size_t offsets[] = {F, 5 * F, 9 * F}, sizes[] = {2 * F, 2 * F, 2 * F}, data_offsets[] = {0, 3 * F, 6 * F};
    float back[WIDTH] = {0};
    ggml_backend_tensor_set_n((tensor *[]){t, t, t}, ramp, offsets, sizes, data_offsets, 3);
    ggml_backend_tensor_get_n((const tensor *[]){t, t, t}, back, offsets, sizes, data_offsets, 3);
    check_contents(t, block_in_tensor);
    CHECK_FLOATS(back, block_on_host, WIDTH);

    offsets[2] = 12 * F;
    ggml_backend_tensor_set_n((tensor *[]){t, t, t}, ramp, offsets, sizes, data_offsets, 3);
    check_contents(t, (float[WIDTH]){0, 1, 2, 0, 0, 4, 5, 0, 0, 7, 8, 0, 7, 8});
    CHECK(mock.calls[MOCK_SET_2D] == 1 && mock.calls[MOCK_GET_2D] == 1);
}

TEST(copies_between_all_kinds_of_memory) {
    enum { PAIRS = N_KINDS * N_KINDS };
    ggml_backend_t backends[] = {backend_of_kind(CPU), backend_of_kind(BARE), backend_of_kind(FULL)};
    const tensor *sources[PAIRS];
    tensor *targets[PAIRS];
    for (int i = 0; i < PAIRS; i++) {
        sources[i] = holding_ramp(backends[i / N_KINDS]);
        targets[i] = stored(backends[i % N_KINDS], WIDTH, 0);
        ggml_backend_tensor_copy(sources[i], targets[i]);
        check_contents(targets[i], ramp);
        fill(targets[i], 0);
    }
    ggml_backend_tensor_copy_n(sources, targets, PAIRS);
    for (int i = 0; i < PAIRS; i++) check_contents(targets[i], ramp);
}

TEST(copy_within_a_device_bypasses_the_host) {
    ggml_backend_t device = backend_of_kind(FULL);
    const tensor *source = holding_ramp(device);
    tensor *targets[] = {stored(device, WIDTH, 0), stored(device, WIDTH, 0), stored(device, WIDTH, 0)};
    ggml_backend_tensor_copy(source, targets[0]);
    ggml_backend_tensor_copy_n(&source, &targets[1], 1);
    CHECK(ggml_backend_buffer_copy_tensor(source, targets[2]));
    CHECK(mock.calls[MOCK_GET] == 0 && mock.calls[MOCK_COPY_N] == 1);
    for (int i = 0; i < COUNT(targets); i++) check_contents(targets[i], ramp);
    CHECK(!ggml_backend_buffer_copy_tensor(source, stored(backend_of_kind(BARE), WIDTH, 0)));
    CHECK(!ggml_backend_buffer_copy_tensor(source, stored(rig.cpu, WIDTH, 0)));
}

TEST(async_copy_follows_the_work_of_both_queues) {
    for (enum mock_peer peer = MOCK_PEER_NONE; peer <= MOCK_PEER_ON_DESTINATION; peer += MOCK_PEER_ON_DESTINATION) {
        ggml_backend_t from = DEVICE(.sets_async = true), to = DEVICE(.peer = peer);
        tensor *source = stored(from, WIDTH, 0), *target = stored(to, WIDTH, 9);
        float overwritten = 0;
        ggml_backend_tensor_set_async(from, source, ramp, 0, sizeof ramp);
        ggml_backend_tensor_get_async(to, target, &overwritten, 0, F);
        ggml_backend_tensor_copy_async(from, to, source, target);
        CHECK_EQ(mock_is_busy(to), peer != MOCK_PEER_NONE);
        ggml_backend_synchronize(to);
        CHECK_EQ(overwritten, 9);
        check_contents(target, ramp);
    }
}
