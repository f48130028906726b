// Sets up a program's devices, stored tensors and clients, and takes its steps in turn.
#include "engine.h"

#include <stdlib.h>
#include <string.h>

struct engine engine;

ggml_backend_t backend_at(const struct client *client, int place) {
    return client->backends[place < rig.n_devices ? place : rig.n_devices];
}

static ggml_backend_buffer_type_t type_at(int place) {
    if (place < rig.n_devices && !engine.program->devices[place].uses_cpu_buffer) return memory_of(rig.devices[place]);
    bool pinned = place == IN_PINNED && rig.n_devices > 0;
    ggml_backend_buffer_type_t type = pinned ? ggml_backend_dev_host_buffer_type(rig.devices[0]->device) : NULL;
    return type ? type : memory_of(rig.cpu);
}

static void add_devices(void) {
    for (int i = 0; i < engine.program->n_devices; i++) {
        const struct device_options *device = &engine.program->devices[i];
        struct mock_options options = device->mock;
        options.registry = device->registry;
        options.eager = engine.run->eager_mask >> i & 1;
        options.capacity = engine.run->capacities[i];
        options.seems_full = engine.run->is_short;
        add_device(options);
        if (options.max_buffer) performed(CHUNKS);
        if (options.optimizes) performed(REORDERING);
        if (options.reads_host || options.reads_pinned) performed(device->uses_cpu_buffer ? HOST_DEVICE : HOST_READERS);
        if (options.keeps_tensors || !strcmp(device->registry, "Vulkan")) performed(KEPT_POINTERS);
    }
    engine.record->performed |= engine.program->drawn & (ONLY(FULL_DEVICE) | ONLY(STAGING));
}

size_t stored_stride(const tensor *stored_tensor) { return GGML_PAD(ggml_nbytes(stored_tensor), MOCK_ALIGNMENT); }

// Its buffer holds it twice, so that it can be repointed.
static tensor *new_stored(struct ggml_context *ctx, int index) {
    static const struct {
        const char *name;
        int rows;
    } kinds[] = {{"vector", 1}, {"matrix", 2 * NARROW}, {"cache", CACHE_ROWS}, {"own", 1}};
    bool is_large = is_drawn(STREAMING) && index / 2 == FIRST_MATRIX / 2;
    tensor *t =
        ggml_new_tensor_2d(ctx, GGML_TYPE_F32, is_large ? WIDE : NARROW, is_large ? WIDE : kinds[index / 2].rows);
    ggml_format_name(t, "%s%d", kinds[index / 2].name, index % 2);
    ggml_backend_buffer_type_t type = type_at(engine.program->stored_places[index]);
    ggml_backend_buffer_t buffer = owned_buffer(ggml_backend_buft_alloc_buffer(type, 2 * stored_stride(t)));
    char *second_half = (char *)ggml_backend_buffer_get_base(buffer) + stored_stride(t);
    CHECK_EQ(ggml_backend_tensor_alloc(buffer, t, second_half), GGML_STATUS_SUCCESS);
    if (index < FIRST_CACHE) as_weight(t);
    write_tensor(NULL, t, BLOCKING, -1 - index);
    t->data = ggml_backend_buffer_get_base(buffer);
    write_tensor(NULL, t, BLOCKING, -1 - index - N_STORED);
    if (index < FIRST_CACHE && is_drawn(PARAMETERS)) performed(PARAMETERS), ggml_set_param(t);
    if (index == FIRST_OWN_INPUT) ggml_set_input(t);
    return t;
}

void open_client(struct client *client) {
    if (engine.run->is_reference) return;
    const struct client_options *options = &client->options;
    ggml_backend_buffer_type_t host = type_at(options->pinned_inputs ? IN_PINNED : ON_CPU);
    ggml_backend_buffer_type_t types[MAX_DEVICES + 1];
    for (int i = 0; i < client->n_backends; i++) {
        types[i] = i == rig.n_devices || engine.program->devices[i].uses_cpu_buffer ? host : type_at(i);
    }
    if (options->kind == ALLOCATOR) {
        client->gallocr = ggml_gallocr_new(types[0]);
        performed(GALLOCR);
    } else if (options->kind == ALLOCATOR_OF_TWO) {
        types[1] = ggml_backend_supports_buft(client->backends[0], host) ? host : types[0];
        client->gallocr = ggml_gallocr_new_n(types, 2);
        performed(GALLOCR_N);
    } else {
        client->sched = ggml_backend_sched_new(client->backends, types, client->n_backends, GRAPH_SIZE,
                                               options->parallel, options->op_offload);
        if (options->parallel) performed(PARALLEL);
    }
}

void close_client(struct client *client) {
    ggml_backend_sched_free(client->sched);
    ggml_gallocr_free(client->gallocr);
}

static struct ggml_context *new_context(void) {
    size_t bytes = MAX_TENSORS * ggml_tensor_overhead() + ggml_graph_overhead_custom(GRAPH_SIZE, false);
    return ggml_init((struct ggml_init_params){bytes, NULL, /*no_alloc=*/true});
}

static void add_client(struct client *client, struct client_options options) {
    client->options = options;
    client->ctx = new_context();
    client->n_backends = rig.n_devices + 1;
    for (int i = 0; i < client->n_backends; i++) {
        ggml_backend_t shared = i < rig.n_devices ? rig.devices[i] : rig.cpu;
        client->backends[i] = options.own_backends ? ggml_backend_dev_init(shared->device, NULL) : shared;
    }
    if (client != engine.clients) performed(options.own_backends ? OWN_BACKENDS : SHARED_BACKENDS);
    open_client(client);
}

void run_program(const struct run *run, struct record *record) {
    const struct program *program = &run->program;
    engine.run = run, engine.program = program, engine.record = record;
    setenv("FERRY_TIGHT_PACKING", is_drawn(STOCK_PACKING) ? "off" : is_drawn(TIGHT_PACKING) ? "on" : "auto", 1);
    setenv("FERRY_STAGING", is_drawn(STAGING) ? "on" : "off", 1);
    setenv("FERRY_WINDOW", is_drawn(WINDOW) ? "on" : "off", 1);
    if (run->is_short) setenv("FERRY_RAM", "1M", 1);
    record->performed |= program->drawn & (ONLY(STOCK_PACKING) | ONLY(TIGHT_PACKING));
    rig_open();
    if (!run->is_reference) add_devices();
    struct ggml_context *ctx = new_context();
    for (int i = 0; i < N_STORED; i++) engine.stored[i] = new_stored(ctx, i);
    for (int i = 0; i < program->n_clients; i++) add_client(&engine.clients[i], program->clients[i]);
    list_setup();

    for (int i = 0; i < program->n_steps; i++) {
        record->last_step = i;
        if (!program->steps[i].dropped && program->steps[i].client < program->n_clients) take_step(&program->steps[i]);
    }

    wait_for_all();
    if (logged(GGML_LOG_LEVEL_INFO, "graphs run together")) performed(WINDOW);
    // The reference keeps every graph's memory to the end, as another graph may point into it.
    if (run->is_reference) return;
    for (struct client *client = engine.clients; client < engine.clients + program->n_clients; client++) {
        close_client(client);
        for (int i = 0; client->options.own_backends && i < client->n_backends; i++) {
            ggml_backend_free(client->backends[i]);
        }
    }
    rig_close();
}
