// Decodes fixed tokens with a prebuilt llama.cpp, and prints a hash of the logits. It is built as a program and as a DLL.
//
// usage: logits MODEL
//
// The engine comes without headers, so this declares what every version of llama.h has.
#include <inttypes.h>
#include <stdio.h>

enum { PROMPT = 200, MICRO_BATCH = 40, STEPS = 3 };

struct model_params {
    uint64_t room[64];
};
struct context_params {
    uint32_t n_ctx, n_batch, n_ubatch;
    uint64_t room[64];
};
struct batch {
    uint64_t room[7];
};

void ggml_backend_load_all(void);
struct model_params llama_model_default_params(void);
struct context_params llama_context_default_params(void);
void *llama_model_load_from_file(const char *path, struct model_params params);
void *llama_init_from_model(void *model, struct context_params params);
void llama_set_n_threads(void *context, int32_t threads, int32_t batch_threads);
void *llama_model_get_vocab(void *model);
int32_t llama_vocab_n_tokens(void *vocab);
struct batch llama_batch_get_one(int32_t *tokens, int32_t count);
int32_t llama_decode(void *context, struct batch batch);
float *llama_get_logits_ith(void *context, int32_t index);
void llama_free(void *context);
void llama_model_free(void *model);

__declspec(dllexport) int print_logits(const char *path) {
    ggml_backend_load_all();
    void *model = llama_model_load_from_file(path, llama_model_default_params());
    if (!model) return 3;
    struct context_params params = llama_context_default_params();
    params.n_ctx = params.n_batch = 256;
    params.n_ubatch = MICRO_BATCH;
    void *context = llama_init_from_model(model, params);
    llama_set_n_threads(context, 1, 1);

    const int32_t words = llama_vocab_n_tokens(llama_model_get_vocab(model));
    int32_t tokens[PROMPT];
    for (int i = 0; i < PROMPT; i++) tokens[i] = i * 37 % words;
    uint64_t hash = 0xcbf29ce484222325;
    for (int step = 0; step <= STEPS; step++) {
        if (llama_decode(context, llama_batch_get_one(tokens, step ? 1 : PROMPT))) return 4;
        const uint8_t *bytes = (const uint8_t *)llama_get_logits_ith(context, -1);
        for (size_t i = 0; i < words * sizeof(float); i++) hash = (hash ^ bytes[i]) * 0x100000001b3;
    }
    printf("%016" PRIx64 "\n", hash);
    llama_free(context);
    llama_model_free(model);
    return 0;
}

int main(int argc, char **argv) { return argc == 2 ? print_logits(argv[1]) : 2; }
