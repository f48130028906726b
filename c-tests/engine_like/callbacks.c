// The eval and copy callbacks, and the reference's way through a graph.
#include "engine.h"
#include "ggml-impl.h"

static tensor *some_input(struct client *client, int detail) {
    for (int i = 0; i < MAX_RECIPE_NODES; i++) {
        const struct value *value = &client->values[(detail + i) % MAX_RECIPE_NODES];
        if (value->is_input) return value->t;
    }
    return NULL;
}

// Any result up to `node`, however long ago its last reader ran.
static tensor *some_result(struct client *client, const tensor *node, int detail) {
    int last = 0;
    while (client->values[last].t != node) last++;
    tensor *t = client->values[detail % (last + 1)].t;
    bool has_run = t && t->op != GGML_OP_NONE && !is_drawn(REORDERING) && !is_drawn(CALLBACK_STOPS);
    return has_run && reads_intermediates() ? t : (tensor *)node;
}

// A source is reached through the node, as llama-imatrix does it, so it may be the scheduler's copy.
static tensor *subject_of(struct client *client, const struct step *watch, tensor *node) {
    switch (watch->action) {
    case READ_IT: return some_result(client, node, watch->detail);
    case READ_SOURCE:
    case WRITE_SOURCE: return node->src[node->src[1] && watch->detail % 2];
    case READ_INPUT:
    case WRITE_INPUT: return some_input(client, watch->detail);
    case WRITE_CACHE: return engine.stored[FIRST_CACHE + watch->detail % 2];
    default: return node;
    }
}

// Whether an allocator may have given the subject's memory to `node`, or to one before it.
static bool is_dead(const struct client *client, enum action action, const tensor *subject, const tensor *node) {
    if (action == READ_INPUT || action == WRITE_INPUT) return !is_read_after(client, subject, node);
    return (action == READ_SOURCE || action == WRITE_SOURCE) && may_run_in_place(node);
}

// A pointer is of no use where the other client may have work queued.
static bool is_shared(const tensor *t) {
    bool is_stored = ggml_backend_buffer_get_usage(t->buffer) != GGML_BACKEND_BUFFER_USAGE_COMPUTE;
    return engine.program->n_clients > 1 && (is_stored || engine.record->performed & ONLY(BORROW));
}

// Returns whether to go on.
static bool act(struct client *client, int index, tensor *node) {
    static const char *const subjects[] = {"node in a callback", "source in a callback", "input in a callback"};
    const struct step *watch = client->watches[index];
    list("in the eval callback, after %s:", node->name);
    if (watch->action >= STOP_EXPECTING_NO_MORE) {
        performed(CALLBACK_STOPS);
        list("return false");
        client->has_stopped = true;
        // Stock goes on with what an earlier compute left of the skipped nodes, which may happen to be right.
        engine.values_spoilt |= client->n_computes > 1;
        return engine.run->is_reference && watch->action == STOP_EXPECTING_THE_REST;
    }
    tensor *t = subject_of(client, watch, node);
    // A callback that has cancelled the graph cannot count on being called again.
    if (!t || client->has_stopped) return true;
    if (is_dead(client, watch->action, t, node)) {
        if (!is_drawn(DEAD_TENSORS)) return true;
        performed(DEAD_TENSORS);
    }
    enum access access = is_shared(t) ? BLOCKING : watch->how;
    if (watch->action < WRITE_IT) {
        performed(CALLBACK_READS);
        observation(index)->is_exempt = is_under_a_copy(client, part_of(client, node), t);
        read_tensor(client, t, access, index, subjects[watch->action]);
    } else {
        performed(CALLBACK_WRITES);
        note_callback_write(client, part_of(client, node), t);
        write_tensor(client, t, access, watch->detail + engine.program->steps[engine.record->last_step].detail);
    }
    return true;
}

// After a stop, stock goes on with whatever lies in a skipped node's bytes, which may happen to be right.
static void note_skipped_sources(struct client *client, const tensor *node) {
    struct part *own = part_of(client, node);
    if (!own) return;
    own->asked_in = client->n_computes;
    for (const struct part *part = client->parts; client->has_stopped && part < own; part++) {
        bool runs = part->t->op != GGML_OP_NONE && part->t->op != GGML_OP_VIEW;
        for (int s = 0; s < 2 && own->sources[s] && runs && part->asked_in != client->n_computes; s++) {
            engine.values_spoilt |= own->sources[s] == part->t || own->sources[s]->view_src == part->t;
        }
    }
}

static bool on_node(tensor *node, bool ask, void *user_data) {
    struct client *client = user_data;
    bool watched = false, goes_on = true;
    if (ask) note_skipped_sources(client, node);
    for (int i = 0; i < client->n_watches; i++) {
        if (client->values[client->watches[i]->target].t != node) continue;
        watched = true;
        if (!ask) goes_on &= act(client, i, node);
    }
    return ask ? watched : goes_on;
}

static bool on_weight(ggml_backend_t backend, const tensor *weight, tensor *copy, graph *split UNUSED,
                      void *user_data) {
    performed(COPY_CALLBACK);
    list("in the copy callback: upload %s to %s", weight->name, ggml_backend_name(backend));
    ggml_backend_tensor_set_async(backend, copy, weight->data, 0, ggml_nbytes(weight));
    note_queued_transfer(user_data, backend);
    return true;
}

void install_callbacks(struct client *client) {
    ggml_backend_sched_set_eval_callback(client->sched, client->n_watches ? on_node : NULL, client);
    ggml_backend_sched_set_copy_callback(client->sched, client->options.uploads_weights ? on_weight : NULL, client);
}

void compute_reference(struct client *client) {
    for (int i = 0; i < client->g->n_nodes; i++) {
        graph one = {.size = 1, .n_nodes = 1, .nodes = &client->g->nodes[i]};
        CHECK_EQ(ggml_backend_graph_compute(rig.cpu, &one), GGML_STATUS_SUCCESS);
        if (!on_node(one.nodes[0], false, client)) return;
    }
}
