// A small engine: two layers that classify a stream of batches on the best device.
//
// The graph is allocated once. ggml_backend_sched_prepare_inputs gives each batch a slot of the input ring to be
// written into, so the host fills the next batch while the device works on the last, and submitting copies nothing.

#include "ggml-ferry.h"

#include <stdio.h>

enum { FEATURES = 64, HIDDEN = 32, CLASSES = 4, BATCH = 8, BATCHES = 16 };

struct model {
    struct ggml_context *context;
    ggml_backend_buffer_t buffer;
    struct ggml_tensor *hidden, *scores;
};

static struct ggml_context *new_context(void) {
    return ggml_init((struct ggml_init_params){16 * ggml_tensor_overhead() + ggml_graph_overhead(), NULL, true});
}

// Output `row` sums every input whose number is `row` modulo the number of outputs.
static void set_folding_weights(struct ggml_tensor *weights) {
    float values[FEATURES * HIDDEN];
    for (int64_t i = 0; i < ggml_nelements(weights); i++) {
        int64_t row = i / weights->ne[0], column = i % weights->ne[0];
        values[i] = column % weights->ne[1] == row;
    }
    ggml_backend_tensor_set(weights, values, 0, ggml_nbytes(weights));
}

static struct model load_model(ggml_backend_t device) {
    struct model model = {.context = new_context()};
    model.hidden = ggml_new_tensor_2d(model.context, GGML_TYPE_F32, FEATURES, HIDDEN);
    model.scores = ggml_new_tensor_2d(model.context, GGML_TYPE_F32, HIDDEN, CLASSES);
    model.buffer = ggml_backend_alloc_ctx_tensors(model.context, device);
    GGML_ASSERT(model.buffer);
    ggml_backend_buffer_set_usage(model.buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    set_folding_weights(model.hidden);
    set_folding_weights(model.scores);
    return model;
}

// Each sample has one feature set, and its class is that feature's number modulo CLASSES.
static int feature_of(int batch, int sample) { return (7 * batch + 3 * sample) % FEATURES; }

static void write_batch(float *features, int batch) {
    for (int i = 0; i < BATCH * FEATURES; i++) features[i] = i % FEATURES == feature_of(batch, i / FEATURES);
}

// Returns how many samples got the right class.
static int classify(ggml_backend_sched_t sched, const struct model *model) {
    struct ggml_context *context = new_context();
    struct ggml_tensor *input = ggml_new_tensor_2d(context, GGML_TYPE_F32, FEATURES, BATCH);
    ggml_set_input(input);
    struct ggml_tensor *hidden = ggml_relu(context, ggml_mul_mat(context, model->hidden, input));
    struct ggml_tensor *output = ggml_argmax(context, ggml_mul_mat(context, model->scores, hidden));
    ggml_set_output(output);
    struct ggml_cgraph *graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, output);
    GGML_ASSERT(ggml_backend_sched_alloc_graph(sched, graph));

    int32_t classes[BATCHES][BATCH];
    for (int batch = 0; batch < BATCHES; batch++) {
        ggml_backend_sched_prepare_inputs(sched);
        write_batch(input->data, batch);  // read `data` anew: it has moved
        GGML_ASSERT(ggml_backend_sched_graph_compute_async(sched, graph) == GGML_STATUS_SUCCESS);
        ggml_backend_t owner = ggml_backend_sched_get_tensor_backend(sched, output);
        ggml_backend_tensor_get_async(owner, output, classes[batch], 0, sizeof classes[batch]);
    }
    ggml_backend_sched_synchronize(sched);
    ggml_free(context);

    int right = 0;
    for (int batch = 0; batch < BATCHES; batch++) {
        for (int i = 0; i < BATCH; i++) right += classes[batch][i] == feature_of(batch, i) % CLASSES;
    }
    return right;
}

int main(void) {
    ggml_backend_load_all();
    ggml_backend_t backends[] = {ggml_backend_init_best(),
                                 ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL)};
    GGML_ASSERT(backends[0] && backends[1]);
    struct model model = load_model(backends[0]);
    ggml_backend_sched_t sched = ggml_backend_sched_new(backends, NULL, 2, GGML_DEFAULT_GRAPH_SIZE, false, true);

    int right = classify(sched, &model);
    printf("Ferry %s on %s, ring depth %d: %d of %d samples right\n", ferry_version(), ggml_backend_name(backends[0]),
           ggml_backend_sched_get_n_copies(sched), right, BATCHES * BATCH);

    ggml_backend_sched_free(sched);
    ggml_backend_buffer_free(model.buffer);
    ggml_free(model.context);
    ggml_backend_free(backends[0]);
    ggml_backend_free(backends[1]);
    return right != BATCHES * BATCH;
}
