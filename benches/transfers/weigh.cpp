// Prints as JSON the bytes of a model's weights whose names match: weigh MODEL REGEX
#include "ggml-cpp.h"

#include <cstdio>
#include <regex.h>

int main(int argc, char **argv) {
    regex_t pattern;
    if (argc != 3 || regcomp(&pattern, argv[2], REG_EXTENDED | REG_NOSUB)) {
        fputs("usage: weigh MODEL REGEX\n", stderr);
        return 1;
    }
    const gguf_context_ptr file(gguf_init_from_file(argv[1], {true, nullptr}));
    if (!file) {
        return 1;
    }
    size_t bytes = 0;
    for (int64_t i = 0; i < gguf_get_n_tensors(file.get()); i++) {
        if (!regexec(&pattern, gguf_get_tensor_name(file.get(), i), 0, nullptr, 0)) {
            bytes += gguf_get_tensor_size(file.get(), i);
        }
    }
    regfree(&pattern);
    printf("{\"bytes\": %zu}\n", bytes);
}
