// Runs cases, each in a child process, and judges how they end.
//
// Usage: PROGRAM [SUITE [CASE]], where a suite is a file in cases/ without its extension.
#include "rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Set for the programs of backends/, where a real backend stands in for the mock.
#ifndef ON_REAL_DEVICES
#define ON_REAL_DEVICES 0
#endif

static struct test_case *cases, **last_link = &cases;
static int stopped;

void register_case(struct test_case *test) {
    *last_link = test;
    last_link = &test->next;
}

// What a run should end in. With no pattern, that is success.
struct expectation {
    const char *label;
    const char *pattern;
    bool aborts;
    bool ring_off;
};

struct task {
    int position;  // of the case in the list
    bool ring_off;
};

static void run_task(void *shared) {
    const struct task *task = shared;
    const struct test_case *test = cases;
    for (int i = 0; i < task->position; i++) test = test->next;
    if (task->ring_off) setenv("GGML_SCHED_UMA_RING", "0", 1);
    rig_enter();
    test->body();
    rig_close();
}

static bool run(const struct test_case *test, struct expectation expected) {
    struct task task = {0, expected.ring_off};
    for (const struct test_case *earlier = cases; earlier != test; earlier = earlier->next) task.position++;
    int output = temporary_file();
    struct child_end end = in_child(run_task, &task, sizeof task, output);
    if (end.killed_by) {
        char line[128];
        int length = snprintf(line, sizeof line, "killed: %s\n", end.killed_by);
        CHECK_EQ(write(output, line, (unsigned)length), length);
    }
    char *text = read_all(output);
    close(output);

    int status = end.status;
    if (!end.killed_by && status == EXIT_STOPPED) {
        printf("%-6s %s, %s", "part", test->name, strstr(text, "stopped: "));
        free(text);
        stopped++;
        return true;
    }
    bool ok = expected.pattern ? status != 0 && matches(text, expected.pattern) : status == 0;
    if (expected.aborts) ok = ok && end.aborted;
    printf("%-6s %s%s\n", ok ? "ok" : "FAILED", test->name, expected.label);
    if (!ok && expected.pattern)
        printf("should have failed with /%s/, and %s\n", expected.pattern, status ? "gave:" : "passed");
    if (!ok) fputs(text, stdout);
    free(text);
    return ok;
}

static bool run_on_ferry(const struct test_case *test) {
    if (test->abort_message) {
        char pattern[256];
        snprintf(pattern, sizeof pattern, "^ggml_abort: .*(%s)", test->abort_message);
        return run(test, (struct expectation){" (aborts)", pattern, .aborts = true});
    }
    bool ok = run(test, (struct expectation){.label = ""});
    // Only the mock is sure to lose the race.
    if (test->needs_ring && !ON_REAL_DEVICES)
        ok &= run(test, (struct expectation){" (wrong with the ring off)", "wrong value", .ring_off = true});
    return ok;
}

static bool run_on_stock(const struct test_case *test) {
    return run(test, (struct expectation){.label = test->stock_symptom ? " (stock fails)" : "",
                                          .pattern = test->stock_symptom});
}

static bool is_selected(const struct test_case *test, int argc, char **argv) {
    const char *file = file_name(test->file);
    if (ON_STOCK && test->ferry_only) return false;
    if (argc > 1 && (strcspn(file, ".") != strlen(argv[1]) || strncmp(file, argv[1], strlen(argv[1])))) return false;
    return argc < 3 || !strcmp(test->name, argv[2]);
}

int main(int argc, char **argv) {
    os_start(argc, argv);
    const char *provider = provider_of("ggml_backend_sched_new");
    if (!matches(provider, ON_STOCK ? "^(lib)?ggml-base" : "^(lib)?ggml_ferry"))
        FAIL("the scheduler comes from '%s'", provider);

    const char *settings[] = {"GGML_SCHED_UMA_RING", "GGML_SCHED_DEBUG", "GGML_SCHED_DEBUG_REALLOC", "FERRY_IN_PLACE",
                              "FERRY_LOG"};
    for (int i = 0; i < COUNT(settings); i++) unsetenv(settings[i]);

    int ran = 0, failed = 0;
    for (const struct test_case *test = cases; test; test = test->next) {
        if (!is_selected(test, argc, argv)) continue;
        ran++;
        failed += !(ON_STOCK ? run_on_stock(test) : run_on_ferry(test));
    }
    printf("%d cases on %s, %d failed\n", ran, provider, failed);
    if (stopped) printf("%d of them stopped early\n", stopped);
    return ran > stopped && failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
