// What a sanitized process prints, and how it ends.
#include "reports.h"

#include <stdlib.h>

static float host[WIDTH];

static void upload_and_read(int times, bool waits) {
    ggml_backend_t device = DISCRETE();
    tensor *t = ggml_set_name(stored_3d(memory_of(device), WIDTH, 1, 1), "caf\xc3\xa9 \xff");
    for (int i = 0; i < times; i++) {
        ggml_backend_tensor_set_async(device, t, host, 0, 4);
        if (waits) ggml_backend_synchronize(device);
        ggml_backend_tensor_get(t, host + 1, 0, 4);
    }
}

static void upload_and_close(void *waits) {
    rig_enter();
    upload_and_read(3, *(bool *)waits);
    rig_close();
}

// Whether the process aborted, where the only other end is success. The settings are read once, so each run needs
// one of its own.
static bool aborts(const char *sanitize, const char *nonfatal, bool waits) {
    setenv("GGML_SCHED_SANITIZE", sanitize, 1);
    setenv("GGML_SCHED_SANITIZE_NONFATAL", nonfatal, 1);
    struct child_end end = in_child(upload_and_close, &waits, sizeof waits, -1);
    unsetenv("GGML_SCHED_SANITIZE");
    CHECK(end.aborted || end.status == 0);
    return end.aborted;
}

FERRY_TEST(off_says_nothing) {
    CHECK(!aborts("off", "1", false));
    CHECK(!printed("sanitize"));
}

FERRY_TEST(a_clean_run_says_that_it_ran) {
    CHECK(!aborts("1", "", true));
    CHECK(printed("^ggml-sched-sanitize: 0 race\\(s\\) reported, 13 accesses checked$"));
    CHECK(!printed("edge"));
}

FERRY_TEST(the_first_race_aborts) {
    CHECK(aborts("on", "", false));
    CHECK(printed("^ggml-sched-sanitize: RACE \\(read-after-write\\) on DEV0\\[0, 4\\)$"));
    CHECK(printed("^ggml-sched-sanitize: 1 race\\(s\\) reported, 4 accesses checked$"));
}

FERRY_TEST(nonfatal_goes_on_and_counts_repeats) {
    CHECK(!aborts("1", "TRUE", false));
    CHECK(printed("op tensor_set_async, tensor 'caf\xc3\xa9 \xef\xbf\xbd'$"));
    CHECK(!printed("RACE \\((.|\n)*RACE \\("));
    CHECK(printed("^ggml-sched-sanitize: 1 race\\(s\\) reported, 13 accesses checked, 2 repeat\\(s\\) not printed$"));
}

FERRY_TEST(level_two_traces_edges) {
    CHECK(!aborts("2", "", true));
    CHECK(printed("^ggml-sched-sanitize: edge thread 1@1 -> DEV0@1 \\(tensor_set_async\\)\n"
                  "ggml-sched-sanitize: edge DEV0@1 -> thread 1@2 \\(synchronize\\)$"));
}

FERRY_TEST(a_mistyped_level_is_named) {
    setenv("GGML_SCHED_SANITIZE", "strict", 1);
    upload_and_read(1, false);
    CHECK(logged(GGML_LOG_LEVEL_WARN, "GGML_SCHED_SANITIZE=\"strict\".*0, 1 or 2"));
}

FERRY_TEST(calls_turn_it_on_and_off) {
    CHECK(!ferry_sanitizer_enable((enum ferry_sanitizer_mode)3) && logged(GGML_LOG_LEVEL_ERROR, "3 is not a value"));
    upload_and_read(1, false);
    CHECK_EQ(ferry_sanitizer_access_count(), 0);
    for (int round = 0; round < 2; round++) {
        rig_reopen();
        sanitize();
        upload_and_read(2, false);
        CHECK_EQ(ferry_sanitizer_repeat_count(), 1);
        CHECK_ONE_RACE(READ_AFTER_WRITE);
        // The waits that it misses while it is off must not be held against the engine later.
        CHECK(ferry_sanitizer_enable(FERRY_SANITIZER_OFF));
    }
    upload_and_read(1, false);
    CHECK_EQ(ferry_sanitizer_access_count(), 0);
}
