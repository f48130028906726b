// Squares a vector through the scheduler on the best device, and says where that ran.

#include <array>
#include <cstdio>
#include <stdexcept>

#include "ggml-cpp.h"

#include "ggml-ferry.h"

// This initializer runs before main() and before those of the libraries in a static link.
static const ggml_backend_buffer_ptr early(ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), 64));

// Unwinding needs tables that the merge into one object must have kept.
static bool passes_exceptions(ggml_backend_sched_t sched, ggml_cgraph * graph) {
    ggml_backend_sched_set_eval_callback(
        sched, [](ggml_tensor *, bool, void *) -> bool { throw std::runtime_error("from a callback"); }, nullptr);
    try {
        ggml_backend_sched_graph_compute(sched, graph);
    } catch (const std::runtime_error &) {
        return true;
    }
    return false;
}

int main() {
    ggml_backend_load_all();
    const ggml_backend_ptr best(ggml_backend_init_best());
    const ggml_backend_ptr cpu(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
    std::array backends = {best.get(), cpu.get()};
    const ggml_backend_sched_ptr sched(
        ggml_backend_sched_new(backends.data(), nullptr, backends.size(), GGML_DEFAULT_GRAPH_SIZE, false, true));

    std::array values = {1.0f, 2.0f, 3.0f};
    const ggml_context_ptr context(ggml_init({2 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true}));
    ggml_tensor * input = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, values.size());
    ggml_set_input(input);
    ggml_tensor * output = ggml_sqr(context.get(), input);
    ggml_set_output(output);
    ggml_cgraph * graph = ggml_new_graph(context.get());
    ggml_build_forward_expand(graph, output);

    ggml_backend_sched_set_tensor_backend(sched.get(), output, best.get());
    GGML_ASSERT(early && ggml_backend_sched_alloc_graph(sched.get(), graph));
    ggml_backend_tensor_set(input, values.data(), 0, sizeof values);
    GGML_ASSERT(ggml_backend_sched_graph_compute(sched.get(), graph) == GGML_STATUS_SUCCESS);
    ggml_backend_tensor_get(output, values.data(), 0, sizeof values);
    GGML_ASSERT(passes_exceptions(sched.get(), graph));

    const bool on_cpu = ggml_backend_dev_type(ggml_backend_get_device(best.get())) == GGML_BACKEND_DEVICE_TYPE_CPU;
    std::printf("Ferry %s: %g %g %g on %s\n", ferry_version(), values[0], values[1], values[2],
                on_cpu ? "the CPU" : "a device");
}
