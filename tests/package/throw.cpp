// Throws from a scheduler's callback, through the scheduler's frames, and says whether the exception arrived.
#include "ggml-cpu.h"

#include <cstdio>

int main() {
    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_backend_sched_t sched = ggml_backend_sched_new(&cpu, nullptr, 1, GGML_DEFAULT_GRAPH_SIZE, false, true);
    ggml_context *context = ggml_init({1 << 20, nullptr, true});
    ggml_cgraph *graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, ggml_arange(context, 0, 8, 1));
    ggml_backend_sched_set_eval_callback(sched, [](ggml_tensor *, bool, void *) -> bool { throw 7; }, nullptr);
    try {
        ggml_backend_sched_graph_compute(sched, graph);
    } catch (int thrown) {
        std::printf("caught %d\n", thrown);
    }
}
