// A probe that logs the host memory which CUDA has pinned, after each submit. Its driver maps all of that from /dev/zero,
// a few MiB of its own included. Pages that are only locked are not counted.
#include "probe.h"

#include <fstream>
#include <string>

ggml_status ggml_backend_sched_graph_compute_async(ggml_backend_sched_t sched, ggml_cgraph *graph) {
    const ggml_status status = WRAPPED(ggml_backend_sched_graph_compute_async, sched, graph);
    std::ifstream maps("/proc/self/maps");
    size_t bytes = 0;
    for (std::string line; std::getline(maps, line);) {
        size_t start = 0, end = 0;
        if (line.find(" /dev/zero") != std::string::npos && sscanf(line.c_str(), "%zx-%zx", &start, &end) == 2) {
            bytes += end - start;
        }
    }
    fprintf(probe_log(), "{\"bytes\": %zu}\n", bytes);
    return status;
}
