// Logs what outputs.cpp and reservations.cpp do, and for each model whether all its layers are on a device.
// With $LAYERS_ON_HOST set, none is, so that large batches upload them.
#include "gguf.h"
#include "outputs.cpp"
#include "reservations.cpp"

llama_model *llama_model_init_from_user(gguf_context *metadata, llama_model_set_tensor_data_t fill, void *user_data,
                                        llama_model_params params) {
    params.n_gpu_layers = getenv("LAYERS_ON_HOST") ? 0 : params.n_gpu_layers;
    const bool is_resident = params.devices[0] && params.n_gpu_layers && !params.tensor_buft_overrides;
    fprintf(probe_log(), "{\"resident\": %s, \"architecture\": \"%s\"}\n", is_resident ? "true" : "false",
            gguf_get_val_str(metadata, gguf_find_key(metadata, "general.architecture")));
    return WRAPPED(llama_model_init_from_user, metadata, fill, user_data, params);
}
