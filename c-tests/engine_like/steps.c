// Carries out one step of a program. A step that does not apply in the client's state does nothing.
#include "engine.h"
#include "ggml-impl.h"

#include <string.h>

static void expect_success(bool succeeded, const char *call) {
    if (!succeeded) FAIL("%s fails", call);
}

// The second client's graph may point into the first's.
static void drop_graph(struct client *client) {
    client->state = NO_GRAPH, client->computed = false, client->n_watches = 0;
    if (client == engine.clients && engine.clients[1].borrows) drop_graph(&engine.clients[1]);
}

static bool same_shape(struct shape a, struct shape b) {
    return a.recipe == b.recipe && a.tokens == b.tokens && a.context == b.context && a.has_inputs == b.has_inputs;
}

static void build(struct client *client, struct shape shape) {
    client->carries = client->state == ALLOCATED && same_shape(client->shape, shape);
    for (int i = 0; engine.run->is_reference && client->carries && i < MAX_RECIPE_NODES; i++) {
        const struct value *value = &client->values[i];
        if (value->is_input) memcpy(client->carried[i], value->t->data, ggml_nbytes(value->t));
    }
    if (client->in_flight) performed(REBUILD);
    list("client %td: reset, and build over the last graph", client - engine.clients);
    bool borrowed = client->borrows;
    drop_graph(client);
    if (client->sched) ggml_backend_sched_reset(client->sched);
    build_graph(client, shape);
    // With a borrowed result it is another graph, in which no input keeps its value.
    client->carries &= client->borrows == borrowed;
    client->state = BUILT;
}

static bool reserve_allocator(struct client *client) {
    if (client->options.kind == ALLOCATOR) return ggml_gallocr_reserve(client->gallocr, client->g);
    int buffers[GRAPH_SIZE];
    for (int i = 0; i < GRAPH_SIZE; i++) buffers[i] = i % 3 == 0;
    return ggml_gallocr_reserve_n(client->gallocr, client->g, buffers + 1, buffers);
}

static void measure(struct client *client) {
    size_t sizes[MAX_DEVICES + 1];
    ggml_backend_sched_reserve_size(client->sched, client->g, sizes);
    note_spoilt_writes(client);
    for (int i = 0; i < client->n_backends; i++) {
        observe_size(FIRST_BUFFER_SIZE + i, "measure of", i < rig.n_devices ? "a device" : "the CPU", sizes[i]);
    }
}

static void plan_ahead(struct client *client, enum step_kind kind) {
    bool reserves = kind == RESERVE_GRAPH;
    if (client->state != BUILT || (!reserves && client->options.kind >= ALLOCATOR)) return;
    client->state = reserves ? RESERVED : NO_GRAPH;
    client->carries = false;
    if (engine.run->is_reference) return;
    performed(reserves ? RESERVE : kind == MEASURE_GRAPH ? MEASURE : SPLIT);
    // Stock forgets assignments when it measures, and when compute allocates. Ferry keeps them.
    if (kind != MEASURE_GRAPH) assign_nodes(client);
    list("%s", reserves ? "reserve" : kind == MEASURE_GRAPH ? "reserve_size" : "split_graph");
    if (!client->sched) finish_transfers_outside(NULL);
    if (reserves)
        expect_success(client->sched ? ggml_backend_sched_reserve(client->sched, client->g) : reserve_allocator(client),
                       "reserve");
    else if (kind == MEASURE_GRAPH) measure(client);
    else ggml_backend_sched_split_graph(client->sched, client->g);
    note_spoilt_writes(client);
    list_graph(client);
    // Measuring makes stock free the buffers that are too small, until the next reservation.
    if (kind != MEASURE_GRAPH) observe_sizes(client);
}

static void allocate_reference(struct client *client) {
    ggml_backend_alloc_ctx_tensors(client->ctx, rig.cpu);
    // That leaves a graph of views alone as it was.
    for (int i = 0; i < client->n_parts; i++) {
        if (!client->parts[i].t->buffer) ggml_backend_view_init(client->parts[i].t);
    }
    for (int i = 0; client->carries && i < MAX_RECIPE_NODES; i++) {
        const struct value *value = &client->values[i];
        if (value->is_input) memcpy(value->t->data, client->carried[i], ggml_nbytes(value->t));
    }
}

static void allocate(struct client *client) {
    client->state = ALLOCATED;
    if (engine.run->is_reference) return allocate_reference(client);
    note_rewritten_sources(client);
    assign_nodes(client);
    list("alloc_graph");
    if (client->sched) {
        expect_success(ggml_backend_sched_alloc_graph(client->sched, client->g), "sched_alloc_graph");
    } else {
        finish_transfers_outside(NULL);
        // An allocator of several buffers cannot reserve by itself.
        bool allocated = ggml_gallocr_alloc_graph(client->gallocr, client->g);
        if (!allocated && client->options.kind == ALLOCATOR_OF_TWO && reserve_allocator(client)) {
            allocated = ggml_gallocr_alloc_graph(client->gallocr, client->g);
        }
        expect_success(allocated, "gallocr_alloc_graph");
    }
    note_spoilt_writes(client);
    note_stale_layout(client);
    note_reassignment(client);
    list_graph(client);
    observe_sizes(client);
}

// Either with the addresses that the tensors have, or as a graph that is fresh but for its memory.
static void allocate_again(struct client *client, bool clears) {
    performed(ALLOCATE_AGAIN);
    // Stock keeps addresses that were for the order and the backends before.
    engine.values_spoilt |= !clears && is_drawn(REORDERING);
    engine.sizes_spoilt |= !clears && is_drawn(REORDERING);
    list("client %td: reset%s", client - engine.clients,
         clears ? ", and restore each source and clear each address" : "");
    drop_graph(client);
    client->carries = true;
    for (int i = 0; i < MAX_RECIPE_NODES; i++) client->values[i].freshness = UNWRITTEN;
    client->state = ALLOCATED;
    if (engine.run->is_reference) return;
    struct part *const end = client->parts + client->n_parts;
    for (struct part *part = client->parts; client->sched && part < end; part++) {
        part->backend = clears ? NULL : ggml_backend_sched_get_tensor_backend(client->sched, part->t);
    }
    if (client->sched) ggml_backend_sched_reset(client->sched);
    for (const struct part *part = client->parts; clears && part < end; part++) {
        part->t->data = NULL, part->t->buffer = NULL;
        memcpy(part->t->src, part->sources, sizeof part->sources);
    }
    allocate(client);
}

static void write_inputs(struct client *client, const struct step *step) {
    for (int i = 0; i < MAX_RECIPE_NODES; i++) {
        struct value *value = &client->values[i];
        if (!value->is_input || !(step->target >> i & 1)) continue;
        if (client->in_flight && client->computed) performed(OVERLAP);
        write_tensor(client, value->t, step->how, step->detail * MAX_RECIPE_NODES + i);
        value->freshness = WRITTEN;
        client->written_since_compute = true;
    }
}

static void consume_inputs(struct client *client) {
    for (struct value *value = client->values; value < client->values + MAX_RECIPE_NODES; value++) {
        if (!value->is_input) continue;
        if (value->freshness != WRITTEN) performed(value->freshness == CONSUMED ? INPUT_ONCE : CARRIED_INPUTS);
        value->freshness = CONSUMED;
    }
    if (client->in_flight && client->computed) performed(OVERLAP);
    client->computed = true, client->written_since_compute = false;
}

// A graph that goes straight to a backend is the engine's to order.
static void compute_on_backend(struct client *client) {
    if (client->sched) performed(DIRECT);
    // On one device, the backend's queue orders it after a scheduler's graphs.
    if (is_drawn(WINDOW) && !is_drawn(OWN_BACKENDS) && client->sched) finish_transfers_outside(NULL);
    else wait_for_all();
    list("client %td: compute straight on DEV0", client - engine.clients);
    CHECK_EQ(ggml_backend_graph_compute(client->backends[0], client->g), GGML_STATUS_SUCCESS);
}

static void compute_on_scheduler(struct client *client, enum route route) {
    finish_transfers_outside(client);
    install_callbacks(client);
    list("client %td: graph_compute%s", client - engine.clients, route == SUBMIT ? "_async" : "");
    enum ggml_status status = route == SUBMIT ? ggml_backend_sched_graph_compute_async(client->sched, client->g)
                                              : ggml_backend_sched_graph_compute(client->sched, client->g);
    expect_success(status == GGML_STATUS_SUCCESS, "compute");
    client->in_flight = route == SUBMIT;
}

static void compute_graph(struct client *client, enum route route) {
    enum client_kind kind = client->options.kind;
    bool straight = kind >= ALLOCATOR || (kind == SCHEDULER_ON_ONE_DEVICE && route == STRAIGHT_TO_BACKEND);
    bool allocates = client->state == BUILT && !straight && !client->shape.has_inputs;
    if (client->state != ALLOCATED && !allocates) return;
    if (straight) client->n_watches = 0;
    if (allocates) {
        performed(IMPLICIT_ALLOC);
        client->state = ALLOCATED;
        if (engine.run->is_reference) allocate_reference(client);
    }
    consume_inputs(client);
    client->has_stopped = false, client->n_computes++;
    if (engine.run->is_reference) compute_reference(client);
    else if (straight) compute_on_backend(client);
    else compute_on_scheduler(client, route);
    if (allocates) note_spoilt_writes(client), note_stale_layout(client), list_graph(client);
    observe_sizes(client);
}

static void read_node(struct client *client, const struct step *step) {
    const struct value *value = &client->values[step->target];
    if (!value->t || !client->computed) return;
    bool is_input = value->t->op == GGML_OP_NONE;
    if (!value->is_output) {
        if (is_input ? !is_drawn(READ_INPUTS) : !reads_intermediates()) return;
        performed(is_input ? READ_INPUTS : READ_INTERMEDIATES);
    }
    if (client->written_since_compute) performed(LATE_READS);
    if (step->how == RAW) wait_for_all();
    observation(0)->is_exempt = is_under_a_copy(client, NULL, value->t);
    read_tensor(client, value->t, step->how, 0, value->is_output ? "output" : is_input ? "input" : "intermediate");
}

static void edit_graph(struct client *client, const struct step *step) {
    struct value *value = &client->values[step->target];
    if (step->kind == MOVE_VIEW && value->positions > 1) {
        performed(MOVED_VIEWS);
        move_view(client, value, (value->position + 1 + step->detail % (value->positions - 1)) % value->positions);
    } else if (step->kind == EDIT_PARAMS && value->t && value->t->op == GGML_OP_SCALE) {
        performed(OP_PARAMS);
        list("set the factor of %s to %g", value->t->name, factor_of(step->detail));
        ggml_set_op_params_f32(value->t, 0, factor_of(step->detail));
    }
}

static void use_stored(struct client *client, const struct step *step) {
    tensor *t = engine.stored[step->target];
    if (step->kind == REPOINT_STORED) {
        performed(REPOINT);
        list("point %s at the other half of its buffer", t->name);
        char *base = ggml_backend_buffer_get_base(t->buffer);
        t->data = t->data == base ? base + stored_stride(t) : base;
        return;
    }
    if (step->kind == COPY_CACHE || step->kind == CLEAR_CACHE) {
        performed(STORED_COPIES);
        if (step->kind == CLEAR_CACHE) return clear_buffer_of(t, step->detail);
        return copy_tensor(client, engine.stored[step->target ^ 1], t, step->how);
    }
    if (step->how == RAW && (step->kind == READ_STORED || step->target < FIRST_OWN_INPUT)) wait_for_all();
    if (step->kind == READ_STORED) return read_tensor(client, t, step->how, 0, "cache");
    performed(STORED_ACCESS);
    write_tensor(client, t, step->how, step->detail);
}

static void renew(struct client *client, bool backends_too) {
    performed(RENEW);
    finish_transfers_outside(NULL);
    list("client %td: free, and make anew", client - engine.clients);
    drop_graph(client);
    ggml_backend_dev_t devices[MAX_DEVICES + 1];
    for (int i = 0; backends_too && i < client->n_backends; i++) {
        list("free %s first", ggml_backend_name(client->backends[i]));
        devices[i] = client->backends[i]->device;
        ggml_backend_free(client->backends[i]);
    }
    close_client(client);
    client->g = NULL;
    for (int i = 0; backends_too && i < client->n_backends; i++) {
        client->backends[i] = ggml_backend_dev_init(devices[i], NULL);
    }
    open_client(client);
}

void take_step(const struct step *step) {
    struct client *client = &engine.clients[step->client];
    switch (step->kind) {
    case BUILD: return build(client, step->shape);
    case RESERVE_GRAPH:
    case MEASURE_GRAPH:
    case SPLIT_GRAPH: return plan_ahead(client, step->kind);
    case ALLOCATE:
        if (client->state == RESERVED) performed(SAME_OBJECT);
        if (client->state == BUILT || client->state == RESERVED) allocate(client);
        return;
    case COMPUTE: return compute_graph(client, step->how);
    case WRITE_STORED:
    case READ_STORED:
    case COPY_CACHE:
    case CLEAR_CACHE:
    case REPOINT_STORED: return use_stored(client, step);
    case WAIT: return wait_for_client(client, step->how);
    case RENEW_CLIENT: return renew(client, is_drawn(WINDOW) && client->options.own_backends);
    default: break;
    }
    if (client->state != ALLOCATED) return;
    switch (step->kind) {
    case REALLOCATE: return allocate_again(client, step->detail % 2);
    case WRITE_INPUTS: return write_inputs(client, step);
    case READ_NODE: return read_node(client, step);
    case WATCH:
        if (client->n_watches == MAX_WATCHES) client->n_watches = 0;
        else client->watches[client->n_watches++] = step;
        return;
    default: return edit_graph(client, step);
    }
}
