#include "model.h"

ggml_backend_buffer_t pageable_buffer(void) {
    enum { MARGIN = 64, LARGEST_PAGE = 64 << 10 };
    // Windows's object files cannot align that far.
    static char room[LARGEST_PAGE + MARGIN + MODEL_SIZE];
    char *memory = room + -(uintptr_t)room % LARGEST_PAGE;
    return ggml_backend_cpu_buffer_from_ptr(memory + MARGIN, MODEL_SIZE);
}

struct model model_cut_at(ggml_backend_buffer_t buffer, const size_t *ends, int n_weights) {
    if (!rig.sched) new_sched();
    next_graph();
    ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    struct model model = {buffer, ggml_backend_buffer_get_base(buffer), n_weights, .g = GRAPH(NULL)};
    for (int i = 0; i < n_weights; i++) {
        size_t start = i ? ends[i - 1] : 0;
        tensor *w = model.weights[i] = vector((int64_t)((ends[i] - start) / sizeof(float)));
        CHECK_EQ(ggml_backend_tensor_alloc(buffer, w, model.bytes + start), GGML_STATUS_SUCCESS);
        ggml_build_forward_expand(model.g, model.results[i] = output(on(rig.devices[0], times(1, w))));
    }
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, model.g));
    return model;
}

struct model model_in(ggml_backend_buffer_t buffer) {
    const size_t ends[] = {MIB(1) + 96, MIB(2) + 1504, MIB(2) + 20000, MODEL_SIZE};
    return model_cut_at(buffer, ends, COUNT(ends));
}

struct traffic model_compute(const struct model *model) {
    static unsigned passes;
    scramble(model->bytes, MODEL_SIZE, ++passes);
    take_traffic();
    CHECK_EQ(ggml_backend_sched_graph_compute(rig.sched, model->g), GGML_STATUS_SUCCESS);
    return take_traffic();
}

struct traffic model_pass(const struct model *model) {
    struct traffic traffic = model_compute(model);
    for (int i = 0; i < model->n_weights; i++)
        CHECK(holds(model->results[i], 0, model->weights[i]->data, ggml_nbytes(model->weights[i])));
    return traffic;
}

size_t model_locked(const struct model *model) { return mock_cuda_registered(model->bytes, MODEL_SIZE); }
