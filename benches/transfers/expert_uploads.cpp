// A probe that logs, for each batch, the bytes of experts that llama.cpp asks to have uploaded, and the whole
// size of the weights that they come from.
#include "llama.h"
#include "probe.h"

#include <cstring>
#include <utility>

namespace {
size_t uploaded, whole;
const ggml_tensor *last;
} // namespace

void ggml_backend_tensor_set_async(ggml_backend_t backend, ggml_tensor *tensor, const void *data, size_t offset,
                                   size_t size) {
    if (strstr(tensor->name, "_exps")) {
        uploaded += size;
        whole += std::exchange(last, tensor) == tensor ? 0 : ggml_nbytes(tensor);
    }
    WRAPPED(ggml_backend_tensor_set_async, backend, tensor, data, offset, size);
}

int32_t llama_process(llama_context *context, llama_process_type type, llama_batch_ext *batch) {
    const int32_t status = WRAPPED(llama_process, context, type, batch);
    fprintf(probe_log(), "{\"bytes\": %zu, \"whole\": %zu}\n", std::exchange(uploaded, 0), std::exchange(whole, 0));
    return status;
}
