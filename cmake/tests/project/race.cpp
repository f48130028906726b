// Squares 1 to 4 on the best device, writing each input while the graph before it may still be running.

#include <array>
#include <cstdio>

#include "ggml-cpp.h"

int main() {
    ggml_backend_load_all();
    const ggml_backend_ptr device(ggml_backend_init_best());
    const ggml_backend_ptr cpu(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
    std::array backends = {device.get(), cpu.get()};
    // As in llama.cpp, inputs lie in the device's pinned memory, where an integrated one reads them.
    std::array types = {ggml_backend_get_default_buffer_type(device.get()),
                        ggml_backend_dev_host_buffer_type(ggml_backend_get_device(device.get()))};
    GGML_ASSERT(types[1]);
    const ggml_backend_sched_ptr sched(ggml_backend_sched_new(backends.data(), types.data(), 2, 16, false, true));

    const ggml_context_ptr context(ggml_init({1 << 20, nullptr, true}));
    ggml_tensor * number = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, 1);
    ggml_tensor * square = ggml_sqr(context.get(), number);
    ggml_set_input(number);
    ggml_set_output(square);
    ggml_backend_sched_set_tensor_backend(sched.get(), square, device.get());
    ggml_cgraph * graph = ggml_new_graph_custom(context.get(), 16, false);
    ggml_build_forward_expand(graph, square);
    GGML_ASSERT(ggml_backend_sched_alloc_graph(sched.get(), graph));

    std::array values = {1.0f, 2.0f, 3.0f, 4.0f};
    for (float & value : values) {
        ggml_backend_tensor_set(number, &value, 0, sizeof value);
        GGML_ASSERT(ggml_backend_sched_graph_compute_async(sched.get(), graph) == GGML_STATUS_SUCCESS);
        ggml_backend_tensor_get_async(device.get(), square, &value, 0, sizeof value);
    }
    ggml_backend_sched_synchronize(sched.get());
    std::printf("%g %g %g %g\n", values[0], values[1], values[2], values[3]);
}
