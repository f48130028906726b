#include "random_graph.h"

enum { SIDE = 4, MAX_STEPS = 32, MAX_VALUES = 4 * MAX_STEPS };

int pick(uint64_t *state, int bound) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (int)((*state >> 33) % (uint64_t)bound);
}

struct builder {
    uint64_t random;
    const struct model *model;
    graph *g;
    tensor *values[MAX_VALUES];
    int n_values;
};

// Adds to the graph at once: with in-place ops, the order of creation is part of the meaning.
static tensor *keep(struct builder *b, tensor *value) {
    CHECK(b->n_values < MAX_VALUES);
    ggml_build_forward_expand(b->g, value);
    return b->values[b->n_values++] = value;
}

// Favours recent values, so that most nodes reach an output.
static tensor *any_value(struct builder *b) {
    int window = pick(&b->random, 2) ? 3 : b->n_values;
    return b->values[b->n_values - 1 - pick(&b->random, window)];
}

static const tensor *root_of(const tensor *t) { return t->view_src ? t->view_src : t; }
static tensor *square(tensor *t) { return ggml_reshape_2d(rig.ctx, t, SIDE, SIDE); }
static tensor *contiguous(tensor *t) { return ggml_is_contiguous(t) ? t : ggml_cont(rig.ctx, t); }

// A second operand for `a`. It never shares memory with `a`, since the result of an overlapping
// write would depend on whether the operand had been copied.
static tensor *partner(struct builder *b, tensor *a) {
    for (int attempt = 0; attempt < 8; attempt++) {
        tensor *other = any_value(b);
        if (root_of(other) != root_of(a) && ggml_are_same_shape(other, a)) return other;
    }
    return times(-0.5f, contiguous(a));
}

static tensor *some_view(struct builder *b, tensor *a) {
    size_t half = (size_t)pick(&b->random, 2) * SIDE / 2;
    if (!ggml_is_contiguous(a) || ggml_nelements(a) != WIDTH) return ggml_transpose(rig.ctx, a);
    switch (pick(&b->random, 4)) {
    case 0: return ggml_view_2d(rig.ctx, a, SIDE, SIDE / 2, a->nb[1], half * a->nb[1]);
    case 1: return ggml_view_2d(rig.ctx, a, SIDE / 2, SIDE, a->nb[1], half * a->nb[0]);
    case 2: return ggml_transpose(rig.ctx, a);
    default: return square(a);
    }
}

// A bare weight decides where its reader runs; one behind a view does not.
static tensor *weighted(struct builder *b, tensor *a) {
    tensor *w = b->model->weights[pick(&b->random, N_WEIGHTS)];
    return ggml_mul(rig.ctx, a, ggml_can_repeat(w, a) ? w : ggml_view_2d(rig.ctx, w, a->ne[0], a->ne[1], w->nb[1], 0));
}

static tensor *step(struct builder *b, bool may_write) {
    tensor *a = any_value(b);
    switch (pick(&b->random, may_write ? 10 : 7)) {
    case 0: return ggml_scale_bias(rig.ctx, contiguous(a), 0.5f, (float)pick(&b->random, 5));
    case 1: return plus(a, partner(b, a));
    case 2: return ggml_sub(rig.ctx, partner(b, a), a);
    case 3: return ggml_cont(rig.ctx, a);
    case 4: return some_view(b, a);
    case 5:
    case 6: return weighted(b, a);
    case 7: return ggml_add_inplace(rig.ctx, a, partner(b, a));
    case 8: return ggml_cpy(rig.ctx, partner(b, a), a);
    default: return ggml_is_contiguous(a) ? ggml_scale_inplace(rig.ctx, a, -0.5f) : ggml_cont(rig.ctx, a);
    }
}

struct random_graph random_graph(uint64_t seed, const struct model *model, bool writes_through_views) {
    struct builder b = {.random = seed, .model = model, .g = graph_of_list((tensor *[]){NULL})};
    struct random_graph result = {.g = b.g};
    for (int i = 0; i < N_STATES; i++) keep(&b, model->states[i]);
    for (int i = 0; i < N_INPUTS; i++) {
        result.inputs[i] = keep(&b, ggml_new_tensor_2d(rig.ctx, GGML_TYPE_F32, SIDE, SIDE));
        ggml_set_input(ggml_format_name(result.inputs[i], "input%d", i));
        // An input that no node reads may share its bytes with another.
        keep(&b, plus(result.inputs[i], model->states[i % N_STATES]));
    }
    for (int steps = 4 + pick(&b.random, MAX_STEPS - 4); steps > 0; steps--) keep(&b, step(&b, writes_through_views));
    for (int i = 0; i < N_OUTPUTS; i++) {
        result.outputs[i] = output(ggml_cont(rig.ctx, any_value(&b)));
        ggml_build_forward_expand(b.g, result.outputs[i]);
    }
    return result;
}
