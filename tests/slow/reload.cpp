// Loads a model, decodes with it and frees it, over and over, and prints what the process holds after each time.
// usage: reload MODEL LOADS GPU_LAYERS
#include "holdings.h"
#include "llama-cpp.h"

#include <cstdlib>

namespace {

void decode(llama_model *model, int tokens) {
    llama_context_params params = llama_context_default_params();
    params.n_ctx = params.n_batch = 256;
    params.n_ubatch = 32;
    params.n_threads = params.n_threads_batch = 1;
    const llama_context_ptr context(llama_init_from_model(model, params));
    GGML_ASSERT(context);
    const llama_batch_ext_ptr batch(llama_batch_ext_init(context.get()));
    for (llama_pos position = 0; position < tokens; position++) {
        llama_batch_ext_add_token(batch.get(), 0, position);
        llama_batch_ext_set_pos(batch.get(), position, &position);
    }
    llama_batch_ext_set_output_logits(batch.get(), tokens - 1, true);
    // The context is freed with this work still queued.
    GGML_ASSERT(llama_process(context.get(), LLAMA_PROCESS_TYPE_DECODE, batch.get()) == 0);
}

} // namespace

int main(int argc, char **argv) {
    GGML_ASSERT(argc == 4);
    llama_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
    ggml_backend_load_all();
    llama_model_params params = llama_model_default_params();
    params.n_gpu_layers = atoi(argv[3]);
    for (int load = 0; load < atoi(argv[2]); load++) {
        llama_model_ptr model(llama_model_load_from_file(argv[1], params));
        GGML_ASSERT(model);
        decode(model.get(), 33 + load % 32);
        model.reset();
        report_holdings(stdout);
    }
}
