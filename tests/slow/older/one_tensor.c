// Fills a tensor through the buffer layer and prints it, with nothing but libggml-base.
#include "ggml-alloc.h"
#include "ggml-backend.h"

#include <stdio.h>

int main(void) {
    struct ggml_context *context = ggml_init((struct ggml_init_params){1 << 16, NULL, true});
    struct ggml_tensor *tensor = ggml_new_tensor_1d(context, GGML_TYPE_I32, 1);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors_from_buft(context, ggml_backend_cpu_buffer_type());
    unsigned value = 0;
    ggml_backend_buffer_clear(buffer, 1);
    ggml_backend_tensor_get(tensor, &value, 0, sizeof value);
    printf("%x in %zu bytes\n", value, ggml_backend_buffer_get_size(buffer));
    ggml_backend_buffer_free(buffer);
    ggml_free(context);
}
