// Buffer types, buffers and multi-buffers.
#include "rig.h"

TEST(buffer_type_answers_for_its_backend) {
    ggml_backend_t device = DISCRETE(.max_buffer = 4096);
    ggml_backend_buffer_type_t type = memory_of(device);
    CHECK_TEXT(ggml_backend_buft_name(type), "DEV0");
    CHECK(ggml_backend_buft_get_device(type) == ggml_backend_get_device(device));
    CHECK(!ggml_backend_buft_is_host(type));
    CHECK_EQ(ggml_backend_buft_get_alignment(type), MOCK_ALIGNMENT);
    CHECK_EQ(ggml_backend_get_alignment(device), MOCK_ALIGNMENT);
    CHECK_EQ(ggml_backend_buft_get_max_size(type), 4096);
    CHECK_EQ(ggml_backend_get_max_size(device), 4096);
    tensor *quantized = ggml_new_tensor_1d(rig.ctx, GGML_TYPE_Q8_0, 64);
    CHECK_EQ(ggml_backend_buft_get_alloc_size(type, quantized), ggml_nbytes(quantized) + MOCK_ROW_PADDING);
}

TEST(missing_buffer_type_slots_have_defaults) {
    struct ggml_backend_buffer_type bare = {0};
    CHECK(ggml_backend_buft_get_max_size(&bare) == SIZE_MAX);
    CHECK(!ggml_backend_buft_is_host(&bare));
    CHECK_EQ(ggml_backend_buft_get_alloc_size(&bare, vector(5)), 20);
}

TEST(buffer_answers_for_its_type) {
    ggml_backend_t device = DISCRETE(.max_buffer = 4096);
    ggml_backend_buffer_t buffer = owned_buffer(ggml_backend_alloc_buffer(device, 1000));
    CHECK(ggml_backend_buffer_get_type(buffer) == memory_of(device));
    CHECK_TEXT(ggml_backend_buffer_name(buffer), "DEV0");
    CHECK_EQ(ggml_backend_buffer_get_size(buffer), 1000);
    CHECK_EQ(ggml_backend_buffer_get_max_size(buffer), 4096);
    CHECK_EQ(ggml_backend_buffer_get_alignment(buffer), MOCK_ALIGNMENT);
    CHECK_EQ(ggml_backend_buffer_get_alloc_size(buffer, vector(5)), 20);
    CHECK(!ggml_backend_buffer_is_host(buffer) && !ggml_backend_buffer_is_multi_buffer(buffer));

    CHECK_EQ(ggml_backend_buffer_get_usage(buffer), GGML_BACKEND_BUFFER_USAGE_ANY);
    ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    CHECK_EQ(ggml_backend_buffer_get_usage(buffer), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    ggml_backend_buffer_reset(buffer);
    CHECK_EQ(mock.calls[MOCK_RESET_BUFFER], 1);
}

TEST(empty_buffer_never_reaches_the_backend) {
    ggml_backend_buffer_t buffer = owned_buffer(ggml_backend_alloc_buffer(DISCRETE(), 0));
    ggml_backend_buffer_clear(buffer, 1);
    ggml_backend_buffer_reset(buffer);
    CHECK(!ggml_backend_buffer_get_base(buffer));
    CHECK_EQ(ggml_backend_buffer_init_tensor(buffer, vector(0)), GGML_STATUS_SUCCESS);
    CHECK_EQ(mock.calls[MOCK_ALLOC_BUFFER], 0);
}

TEST(tensor_and_view_are_placed_by_hand) {
    ggml_backend_buffer_t buffer = owned_buffer(ggml_backend_alloc_buffer(DISCRETE(), 256));
    char *base = ggml_backend_buffer_get_base(buffer);
    tensor *t = vector(48), *view = ggml_view_1d(rig.ctx, t, 4, 32);
    CHECK_EQ(ggml_backend_tensor_alloc(buffer, t, base + 64), GGML_STATUS_SUCCESS);
    CHECK(t->buffer == buffer && t->data == base + 64);
    mock.init_status = GGML_STATUS_FAILED;
    CHECK_EQ(ggml_backend_view_init(view), GGML_STATUS_FAILED);
    CHECK(view->buffer == buffer && view->data == base + 96);
    CHECK_EQ(mock.calls[MOCK_INIT_TENSOR], 2);
    ggml_backend_buffer_clear(buffer, 0);
    CHECK_ALL(view, 0);
}

TEST(cpu_buffer_is_aligned_host_memory) {
    ggml_backend_buffer_type_t type = ggml_backend_cpu_buffer_type();
    CHECK(type == ggml_backend_cpu_buffer_type());
    CHECK_TEXT(ggml_backend_buft_name(type), "CPU");
    CHECK(ggml_backend_buft_is_host(type));
    CHECK_EQ(ggml_backend_buft_get_alignment(type), 32);

    tensor *t = stored_3d(type, WIDTH, 1, 1);
    CHECK_EQ((uintptr_t)t->data % 32, 0);
    fill(t, 4);
    CHECK_ALL(t, 4);
    ggml_backend_buffer_clear(t->buffer, 0);
    CHECK_ALL(t, 0);
}

TEST(cpu_buffer_that_cannot_be_had_is_null) {
    CHECK(!ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), SIZE_MAX / 4));
    CHECK(logged(GGML_LOG_LEVEL_ERROR, "alloc"));
}

TEST(cpu_buffer_from_a_pointer_borrows_it) {
    _Alignas(64) uint8_t bytes[128] = {0};
    ggml_backend_buffer_t buffer = ggml_backend_cpu_buffer_from_ptr(bytes, 64);
    CHECK_TEXT(ggml_backend_buffer_name(buffer), "CPU_Mapped");
    CHECK(ggml_backend_buffer_is_host(buffer));
    CHECK(ggml_backend_buffer_get_base(buffer) == bytes && buffer->context == bytes);
    ggml_backend_buffer_clear(buffer, 7);
    ggml_backend_buffer_free(buffer);
    CHECK(bytes[0] == 7 && bytes[63] == 7 && bytes[64] == 0);
}

// Backends build their own host types out of the CPU type's slots.
TEST(cpu_buffer_type_slots_can_be_borrowed) {
    struct ggml_backend_buffer_type borrowed = {.iface = ggml_backend_cpu_buffer_type()->iface};
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(&borrowed, 100);
    CHECK(ggml_backend_buffer_get_type(buffer) == &borrowed && ggml_backend_buffer_is_host(buffer));
    ggml_backend_buffer_free(buffer);
}

TEST(multi_buffer_speaks_for_its_parts) {
    ggml_backend_t device = DISCRETE();
    ggml_backend_buffer_t parts[2];
    tensor *tensors[] = {vector(WIDTH), vector(2 * WIDTH)};
    for (int i = 0; i < 2; i++) parts[i] = ggml_backend_buft_alloc_buffer_n(memory_of(device), &tensors[i], 1);
    ggml_backend_buffer_t whole = ggml_backend_multi_buffer_alloc_buffer(parts, 2);
    parts[0] = parts[1] = NULL;
    CHECK(ggml_backend_buffer_is_multi_buffer(whole));
    CHECK(ggml_backend_buffer_get_type(whole) == memory_of(device));
    CHECK_EQ(ggml_backend_buffer_get_size(whole), 3 * WIDTH * sizeof(float));

    ggml_backend_buffer_clear(whole, 0);
    ggml_backend_multi_buffer_set_usage(whole, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
    CHECK_EQ(tensors[0]->buffer->usage, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
    ggml_backend_buffer_set_usage(whole, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    for (int i = 0; i < 2; i++) {
        CHECK_EQ(tensors[i]->buffer->usage, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        CHECK_ALL(tensors[i], 0);
    }
    ggml_backend_buffer_free(whole);
    CHECK_EQ(mock.live_buffers, 0);
}

TEST(context_is_divided_at_the_maximum_size) {
    ggml_backend_t device = DISCRETE(.max_buffer = 256);
    tensor *tensors[5];
    for (int i = 0; i < COUNT(tensors); i++) tensors[i] = vector(20);
    tensor *view = ggml_view_1d(rig.ctx, tensors[0], 4, 16);
    CHECK_EQ(ggml_backend_alloc_ctx_tensors_from_buft_size(rig.ctx, memory_of(device)), 5 * 128);
    CHECK_EQ(ggml_backend_buft_get_alloc_size_n(memory_of(device), tensors, 2), 2 * 128);
    CHECK_EQ(mock.live_buffers, 0);

    CHECK(ggml_backend_buffer_is_multi_buffer(owned_buffer(ggml_backend_alloc_ctx_tensors(rig.ctx, device))));
    CHECK_EQ(mock.live_buffers, 3);
    CHECK_EQ(mock.live_bytes, 5 * 128);
    for (int i = 0; i < COUNT(tensors); i++) fill(tensors[i], (float)i + 1);
    for (int i = 0; i < COUNT(tensors); i++) CHECK_ALL(tensors[i], (float)i + 1);
    CHECK_ALL(view, 1);
}

TEST(context_with_nothing_to_allocate_gives_null) {
    ggml_backend_buffer_type_t type = memory_of(DISCRETE());
    CHECK(!ggml_backend_alloc_ctx_tensors_from_buft(rig.ctx, type));
    vector(WIDTH);
    owned_buffer(ggml_backend_alloc_ctx_tensors_from_buft(rig.ctx, type));
    CHECK(!ggml_backend_alloc_ctx_tensors_from_buft(rig.ctx, type));
    CHECK_EQ(ggml_backend_alloc_ctx_tensors_from_buft_size(rig.ctx, type), 0);
}

TEST(failed_tensor_initialisation_frees_the_buffer) {
    vector(WIDTH);
    mock.init_status = GGML_STATUS_ALLOC_FAILED;
    CHECK(!ggml_backend_alloc_ctx_tensors(rig.ctx, DISCRETE()));
    CHECK_EQ(mock.calls[MOCK_ALLOC_BUFFER], 1);
    CHECK_EQ(mock.live_buffers, 0);
}

static size_t kib_each(ggml_backend_buffer_type_t type UNUSED, tensor **tensors UNUSED, int n) {
    return 1024 * (size_t)n;
}

static ggml_backend_buffer_t alloc_kib_each(ggml_backend_buffer_type_t type, tensor **tensors, int n) {
    return ggml_backend_buft_alloc_buffer(type, kib_each(type, tensors, n));
}

TEST(buffer_type_may_allocate_lists_itself) {
    ggml_backend_buffer_type_t type = memory_of(DISCRETE());
    type->iface.alloc_buffer_n = alloc_kib_each;
    type->iface.get_alloc_size_n = kib_each;
    for (int i = 0; i < 3; i++) vector(1);
    CHECK_EQ(ggml_backend_alloc_ctx_tensors_from_buft_size(rig.ctx, type), 3072);
    CHECK_EQ(ggml_backend_buffer_get_size(owned_buffer(ggml_backend_alloc_ctx_tensors_from_buft(rig.ctx, type))), 3072);
}
