// Draws a program from a seed. Each program has a few of the behaviours, so that none hides the others.
#include "program.h"
#include "trial.h"

#include <string.h>

struct generator {
    uint64_t random;
    struct program program;
    struct shape shapes[MAX_CLIENTS];  // of each client's graph; no tokens before the first
    int client;
};

static int below(struct generator *g, int bound) { return pick(&g->random, bound); }
static bool one_in(struct generator *g, int n) { return below(g, n) == 0; }
static bool has(const struct generator *g, enum behaviour behaviour) { return g->program.drawn & ONLY(behaviour); }
static bool sometimes(struct generator *g, enum behaviour behaviour, int n) {
    return has(g, behaviour) && one_in(g, n);
}
static bool mostly(struct generator *g, enum behaviour behaviour) { return has(g, behaviour) && !one_in(g, 8); }

static int any_place(struct generator *g) {
    int place = below(g, g->program.n_devices + 1);
    return place < g->program.n_devices ? place : one_in(g, 2) ? ON_CPU : IN_PINNED;
}

static struct device_options draw_device(struct generator *g, bool is_first) {
    struct device_options device = {.mock = random_options(&g->random, false)};
    struct mock_options *options = &device.mock;
    bool vulkan = has(g, STAGING) && is_first;
    // Nothing but its family tells that a backend keeps pointers.
    options->keeps_tensors = has(g, KEPT_POINTERS) && (is_first || one_in(g, 2));
    strcpy(device.registry, vulkan || options->keeps_tensors ? "Vulkan" : options->registry);
    options->registry = NULL;
    options->reads_host = sometimes(g, HOST_READERS, 2);
    options->reads_pinned = sometimes(g, HOST_READERS, 2);
    options->optimizes = has(g, REORDERING) && !one_in(g, 4);
    options->offloads |= has(g, COPY_CALLBACK) || sometimes(g, WINDOW, 2);
    options->max_buffer = has(g, CHUNKS) ? MAX_TENSOR_BYTES + MOCK_ALIGNMENT * (size_t)below(g, 24) : 0;
    if (options->max_buffer && has(g, STREAMING)) options->max_buffer += 2 * LARGE_MATRIX_BYTES;
    if (mostly(g, WINDOW)) {
        options->refuses = GGML_OP_NONE;
        options->synchronous = false;
    }
    // Stock aborts on a cache whose device cannot copy.
    if (options->refuses == GGML_OP_CPY) options->refuses = GGML_OP_REPEAT;
    if (vulkan) options->reads_host = options->reads_pinned = false, options->pinned = options->sets_async = true;
    if (has(g, STREAMING) && is_first && !vulkan && !options->keeps_tensors) {
        strcpy(device.registry, "CUDA");
        options->offloads = options->sets_async = true, options->synchronous = options->no_events = false;
    }
    device.uses_cpu_buffer = !vulkan && sometimes(g, HOST_DEVICE, 2);
    options->reads_host |= device.uses_cpu_buffer;
    return device;
}

static enum client_kind draw_client_kind(struct generator *g) {
    if (has(g, DIRECT) && !one_in(g, 4)) return SCHEDULER_ON_ONE_DEVICE;
    if (has(g, GALLOCR_N) && !one_in(g, 3)) return ALLOCATOR_OF_TWO;
    return has(g, GALLOCR) && !one_in(g, 4) ? ALLOCATOR : SCHEDULER;
}

static void draw_setup(struct generator *g) {
    struct program *p = &g->program;
    p->n_clients = has(g, SHARED_BACKENDS) || has(g, OWN_BACKENDS) || has(g, BORROW) ? 2 : 1;
    bool one_device = false, direct = false, unscheduled = false;
    for (int i = 0; i < p->n_clients; i++) {
        struct client_options *client = &p->clients[i];
        client->kind = draw_client_kind(g);
        client->parallel = has(g, PARALLEL) && !one_in(g, 4);
        client->op_offload = !one_in(g, 4);
        client->own_backends = i > 0 && has(g, OWN_BACKENDS);
        client->pinned_inputs = !one_in(g, 4);
        client->uploads_weights = has(g, COPY_CALLBACK);
        one_device |= client->kind != SCHEDULER;
        direct |= client->kind == SCHEDULER_ON_ONE_DEVICE;
        unscheduled |= client->kind >= ALLOCATOR;
    }
    p->n_devices = one_device ? 1 : 1 + below(g, MAX_DEVICES);
    for (int i = 0; i < p->n_devices; i++) p->devices[i] = draw_device(g, i == 0);
    // A graph that goes straight to a device must lie within its reach.
    struct mock_options *first = &p->devices[0].mock;
    if (one_device) first->refuses = GGML_OP_NONE;
    first->reads_host |= direct;
    // Only a scheduler lets a backend ask for the memory that running nodes out of order takes.
    first->optimizes &= !unscheduled;
    for (int i = 0; i < N_STORED; i++) p->stored_places[i] = one_device && !first->reads_host ? 0 : any_place(g);
    for (int i = FIRST_MATRIX; has(g, STREAMING) && !one_device && i < FIRST_CACHE; i++) {
        p->stored_places[i] = one_in(g, 2) ? ON_CPU : IN_PINNED;
    }
    // No graph is held that reads these in host memory, or leaves an output there.
    for (int i = FIRST_CACHE; i < N_STORED; i++) {
        if (mostly(g, WINDOW)) p->stored_places[i] = below(g, p->n_devices);
    }
}

static enum operation draw_operation(struct generator *g) {
    static const enum operation plain[] = {OP_SCALE,   OP_SCALE,  OP_ADD,           OP_ADD,       OP_ADD,   OP_REPEAT,
                                           OP_REPEAT,  OP_CONT,   OP_SLICE,         OP_SLICE,     OP_WEIGH, OP_WEIGH,
                                           OP_PROJECT, OP_ATTEND, OP_ADD_OWN_INPUT, OP_READ_CACHE};
    bool shares_caches = g->program.n_clients > 1;
    if ((has(g, CACHES) || shares_caches) && one_in(g, 7)) return OP_WRITE_CACHE;
    if (sometimes(g, IN_PLACE, 8)) return OP_COPY_INTO + below(g, 3);
    if (sometimes(g, STREAMING, 8)) return OP_PROJECT;
    if (sometimes(g, UNSELECTED, 8)) return OP_UNSELECTED;
    if (sometimes(g, BORROW, 6)) return OP_ADD_BORROWED;
    return plain[below(g, COUNT(plain))];
}

// Favours nodes that nothing has read, since only a node with a reader gives its memory back.
static int draw_operand(struct generator *g, int n, bool *is_read) {
    int operand = below(g, n);
    for (int tries = below(g, 2) * 8 + 1; tries > 0 && is_read[operand]; tries--) operand = below(g, n);
    is_read[operand] = true;
    return operand;
}

static void draw_recipe(struct generator *g, struct recipe *recipe) {
    bool is_read[MAX_RECIPE_NODES] = {0};
    int n_inputs = 1 + below(g, 3);
    recipe->n_nodes = n_inputs + 1 + below(g, one_in(g, 2) ? 8 : MAX_RECIPE_NODES - n_inputs);
    for (int i = 0; i < recipe->n_nodes; i++) {
        struct recipe_node *node = &recipe->nodes[i];
        bool is_last = i == recipe->n_nodes - 1;
        node->operation = i < n_inputs ? OP_INPUT : is_last ? OP_ADD : draw_operation(g);
        node->detail = below(g, 1 << 16);
        node->place = sometimes(g, ASSIGN, 3) ? any_place(g) : NOWHERE;
        node->output = is_last || one_in(g, has(g, WINDOW) ? 24 : 8);
        if (node->operation == OP_INPUT && mostly(g, WINDOW)) node->place = NOWHERE;
        else if (node->output && mostly(g, WINDOW)) node->place = 0;
        node->plain = sometimes(g, PLAIN_LEAVES, has(g, WINDOW) ? 8 : 2);
        if (node->operation == OP_INPUT || node->operation == OP_READ_CACHE) continue;
        node->a = one_in(g, 2) ? i - 1 : draw_operand(g, i, is_read);
        is_read[node->a] = true;
        bool binary =
            node->operation == OP_ADD || node->operation == OP_COPY_INTO || node->operation == OP_ADD_IN_PLACE;
        if (binary) node->b = draw_operand(g, i, is_read);
    }
}

// Stock gives a graph the layout of the last one if it has as many tensors, as a variant often has.
static void draw_variant(struct generator *g, struct recipe *recipe) {
    *recipe = g->program.recipes[0];
    for (int changes = 1 + below(g, 2); changes > 0; changes--) {
        int at = below(g, recipe->n_nodes);
        struct recipe_node *node = &recipe->nodes[at];
        if (one_in(g, 4)) node->output |= one_in(g, 2), node->detail = below(g, 1 << 16);
        else if (node->operation == OP_INPUT) continue;
        else if (one_in(g, 2)) node->operation = draw_operation(g);
        else *(one_in(g, 2) ? &node->a : &node->b) = below(g, at);
    }
}

static struct step *add(struct generator *g, enum step_kind kind, int target, int how) {
    static struct step overflow;
    struct step *step = g->program.n_steps < MAX_STEPS ? &g->program.steps[g->program.n_steps++] : &overflow;
    *step = (struct step){.kind = kind, .client = g->client, .target = target, .how = how, .detail = below(g, 1 << 20)};
    return step;
}

static enum access draw_access(struct generator *g) { return sometimes(g, ASYNC, 2) ? QUEUED : below(g, 2); }
static void add_wait(struct generator *g) { add(g, WAIT, 0, has(g, EVENTS) ? BY_EVENT : BY_SYNCHRONIZE); }
static const struct recipe *recipe_of(const struct generator *g) {
    return &g->program.recipes[g->shapes[g->client].recipe];
}

#define OPERATIONS(operation) (1u << (operation))

// A node of the client's graph, with one of the operations if a few tries find one.
static int draw_node(struct generator *g, unsigned operations) {
    const struct recipe *recipe = recipe_of(g);
    int node = 0;
    for (int tries = 0; tries < 40; tries++) {
        node = below(g, recipe->n_nodes);
        if (operations & OPERATIONS(recipe->nodes[node].operation)) break;
    }
    return node;
}

static void add_build(struct generator *g, struct shape shape) {
    if (g->shapes[g->client].tokens && !has(g, REBUILD)) add_wait(g);
    add(g, BUILD, 0, 0)->shape = g->shapes[g->client] = shape;
}

static struct shape draw_shape(struct generator *g) {
    struct shape shape = g->shapes[g->client];
    if (!shape.tokens || one_in(g, 3)) shape.recipe = below(g, N_RECIPES);
    shape.tokens = 1 + below(g, MAX_TOKENS);
    shape.context = NARROW << below(g, 3);
    shape.has_inputs = !sometimes(g, IMPLICIT_ALLOC, 3);
    return shape;
}

static void add_reservations(struct generator *g) {
    if (sometimes(g, SPLIT, 2)) add_build(g, draw_shape(g)), add(g, SPLIT_GRAPH, 0, 0);
    if (sometimes(g, MEASURE, 2)) {
        add_build(g, draw_shape(g)), add(g, MEASURE_GRAPH, 0, 0);
        // Stock is left with a layout and no buffers, which only a reservation mends.
        add_build(g, g->shapes[g->client]), add(g, RESERVE_GRAPH, 0, 0);
    }
    for (int n = has(g, RESERVE) ? below(g, 4) : 0; n > 0; n--) {
        struct shape shape = draw_shape(g);
        if (one_in(g, 3)) shape.tokens = MAX_TOKENS, shape.context = CACHE_ROWS;
        add_build(g, shape), add(g, RESERVE_GRAPH, 0, 0);
    }
}

// Returns whether the inputs may be left as they are.
static bool add_new_graph(struct generator *g) {
    struct shape last = g->shapes[g->client];
    if (last.tokens && sometimes(g, ALLOCATE_AGAIN, 2)) {
        if (!has(g, REBUILD)) add_wait(g);
        add(g, REALLOCATE, 0, 0);
        return sometimes(g, CARRIED_INPUTS, 2);
    }
    if (last.tokens && sometimes(g, RENEW, 3)) {
        if (!has(g, WINDOW)) add_wait(g);
        add(g, RENEW_CLIENT, 0, 0), last.tokens = 0;
    }
    bool repeats = last.tokens && one_in(g, has(g, CARRIED_INPUTS) ? 2 : 4);
    int n_steps = g->program.n_steps;
    if (!repeats && (!last.tokens || one_in(g, 3))) add_reservations(g);
    bool as_reserved = g->program.n_steps > n_steps && one_in(g, 2);
    add_build(g, repeats || as_reserved ? g->shapes[g->client] : draw_shape(g));
    if (!repeats && sometimes(g, SAME_OBJECT, 2)) add(g, RESERVE_GRAPH, 0, 0), add(g, ALLOCATE, 0, 0);
    else if (g->shapes[g->client].has_inputs) add(g, ALLOCATE, 0, 0);
    return repeats && has(g, CARRIED_INPUTS);
}

static void add_edits(struct generator *g) {
    unsigned movable = OPERATIONS(OP_SLICE) | OPERATIONS(OP_READ_CACHE) | OPERATIONS(OP_ATTEND) |
                       OPERATIONS(OP_WRITE_CACHE) | OPERATIONS(OP_COPY_INTO);
    for (int n = has(g, MOVED_VIEWS) ? below(g, 3) : 0; n > 0; n--) add(g, MOVE_VIEW, draw_node(g, movable), 0);
    if (sometimes(g, OP_PARAMS, 2)) add(g, EDIT_PARAMS, draw_node(g, OPERATIONS(OP_SCALE)), 0);
    // Not a cache: its views would have to follow.
    int repointed = one_in(g, 2) ? FIRST_OWN_INPUT + below(g, 2) : below(g, FIRST_CACHE);
    if (sometimes(g, REPOINT, 2)) add(g, REPOINT_STORED, repointed, 0);
    int written = below(g, N_STORED);
    if (sometimes(g, STORED_ACCESS, 2)) add(g, WRITE_STORED, written, draw_access(g));
    int cache = FIRST_CACHE + below(g, 2);
    if (sometimes(g, STORED_COPIES, 3)) add(g, COPY_CACHE, cache, draw_access(g));
    if (sometimes(g, STORED_COPIES, 8)) add(g, CLEAR_CACHE, cache, BLOCKING);
}

static void add_watch(struct generator *g, enum behaviour behaviour, enum action first, enum action last) {
    if (!sometimes(g, behaviour, has(g, WINDOW) ? 10 : 2)) return;
    int node = draw_node(g, ~OPERATIONS(OP_INPUT));
    struct step *step = add(g, WATCH, node, below(g, 2));
    step->action = first + below(g, last - first + 1);
}

static void add_read(struct generator *g, int node) {
    add(g, READ_NODE, node, has(g, ASYNC) && mostly(g, WINDOW) ? QUEUED : draw_access(g));
}

static void add_reads(struct generator *g) {
    const struct recipe *recipe = recipe_of(g);
    for (int i = 0; i < recipe->n_nodes; i++) {
        if (recipe->nodes[i].output && (i == recipe->n_nodes - 1 || one_in(g, 2))) add_read(g, i);
    }
    if (sometimes(g, READ_INPUTS, 2)) add_read(g, draw_node(g, OPERATIONS(OP_INPUT)));
    if (sometimes(g, READ_INTERMEDIATES, 2)) add_read(g, draw_node(g, ~OPERATIONS(OP_INPUT)));
}

static void add_round(struct generator *g) {
    bool is_new = !g->shapes[g->client].tokens || one_in(g, 3);
    bool keeps_inputs = is_new ? add_new_graph(g) : has(g, INPUT_ONCE) && !one_in(g, 4);
    if (!is_new && !has(g, OVERLAP)) add_wait(g);
    add_edits(g);
    int inputs = !keeps_inputs ? ~0 : one_in(g, 2) ? 0 : below(g, 8);
    if (inputs) add(g, WRITE_INPUTS, inputs, draw_access(g));
    if (!is_new && sometimes(g, LATE_READS, 2)) add_reads(g);
    add_watch(g, CALLBACK_READS, READ_IT, READ_INPUT);
    add_watch(g, CALLBACK_WRITES, WRITE_IT, WRITE_CACHE);
    add_watch(g, CALLBACK_STOPS, STOP_EXPECTING_NO_MORE, STOP_EXPECTING_THE_REST);
    add(g, COMPUTE, 0, sometimes(g, DIRECT, 2) ? STRAIGHT_TO_BACKEND : one_in(g, 6) ? SUBMIT_AND_WAIT : SUBMIT);
    if (!one_in(g, 4)) add_reads(g);
    if (sometimes(g, WINDOW, 8)) add_wait(g);
    int cache = FIRST_CACHE + below(g, 2);
    if (one_in(g, 8)) add(g, READ_STORED, cache, draw_access(g));
}

struct program generate(int seed, behaviour_set allowed, behaviour_set forced) {
    struct generator g = {.random = (uint64_t)seed * 0x9e3779b97f4a7c15u, .program.drawn = forced};
    // Common ones are what most engines do, or only widen another. Rare ones displace others, or are slow.
    behaviour_set common = ONLY(OVERLAP) | ONLY(REBUILD) | ONLY(RESERVE) | ONLY(CACHES) | ONLY(ASSIGN) | ONLY(ASYNC) |
                           ONLY(HOST_READERS) | ONLY(DEAD_TENSORS) | ONLY(INPUT_ONCE) | ONLY(TIGHT_PACKING);
    behaviour_set rare = ONLY(DIRECT) | ONLY(GALLOCR) | ONLY(GALLOCR_N) | ONLY(STREAMING);
    for (int i = 0; DRAWN_BEHAVIOURS & ONLY(i); i++) {
        if (one_in(&g, common & ONLY(i) ? 2 : rare & ONLY(i) ? 12 : 6)) g.program.drawn |= allowed & ONLY(i);
    }
    if (has(&g, WINDOW)) g.program.drawn |= allowed & (ONLY(OVERLAP) | ONLY(REBUILD) | ONLY(CACHES) | ONLY(ASYNC));
    // A tight layout spares no result that is no output, whether of this compute or of an earlier one.
    if (has(&g, STOCK_PACKING) || has(&g, READ_INTERMEDIATES) || has(&g, CALLBACK_STOPS)) {
        g.program.drawn &= ~ONLY(TIGHT_PACKING);
    }
    draw_setup(&g);
    for (int i = 0; i < N_RECIPES; i++) draw_recipe(&g, &g.program.recipes[i]);
    for (int i = 1; i < N_RECIPES && has(&g, VARIANTS); i++) draw_variant(&g, &g.program.recipes[i]);
    for (int rounds = 3 + below(&g, 10); rounds > 0 && g.program.n_steps < MAX_STEPS - 24; rounds--) {
        g.client = below(&g, g.program.n_clients);
        add_round(&g);
    }
    for (int i = 0; i < 2; i++) add(&g, READ_STORED, FIRST_CACHE + i, BLOCKING);
    return g.program;
}
