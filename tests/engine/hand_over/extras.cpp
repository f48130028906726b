// Uses the functions that only Ferry has, and prints what came of it as JSON. They are weak, for Ferry to be preloaded.
#include "ggml-cpp.h"

#include <cstdio>

extern "C" {
[[gnu::weak]] void ggml_backend_sched_prepare_inputs(ggml_backend_sched_t);
[[gnu::weak]] void ggml_gallocr_pin_tensor(ggml_gallocr_t, ggml_tensor *);
[[gnu::weak]] void ggml_gallocr_clear_pins(ggml_gallocr_t);
}

namespace {

ggml_context_ptr new_context() { return ggml_context_ptr(ggml_init({1 << 20, nullptr, true})); }

// Doubles 1, 2 and 3 on SIM0, with no wait of the caller's own in between.
void print_doubles(bool prepare) {
    const ggml_backend_ptr device(ggml_backend_init_by_name("SIM0", nullptr));
    const ggml_backend_ptr cpu(ggml_backend_init_by_name("CPU", nullptr));
    ggml_backend_t backends[] = {device.get(), cpu.get()};
    ggml_backend_buffer_type_t types[] = {ggml_backend_get_default_buffer_type(device.get()),
                                          ggml_backend_dev_host_buffer_type(ggml_backend_get_device(device.get()))};
    const ggml_backend_sched_ptr sched(ggml_backend_sched_new(backends, types, 2, 16, false, true));

    const ggml_context_ptr context = new_context();
    ggml_tensor *input = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, 1);
    ggml_set_input(input);
    ggml_tensor *output = ggml_scale(context.get(), input, 2);
    ggml_cgraph *graph = ggml_new_graph(context.get());
    ggml_build_forward_expand(graph, output);
    ggml_backend_sched_set_tensor_backend(sched.get(), output, device.get());
    GGML_ASSERT(ggml_backend_sched_alloc_graph(sched.get(), graph));

    const ggml_backend_buffer_ptr pinned(ggml_backend_buft_alloc_buffer(types[1], 3 * sizeof(float)));
    float *results = static_cast<float *>(ggml_backend_buffer_get_base(pinned.get()));
    for (int round = 0; round < 3; round++) {
        if (prepare) {
            ggml_backend_sched_prepare_inputs(sched.get());
        }
        *static_cast<float *>(input->data) = round + 1;
        ggml_backend_sched_graph_compute_async(sched.get(), graph);
        ggml_backend_tensor_get_async(device.get(), output, &results[round], 0, sizeof(float));
    }
    ggml_backend_sched_synchronize(sched.get());
    printf("[%g, %g, %g]", results[0], results[1], results[2]);
}

// Whether a result in the middle of a chain keeps its bytes to itself.
const char *survives(bool pin) {
    const ggml_context_ptr context = new_context();
    ggml_tensor *first = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, 64);
    ggml_set_output(first);
    ggml_tensor *middle = ggml_dup(context.get(), first);
    ggml_tensor *view = ggml_view_1d(context.get(), middle, 64, 0);
    ggml_tensor *last = ggml_dup(context.get(), ggml_dup(context.get(), view));
    ggml_cgraph *graph = ggml_new_graph(context.get());
    ggml_build_forward_expand(graph, last);
    const ggml_gallocr_ptr allocator(ggml_gallocr_new(ggml_backend_cpu_buffer_type()));
    if (pin) {
        ggml_gallocr_pin_tensor(allocator.get(), view);
    }
    GGML_ASSERT(ggml_gallocr_alloc_graph(allocator.get(), graph));
    ggml_gallocr_clear_pins(allocator.get());
    return middle->data != last->data ? "true" : "false";
}

} // namespace

int main() {
    ggml_backend_load_all();
    printf("{\"prepared\": ");
    print_doubles(true);
    printf(", \"unprepared\": ");
    print_doubles(false);
    printf(", \"pinned\": %s, \"unpinned\": %s}\n", survives(true), survives(false));
}
