// Notes when stock has given a graph the layout of an earlier one, and that breaks its own rules.
#include "engine.h"

#include <limits.h>

// In the order in which the nodes run. A leaf comes before them all.
static int position_of(const struct client *client, const tensor *t) {
    int at = ggml_graph_n_nodes(client->g) - 1;
    while (at >= 0 && ggml_graph_node(client->g, at) != t) at--;
    return at;
}

// Whether `result` lies on a source that is still needed, or on one that its op cannot take over, which only the mock's
// kernels get right.
static bool spoils_a_source(const struct client *client, const struct part *result) {
    for (int s = 0; s < 2; s++) {
        const tensor *source = result->t->src[s];
        if (!source || !overlap(result->t, source)) continue;
        bool may_take_over = may_run_in_place(result->t) && result->t->data == source->data &&
                             ggml_are_same_shape(result->t, source) && ggml_are_same_stride(result->t, source);
        if (!may_take_over || is_source_after(client, result, source)) return true;
    }
    return false;
}

// When a tensor or a copy has its bytes at the least. Node i runs at the time 2i, after its copies.
struct life {
    const tensor *t;
    int birth, death;
};

static struct life *life_of(struct life *lives, const tensor *t, int birth) {
    while (lives->t && lives->t != t) lives++;
    if (!lives->t) *lives = (struct life){t, birth, birth};
    return lives;
}

static void extend(struct life *life, int death) { life->death = death > life->death ? death : life->death; }

// The caller wants an output, and a node that it has put into the graph although no other reads it. A backend that
// asks for a node to be kept for a while counts as its reader.
static bool is_wanted(const struct client *client, const struct part *part) {
    int next = position_of(client, part->t) + 1;
    ggml_backend_t backend = client->sched ? ggml_backend_sched_get_tensor_backend(client->sched, part->t) : NULL;
    bool is_read = backend && backend->iface.graph_optimize && next < ggml_graph_n_nodes(client->g) &&
                   mock_may_overtake(part->t, ggml_graph_node(client->g, next));
    for (const struct part *later = part + 1; later < client->parts + client->n_parts; later++) {
        is_read |= later->sources[0] == part->t || later->sources[1] == part->t;
    }
    bool is_computed = part->t->op != GGML_OP_NONE && part->t->flags & GGML_TENSOR_FLAG_COMPUTE;
    return part->t->flags & GGML_TENSOR_FLAG_OUTPUT || (is_computed && !is_read);
}

// `lives` ends at the first that has no tensor.
static void find_lives(const struct client *client, struct life *lives) {
    for (const struct part *leaf = client->parts; leaf < client->parts + client->n_parts; leaf++) {
        if (leaf->t->op == GGML_OP_NONE && leaf->t->data && is_wanted(client, leaf)) {
            extend(life_of(lives, leaf->t, -1), INT_MAX);
        }
    }
    ggml_backend_t last_backend = NULL;
    int split_start = 0;
    for (int at = 0; at < ggml_graph_n_nodes(client->g); at++) {
        tensor *node = ggml_graph_node(client->g, at);
        if (node->op == GGML_OP_NONE) continue;
        const struct part *part = part_of(client, node);
        ggml_backend_t backend = client->sched ? ggml_backend_sched_get_tensor_backend(client->sched, node) : NULL;
        if (node->op != GGML_OP_VIEW && backend != last_backend) split_start = 2 * at, last_backend = backend;
        for (int s = 0; s < 2 && part->sources[s]; s++) {
            struct life *source = life_of(lives, root_of(part->sources[s]), -1);
            struct life *copy = node->src[s] == part->sources[s] ? NULL : life_of(lives, node->src[s], 2 * at - 1);
            if (copy && copy->birth == 2 * at - 1) extend(source, split_start - 1);
            extend(copy ? copy : source, 2 * at);
        }
        extend(life_of(lives, root_of(node), 2 * at), is_wanted(client, part) ? INT_MAX : 2 * at);
    }
}

// Whether a result or a copy lies on a tensor or a copy that is needed later.
static bool spoils_a_live_tensor(const struct client *client) {
    struct life lives[3 * MAX_TENSORS] = {0};
    find_lives(client, lives);
    for (const struct life *a = lives; a->t; a++) {
        for (const struct life *b = lives; b->t; b++) {
            if (a->birth < b->birth && b->birth < a->death && overlap(a->t, b->t)) return true;
        }
    }
    return false;
}

// Whether a backend that may compute `result` first has asked in vain to keep it apart from the node before it.
static bool spoils_a_neighbour(const struct client *client, const tensor *result) {
    int at = position_of(client, result);
    if (at < 1 || !client->sched) return false;
    const tensor *before = ggml_graph_node(client->g, at - 1);
    ggml_backend_t backend = ggml_backend_sched_get_tensor_backend(client->sched, (tensor *)result);
    if (backend != ggml_backend_sched_get_tensor_backend(client->sched, (tensor *)before)) return false;
    if (backend->iface.graph_optimize == NULL || !mock_may_overtake(before, result)) return false;
    for (int s = 0; s < 2; s++) {
        if (before->src[s] && overlap(result, before->src[s])) return true;
    }
    return overlap(result, before);
}

// Stock does not check the size of a leaf that no node reads.
static bool spoils_a_leaf(const struct client *client, const struct part *leaf) {
    for (const struct part *part = client->parts; leaf->t->data && part < leaf; part++) {
        if (part->t->op == GGML_OP_NONE && !part->t->view_src && overlap(part->t, leaf->t)) return true;
    }
    return false;
}

void note_stale_layout(const struct client *client) {
    bool spoils = spoils_a_live_tensor(client);
    for (const struct part *part = client->parts; part < client->parts + client->n_parts; part++) {
        if (part->t->view_src) continue;
        if (part->t->op == GGML_OP_NONE) spoils |= spoils_a_leaf(client, part);
        else spoils |= spoils_a_source(client, part) || spoils_a_neighbour(client, part->t);
    }
    if (spoils) engine.values_spoilt = engine.sizes_spoilt = true;
}
