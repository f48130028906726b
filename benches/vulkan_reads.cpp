// Times ggml_backend_tensor_get on the first ggml-vulkan device, which must be integrated, from 4 KiB up to the size in
// its argument. It checks the bytes, and prints the median of each size as JSON.
#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpp.h"
#include "stopwatch.h"

#include <algorithm>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr size_t SMALLEST = 4 << 10, MOST_READS = 201;
// Enough for Ferry to calibrate and to get its ring.
constexpr size_t WARM_UP = 34 << 20;
// A direct read of the largest size may take many seconds, and is then made only once.
constexpr double SECONDS_A_SIZE = 0.3;

void time_reads(size_t largest) {
    ggml_backend_load_all();
    ggml_backend_dev_t device = ggml_backend_dev_by_name("Vulkan0");
    if (!device) throw std::runtime_error("there is no Vulkan device");
    if (ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_IGPU) {
        throw std::runtime_error("the Vulkan device is not integrated: the layer did not take effect");
    }
    printf("{\"device\": \"%s\"}\n", ggml_backend_dev_description(device));

    const size_t room = std::max(largest, WARM_UP);
    ggml_context_ptr context{ggml_init({ggml_tensor_overhead(), nullptr, true})};
    ggml_tensor *tensor = ggml_new_tensor_1d(context.get(), GGML_TYPE_I8, room);
    ggml_backend_buffer_ptr buffer{
        ggml_backend_alloc_ctx_tensors_from_buft(context.get(), ggml_backend_dev_buffer_type(device))};
    if (!buffer) throw std::runtime_error("the device has no room for the tensor");
    std::vector<uint8_t> expected(room), got(room);
    std::generate(expected.begin(), expected.end(), std::minstd_rand());
    ggml_backend_tensor_set(tensor, expected.data(), 0, room);
    ggml_backend_tensor_get(tensor, got.data(), 0, WARM_UP);

    for (size_t size = SMALLEST; size <= largest; size *= 2) {
        std::vector<double> times;
        double spent = 0;
        do {
            // Each read is of other bytes than the last, so that no cache holds them.
            const size_t offset = times.size() % (room / size) * size;
            std::fill_n(got.begin(), size, 0);
            times.push_back(seconds_in([&] { ggml_backend_tensor_get(tensor, got.data(), offset, size); }));
            spent += times.back();
            if (!std::equal(got.begin(), got.begin() + size, expected.begin() + offset)) {
                throw std::runtime_error("a read of " + std::to_string(size) + " bytes is wrong");
            }
        } while (times.size() < MOST_READS && spent < SECONDS_A_SIZE);
        std::sort(times.begin(), times.end());
        printf("{\"bytes\": %zu, \"seconds\": %.9f}\n", size, times[times.size() / 2]);
    }
}

}  // namespace

int main(int argc, char **argv) try {
    if (argc != 2) throw std::runtime_error("usage: vulkan_reads LARGEST_BYTES");
    time_reads(std::stoull(argv[1]));
} catch (const std::exception &error) {
    fprintf(stderr, "%s\n", error.what());
    return 1;
}
