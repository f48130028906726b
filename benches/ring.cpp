// Times submitting a graph whose input is a 1 GiB attention mask, and prints a JSON line per GPU: ring [prepare]
// With `prepare`, it calls ggml_backend_sched_prepare_inputs before each write, as an engine that opts in does.
#include "rig.h"
#include "stopwatch.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>

namespace {

constexpr int64_t CONTEXT = 262144, MICRO_BATCH = 2048;
constexpr size_t GRAPH_SIZE = 64;
// As many submissions as the default ring holds, so that none waits for a slot.
constexpr int BURST = 2;
// The first burst touches every page for the first time, and is not timed.
constexpr int BURSTS = 4;

// Stock lacks these two, and the same binary runs on both.
using Prepare = void (*)(ggml_backend_sched_t);
using RingSize = size_t (*)(ggml_backend_sched_t);

void measure(ggml_backend_dev_t device, Prepare prepare, RingSize ring_size) {
    const Rig rig(device, GRAPH_SIZE);
    ggml_backend_sched_t sched = rig.sched.get();
    const ggml_context_ptr weights = new_context(1), context = new_context(GRAPH_SIZE);
    ggml_tensor *row_index = ggml_new_tensor_1d(weights.get(), GGML_TYPE_I32, 1);
    const ggml_backend_buffer_ptr weight_buffer = rig.place_weights(weights.get());

    // Taking one row makes the whole mask the device's operand, while the kernel costs next to nothing.
    ggml_tensor *mask = ggml_new_tensor_2d(context.get(), GGML_TYPE_F16, CONTEXT, MICRO_BATCH);
    ggml_set_input(mask);
    ggml_tensor *row = ggml_get_rows(context.get(), mask, row_index);
    ggml_set_output(row);
    ggml_cgraph *graph = ggml_new_graph_custom(context.get(), GRAPH_SIZE, false);
    ggml_build_forward_expand(graph, row);
    ggml_backend_sched_set_tensor_backend(sched, row, rig.gpu.get());
    GGML_ASSERT(ggml_backend_sched_alloc_graph(sched, graph));

    // An asynchronous read into unpinned memory would wait for the device.
    const ggml_backend_buffer_ptr landing(ggml_backend_buft_alloc_buffer(
        ggml_backend_sched_get_buffer_type(sched, rig.cpu.get()), BURST * sizeof(float)));
    auto *results = static_cast<float *>(ggml_backend_buffer_get_base(landing.get()));

    double submit_seconds = 0, total_seconds = 0;
    int wrong = 0;
    for (int burst = 0; burst < BURSTS; burst++) {
        const auto value = [&](int i) { return float(1 + burst * BURST + i); };
        double submitting = 0;
        const double total = seconds_in([&] {
            for (int i = 0; i < BURST; i++) {
                if (prepare) {
                    submitting += seconds_in([&] { prepare(sched); });
                }
                std::fill_n(static_cast<ggml_fp16_t *>(mask->data), CONTEXT * MICRO_BATCH, ggml_fp32_to_fp16(value(i)));
                submitting += seconds_in(
                    [&] { GGML_ASSERT(ggml_backend_sched_graph_compute_async(sched, graph) == GGML_STATUS_SUCCESS); });
                ggml_backend_tensor_get_async(rig.gpu.get(), row, &results[i], 0, sizeof(float));
            }
            ggml_backend_sched_synchronize(sched);
        });
        for (int i = 0; i < BURST; i++) {
            wrong += results[i] != value(i);
        }
        if (burst > 0) {
            submit_seconds += submitting;
            total_seconds += total;
        }
    }

    constexpr int timed = (BURSTS - 1) * BURST;
    const bool integrated = ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_IGPU;
    printf("{\"device\": \"%s (%s)\", \"submit_s\": %.9f, \"total_s\": %.9f, \"buffers\": %zu, \"ring\": %zu, "
           "\"wrong\": %d, \"graphs\": %d}\n",
           ggml_backend_dev_name(device), integrated ? "integrated" : "discrete", submit_seconds / timed,
           total_seconds / timed,
           ggml_backend_sched_get_buffer_size(sched, rig.gpu.get()) +
               ggml_backend_sched_get_buffer_size(sched, rig.cpu.get()),
           ring_size ? ring_size(sched) : 0, wrong, BURSTS * BURST);
}

} // namespace

int main(int argc, char **argv) {
    const bool opts_in = argc == 2 && !strcmp(argv[1], "prepare");
    const auto prepare = reinterpret_cast<Prepare>(dlsym(RTLD_DEFAULT, "ggml_backend_sched_prepare_inputs"));
    const auto ring_size = reinterpret_cast<RingSize>(dlsym(RTLD_DEFAULT, "ferry_sched_get_ring_size"));
    if (argc != 1 && !(opts_in && prepare)) {
        fputs("usage: ring [prepare]    (prepare needs Ferry)\n", stderr);
        return 1;
    }
    GGML_ASSERT(!prepare == !ring_size);
    for (ggml_backend_dev_t device : find_gpus()) {
        measure(device, opts_in ? prepare : nullptr, ring_size);
    }
}
