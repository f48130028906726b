// The engine's reads, writes and waits.
//
// A program relies on the library for all that it can see. It waits by itself only where no library could help: before
// it reads through a pointer, before it writes through one to a weight or a cache, and for transfers that it queued.
#include "engine.h"
#include "random_graph.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static struct transfer {
    struct client *client;
    ggml_backend_t backend;
    float *values;
    int64_t n_values;
    struct observation *observation;  // of a read
    bool writes;
} transfers[1024];
static int n_transfers;

static void observe_values(struct observation *seen, const float *values, int64_t n) {
    seen->usable = !engine.values_spoilt && !seen->is_exempt;
    seen->kind = VALUES, seen->first = values[0], seen->last = values[n - 1];
    for (int64_t i = 0; i < n; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        seen->amount = (seen->amount ^ bits) * 0x100000001b3u + 1;
        seen->usable &= isfinite(values[i]) != 0;
    }
}

static void add_transfer(struct transfer transfer) {
    CHECK(n_transfers < COUNT(transfers));
    transfers[n_transfers++] = transfer;
}

void note_queued_transfer(struct client *client, ggml_backend_t backend) {
    add_transfer((struct transfer){.client = client, .backend = backend});
}

static void retire_transfers(ggml_backend_t backend) {
    int kept = 0;
    for (struct transfer *transfer = transfers; transfer < transfers + n_transfers; transfer++) {
        if (transfer->backend != backend) {
            transfers[kept++] = *transfer;
            continue;
        }
        if (transfer->observation) observe_values(transfer->observation, transfer->values, transfer->n_values);
        // A write that is still queued would now deliver NaN.
        if (transfer->values) memset(transfer->values, 0xff, (size_t)transfer->n_values * sizeof(float));
    }
    n_transfers = kept;
}

static void wait_by_event(ggml_backend_t backend) {
    ggml_backend_event_t event = ggml_backend_event_new(backend->device);
    if (!event) return ggml_backend_synchronize(backend);
    performed(EVENTS);
    ggml_backend_event_record(event, backend);
    ggml_backend_event_synchronize(event);
    ggml_backend_event_free(event);
}

void wait_for_client(struct client *client, enum wait wait) {
    list("%s of client %td", wait == BY_EVENT ? "wait for an event on each backend" : "synchronize the backends",
         client - engine.clients);
    if (wait == BY_SYNCHRONIZE && client->sched) ggml_backend_sched_synchronize(client->sched);
    for (int i = 0; i < client->n_backends; i++) {
        if (wait == BY_EVENT) wait_by_event(client->backends[i]);
        else if (!client->sched) ggml_backend_synchronize(client->backends[i]);
        retire_transfers(client->backends[i]);
    }
    client->in_flight = false;
}

void finish_transfers_outside(const struct client *client) {
    for (int i = n_transfers - 1; i >= 0; i--) {
        if (i >= n_transfers || (client && transfers[i].client->backends[0] == client->backends[0])) continue;
        list("synchronize %s, for a transfer", ggml_backend_name(transfers[i].backend));
        ggml_backend_synchronize(transfers[i].backend);
        retire_transfers(transfers[i].backend);
    }
}

void wait_for_all(void) {
    for (int i = 0; i < engine.program->n_clients; i++) {
        if (engine.clients[i].in_flight) wait_for_client(&engine.clients[i], BY_SYNCHRONIZE);
    }
    finish_transfers_outside(NULL);
}

// The device whose own memory holds the tensor.
static ggml_backend_t owner_of(const struct client *client, const tensor *t) {
    for (int i = 0; client && i < rig.n_devices; i++) {
        if (t->buffer->buft == memory_of(client->backends[i])) return client->backends[i];
    }
    return NULL;
}

static enum access possible_access(const struct client *client, const tensor *t, enum access wanted) {
    return (wanted == RAW && is_on_host(t)) || (wanted == QUEUED && owner_of(client, t)) ? wanted : BLOCKING;
}

// Ferry follows the queues of those backends only that a scheduler uses.
static bool transfers_are_followed(void) {
    for (int i = 0; i < n_transfers; i++) {
        if (!transfers[i].client->sched) return false;
    }
    return n_transfers > 0;
}

// Before an access of the engine's own. Queued ones on the same backends are in order by themselves.
static void order_transfers(const struct client *client, enum access access) {
    if (access == BLOCKING && is_drawn(UNORDERED) && transfers_are_followed()) performed(UNORDERED);
    else finish_transfers_outside(access == QUEUED ? client : NULL);
}

static const char *const access_names[] = {"blocking", "through its pointer", "queued"};

// Between 0.5 and 1.5, and different for each element and each write.
static float *fresh_values(int64_t n, int salt) {
    float *values = malloc((size_t)n * sizeof(float));
    uint64_t random = (uint64_t)salt * 0x9e3779b97f4a7c15u;
    for (int64_t i = 0; i < n; i++) values[i] = 0.5f + (float)pick(&random, 1 << 20) / (1 << 20);
    return values;
}

void write_tensor(struct client *client, tensor *t, enum access access, int salt) {
    size_t size = ggml_nbytes(t);
    int64_t n = (int64_t)(size / sizeof(float));
    float *values = fresh_values(n, salt);
    // A product stays near its operand, so that it does not swamp what is added to it.
    bool is_matrix = t->ne[1] > 1 && t->buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
    for (int64_t i = 0; is_matrix && i < n; i++) values[i] /= (float)t->ne[0];
    access = possible_access(client, t, access);
    // llama.cpp writes its next inputs while the read of its last logits is queued.
    bool host_input = is_on_host(t) && (t->flags & GGML_TENSOR_FLAG_INPUT);
    if (!host_input) order_transfers(client, access);
    if (client) list("write %s, %s: %g ...", t->name, access_names[access], values[0]);

    if (access == QUEUED) {
        performed(ASYNC);
        ggml_backend_tensor_set_async(owner_of(client, t), t, values, 0, size);
        return add_transfer((struct transfer){client, owner_of(client, t), values, n, NULL, true});
    }
    if (access == RAW) memcpy(t->data, values, size);
    else ggml_backend_tensor_set(t, values, 0, size);
    free(values);
}

void copy_tensor(struct client *client, tensor *from, tensor *to, enum access access) {
    // Between two queues, a backend's copy is free to leave earlier and later work unordered.
    ggml_backend_t owner = owner_of(client, from);
    if (access != QUEUED || !owner || owner != owner_of(client, to)) access = BLOCKING;
    order_transfers(client, access);
    list("copy %s to %s, %s", from->name, to->name, access_names[access]);
    if (access == BLOCKING) return ggml_backend_tensor_copy(from, to);
    performed(ASYNC);
    ggml_backend_tensor_copy_async(owner, owner, from, to);
    add_transfer((struct transfer){.client = client, .backend = owner, .writes = true});
}

void clear_buffer_of(tensor *t, int salt) {
    order_transfers(NULL, BLOCKING);
    list("clear the buffer of %s", t->name);
    // Four of either byte make a float near 1.
    ggml_backend_buffer_clear(t->buffer, (uint8_t)(0x3f + salt % 2));
}

static bool is_writing(void) {
    for (int i = 0; i < n_transfers; i++) {
        if (transfers[i].writes) return true;
    }
    return false;
}

void read_tensor(struct client *client, tensor *t, enum access access, int index, const char *what) {
    size_t size = ggml_nbytes(t);
    int64_t n = (int64_t)(size / sizeof(float));
    float *values = memset(malloc(size), 0xff, size);
    struct observation *seen = observation(index);
    snprintf(seen->what, sizeof seen->what, "%s", what);
    access = possible_access(client, t, access);
    if (is_writing()) order_transfers(client, access);

    if (access == QUEUED) {
        performed(ASYNC);
        list("read %s, queued", t->name);
        ggml_backend_tensor_get_async(owner_of(client, t), t, values, 0, size);
        return add_transfer((struct transfer){client, owner_of(client, t), values, n, seen, false});
    }
    if (access == RAW) memcpy(values, t->data, size);
    else ggml_backend_tensor_get(t, values, 0, size);
    list("read %s, %s: %g ... %g", t->name, access_names[access], values[0], values[n - 1]);
    observe_values(seen, values, n);
    free(values);
}
