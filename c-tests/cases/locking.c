// When host weights are page-locked, and what copies must mind once they are.
#include "model.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static size_t page(void) { return (size_t)getpagesize(); }

static struct model uploaded_twice(void) {
    struct model model = model_in(pageable_buffer());
    model_pass(&model);
    CHECK_EQ(model_locked(&model), 0);
    model_pass(&model);
    return model;
}

FERRY_TEST(large_weights_are_locked_inside_their_buffer_and_then_cost_no_driver_call) {
    cuda_card();
    struct model model = uploaded_twice();
    size_t small = ggml_nbytes(model.weights[2]);
    CHECK_EQ(mock_cuda.register_calls, 3);
    CHECK_EQ(mock_cuda.registered_bytes, model_locked(&model));
    CHECK_EQ(ferry_pinned_bytes(), model_locked(&model));

    long calls = mock_failures.calls;
    CHECK(model_pass(&model).pageable <= small + 2 * page());
    CHECK_EQ(mock_failures.calls, calls);
    CHECK(!logged(GGML_LOG_LEVEL_WARN, "."));
    ggml_backend_buffer_free(model.buffer);
}

static struct model reserved(void) {
    struct model model = model_in(pageable_buffer());
    ggml_backend_sched_reset(rig.sched);
    CHECK(ggml_backend_sched_reserve(rig.sched, model.g));
    return model;
}

FERRY_TEST(weights_of_a_reserved_graph_are_locked_before_they_are_uploaded) {
    cuda_card();
    struct model model = reserved();
    for (int tries = 0; ferry_pinned_bytes() < MODEL_SIZE - 8 * page() && tries < 6000; tries++) usleep(10000);
    CHECK_EQ(mock_cuda.register_calls, 3);
    CHECK(model_pass(&model).registered > MIB(3));
    ggml_backend_buffer_free(model.buffer);
    CHECK_EQ(mock_cuda.registered_bytes, 0);
}

FERRY_TEST(weights_that_are_freed_before_their_turn_are_left_alone) {
    cuda_card();
    ggml_backend_buffer_free(reserved().buffer);
    usleep(300000);
    CHECK_EQ(mock_cuda.registered_bytes, 0);
    CHECK(!logged(GGML_LOG_LEVEL_WARN, "."));
}

FERRY_TEST(locks_end_with_their_own_buffer_and_new_weights_there_start_afresh) {
    cuda_card();
    for (int load = 0; load < 2; load++) {
        struct model model = uploaded_twice();
        size_t locked = model_locked(&model);
        CHECK(locked > MIB(3));
        ggml_backend_buffer_free(ggml_backend_alloc_buffer(rig.cpu, MIB(1)));
        CHECK_EQ(model_locked(&model), locked);
        ggml_backend_buffer_free(model.buffer);
        CHECK_EQ(mock_cuda.registered_bytes, 0);
    }
}

// Each of these moves MODEL_SIZE bytes between the host and a tensor.

static void blocking(bool up, tensor *t, char *host) {
    up ? ggml_backend_tensor_set(t, host, 0, MODEL_SIZE) : ggml_backend_tensor_get(t, host, 0, MODEL_SIZE);
}

static void queued(bool up, tensor *t, char *host) {
    up ? ggml_backend_tensor_set_async(rig.devices[0], t, host, 0, MODEL_SIZE)
       : ggml_backend_tensor_get_async(rig.devices[0], t, host, 0, MODEL_SIZE);
}

enum { ROWS = 64, ROW = MODEL_SIZE / ROWS };

static void blocking_rows(bool up, tensor *t, char *host) {
    up ? ggml_backend_tensor_set_2d(t, host, 0, ROW, ROWS, ROW, ROW)
       : ggml_backend_tensor_get_2d(t, host, 0, ROW, ROWS, ROW, ROW);
}

static void queued_rows(bool up, tensor *t, char *host) {
    up ? ggml_backend_tensor_set_2d_async(rig.devices[0], t, host, 0, ROW, ROWS, ROW, ROW)
       : ggml_backend_tensor_get_2d_async(rig.devices[0], t, host, 0, ROW, ROWS, ROW, ROW);
}

static void batched(bool up, tensor *t, char *host) {
    tensor *tensors[] = {t, t, t, t};
    const size_t offsets[] = {0, 16, MIB(1), MIB(1) + 9000}, sizes[] = {16, MIB(1) - 16, 9000, MIB(3) - 9000};
    up ? ggml_backend_tensor_set_n(tensors, host, offsets, sizes, offsets, COUNT(tensors))
       : ggml_backend_tensor_get_n((const tensor *const *)tensors, host, offsets, sizes, offsets, COUNT(tensors));
}

// The driver fails the case if a copy crosses the end of a lock, or writes under one that is for reading.
static void check_every_route(const char *staging, bool is_read_only) {
    static char expected[MODEL_SIZE];
    ggml_backend_t device = cuda_card();
    setenv("FERRY_STAGING", staging, 1);
    tensor *t = device_bytes(device, MODEL_SIZE);
    earn_ring(t);
    mock_cuda.refuses_writable = is_read_only;
    struct model model = uploaded_twice();
    size_t locked = model_locked(&model);
    CHECK(locked > MIB(3));

    void (*const routes[])(bool, tensor *, char *) = {blocking, queued, blocking_rows, queued_rows, batched};
    for (int i = 0; i < COUNT(routes); i++) {
        scramble(expected, MODEL_SIZE, 100 + (unsigned)i);
        memcpy(model.bytes, expected, MODEL_SIZE);
        for (int up = 1; up >= 0; up--) {
            now_trying("route %d, %s", i, up ? "up" : "down");
            routes[i](up, t, model.bytes);
            ggml_backend_synchronize(device);
            CHECK(holds(t, 0, expected, MODEL_SIZE) && !memcmp(model.bytes, expected, MODEL_SIZE));
            // Only memory that cannot be written is locked for reading, so any other takes a download in place.
            struct traffic traffic = take_traffic();
            if (up || !is_read_only) CHECK_EQ(traffic.registered, locked);
            memset(model.bytes, 0, MODEL_SIZE);
        }
    }
    CHECK(!logged(GGML_LOG_LEVEL_WARN, "."));
    ggml_backend_buffer_free(model.buffer);
    if (!strcmp(staging, "on")) excuse_ring();
}

FERRY_TEST(every_route_cuts_its_copies_at_the_ends_of_locks) { check_every_route("on", false); }
FERRY_TEST(copies_are_cut_with_staging_off) { check_every_route("off", false); }
FERRY_TEST(downloads_go_round_locks_that_are_for_reading) { check_every_route("on", true); }

FERRY_TEST(past_the_limit_weights_are_staged_and_a_freed_buffer_makes_room) {
    ggml_backend_t device = cuda_card();
    setenv("FERRY_PIN_LIMIT", "1.5M", 1);
    earn_ring(device_bytes(device, MIB(1)));
    for (int load = 0; load < 2; load++) {
        struct model model = uploaded_twice();
        CHECK(model_locked(&model) >= MIB(1) / 2 && model_locked(&model) <= MIB(3) / 2);
        CHECK(model_pass(&model).pageable < MIN_STAGED);
        ggml_backend_buffer_free(model.buffer);
    }
    check_said_once(GGML_LOG_LEVEL_WARN, "FERRY_PIN_LIMIT");
    excuse_ring();
}

FERRY_TEST(locking_has_a_switch) {
    cuda_card();
    setenv("FERRY_PIN_LIMIT", "off", 1);
    ggml_backend_buffer_free(uploaded_twice().buffer);
    CHECK_EQ(mock_cuda.register_calls, 0);
    CHECK(!logged(GGML_LOG_LEVEL_WARN, "."));
}

enum { EXPERTS = 16 };

static bool upload_one_expert(ggml_backend_t backend, const tensor *weight, tensor *copy, graph *split UNUSED,
                              void *user UNUSED) {
    size_t size = ggml_nbytes(weight), at = size / 2;
    ggml_backend_tensor_set_async(backend, copy, (const char *)weight->data + at, at, size / EXPERTS);
    return true;
}

FERRY_TEST(a_few_experts_do_not_pay_for_locking_them_all) {
    cuda_card();
    ggml_backend_sched_set_copy_callback(new_sched(), upload_one_expert, NULL);
    size_t ends[MAX_WEIGHTS], uploaded = 0;
    for (int i = 0; i < MAX_WEIGHTS; i++) ends[i] = (size_t)(i + 1) * MODEL_SIZE / MAX_WEIGHTS;
    struct model model = model_cut_at(pageable_buffer(), ends, MAX_WEIGHTS);
    for (int pass = 1; model_locked(&model) < MODEL_SIZE - 2 * page(); pass++) {
        now_trying("pass %d", pass);
        CHECK(pass <= EXPERTS);
        model_compute(&model);
        uploaded += MODEL_SIZE / EXPERTS;
        CHECK(model_locked(&model) <= 2 * uploaded + MAX_WEIGHTS * page());
    }
    ggml_backend_buffer_free(model.buffer);
}

static struct model contended;

static void *pass_once(void *model) { return model_pass(model), NULL; }

static void pass_on_a_second_thread(enum mock_call call UNUSED) {
    mock.on_call = NULL;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, pass_once, &contended) == 0 && pthread_join(thread, NULL) == 0);
}

FERRY_TEST(nothing_is_locked_under_a_copy_that_another_thread_is_issuing) {
    tensor *t = device_bytes(cuda_card(), MODEL_SIZE);
    contended = model_in(pageable_buffer());
    model_pass(&contended);
    mock.on_call = pass_on_a_second_thread;
    ggml_backend_tensor_set(t, contended.bytes, 0, MODEL_SIZE);
    CHECK(!mock.on_call);
    CHECK_EQ(model_locked(&contended), 0);
    model_pass(&contended);
    CHECK(model_locked(&contended) > MIB(3));
    ggml_backend_buffer_free(contended.buffer);
}

FERRY_TEST(weights_in_a_pinned_buffer_are_left_alone) {
    struct model model = model_in(pinned_buffer(cuda_card()));
    for (int pass = 0; pass < 3; pass++) CHECK_EQ(model_pass(&model).registered, MODEL_SIZE);
    CHECK_EQ(mock_cuda.register_calls, 1);
    ggml_backend_buffer_free(model.buffer);
    CHECK_EQ(mock_cuda.registered_bytes, 0);
}
