// A probe that logs the pinned host memory after each submit. CUDA's driver maps what it allocates from /dev/zero, a few
// MiB of its own included. Ferry registers ordinary pages instead, and counts those itself.
#include "probe.h"

#include <fstream>
#include <string>

ggml_status ggml_backend_sched_graph_compute_async(ggml_backend_sched_t sched, ggml_cgraph *graph) {
    const ggml_status status = WRAPPED(ggml_backend_sched_graph_compute_async, sched, graph);
    std::ifstream maps("/proc/self/maps");
    const auto pinned_by_ferry = reinterpret_cast<size_t (*)()>(dlsym(RTLD_DEFAULT, "ferry_pinned_bytes"));
    size_t bytes = pinned_by_ferry ? pinned_by_ferry() : 0;
    for (std::string line; std::getline(maps, line);) {
        size_t start = 0, end = 0;
        if (line.find(" /dev/zero") != std::string::npos && sscanf(line.c_str(), "%zx-%zx", &start, &end) == 2) {
            bytes += end - start;
        }
    }
    fprintf(probe_log(), "{\"bytes\": %zu}\n", bytes);
    return status;
}
