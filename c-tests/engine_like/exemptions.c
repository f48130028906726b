// Notes when stock has broken its own rules, so that its values or sizes stop being a fair measure.
#include "engine.h"

static bool writes_through_view(const tensor *t) {
    return t->view_src && t->op != GGML_OP_VIEW && t->op != GGML_OP_NONE;
}

bool overlap(const tensor *a, const tensor *b) {
    const char *start = a->data, *other = b->data;
    return a->buffer == b->buffer && start < other + ggml_nbytes(b) && other < start + ggml_nbytes(a);
}

static bool writes_a_copy(const struct part *part) {
    return part->t->op == GGML_OP_CPY && part->t->src[1] != part->sources[1];
}

// A window keeps only outputs. Where stock has spoilt a graph, Ferry runs another, and lays it out otherwise.
bool reads_intermediates(void) { return is_drawn(READ_INTERMEDIATES) && !is_drawn(WINDOW) && !engine.sizes_spoilt; }

// Whether `t` is a copy of the bytes that the part `write` changes, and was made before that.
static bool is_outdated_by(const struct client *client, const struct part *write, const tensor *t) {
    for (const struct part *before = client->parts; before <= write && writes_through_view(write->t); before++) {
        for (int s = 0; s < 2; s++) {
            tensor *source = before->sources[s];
            if (before->t->src[s] == t && source != t && root_of(source) == write->t->view_src) return true;
        }
    }
    return false;
}

// Stock makes some copies a split early. That decides what is read where the callback's write to `t` lands on such a
// copy, on an output, or on bytes that a backend writes which should not reach them.
void note_callback_write(const struct client *client, const struct part *writer, tensor *t) {
    for (const struct part *part = client->parts; part < client->parts + client->n_parts; part++) {
        engine.values_spoilt |= writes_a_copy(part) && part->t->view_src == root_of(t);
        engine.values_spoilt |= writer && part <= writer && is_outdated_by(client, part, t);
        bool is_finished_output = part->t->flags & GGML_TENSOR_FLAG_OUTPUT && writer && part < writer;
        engine.values_spoilt |= is_finished_output && part->t != root_of(t) && overlap(part->t, t);
        for (int s = 0; s < 2 && writer && part > writer; s++) {
            const tensor *source = part->t->src[s];
            engine.values_spoilt |= source != part->sources[s] && source != t && overlap(source, t);
        }
    }
}

// An input on which a copy has landed is right only if that happens to have its values. `reader` is the part that the eval
// callback has been shown, or NULL after the compute.
bool is_under_a_copy(const struct client *client, const struct part *reader, const tensor *t) {
    if (t->op != GGML_OP_NONE || !part_of(client, t)) return false;
    for (const struct part *part = client->parts; part < (reader ? reader + 1 : client->parts + client->n_parts); part++) {
        for (int s = 0; s < 2; s++) {
            if (part->t->src[s] != part->sources[s] && overlap(part->t->src[s], t)) return true;
        }
    }
    return false;
}

bool reads(const tensor *node, const tensor *source) { return node->src[0] == source || node->src[1] == source; }

bool is_source_after(const struct client *client, const struct part *part, const tensor *source) {
    while (++part < client->parts + client->n_parts) {
        if (reads(part->t, source)) return true;
    }
    return false;
}

// Whether a copy of `root` that was made before the part `write` is still read after it.
static bool reads_stale_copy(const struct client *client, const struct part *write, const tensor *root) {
    for (const struct part *before = client->parts; before <= write; before++) {
        for (int s = 0; s < 2; s++) {
            if (before->t->src[s] == before->sources[s] || root_of(before->sources[s]) != root) continue;
            if (is_source_after(client, write, before->t->src[s])) return true;
        }
    }
    return false;
}

// Whether a later node of the split that has the part `write` reads a copy of `root`. Stock makes that ahead of the split.
// Only an allocated graph shows its splits. In any other, the sign is a copy of an earlier write to an unallocated root.
static bool split_reads_copy(const struct client *client, const struct part *write, const tensor *root) {
    if (!client->sched) return false;
    bool has_splits = client->state == ALLOCATED;
    ggml_backend_t backend = ggml_backend_sched_get_tensor_backend(client->sched, write->t);
    for (const struct part *part = write + 1; part < client->parts + client->n_parts; part++) {
        if (part->t->op == GGML_OP_VIEW || part->t->op == GGML_OP_NONE) continue;
        if (has_splits && ggml_backend_sched_get_tensor_backend(client->sched, part->t) != backend) return false;
        for (int s = 0; s < 2; s++) {
            tensor *source = part->sources[s];
            if (part->t->src[s] == source || root_of(source) != root) continue;
            if (has_splits || (!root->data && writes_through_view(source) && part_of(client, source) < write)) return true;
        }
    }
    return false;
}

// Whether `view` is of an unflagged leaf that no kernel has read before it. Stock then places the two separately.
static bool is_placed_before_root(const struct client *client, const tensor *view) {
    const tensor *root = view->view_src;
    bool is_plain = false;
    for (const struct part *part = client->parts; root && part->t != view; part++) {
        is_plain |= part->t == root && root->op == GGML_OP_NONE && !(root->flags & GGML_TENSOR_FLAG_INPUT);
        if (part->t->op != GGML_OP_VIEW && (part->sources[0] == root || part->sources[1] == root)) return false;
    }
    return is_plain;
}

// Stock judges such a view by its own backend, and so may omit a copy that a kernel needs. Only an allocated graph
// shows whether it has.
static bool may_lack_copy(const struct client *client, const struct part *part) {
    for (int s = 0; s < 2 && client->sched && part->t->op != GGML_OP_VIEW; s++) {
        const tensor *source = part->sources[s];
        if (!source || !is_placed_before_root(client, source)) continue;
        if (client->state != ALLOCATED) return true;
        ggml_backend_t backend = ggml_backend_sched_get_tensor_backend(client->sched, part->t);
        if (part->t->src[s] == source && !ggml_backend_supports_buft(backend, source->buffer->buft)) return true;
    }
    return false;
}

// Whether a copy lies on its own source in a device's memory. Only the mock's copy gets that right.
static bool copies_onto_source(const struct part *part) {
    for (int s = 0; s < 2; s++) {
        const tensor *copy = part->t->src[s], *source = part->sources[s];
        if (copy != source && copy->data && overlap(copy, source) && !ggml_backend_buffer_is_host(copy->buffer)) return true;
    }
    return false;
}

// Whether a result or a copy lies on an input.
static bool overwrites_an_input(const struct client *client) {
    const struct part *const end = client->parts + client->n_parts;
    for (const struct part *input = client->parts; input < end; input++) {
        if (input->t->op != GGML_OP_NONE || !input->t->data) continue;
        if (is_under_a_copy(client, NULL, input->t)) return true;
        for (const struct part *part = client->parts; part < end; part++) {
            if (part != input && !part->t->view_src && overlap(part->t, input->t)) return true;
        }
    }
    return false;
}

// Whether a node writes where its backend has no business. Only an allocated graph shows that, and in any other a copy
// of its source is the sign. Some devices reach pinned memory of their own although they do not accept it.
static bool writes_out_of_reach(const struct client *client, const struct part *part) {
    if (!client->sched || client->state != ALLOCATED) return part->t->src[0] != part->sources[0];
    ggml_backend_t backend = ggml_backend_sched_get_tensor_backend(client->sched, part->t);
    ggml_backend_t owner = ggml_backend_sched_get_tensor_backend(client->sched, part->t->view_src);
    ggml_backend_buffer_type_t type = part->t->buffer->buft;
    // A device's result that has taken over an input is within the CPU's reach only by chance.
    if (ggml_backend_buffer_get_usage(part->t->buffer) == GGML_BACKEND_BUFFER_USAGE_COMPUTE &&
        owner != client->backends[client->n_backends - 1]) {
        type = ggml_backend_sched_get_buffer_type(client->sched, owner);
    }
    bool is_own_pinned = type == ggml_backend_dev_host_buffer_type(backend->device) && mock_reaches_pinned(backend);
    return !ggml_backend_supports_buft(backend, type) && !is_own_pinned;
}

// Stock loses a write to a tensor that it has copied. Getting that right takes other copies, and so another layout.
void note_spoilt_writes(const struct client *client) {
    for (const struct part *part = client->parts; part < client->parts + client->n_parts; part++) {
        engine.sizes_spoilt |= !engine.run->is_reference && (may_lack_copy(client, part) || copies_onto_source(part));
        if (!writes_through_view(part->t)) continue;
        bool is_lost = writes_a_copy(part), is_astray = writes_out_of_reach(client, part);
        engine.sizes_spoilt |= is_astray && part->t->op != GGML_OP_CPY;
        engine.values_spoilt |= is_astray && client->state == ALLOCATED;
        engine.sizes_spoilt |= is_lost;
        engine.values_spoilt |= is_lost && is_drawn(CALLBACK_STOPS);
        bool is_stale = reads_stale_copy(client, part, part->t->view_src);
        engine.sizes_spoilt |= is_stale || split_reads_copy(client, part, part->t->view_src);
        // A write that the reader misses passes for one that was skipped, or hides that its input was overwritten.
        engine.values_spoilt |= is_stale && is_drawn(CALLBACK_STOPS);
        const tensor *root = part->t->view_src;
        bool misses_cache = is_stale && (root == engine.stored[FIRST_CACHE] || root == engine.stored[FIRST_CACHE + 1]);
        bool keeps_inputs = is_drawn(INPUT_ONCE) || is_drawn(CARRIED_INPUTS);
        engine.values_spoilt |= misses_cache && keeps_inputs && overwrites_an_input(client);
    }
}

// When stock splits a graph again it takes its earlier copies for the sources, and so plans another graph, whose
// values are right only by chance.
void note_rewritten_sources(const struct client *client) {
    for (const struct part *part = client->parts; part < client->parts + client->n_parts; part++) {
        engine.values_spoilt |= part->t->src[0] != part->sources[0] || part->t->src[1] != part->sources[1];
    }
    engine.sizes_spoilt |= engine.values_spoilt;
}

// Stock leaves a tensor that has an address in its old backend's memory, whichever backend it is given.
void note_reassignment(const struct client *client) {
    for (const struct part *part = client->parts; part < client->parts + client->n_parts; part++) {
        if (!part->backend) continue;
        engine.sizes_spoilt |= part->backend != ggml_backend_sched_get_tensor_backend(client->sched, part->t);
    }
}
