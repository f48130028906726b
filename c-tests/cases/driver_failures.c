// The fast routes while NVIDIA's driver fails, at each of its calls in turn.
#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// What a process that used every route has to tell.
struct outcome {
    long calls;
    int warnings;
    bool left_locks;
};

static int warnings;

// A warning names what is lost before its colon, and the driver's error after it.
static void count_new_loss(enum ggml_log_level level, const char *text, void *user UNUSED) {
    static char losses[1024];
    if (level < GGML_LOG_LEVEL_WARN) return;
    if (!matches(text, ": cu[a-z_0-9]+ failed|: mapping host memory")) FAIL("a warning without a cause: %s", text);
    char loss[256];
    snprintf(loss, sizeof loss, "%.*s", (int)(strrchr(text, ':') - text), text);
    if (strstr(losses, loss)) FAIL("said twice: %s", text);
    strcat(losses, loss);
    warnings++;
}

static struct outcome use_every_route(void) {
    static char received[MODEL_SIZE];
    ggml_log_set(count_new_loss, NULL);
    ggml_backend_t device = cuda_card();
    // Slots for streaming would add the driver calls of a memory budget, which placement.c covers.
    setenv("FERRY_STREAM", "off", 1);
    tensor *t = device_bytes(device, MODEL_SIZE);
    earn_ring(t);
    struct model model = model_in(pageable_buffer());
    for (int pass = 0; pass < 3; pass++) model_pass(&model);

    const tensor *halves[] = {t, t};
    const size_t offsets[] = {0, MIB(1)}, sizes[] = {MIB(1), MODEL_SIZE - MIB(1)};
    ggml_backend_tensor_set(t, model.bytes, 0, MODEL_SIZE);
    ggml_backend_tensor_get_n(halves, received, offsets, sizes, offsets, COUNT(halves));
    CHECK(!memcmp(received, model.bytes, MODEL_SIZE));

    ggml_backend_buffer_free(model.buffer);
    for (int i = 0; i < 2; i++) ggml_backend_buffer_free(pinned_buffer(device));
    return (struct outcome){mock_failures.calls, warnings, model_locked(&model) > 0};
}

struct attempt {
    long failing_call;
    bool stays_broken;
    struct outcome outcome;
};

static void make_attempt(void *shared) {
    struct attempt *attempt = shared;
    rig_enter();
    mock_failures.failing_call = attempt->failing_call, mock_failures.stays_broken = attempt->stays_broken;
    attempt->outcome = use_every_route();
}

// A route that has failed stays off, so each failure needs a process of its own.
static struct outcome with_failure(long call, bool stays_broken) {
    now_trying("a failure of call %ld%s", call, stays_broken ? " and all later ones" : "");
    struct attempt attempt = {.failing_call = call, .stays_broken = stays_broken};
    CHECK_EQ(in_child(make_attempt, &attempt, sizeof attempt, -1).status, 0);
    return attempt.outcome;
}

static long calls_without_a_failure(void) {
    struct outcome sound = with_failure(0, false);
    CHECK(sound.calls > 20 && sound.warnings == 0 && !sound.left_locks);
    return sound.calls;
}

FERRY_TEST(one_failed_call_loses_no_byte_and_at_most_one_route) {
    for (long call = calls_without_a_failure(); call > 0; call--) {
        struct outcome outcome = with_failure(call, false);
        CHECK(outcome.warnings <= 1 && !outcome.left_locks);
    }
}

FERRY_TEST(driver_that_breaks_loses_no_byte_and_each_loss_is_reported_once) {
    // The last two calls free a buffer, after which no route is left to lose.
    for (long calls = calls_without_a_failure(), call = calls; call > 0; call--)
        CHECK(with_failure(call, true).warnings > 0 || call > calls - 2);
}

FERRY_TEST(broken_driver_is_asked_once_each_for_staging_locking_and_pinning) {
    struct outcome outcome = with_failure(1, true);
    CHECK_EQ(outcome.calls, 3);
    CHECK_EQ(outcome.warnings, 3);
}
