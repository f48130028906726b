#include "reports.h"

#include <stdio.h>

struct report reports[MAX_REPORTS];
static int n_reports;

static void keep(char *to, const char *text) { snprintf(to, MAX_TEXT, "%s", text ? text : "(null)"); }

static void keep_side(struct side *to, const struct ferry_race_access *access) {
    *to = (struct side){.clock = access->clock, .split = access->split, .writes = access->writes};
    keep(to->actor, access->actor);
    keep(to->op, access->op);
    keep(to->tensor, access->tensor);
    keep(to->root, access->root);
}

static void on_race(const struct ferry_race *race, void *list) {
    CHECK(list == reports && n_reports < MAX_REPORTS);
    struct report *report = &reports[n_reports++];
    *report = (struct report){.kind = race->kind, .begin = race->begin, .end = race->end};
    keep(report->buffer, race->buffer);
    keep(report->remedy, race->remedy);
    keep_side(&report->first, race->first);
    keep_side(&report->second, race->second);
}

void sanitize(void) {
    CHECK(ferry_sanitizer_enable(FERRY_SANITIZER_CONTINUE));
    ferry_sanitizer_set_callback(on_race, reports);
    ferry_sanitizer_reset();
    n_reports = 0;
}

void check_races_at(const char *file, int line, int n, enum ferry_race_kind kind) {
    check_equal_at(file, line, "the number of races", (long long)ferry_sanitizer_race_count(), n);
    check_equal_at(file, line, "the number of callbacks", n_reports, n);
    for (int i = 0; i < n; i++) check_equal_at(file, line, "the kind of race", reports[i].kind, kind);
    if (ferry_sanitizer_access_count() == 0) fail_at(file, line, "the sanitizer checked nothing");
    sanitize();
}

struct job direct_doubling(ggml_backend_t backend, tensor *x) {
    tensor *y = ggml_set_name(times(2, x), "y");
    owned_buffer(ggml_backend_buft_alloc_buffer_n(memory_of(backend), &y, 1));
    return job_of(x, y, 2);
}

graph *doubling_in_place(tensor *view) {
    tensor *result = ggml_set_name(ggml_add_inplace(rig.ctx, view, view), "doubled");
    if (!view->buffer) ggml_backend_view_init(view);
    ggml_backend_view_init(result);
    return GRAPH(result);
}

void queue(ggml_backend_t backend, graph *g) {
    CHECK_EQ(ggml_backend_graph_compute_async(backend, g), GGML_STATUS_SUCCESS);
}
