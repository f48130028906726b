// Observes how much memory the library takes.
#include "engine.h"

// Stock has none of these.
#pragma weak ferry_sched_get_ring_size
#pragma weak ferry_sched_get_stream_size
#pragma weak ferry_sched_get_window_size

void observe_size(int index, const char *what, const char *owner, size_t bytes) {
    struct observation *seen = observation(index);
    *seen = (struct observation){.kind = SIZE, .usable = !engine.sizes_spoilt, .amount = bytes};
    snprintf(seen->what, sizeof seen->what, "%s %s", what, owner);
}

static size_t ring_bytes(void) {
    size_t bytes = 0;
    for (const struct client *client = engine.clients; client < engine.clients + MAX_CLIENTS; client++) {
        if (client->sched && ferry_sched_get_ring_size) bytes += ferry_sched_get_ring_size(client->sched);
    }
    return bytes;
}

// The CPU comes after the devices.
static size_t bytes_on(int backend, size_t (*size_of)(ggml_backend_sched_t, ggml_backend_t)) {
    size_t bytes = 0;
    for (const struct client *client = engine.clients; client < engine.clients + MAX_CLIENTS; client++) {
        if (client->sched && size_of) bytes += size_of(client->sched, client->backends[backend]);
    }
    return bytes;
}

static size_t stream_bytes(int device) { return bytes_on(device, ferry_sched_get_stream_size); }
static size_t window_bytes(int backend) { return bytes_on(backend, ferry_sched_get_window_size); }

static size_t less(size_t bytes, size_t optional) { return bytes > optional ? bytes - optional : 0; }

static void observe_live_bytes(void) {
    size_t host = mock_stats(rig.cpu)->live_bytes;
    for (int i = 0; i < rig.n_devices; i++) {
        const struct mock_stats *stats = mock_stats(rig.devices[i]);
        if (stream_bytes(i)) performed(STREAMING);
        host += stats->live_pinned_bytes;
        if (stats->live_bytes > engine.record->peaks[i]) engine.record->peaks[i] = stats->live_bytes;
        size_t optional = stream_bytes(i) + window_bytes(i);
        observe_size(FIRST_LIVE_SIZE + i, "live bytes of", "a device", less(stats->live_bytes, optional));
    }
    // No call gives the size of the staging ring.
    if (is_drawn(STAGING)) return;
    size_t optional = ring_bytes() + window_bytes(rig.n_devices);
    // A device that computes in the CPU's buffer is the first to use it, and so reports the window's share.
    for (int i = 0; i < rig.n_devices && is_drawn(HOST_DEVICE); i++) optional += window_bytes(i);
    observe_size(HOST_SIZE, "live bytes of", "the host", less(host, optional));
}

void observe_sizes(const struct client *client) {
    if (engine.run->is_reference) return;
    int n = client->sched ? client->n_backends : client->options.kind == ALLOCATOR ? 1 : 2;
    for (int i = 0; i < n; i++) {
        size_t bytes = client->sched ? ggml_backend_sched_get_buffer_size(client->sched, client->backends[i])
                                     : ggml_gallocr_get_buffer_size(client->gallocr, i);
        const char *owner = !client->sched ? "an allocator" : i < rig.n_devices ? "a device" : "the CPU";
        observe_size(FIRST_BUFFER_SIZE + i, "buffer of", owner, bytes);
    }
    observe_live_bytes();
}
