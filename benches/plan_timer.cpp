// A probe that logs how long each graph spends in ggml_backend_sched_reset and ggml_backend_sched_alloc_graph.
#include "probe.h"
#include "stopwatch.h"

#include <utility>

namespace {
double reset_seconds;
}

void ggml_backend_sched_reset(ggml_backend_sched_t sched) {
    reset_seconds += seconds_in([&] { WRAPPED(ggml_backend_sched_reset, sched); });
}

bool ggml_backend_sched_alloc_graph(ggml_backend_sched_t sched, ggml_cgraph *graph) {
    bool allocated = false;
    const double seconds = seconds_in([&] { allocated = WRAPPED(ggml_backend_sched_alloc_graph, sched, graph); });
    fprintf(probe_log(), "{\"nodes\": %d, \"seconds\": %.9f}\n", ggml_graph_n_nodes(graph),
            seconds + std::exchange(reset_seconds, 0));
    return allocated;
}
