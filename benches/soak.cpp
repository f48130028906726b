// Submits a small graph 100,000 times, then makes and frees 1,000 backends. Prints one JSON line with the time of a
// submission, and the resident memory halfway through each part and at its end.
#include "rig.h"
#include "stopwatch.h"

#include <cstdio>
#include <fstream>
#include <unistd.h>

namespace {

constexpr int SUBMISSIONS = 100000, BACKENDS = 1000;
constexpr size_t GRAPH_SIZE = 16;

long resident_bytes() {
    long total = 0, resident = 0;
    std::ifstream("/proc/self/statm") >> total >> resident;
    return resident * sysconf(_SC_PAGESIZE);
}

// Returns the seconds of one round.
template <typename Round> double repeat(const char *name, int rounds, Round round) {
    double seconds = 0;
    for (const char *half : {"half", "end"}) {
        seconds = seconds_in([&] {
            for (int i = 0; i < rounds / 2; i++) round(i);
        });
        printf("\"%s_%s\": %ld, ", name, half, resident_bytes());
    }
    return seconds / (rounds / 2);
}

}  // namespace

int main() {
    ggml_backend_dev_t device = find_gpus()[0];
    const Rig rig(device, GRAPH_SIZE);
    const ggml_context_ptr weights = new_context(1), context = new_context(GRAPH_SIZE);
    ggml_tensor *weight = ggml_new_tensor_1d(weights.get(), GGML_TYPE_F32, 1);
    const ggml_backend_buffer_ptr weight_buffer = rig.place_weights(weights.get());
    ggml_tensor *x = ggml_dup_tensor(context.get(), weight);
    ggml_set_input(x);
    ggml_cgraph *graph = ggml_new_graph_custom(context.get(), GRAPH_SIZE, false);
    ggml_build_forward_expand(graph, ggml_add(context.get(), x, weight));
    GGML_ASSERT(ggml_backend_sched_alloc_graph(rig.sched.get(), graph));

    printf("{");
    const double seconds = repeat("submissions", SUBMISSIONS, [&](int i) {
        const float value = float(i);
        ggml_backend_tensor_set(x, &value, 0, sizeof value);
        GGML_ASSERT(ggml_backend_sched_graph_compute(rig.sched.get(), graph) == GGML_STATUS_SUCCESS);
    });
    repeat("backends", BACKENDS, [&](int i) {
        const float value = float(i);
        const ggml_backend_ptr backend(ggml_backend_dev_init(device, nullptr));
        ggml_backend_tensor_set_async(backend.get(), weight, &value, 0, sizeof value);
        ggml_backend_synchronize(backend.get());
    });
    printf("\"submit_s\": %.9f}\n", seconds);
}
