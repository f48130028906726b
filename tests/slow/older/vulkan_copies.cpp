// Copies to and from the first ggml-vulkan device. It checks the bytes against plain arrays, and prints as JSON how
// often the backend waited for the queue or submitted to it.
#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpp.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <random>
#include <vector>

namespace {

using Bytes = std::vector<uint8_t>;

// They are in vulkan_counters.cpp.
const long &waits = *static_cast<long *>(dlsym(RTLD_DEFAULT, "vulkan_waits"));
const long &submissions = *static_cast<long *>(dlsym(RTLD_DEFAULT, "vulkan_submissions"));

void require(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "wrong: %s\n", what);
    exit(EXIT_FAILURE);
}

// A backend with y = 2x, and room for other bytes.
struct Device {
    static constexpr size_t VALUES = 256, ROOM = 12 << 20;

    ggml_backend_ptr backend{ggml_backend_init_by_name("Vulkan0", nullptr)};
    ggml_context_ptr context{ggml_init({1 << 20, nullptr, true})};
    ggml_tensor *x = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, VALUES);
    ggml_tensor *y = ggml_scale(context.get(), x, 2);
    ggml_tensor *room = ggml_new_tensor_1d(context.get(), GGML_TYPE_I8, ROOM);
    ggml_cgraph *graph = ggml_new_graph(context.get());
    ggml_backend_buffer_ptr buffer{ggml_backend_alloc_ctx_tensors(context.get(), backend.get())};

    Device() { ggml_build_forward_expand(graph, y); }
};

// Write, compute and read, several times over with no wait in between. Returns the waits that this made.
long waits_in_async_rounds(Device &device) {
    constexpr size_t ROUNDS = 6, SIZE = Device::VALUES * sizeof(float);
    ggml_backend_t backend = device.backend.get();
    ggml_backend_buffer_type_t pinned = ggml_backend_dev_host_buffer_type(ggml_backend_get_device(backend));
    ggml_backend_buffer_ptr out{ggml_backend_buft_alloc_buffer(pinned, (ROUNDS + 1) * SIZE)};
    auto *results = static_cast<float *>(ggml_backend_buffer_get_base(out.get()));
    ggml_backend_graph_compute(backend, device.graph);

    long made = 0;
    for (size_t round = 0; round < ROUNDS; round++) {
        std::vector<float> input(Device::VALUES, round + 1.0f);
        long before = waits;
        ggml_backend_tensor_set_async(backend, device.x, input.data(), 0, SIZE);
        made += waits - before;
        ggml_backend_graph_compute_async(backend, device.graph);
        ggml_backend_tensor_get_async(backend, device.y, results + round * Device::VALUES, 0, SIZE);
    }
    long before = submissions;
    ggml_backend_tensor_set_async(backend, device.room, results + ROUNDS * Device::VALUES, 0, SIZE);
    require(submissions == before, "an upload from pinned memory was staged");
    ggml_backend_synchronize(backend);
    for (size_t at = 0; at < ROUNDS * Device::VALUES; at++) {
        require(results[at] == 2 * (at / Device::VALUES + 1.0f), "a compute did not have its own input");
    }
    return made;
}

// The submissions of blocking copies on an idle device, after the first read.
long submissions_in_blocking_copies(Device &device) {
    float value;
    ggml_backend_tensor_get(device.y, &value, 0, sizeof value);
    long before = submissions;
    ggml_backend_tensor_set(device.x, &value, 0, sizeof value);
    ggml_backend_tensor_memset(device.x, 0, 4, 8);
    ggml_backend_tensor_get(device.x, &value, 0, sizeof value);
    return submissions - before;
}

// Returns the submissions of the last copy, a blocking read of everything.
long random_copies(Device &device) {
    std::mt19937 random(1);
    auto below = [&](size_t bound) { return random() % bound; };
    ggml_backend_t backend = device.backend.get();
    Bytes expected(Device::ROOM, 7), noise(2 * Device::ROOM), got(Device::ROOM);
    for (uint8_t &byte : noise) byte = random();
    ggml_backend_tensor_memset(device.room, 7, 0, Device::ROOM);

    for (int step = 0; step < 150; step++) {
        size_t rows = below(2) ? 1 : 1 + below(40), most = Device::ROOM / rows >> (below(2) ? 0 : below(16));
        size_t size = 1 + below(most), stride = size + below(most - size + 1),
               host_stride = size + below(most - size + 1);
        size_t offset = below(Device::ROOM - (rows - 1) * stride - size + 1);
        bool writes = below(2), is_async = below(3);
        uint8_t *host = writes ? &noise[below(Device::ROOM)] : got.data();

        if (!is_async) ggml_backend_synchronize(backend);
        if (writes && is_async)
            ggml_backend_tensor_set_2d_async(backend, device.room, host, offset, size, rows, stride, host_stride);
        if (writes && !is_async) ggml_backend_tensor_set_2d(device.room, host, offset, size, rows, stride, host_stride);
        if (!writes && is_async)
            ggml_backend_tensor_get_2d_async(backend, device.room, host, offset, size, rows, stride, host_stride);
        if (!writes && !is_async)
            ggml_backend_tensor_get_2d(device.room, host, offset, size, rows, stride, host_stride);
        if (!writes) ggml_backend_synchronize(backend);
        for (size_t row = 0; row < rows; row++) {
            uint8_t *in_tensor = &expected[offset + row * stride], *on_host = host + row * host_stride;
            if (writes) memcpy(in_tensor, on_host, size);
            require(!memcmp(in_tensor, on_host, size), "a read differs from the array");
        }
    }
    ggml_backend_synchronize(backend);
    long before = submissions;
    ggml_backend_tensor_get(device.room, got.data(), 0, Device::ROOM);
    require(got == expected, "the tensor differs from the array");
    return submissions - before;
}

}  // namespace

int main() {
    ggml_backend_load_all();
    require(ggml_backend_dev_by_name("Vulkan0"), "there is no Vulkan device");
    // The second backend comes after the first has gone, perhaps at its address.
    for (int turn = 0; turn < 2; turn++) {
        Device device;
        long stalls = waits_in_async_rounds(device), blocking = submissions_in_blocking_copies(device);
        long large = turn ? random_copies(device) : 0;
        printf("{\"stalls\": %ld, \"blocking\": %ld, \"large\": %ld}\n", stalls, blocking, large);
    }
}
