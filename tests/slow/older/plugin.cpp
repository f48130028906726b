// An engine as a library, for a process with several. Compiled with optimisation, each one-line function is a jump.
#include "ggml-cpp.h"

#include <algorithm>

extern "C" {

const char *ferry_engine_layout();
size_t ferry_sched_get_ring_size(ggml_backend_sched_t sched);

static ggml_backend_sched_t sched;

const char *layout() { return ferry_engine_layout(); }
size_t ring_size() { return ferry_sched_get_ring_size(sched); }
ggml_backend_buffer_type_t cpu_type() { return ggml_backend_cpu_buffer_type(); }
ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t bytes) {
    return ggml_backend_buft_alloc_buffer(type, bytes);
}

// Adds up the inputs 1 to 4 on the simulated device, and rewrites the input straight after each submit.
int sum() {
    ggml_backend_load_all();
    ggml_backend_t backends[] = {ggml_backend_init_by_name("SIM0", nullptr), ggml_backend_init_by_name("CPU", nullptr)};
    ggml_context *kept = ggml_init({1 << 16, nullptr, true}), *work = ggml_init({1 << 20, nullptr, true});
    ggml_tensor *total = ggml_new_tensor_1d(kept, GGML_TYPE_F32, 64), *input = ggml_dup_tensor(work, total);
    ggml_backend_buffer_clear(ggml_backend_alloc_ctx_tensors(kept, backends[0]), 0);
    ggml_set_input(input);
    ggml_cgraph *graph = ggml_new_graph(work);
    ggml_build_forward_expand(graph, ggml_add_inplace(work, total, input));

    ggml_backend_buffer_type_t types[] = {ggml_backend_get_default_buffer_type(backends[0]),
                                          ggml_backend_dev_host_buffer_type(ggml_backend_get_device(backends[0]))};
    sched = ggml_backend_sched_new(backends, types, 2, GGML_DEFAULT_GRAPH_SIZE, false, true);
    GGML_ASSERT(ggml_backend_sched_alloc_graph(sched, graph));
    for (float value = 1; value <= 4; value++) {
        std::fill_n(static_cast<float *>(input->data), ggml_nelements(input), value);
        GGML_ASSERT(ggml_backend_sched_graph_compute_async(sched, graph) == GGML_STATUS_SUCCESS);
    }
    ggml_backend_sched_synchronize(sched);
    float result;
    ggml_backend_tensor_get(total, &result, 0, sizeof result);
    return result;
}
}
