// Holds a buffer of each size on SYCL0, has a kernel double numbers at its far end, and prints a JSON line for each:
// buffers BYTES...
#include "ggml-cpp.h"

#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <vector>

namespace {

constexpr int COUNT = 1024;

bool computes_at_end(ggml_backend_t backend, ggml_backend_buffer_t buffer) {
    const ggml_context_ptr context(ggml_init({1 << 20, nullptr, true}));
    ggml_tensor *numbers = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, COUNT);
    const size_t bytes = ggml_nbytes(numbers), offset = (ggml_backend_buffer_get_size(buffer) / bytes - 1) * bytes;
    ggml_backend_tensor_alloc(buffer, numbers, static_cast<char *>(ggml_backend_buffer_get_base(buffer)) + offset);
    ggml_tensor *sum = ggml_add_inplace(context.get(), numbers, numbers);
    ggml_backend_view_init(sum);
    ggml_cgraph *graph = ggml_new_graph(context.get());
    ggml_build_forward_expand(graph, sum);

    std::vector<float> values(COUNT, 3);
    ggml_backend_tensor_set(numbers, values.data(), 0, bytes);
    ggml_backend_graph_compute(backend, graph);
    ggml_backend_tensor_get(sum, values.data(), 0, bytes);
    return values == std::vector<float>(COUNT, 6);
}

} // namespace

int main(int argc, char **argv) {
    ggml_backend_load_all();
    const ggml_backend_ptr backend(ggml_backend_init_by_name("SYCL0", nullptr));
    const auto host_address =
        reinterpret_cast<void *(*)(ggml_backend_buffer_t)>(dlsym(RTLD_DEFAULT, "ferry_buffer_host_ptr"));
    GGML_ASSERT(backend && host_address);
    std::vector<ggml_backend_buffer_ptr> buffers;
    for (int i = 1; i < argc; i++) {
        ggml_backend_buffer_t buffer = ggml_backend_alloc_buffer(backend.get(), strtoull(argv[i], nullptr, 10));
        GGML_ASSERT(buffers.emplace_back(buffer));
        const bool is_right = computes_at_end(backend.get(), buffer);
        size_t free = 0, total = 0;
        ggml_backend_dev_memory(ggml_backend_get_device(backend.get()), &free, &total);
        printf("{\"in_ram\": %s, \"is_right\": %s, \"free\": %zu}\n", host_address(buffer) ? "true" : "false",
               is_right ? "true" : "false", free);
    }
}
