// An engine that is to be linked with ggml's objects.
#include "ggml-alloc.h"
#include "ggml-backend.h"

extern "C" int work(const char *) {
    ggml_context *context = ggml_init({ggml_tensor_overhead(), nullptr, true});
    ggml_new_tensor_1d(context, GGML_TYPE_F32, 8);
    return !ggml_backend_alloc_ctx_tensors_from_buft(context, ggml_backend_cpu_buffer_type());
}

int main() { return work(""); }
