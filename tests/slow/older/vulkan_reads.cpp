// Reads from the first ggml-vulkan device, under the double of tests/engine/integrated. Each argument is a step, which
// checks the bytes against a plain array and prints as JSON how many the host read directly and the device copied.
#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpp.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <list>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

using Bytes = std::vector<uint8_t>;

template <class T> T *found(const char *name) { return reinterpret_cast<T *>(dlsym(RTLD_DEFAULT, name)); }
std::atomic<long> &played(const std::string &name) { return *found<std::atomic<long>>(("play_" + name).c_str()); }

struct Reader {
    static constexpr size_t ROOM = 6 << 20;

    ggml_backend_ptr backend{ggml_backend_init_by_name("Vulkan0", nullptr)};
    ggml_context_ptr context{ggml_init({1 << 20, nullptr, true})};
    ggml_tensor *room = ggml_new_tensor_1d(context.get(), GGML_TYPE_I8, ROOM);
    ggml_tensor *x = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, 1 << 16);
    ggml_backend_buffer_ptr buffer{ggml_backend_alloc_ctx_tensors(context.get(), backend.get())};
    Bytes expected = Bytes(ROOM);

    Reader() {
        std::generate(expected.begin(), expected.end(), std::minstd_rand());
        ggml_backend_tensor_set(room, expected.data(), 0, ROOM);
    }

    void check(const uint8_t *got, size_t offset, size_t size) const {
        if (memcmp(got, &expected[offset], size)) throw std::runtime_error("a read differs from the array");
    }

    void get(size_t size, size_t offset = 0) const {
        Bytes got(size);
        ggml_backend_tensor_get(room, got.data(), offset, size);
        check(got.data(), offset, size);
    }

    void rows(size_t size, size_t count, size_t gap = 3, size_t offset = 1) const {
        Bytes got(count * (size + 1), 9);
        ggml_backend_tensor_get_2d(room, got.data(), offset, size, count, size + gap, size + 1);
        for (size_t row = 0; row < count; row++) {
            check(&got[row * (size + 1)], offset + row * (size + gap), size);
            if (got[row * (size + 1) + size] != 9) throw std::runtime_error("a read wrote between its rows");
        }
    }

    void random(unsigned seed) const {
        std::mt19937 numbers(seed);
        for (int step = 0; step < 60; step++) {
            size_t count = 1 + numbers() % 20 * (numbers() % 2), most = ROOM / count >> numbers() % 12;
            size_t size = 1 + numbers() % most, gap = numbers() % (most - size + 1);
            rows(size, count, gap, numbers() % (ROOM - count * (size + gap) + 1));
        }
    }

    void threads() const {
        std::thread other([&] { random(2); });
        random(3);
        other.join();
    }

    void into_pinned(size_t size) const {
        ggml_backend_buffer_type_t type = ggml_backend_dev_host_buffer_type(ggml_backend_get_device(backend.get()));
        ggml_backend_buffer_ptr pinned{ggml_backend_buft_alloc_buffer(type, size)};
        auto *got = static_cast<uint8_t *>(ggml_backend_buffer_get_base(pinned.get()));
        ggml_backend_tensor_get(room, got, 0, size);
        check(got, 0, size);
    }

    // A view that is made after its source was allocated has an address, but no buffer.
    void view(size_t size) const {
        Bytes got(size);
        ggml_backend_tensor_get(ggml_view_1d(context.get(), room, size, 64), got.data(), 0, size);
        check(got.data(), 64, size);
    }

    // Pieces that lie at uneven steps, so that they make no 2D read. ggml 0.12 has no such call.
    void batch(size_t size, size_t count) const {
        std::vector<const ggml_tensor *> tensors(count, room);
        std::vector<size_t> offsets, sizes, places;
        for (size_t at = 0; at < count; at++) {
            offsets.push_back(at * 7919 % (ROOM - size)), sizes.push_back(size - at % 2), places.push_back(at * size);
        }
        Bytes got(size * count);
        found<void(const ggml_tensor **, void *, size_t *, size_t *, size_t *, size_t)>("ggml_backend_tensor_get_n")(
            tensors.data(), got.data(), offsets.data(), sizes.data(), places.data(), count);
        for (size_t at = 0; at < count; at++) check(&got[places[at]], offsets[at], sizes[at]);
    }

    // Reads other bytes while a scheduler's graph is pending, or else its result once it has been waited for.
    void beside_a_graph(size_t size, bool waits) const {
        ggml_backend_ptr cpu{ggml_backend_init_by_name("CPU", nullptr)};
        ggml_backend_t backends[] = {backend.get(), cpu.get()};
        ggml_backend_sched_ptr sched{ggml_backend_sched_new(backends, nullptr, 2, 64, false, true)};
        ggml_cgraph *graph = ggml_new_graph_custom(context.get(), 64, false);
        ggml_tensor *y = ggml_scale(context.get(), x, 2);
        ggml_build_forward_expand(graph, y);
        std::vector<float> values(ggml_nelements(x), 1.5f);
        ggml_backend_tensor_set(x, values.data(), 0, ggml_nbytes(x));
        ggml_backend_sched_graph_compute_async(sched.get(), graph);
        if (waits) {
            ggml_backend_sched_synchronize(sched.get());
            ggml_backend_tensor_get(y, values.data(), 0, size);
            if (size_t(std::count(values.begin(), values.end(), 3.0f)) != size / sizeof(float)) {
                throw std::runtime_error("a result is wrong");
            }
        } else {
            get(size);
        }
        ggml_backend_sched_synchronize(sched.get());
    }

    // A step is a word and up to two numbers, such as "rows 300 8".
    void take(const char *step) const {
        char word[16];
        size_t size = 0, count = 0;
        sscanf(step, "%15s %zu %zu", word, &size, &count);
        const std::string name = word;
        if (name == "get") return get(size);
        if (name == "rows") return rows(size, count);
        if (name == "random") return random(1);
        if (name == "threads") return threads();
        if (name == "pinned") return into_pinned(size);
        if (name == "view") return view(size);
        if (name == "batch") return batch(size, count);
        if (name == "busy" || name == "result") return beside_a_graph(size, name == "result");
        if (name == "fail") return played("failures") = count, get(size), played("failures").store(0);
        throw std::runtime_error("there is no step " + name);
    }
};

}  // namespace

// The step "release" gives back Ferry's optional memory, and "other" goes on with a new buffer.
int main(int argc, char **argv) {
    ggml_backend_load_all();
    ggml_backend_dev_t device = ggml_backend_dev_by_name("Vulkan0");
    if (!device || ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_IGPU) {
        throw std::runtime_error("there is no integrated Vulkan device");
    }
    std::list<Reader> readers(1);
    for (int at = 1; at < argc; at++) {
        long direct = played("direct_bytes"), copied = played("copied_bytes"), submissions = played("submissions");
        size_t released = 0;
        if (!strcmp(argv[at], "release")) {
            released = found<size_t()>("ferry_release_optional_memory")();
        } else if (!strcmp(argv[at], "other")) {
            readers.emplace_back();
        } else {
            readers.back().take(argv[at]);
        }
        printf("{\"direct\": %ld, \"copied\": %ld, \"submissions\": %ld, \"released\": %zu}\n",
               played("direct_bytes") - direct, played("copied_bytes") - copied, played("submissions") - submissions,
               released);
    }
}
