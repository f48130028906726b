// A scheduler over one device and the CPU, set up as llama.cpp sets up its own.
#pragma once

#include "ggml-cpp.h"

#include <vector>

// The GPUs of the first backend that has any. A simulated device registers last, so a real one wins.
inline std::vector<ggml_backend_dev_t> find_gpus() {
    ggml_backend_load_all();
    std::vector<ggml_backend_dev_t> gpus;
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
        ggml_backend_dev_t device = ggml_backend_dev_get(i);
        const auto type = ggml_backend_dev_type(device);
        const bool is_gpu = type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU;
        if (is_gpu && (gpus.empty() || ggml_backend_dev_backend_reg(device) == ggml_backend_dev_backend_reg(gpus[0]))) {
            gpus.push_back(device);
        }
    }
    GGML_ASSERT(!gpus.empty() && "this benchmark needs a GPU, real or simulated");
    return gpus;
}

// A context for the descriptions of `tensors` tensors and one graph over them.
inline ggml_context_ptr new_context(size_t tensors) {
    const size_t bytes = tensors * ggml_tensor_overhead() + ggml_graph_overhead_custom(tensors, false);
    return ggml_context_ptr(ggml_init({bytes, nullptr, true}));
}

struct Rig {
    ggml_backend_ptr gpu, cpu;
    ggml_backend_sched_ptr sched;

    Rig(ggml_backend_dev_t device, size_t graph_size)
        : gpu(ggml_backend_dev_init(device, nullptr)),
          cpu(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr)) {
        ggml_backend_t backends[] = {gpu.get(), cpu.get()};
        ggml_backend_buffer_type_t pinned = ggml_backend_dev_host_buffer_type(device);
        ggml_backend_buffer_type_t types[] = {ggml_backend_dev_buffer_type(device),
                                              pinned ? pinned : ggml_backend_cpu_buffer_type()};
        sched.reset(ggml_backend_sched_new(backends, types, 2, graph_size, false, true));
    }

    // Puts the context's tensors on the device, zeroed, where they draw the nodes that read them.
    ggml_backend_buffer_ptr place_weights(ggml_context *weights) const {
        ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors(weights, gpu.get()));
        GGML_ASSERT(buffer);
        ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        ggml_backend_buffer_clear(buffer.get(), 0);
        return buffer;
    }
};
