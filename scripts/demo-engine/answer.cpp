// Prints llama.cpp's greedy answer to the prompt on standard input. It knows nothing of Ferry, and stands in for
// llama-completion, whose other libraries take longer to build than libllama itself.
#include "llama-cpp.h"

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

namespace {

constexpr int CONTEXT = 1024, LONGEST_ANSWER = 24;
// Small, so that llama.cpp reuses one graph, and its inputs, for many micro-batches in a row.
constexpr int MICRO_BATCH = 32;

void require(bool holds, const char *problem) {
    if (!holds) {
        std::fprintf(stderr, "answer: %s\n", problem);
        std::exit(1);
    }
}

llama_model_ptr load_model(const char *path, const char *device) {
    ggml_backend_dev_t devices[2] = {ggml_backend_dev_by_name(device), nullptr};
    require(devices[0], "there is no such device");
    llama_model_params params = llama_model_default_params();
    const bool is_cpu = ggml_backend_dev_type(devices[0]) == GGML_BACKEND_DEVICE_TYPE_CPU;
    params.devices = is_cpu ? devices + 1 : devices;
    // Repacked weights have kernels of their own, which round differently from the simulated device's.
    params.use_extra_bufts = false;
    llama_model_ptr model(llama_model_load_from_file(path, params));
    require(model != nullptr, "cannot load the model");
    return model;
}

std::vector<llama_token> read_prompt(const llama_vocab *vocab) {
    const std::string text(std::istreambuf_iterator<char>(std::cin), {});
    std::vector<llama_token> tokens(CONTEXT - LONGEST_ANSWER);
    const int count = llama_tokenize(vocab, text.data(), text.size(), tokens.data(), tokens.size(), true, true);
    require(count > 0, "the prompt is empty or too long");
    tokens.resize(count);
    return tokens;
}

void decode(llama_context *context, const std::vector<llama_token> &tokens, llama_pos &position) {
    const llama_batch_ext_ptr batch(llama_batch_ext_init(context));
    for (const llama_token token : tokens) {
        llama_batch_ext_set_pos(batch.get(), llama_batch_ext_add_token(batch.get(), 0, token), &position);
        position++;
    }
    llama_batch_ext_set_output_logits(batch.get(), tokens.size() - 1, true);
    require(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch.get()) == 0, "cannot decode");
}

} // namespace

int main(int argc, char **argv) {
    require(argc == 3, "usage: answer MODEL DEVICE <PROMPT");
    ggml_backend_load_all();
    llama_backend_init();
    const llama_model_ptr model = load_model(argv[1], argv[2]);
    const llama_vocab *vocab = llama_model_get_vocab(model.get());

    llama_context_params params = llama_context_default_params();
    params.n_ctx = CONTEXT;
    params.n_ubatch = MICRO_BATCH;
    // More threads would spin at every barrier on a busy machine.
    params.n_threads = params.n_threads_batch = 1;
    const llama_context_ptr context(llama_init_from_model(model.get(), params));
    require(context != nullptr, "cannot make a context");
    const llama_sampler_ptr sampler(llama_sampler_init_greedy());

    std::vector<llama_token> tokens = read_prompt(vocab);
    llama_pos position = 0;
    for (int step = 0; step < LONGEST_ANSWER; step++) {
        decode(context.get(), tokens, position);
        tokens = {llama_sampler_sample(sampler.get(), context.get(), -1)};
        if (llama_vocab_is_eog(vocab, tokens[0])) {
            break;
        }
        char piece[256];
        const int length = llama_token_to_piece(vocab, tokens[0], piece, sizeof piece, 0, true);
        require(length >= 0, "a token's text is too long");
        std::fwrite(piece, 1, length, stdout);
    }
}
