// What Windows has in place of Linux's defaults, kernel files and file locks.
#include "reports.h"
#include "system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

static struct ferry_budget host_budget(void) {
    struct ferry_budget budget;
    CHECK(ferry_budget_get(NULL, &budget, sizeof budget));
    return budget;
}

FERRY_TEST(the_host_has_no_more_free_than_can_be_committed) {
    mock_ram(GIB(10), GIB(16));
    CHECK_EQ(host_budget().free, GIB(10));
    mock_commit(GIB(3));
    CHECK(host_budget().free == GIB(3) && host_budget().total == GIB(16));
}

static bool streams_weights_on(const char *registry) {
    enum { ELEMENTS = 1 << 20 };
    rig_reopen();
    ggml_backend_t device = DISCRETE(.registry = registry, .offloads = true);
    new_sched();
    tensor *x = input("x", ELEMENTS), *y = x;
    for (int i = 2; i <= 4; i++) y = ggml_mul(rig.ctx, y, as_weight(stored(rig.cpu, ELEMENTS, (float)i)));
    submit(allocated(job_of(x, y, 2 * 3 * 4)), 1);
    check_submitted();
    return ferry_sched_get_stream_size(rig.sched, device) > 0;
}

FERRY_TEST(cards_stream_weights_only_when_asked) {
    CHECK(!streams_weights_on("CUDA") && !streams_weights_on("Vulkan"));
    setenv("FERRY_STREAM", "on", 1);
    CHECK(streams_weights_on("CUDA") && streams_weights_on("Vulkan"));
}

struct trace {
    char path[MAX_PATH];
};

static struct trace trace_to_a_new_file(void) {
    struct trace trace;
    char folder[MAX_PATH];
    CHECK(GetTempPathA(sizeof folder, folder) && GetTempFileNameA(folder, "fer", 0, trace.path));
    setenv("FERRY_TRACE", trace.path, 1);
    return trace;
}

static void run_a_graph(void *unused UNUSED) {
    rig_enter();
    ggml_backend_t device = DISCRETE();
    new_sched();
    stream(allocated(doubling(device, WIDTH)));
}

FERRY_TEST(a_trace_is_whole_once_its_process_has_ended) {
    struct trace trace = trace_to_a_new_file();
    CHECK_EQ(in_child(run_a_graph, &trace, sizeof trace, -1).status, 0);
    char *text = read_file(trace.path);
    CHECK(matches(text, "^\\{\"displayTimeUnit\":\"ms\",\"traceEvents\":\\[$") && strstr(text, "graph_compute"));
    CHECK_TEXT(text + strlen(text) - 5, "}\n]}\n");
    free(text);
    CHECK(DeleteFileA(trace.path));
}

FERRY_TEST(a_trace_to_a_directory_is_given_up) {
    setenv("FERRY_TRACE", ".", 1);
    run_a_graph(NULL);
    CHECK(logged(GGML_LOG_LEVEL_WARN, "FERRY_TRACE=\"\\.\": ."));
}

FERRY_TEST(a_file_that_another_process_traces_to_is_left_alone) {
    struct trace trace = trace_to_a_new_file();
    HANDLE other = CreateFileA(trace.path, GENERIC_WRITE, FILE_SHARE_READ, NULL, OPEN_EXISTING, 0, NULL);
    CHECK(WriteFile(other, "theirs", 6, &(DWORD){0}, NULL));
    run_a_graph(NULL);
    CHECK(logged(GGML_LOG_LEVEL_WARN, "FERRY_TRACE.*another process.*%p"));
    char *text = read_file(trace.path);
    CHECK_TEXT(text, "theirs");
    free(text);
    CHECK(CloseHandle(other) && DeleteFileA(trace.path));
}
