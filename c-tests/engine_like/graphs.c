// Builds a graph from a recipe, and edits one that is kept.
//
// All values are positive and nothing is subtracted, so no wrong operand can cancel out and pass for the right one.
#include "engine.h"

#include <string.h>

struct part *part_of(const struct client *client, const tensor *t) {
    for (int i = client->n_parts - 1; i >= 0; i--) {
        if (client->parts[i].t == t) return (struct part *)&client->parts[i];
    }
    return NULL;
}

static int index_of(const struct client *client, const tensor *t) {
    const struct part *part = part_of(client, t);
    return part ? (int)(part - client->parts) : -1;
}

// Expands at once: with writes through views, the order of creation is part of the meaning.
static tensor *keep(struct client *client, tensor *t) {
    CHECK(client->n_parts < MAX_TENSORS);
    int viewed = t->view_src ? index_of(client, t->src[t->op == GGML_OP_CPY]) : -1;
    ggml_format_name(t, "%c%d", "tu"[client - engine.clients], client->n_parts);
    client->parts[client->n_parts++] = (struct part){t, {t->src[0], t->src[1]}, viewed, NOWHERE, NULL, 0};
    // Stock cannot place a leaf that has neither the input flag nor a reader.
    if (t->op != GGML_OP_NONE || (t->flags & GGML_TENSOR_FLAG_INPUT)) ggml_build_forward_expand(client->g, t);
    return t;
}

float factor_of(int detail) { return 0.3f + (float)(detail % 61) / 100; }

static tensor *packed(struct client *client, tensor *t) {
    return ggml_is_contiguous(t) ? t : keep(client, ggml_cont(client->ctx, t));
}

static tensor *scaled(struct client *client, tensor *t, int detail) {
    return keep(client, ggml_scale_bias(client->ctx, packed(client, t), factor_of(detail), factor_of(detail / 7)));
}

static tensor *columns(struct client *client, tensor *t, int64_t width, size_t offset) {
    return keep(client, ggml_view_2d(client->ctx, t, width, t->ne[1], t->nb[1], offset));
}

static tensor *narrowed(struct client *client, tensor *t, int64_t width) {
    return t->ne[0] <= width ? t : columns(client, t, width, 0);
}

static size_t choose_position(struct value *value, int positions, size_t stride, int detail) {
    value->position = detail % positions, value->positions = positions, value->stride = stride;
    return (size_t)value->position * stride;
}

static tensor *slice(struct client *client, struct value *value, tensor *t, int64_t width, int detail) {
    size_t offset = choose_position(value, (int)(t->ne[0] - width) / 4 + 1, 4 * sizeof(float), detail);
    return value->movable = columns(client, t, width, offset);
}

static tensor *cache_rows(struct client *client, struct value *value, int rows, int detail) {
    tensor *cache = engine.stored[FIRST_CACHE + detail % 2];
    size_t offset = choose_position(value, CACHE_ROWS - rows + 1, cache->nb[1], detail / 2);
    return value->movable = keep(client, ggml_view_2d(client->ctx, cache, NARROW, rows, cache->nb[1], offset));
}

// A source for a write to `root`. The result of an overlapping write would depend on whether it had been copied.
static tensor *apart_from(struct client *client, tensor *t, const tensor *root) {
    return root_of(t) == root ? scaled(client, t, 1) : t;
}

// As whisper.cpp's encoder reads the result of its convolution: through a leaf that is a view into another graph.
static tensor *add_borrowed(struct client *client, tensor *a, int detail) {
    const struct client *lender = engine.clients;
    if (client == lender || !lender->computed) return scaled(client, a, detail);
    const struct value *result = &lender->values[engine.program->recipes[lender->shape.recipe].n_nodes - 1];
    if (!result->is_output) return scaled(client, a, detail);
    client->borrows = true;
    performed(BORROW);
    tensor *leaf = keep(client, ggml_view_tensor(client->ctx, result->t));
    return keep(client, ggml_add(client->ctx, a, keep(client, ggml_view_1d(client->ctx, leaf, NARROW, 0))));
}

static tensor *new_input(struct client *client, struct value *value, const struct recipe_node *node) {
    if (!client->shape.has_inputs) return cache_rows(client, value, client->shape.tokens, node->detail);
    tensor *t = ggml_new_tensor_2d(client->ctx, GGML_TYPE_F32, NARROW << node->detail % 4, client->shape.tokens);
    if (node->plain) performed(PLAIN_LEAVES);
    else ggml_set_input(t);
    value->is_input = true;
    return keep(client, t);
}

static tensor *new_write(struct client *client, struct value *value, const struct recipe_node *node) {
    struct ggml_context *ctx = client->ctx;
    tensor *a = client->values[node->a].t, *b = client->values[node->b].t;
    if (node->operation == OP_WRITE_CACHE) {
        performed(CACHES);
        a = narrowed(client, apart_from(client, a, engine.stored[FIRST_CACHE + node->detail % 2]), NARROW);
        return keep(client, ggml_cpy(ctx, a, cache_rows(client, value, client->shape.tokens, node->detail)));
    }
    performed(IN_PLACE);
    if (node->operation == OP_SCALE_IN_PLACE) {
        return keep(client, ggml_scale_inplace(ctx, packed(client, a), factor_of(node->detail)));
    }
    b = narrowed(client, apart_from(client, b, root_of(a)), a->ne[0]);
    if (node->operation == OP_ADD_IN_PLACE) return keep(client, ggml_add_inplace(ctx, a, b));
    return keep(client, ggml_cpy(ctx, b, slice(client, value, a, b->ne[0], node->detail)));
}

static tensor *new_node(struct client *client, struct value *value, const struct recipe_node *node) {
    struct ggml_context *ctx = client->ctx;
    tensor *a = client->values[node->a].t, *b = client->values[node->b].t;
    int detail = node->detail;
    switch (node->operation) {
    case OP_INPUT: return new_input(client, value, node);
    case OP_SCALE: return scaled(client, a, detail);
    case OP_ADD: return keep(client, a->ne[0] >= b->ne[0] ? ggml_add(ctx, a, b) : ggml_add(ctx, b, a));
    case OP_REPEAT: {
        int64_t width = a->ne[0] << (1 + detail % 2);
        return keep(client, ggml_repeat_4d(ctx, a, width < WIDE ? width : WIDE, a->ne[1], 1, 1));
    }
    case OP_CONT: return keep(client, ggml_cont(ctx, a));
    case OP_SLICE: return slice(client, value, a, a->ne[0] > NARROW ? a->ne[0] / 2 : NARROW, detail);
    case OP_WEIGH: return keep(client, ggml_mul(ctx, a, engine.stored[FIRST_VECTOR + detail % 2]));
    case OP_PROJECT: {
        tensor *matrix = engine.stored[FIRST_MATRIX + detail % 2];
        if (a->ne[0] < matrix->ne[0]) a = keep(client, ggml_repeat_4d(ctx, a, matrix->ne[0], a->ne[1], 1, 1));
        return keep(client, ggml_mul_mat(ctx, matrix, narrowed(client, a, matrix->ne[0])));
    }
    case OP_ADD_OWN_INPUT: return keep(client, ggml_add(ctx, a, engine.stored[FIRST_OWN_INPUT + detail % 2]));
    case OP_ADD_BORROWED: return add_borrowed(client, a, detail);
    case OP_READ_CACHE: return cache_rows(client, value, client->shape.tokens, detail);
    case OP_ATTEND: {
        tensor *keys = cache_rows(client, value, client->shape.context, detail);
        return keep(client, ggml_mul_mat(ctx, keys, columns(client, a, NARROW, 0)));
    }
    case OP_UNSELECTED:
        // What ggml_build_forward_select leaves of a branch that it does not choose.
        performed(UNSELECTED);
        scaled(client, a, detail)->flags &= ~GGML_TENSOR_FLAG_COMPUTE;
        return a;
    default: return new_write(client, value, node);
    }
}

bool is_read_after(const struct client *client, const tensor *root, const tensor *node) {
    for (int i = index_of(client, node) + 1; i < client->n_parts; i++) {
        tensor *const *sources = client->parts[i].sources;
        if ((sources[0] && root_of(sources[0]) == root) || (sources[1] && root_of(sources[1]) == root)) return true;
    }
    return false;
}

void build_graph(struct client *client, struct shape shape) {
    memset(ggml_get_mem_buffer(client->ctx), 0xa5, ggml_used_mem(client->ctx));
    ggml_reset(client->ctx);
    memset(client->values, 0, sizeof client->values);
    client->shape = shape, client->n_parts = 0, client->borrows = false;
    client->g = ggml_new_graph_custom(client->ctx, GRAPH_SIZE, false);

    const struct recipe *recipe = &engine.program->recipes[shape.recipe];
    for (int i = 0; i < recipe->n_nodes; i++) {
        const struct recipe_node *node = &recipe->nodes[i];
        struct value *value = &client->values[i];
        value->t = node->dropped ? client->values[node->a].t : new_node(client, value, node);
        if (!node->dropped) client->parts[client->n_parts - 1].place = node->place;
        if (node->output && !value->t->view_src) ggml_set_output(value->t);
    }
    for (struct value *value = client->values; value < client->values + recipe->n_nodes; value++) {
        bool in_graph = value->t->op != GGML_OP_NONE || (value->t->flags & GGML_TENSOR_FLAG_INPUT) ||
                        is_read_after(client, value->t, NULL);
        value->is_output = value->t->flags & GGML_TENSOR_FLAG_OUTPUT;
        if (!in_graph) *value = (struct value){0};
    }
}

void assign_nodes(struct client *client) {
    for (const struct part *part = client->parts; client->sched && part < client->parts + client->n_parts; part++) {
        if (part->t->view_src) continue;
        if (client->options.kind == SCHEDULER_ON_ONE_DEVICE) {
            if (part->t->op == GGML_OP_NONE) continue;
            ggml_backend_sched_set_tensor_backend(client->sched, part->t, client->backends[0]);
        } else if (part->place != NOWHERE && ggml_backend_supports_op(backend_at(client, part->place), part->t)) {
            performed(ASSIGN);
            list("assign %s to %s", part->t->name, ggml_backend_name(backend_at(client, part->place)));
            ggml_backend_sched_set_tensor_backend(client->sched, part->t, backend_at(client, part->place));
        }
    }
}

// The views of the view, and a copy into it, move along.
void move_view(struct client *client, struct value *value, int position) {
    ptrdiff_t shift = (position - value->position) * (ptrdiff_t)value->stride;
    value->position = position;
    bool moves[MAX_TENSORS];
    for (int i = 0; i < client->n_parts; i++) {
        const struct part *part = &client->parts[i];
        moves[i] = part->t == value->movable || (part->viewed >= 0 && moves[part->viewed]);
        if (!moves[i]) continue;
        part->t->view_offs += (size_t)shift;
        part->t->data = (char *)part->t->data + shift;
        list("move %s to offset %zu of %s", part->t->name, part->t->view_offs, part->t->view_src->name);
    }
}
