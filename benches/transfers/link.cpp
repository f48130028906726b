// Times copies between pinned memory and a device, and prints a JSON line per sample: link DEVICE MEBIBYTES
#include "../rig.h"
#include "../stopwatch.h"

#include <cstdio>
#include <cstdlib>

namespace {
// Copies are queued back to back, so that the link never waits for the host.
constexpr int COPIES = 4, SAMPLES = 5;
} // namespace

int main(int argc, char **argv) {
    ggml_backend_load_all();
    ggml_backend_dev_t device = argc == 3 ? ggml_backend_dev_by_name(argv[1]) : nullptr;
    if (!device || !ggml_backend_dev_host_buffer_type(device) || atoi(argv[2]) <= 0) {
        fputs("usage: link DEVICE MEBIBYTES    (the device must exist, and offer pinned memory)\n", stderr);
        return 1;
    }
    const size_t bytes = size_t(atoi(argv[2])) << 20;
    const ggml_backend_ptr backend(ggml_backend_dev_init(device, nullptr));
    const ggml_context_ptr context = new_context(1);
    ggml_tensor *tensor = ggml_new_tensor_1d(context.get(), GGML_TYPE_I8, bytes);
    const ggml_backend_buffer_ptr on_device(ggml_backend_alloc_ctx_tensors(context.get(), backend.get()));
    ggml_backend_buffer_type_t pinned = ggml_backend_dev_host_buffer_type(device);
    const ggml_backend_buffer_ptr on_host(ggml_backend_buft_alloc_buffer(pinned, bytes));
    // CUDA hands out pageable memory when it cannot pin, which would understate the link.
    if (!on_device || !on_host || ggml_backend_buffer_get_type(on_host.get()) != pinned) {
        fputs("link: cannot allocate the device buffer and the pinned one\n", stderr);
        return 1;
    }
    ggml_backend_buffer_clear(on_host.get(), 1);

    const auto bytes_per_second = [&](auto copy) {
        const double seconds = seconds_in([&] {
            for (int i = 0; i < COPIES; i++) {
                copy(backend.get(), tensor, ggml_backend_buffer_get_base(on_host.get()), 0, bytes);
            }
            ggml_backend_synchronize(backend.get());
        });
        return COPIES * bytes / seconds;
    };
    for (int sample = 0; sample < SAMPLES; sample++) {
        const double up = bytes_per_second(ggml_backend_tensor_set_async);
        const double down = bytes_per_second(ggml_backend_tensor_get_async);
        printf("{\"device\": \"%s\", \"up\": %.0f, \"down\": %.0f}\n", ggml_backend_dev_description(device), up, down);
    }
}
