// The mock's device and registry vtables.
#include "ggml-impl.h"
#include "internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct mock_state mock;

void mock_enter(enum mock_call call) {
    ATOMIC_ADD(mock.calls[call], 1);
    if (mock.on_call) mock.on_call(call);
}

void *mock_zalloc(size_t size) {
    mock.in_own_allocation = true;
    void *memory = calloc(1, size);
    mock.in_own_allocation = false;
    CHECK(memory);
    return memory;
}

struct mock_stats *mock_stats(ggml_backend_t backend) { return &queue_of(backend)->device->stats; }

enum { MAX_REGISTRIES = 8, MAX_MEMBERS = 80 };

static struct registry {
    struct ggml_backend_reg handle;
    const char *name;
    ggml_backend_dev_t members[MAX_MEMBERS];
    size_t n_members;
} registries[MAX_REGISTRIES];

static struct registry *registry_of(ggml_backend_reg_t handle) { return handle->context; }
static const char *registry_name(ggml_backend_reg_t handle) { return registry_of(handle)->name; }
static size_t registry_count(ggml_backend_reg_t handle) { return registry_of(handle)->n_members; }
static ggml_backend_dev_t registry_get(ggml_backend_reg_t handle, size_t i) { return registry_of(handle)->members[i]; }

static void *registry_lookup(ggml_backend_reg_t handle UNUSED, const char *name) {
    return strcmp(name, "mock") ? NULL : &mock;
}

static ggml_backend_reg_t join_registry(const char *name, ggml_backend_dev_t member) {
    struct registry *registry = registries;
    while (registry->name && strcmp(registry->name, name)) CHECK(++registry < registries + MAX_REGISTRIES);
    registry->name = name;
    registry->handle = (struct ggml_backend_reg){
        GGML_BACKEND_API_VERSION, {registry_name, registry_count, registry_get, registry_lookup}, registry};
    CHECK(registry->n_members < MAX_MEMBERS);
    registry->members[registry->n_members++] = member;
    return &registry->handle;
}

static void leave_registry(ggml_backend_dev_t member) {
    struct registry *registry = registry_of(member->reg);
    size_t i = 0;
    while (registry->members[i] != member) i++;
    registry->members[i] = registry->members[--registry->n_members];
}

static const char *name(ggml_backend_dev_t handle) { return device_of(handle)->name; }
static const char *description(ggml_backend_dev_t handle UNUSED) { return "mock device"; }
static ggml_backend_buffer_type_t memory_type(ggml_backend_dev_t handle) { return &device_of(handle)->memory; }
static ggml_backend_buffer_type_t pinned_type(ggml_backend_dev_t handle) { return &device_of(handle)->pinned; }

static void memory(ggml_backend_dev_t handle, size_t *available, size_t *total) {
    const struct device *device = device_of(handle);
    size_t capacity = device->options.capacity;
    *total = capacity ? capacity : MOCK_MEMORY;
    *available = device->options.seems_full ? 0 : *total - (capacity ? device->stats.live_bytes : mock.live_bytes);
}

static enum ggml_backend_dev_type type(ggml_backend_dev_t handle) {
    const struct mock_options *options = &device_of(handle)->options;
    if (options->is_cpu) return GGML_BACKEND_DEVICE_TYPE_CPU;
    bool is_integrated = options->reads_host || options->reads_pinned || options->seems_integrated;
    return is_integrated ? GGML_BACKEND_DEVICE_TYPE_IGPU : GGML_BACKEND_DEVICE_TYPE_GPU;
}

// Leaves device_id and some capabilities alone, as backends older than those fields do.
static void properties(ggml_backend_dev_t handle, struct ggml_backend_dev_props *props) {
    const struct mock_options *options = &device_of(handle)->options;
    props->name = name(handle);
    props->description = description(handle);
    props->type = type(handle);
    memory(handle, &props->memory_free, &props->memory_total);
    props->caps.async = !options->synchronous;
    props->caps.host_buffer = options->pinned;
    props->caps.events = !options->no_events;
}

static ggml_backend_buffer_t wrap_host(ggml_backend_dev_t handle UNUSED, void *data, size_t size,
                                       size_t largest UNUSED) {
    return ggml_backend_cpu_buffer_from_ptr(data, size);
}

static bool supports_op(ggml_backend_dev_t handle, const struct ggml_tensor *node) {
    mock_enter(MOCK_SUPPORTS_OP);
    return ggml_op_is_empty(node->op) || (kernel_exists(node->op) && node->op != device_of(handle)->options.refuses);
}

bool device_accepts(const struct device *device, ggml_backend_buffer_type_t buft) {
    bool pinned = buft->iface.alloc_buffer == device->pinned.iface.alloc_buffer && buft == pinned_type(buft->device);
    return buft == &device->memory || (device->options.reads_pinned && pinned) ||
           (device->options.reads_host && ggml_backend_buft_is_host(buft));
}

static bool supports_buft(ggml_backend_dev_t handle, ggml_backend_buffer_type_t buft) {
    mock_enter(MOCK_SUPPORTS_BUFT);
    return device_accepts(device_of(handle), buft);
}

static bool offload_op(ggml_backend_dev_t handle UNUSED, const struct ggml_tensor *node) {
    mock_enter(MOCK_OFFLOAD_OP);
    return !ggml_op_is_empty(node->op);
}

static ggml_backend_event_t event_new(ggml_backend_dev_t handle) {
    mock_enter(MOCK_EVENT_NEW);
    ggml_backend_event_t event = mock_zalloc(sizeof *event);
    *event = (struct ggml_backend_event){handle, mock_zalloc(sizeof(struct mark))};
    mock.live_events++;
    return event;
}

static void event_free(ggml_backend_dev_t handle UNUSED, ggml_backend_event_t event) {
    mock.live_events--;
    free(event->context);
    free(event);
}

static void event_synchronize(ggml_backend_dev_t handle UNUSED, ggml_backend_event_t event) {
    mock_enter(MOCK_EVENT_SYNCHRONIZE);
    queue_wait_on_host(*(struct mark *)event->context);
}

static struct ggml_backend_device_i device_slots(const struct mock_options *options) {
    struct ggml_backend_device_i slots = {
        .get_name = name,
        .get_description = description,
        .get_memory = memory,
        .get_type = type,
        .get_props = properties,
        .init_backend = backend_new,
        .get_buffer_type = memory_type,
        .supports_op = supports_op,
        .supports_buft = supports_buft,
    };
    if (options->pinned) slots.get_host_buffer_type = pinned_type;
    if (options->reads_host) slots.buffer_from_host_ptr = wrap_host;
    if (options->offloads) slots.offload_op = offload_op;
    if (!options->no_events) {
        slots.event_new = event_new, slots.event_free = event_free, slots.event_synchronize = event_synchronize;
    }
    return slots;
}

ggml_backend_dev_t mock_device_new(const char *device_name, struct mock_options options) {
    if (!options.registry) options.registry = options.is_cpu ? "CPU" : "MOCK";
    options.synchronous |= options.is_cpu;
    options.reads_host |= options.is_cpu;
    options.no_events |= options.synchronous;
    options.pinned |= options.reads_pinned;
    options.keeps_tensors |= !strcmp(options.registry, "Vulkan");
    options.keeps_tensors &= !options.synchronous;

    struct device *device = mock_zalloc(sizeof *device);
    device->options = options;
    snprintf(device->name, sizeof device->name, "%s", device_name);
    snprintf(device->pinned_name, sizeof device->pinned_name, "%s_Host", device_name);
    device->handle =
        (struct ggml_backend_device){device_slots(&options), join_registry(options.registry, &device->handle), device};
    memory_init_types(device);
    return &device->handle;
}

void mock_device_free(ggml_backend_dev_t handle) {
    struct device *device = device_of(handle);
    leave_registry(handle);
    while (device->queues) {
        struct queue *queue = device->queues;
        device->queues = queue->next;
        free(queue);
    }
    free(device);
}
