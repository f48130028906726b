// An engine whose work is known to the byte. The argument says how far it goes, or how it ends.
#include "ggml-alloc.h"
#include "ggml-backend.h"

#include <csignal>
#include <cstdio>
#include <string>
#include <unistd.h>
#include <vector>

// Sets a tensor of 4 MiB on the best device three times, and gets a quarter of it.
extern "C" int work(const char *argument) {
    const std::string mode = argument;
    if (mode == "no-call") {
        return 0;
    }
    ggml_backend_load_all();
    ggml_backend_t backend = ggml_backend_init_best();
    ggml_backend_buffer_type_t memory = ggml_backend_get_default_buffer_type(backend);
    if (mode == "no-buffer") {
        return 0;
    }
    ggml_context *context = ggml_init({ggml_tensor_overhead(), nullptr, true});
    std::vector<char> bytes(4 << 20, 7);
    ggml_tensor *tensor = ggml_new_tensor_1d(context, GGML_TYPE_I8, bytes.size());
    ggml_backend_buffer_free(ggml_backend_buft_alloc_buffer(memory, 1 << 20));
    ggml_backend_alloc_ctx_tensors_from_buft(context, memory);
    for (int time = 0; time < 3; time++) {
        ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
    }
    bytes.assign(1 << 20, 0);
    ggml_backend_tensor_get_async(backend, tensor, bytes.data(), 0, bytes.size());
    ggml_backend_synchronize(backend);
    std::printf("%d\n", bytes.back());
    std::fflush(stdout);
    if (mode == "_exit") {
        _exit(0);
    } else if (mode == "kill") {
        std::raise(SIGKILL);
    } else if (mode == "linger") {
        sleep(1);
    } else if (mode == "serve") {
        pause();
    }
    return 0;
}

#ifdef AT_LOAD
const int early = work("no-buffer");
#endif

int main(int count, char **arguments) { return work(count > 1 ? arguments[1] : ""); }
