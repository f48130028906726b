// The mock's buffers: device memory behind unmapped addresses, and counted host memory.
#include "internal.h"
#include "sharing.h"

#include <stdlib.h>
#include <string.h>

// Far from anything that Linux or valgrind maps. Addresses are never reused, so a stale one
// cannot land in a newer buffer.
#define DEVICE_SPACE_START ((uintptr_t)0x200000000000)
#define DEVICE_SPACE_END ((uintptr_t)0x300000000000)

struct block {
    char *address, *storage;
    size_t size;
    ggml_backend_buffer_type_t type;
    struct block *next;
};

static struct block *blocks;
static uintptr_t next_address = DEVICE_SPACE_START;

bool memory_is_on_host(const void *address) {
    return (uintptr_t)address < DEVICE_SPACE_START || (uintptr_t)address >= DEVICE_SPACE_END;
}

static struct block *block_at(const void *address) {
    struct block *block = blocks;
    while (block && (uintptr_t)address - (uintptr_t)block->address >= block->size) {
        block = block->next;
    }
    return block;
}

void *memory_resolve(const void *address, size_t size) {
    const struct block *block = block_at(address);
    if (!block) {
        if (!address || !memory_is_on_host(address)) FAIL("access to unallocated memory at %p", address);
        return (void *)address;
    }
    size_t offset = (size_t)((const char *)address - block->address);
    if (offset + size > block->size) FAIL("access past the end of a buffer of %zu bytes", block->size);
    return block->storage + offset;
}

char *mock_peek(const struct ggml_tensor *tensor) { return memory_resolve(tensor->data, ggml_nbytes(tensor)); }

void memory_move(void *to, const void *from, size_t size) {
    if (size == 0) return;
    char *first = memmove(memory_resolve(to, size), memory_resolve(from, size), size);
    if (mock.garbles && mock.garbles(to, from, size)) ++*first;
}

void memory_announce_rows(const void *host, size_t size, size_t rows, size_t pitch) {
    if (mock.on_rows && rows > 0) mock.on_rows(host, (rows - 1) * pitch + size);
}

static void blocking_move(void *to, const void *from, size_t size) {
    if (mock.on_copy) mock.on_copy(NULL, to, from, size);
    memory_move(to, from, size);
}

// Real CUDA and ROCm kernels reach pinned memory although their backend does not say so.
static bool reaches_pinned(const struct mock_options *options) {
    return options->reads_pinned || !strcmp(options->registry, "CUDA") || !strcmp(options->registry, "ROCm");
}

bool mock_reaches_pinned(ggml_backend_t backend) { return reaches_pinned(&device_of(backend->device)->options); }

void memory_check_reach(const struct device *device, const struct ggml_tensor *tensor) {
    const struct block *block = block_at(tensor->data);
    if (!tensor->data || !tensor->buffer) FAIL("a kernel on %s uses unallocated '%s'", device->name, tensor->name);
    if (!memory_is_on_host(tensor->data)) {
        if (block && block->type == &device->memory) return;
        FAIL("a kernel on %s uses freed or foreign device memory for '%s'", device->name, tensor->name);
    }
    if (tensor->buffer->buft == &device->memory && mock_driver_shares(tensor->data)) return;
    bool pinned = block && block->type == &device_of(block->type->device)->pinned;
    if (!device->options.reads_host && !(pinned && reaches_pinned(&device->options))) {
        FAIL("a kernel on %s uses host memory for '%s'", device->name, tensor->name);
    }
}

static size_t *live_bytes_of(ggml_backend_buffer_type_t type) {
    struct device *device = device_of(type->device);
    return type == &device->pinned ? &device->stats.live_pinned_bytes : &device->stats.live_bytes;
}

static bool has_room(ggml_backend_buffer_type_t type, size_t size) {
    const struct device *device = device_of(type->device);
    size_t capacity = device->options.capacity;
    return !capacity || type == &device->pinned || size <= capacity - device->stats.live_bytes;
}

static void free_buffer(ggml_backend_buffer_t buffer) {
    struct block **link = &blocks;
    while ((*link)->address != buffer->context) link = &(*link)->next;
    struct block *block = *link;
    *link = block->next;
    mock.live_buffers--;
    mock.live_bytes -= block->size;
    *live_bytes_of(block->type) -= block->size;
    aligned_delete(block->storage);
    free(block);
}

static void *get_base(ggml_backend_buffer_t buffer) { return buffer->context; }

static void clear(ggml_backend_buffer_t buffer, uint8_t value) {
    memset(memory_resolve(buffer->context, buffer->size), value, buffer->size);
}

static void reset(ggml_backend_buffer_t buffer UNUSED) { mock_enter(MOCK_RESET_BUFFER); }

static enum ggml_status init_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor) {
    mock_enter(MOCK_INIT_TENSOR);
    if (!tensor->view_src && !ggml_is_empty(tensor)) {
        CHECK(block_at(tensor->data) == block_at(buffer->context));
        CHECK_EQ((uintptr_t)tensor->data % MOCK_ALIGNMENT, 0);
    }
    return mock.init_status;
}

static char *at(const struct ggml_tensor *tensor, size_t offset) {
    CHECK(!memory_is_on_host(tensor->data));
    return (char *)tensor->data + offset;
}

static void set(ggml_backend_buffer_t buffer UNUSED, struct ggml_tensor *tensor, const void *data, size_t offset,
                size_t size) {
    mock_enter(MOCK_SET);
    CHECK(memory_is_on_host(data));
    blocking_move(at(tensor, offset), data, size);
}

static void get(ggml_backend_buffer_t buffer UNUSED, const struct ggml_tensor *tensor, void *data, size_t offset,
                size_t size) {
    mock_enter(MOCK_GET);
    CHECK(memory_is_on_host(data));
    blocking_move(data, at(tensor, offset), size);
}

static void fill_bytes(ggml_backend_buffer_t buffer UNUSED, struct ggml_tensor *tensor, uint8_t value, size_t offset,
                       size_t size) {
    mock_enter(MOCK_MEMSET);
    memset(memory_resolve(at(tensor, offset), size), value, size);
}

static void set_2d(ggml_backend_buffer_t buffer UNUSED, struct ggml_tensor *tensor, const void *data, size_t offset,
                   size_t size, size_t rows, size_t tensor_pitch, size_t data_pitch) {
    mock_enter(MOCK_SET_2D);
    memory_announce_rows(data, size, rows, data_pitch);
    for (size_t r = 0; r < rows; r++) {
        blocking_move(at(tensor, offset + r * tensor_pitch), (const char *)data + r * data_pitch, size);
    }
}

static void get_2d(ggml_backend_buffer_t buffer UNUSED, const struct ggml_tensor *tensor, void *data, size_t offset,
                   size_t size, size_t rows, size_t tensor_pitch, size_t data_pitch) {
    mock_enter(MOCK_GET_2D);
    memory_announce_rows(data, size, rows, data_pitch);
    for (size_t r = 0; r < rows; r++) {
        blocking_move((char *)data + r * data_pitch, at(tensor, offset + r * tensor_pitch), size);
    }
}

static void set_n(ggml_backend_buffer_t buffer, struct ggml_tensor *const *tensors, const void *const *data,
                  const size_t *offsets, const size_t *sizes, size_t n) {
    mock_enter(MOCK_SET_N);
    for (size_t i = 0; i < n; i++) {
        CHECK(tensors[i]->buffer->buft == buffer->buft);
        blocking_move(at(tensors[i], offsets[i]), data[i], sizes[i]);
    }
}

static void get_n(ggml_backend_buffer_t buffer, const struct ggml_tensor *const *tensors, void *const *data,
                  const size_t *offsets, const size_t *sizes, size_t n) {
    mock_enter(MOCK_GET_N);
    for (size_t i = 0; i < n; i++) {
        CHECK(tensors[i]->buffer->buft == buffer->buft);
        blocking_move(data[i], at(tensors[i], offsets[i]), sizes[i]);
    }
}

static bool copy_within_device(ggml_backend_buffer_t buffer, const struct ggml_tensor *const *from,
                               struct ggml_tensor *const *to, size_t n) {
    for (size_t i = 0; i < n; i++) {
        if (from[i]->buffer->buft != buffer->buft) return false;
    }
    for (size_t i = 0; i < n; i++) memory_move(at(to[i], 0), at(from[i], 0), ggml_nbytes(from[i]));
    return true;
}

static bool copy(ggml_backend_buffer_t buffer, const struct ggml_tensor *from, struct ggml_tensor *to) {
    mock_enter(MOCK_COPY);
    return copy_within_device(buffer, &from, &to, 1);
}

static bool copy_n(ggml_backend_buffer_t buffer, const struct ggml_tensor *const *from, struct ggml_tensor *const *to,
                   size_t n) {
    mock_enter(MOCK_COPY_N);
    return copy_within_device(buffer, from, to, n);
}

static struct ggml_backend_buffer_i device_buffer_slots(const struct mock_options *options) {
    struct ggml_backend_buffer_i slots = {
        .free_buffer = free_buffer,
        .get_base = get_base,
        .init_tensor = init_tensor,
        .set_tensor = set,
        .get_tensor = get,
        .clear = clear,
        .reset = reset,
    };
    if (options->optional_slots) {
        slots.memset_tensor = fill_bytes;
        slots.set_tensor_2d = set_2d, slots.get_tensor_2d = get_2d;
        slots.set_tensor_n = set_n, slots.get_tensor_n = get_n;
        slots.cpy_tensor = copy, slots.cpy_tensor_n = copy_n;
    }
    return slots;
}

static bool is_host(ggml_backend_buffer_type_t type) {
    const struct device *device = device_of(type->device);
    return device->options.is_cpu || type == &device->pinned;
}

static size_t max_size(ggml_backend_buffer_type_t type) { return device_of(type->device)->options.max_buffer; }

static ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
    mock_enter(MOCK_ALLOC_BUFFER);
    if (mock.calls[MOCK_ALLOC_BUFFER] == mock.fail_allocation) return NULL;
    if (type->iface.get_max_size && size > max_size(type)) return NULL;
    if (!has_room(type, size)) return NULL;

    struct block *block = mock_zalloc(sizeof *block);
    void *storage = aligned_new(MOCK_ALIGNMENT, size);
    *block = (struct block){storage, memset(storage, 0xff, size), size, type, blocks};
    blocks = block;
    mock.live_buffers++;
    mock.live_bytes += size;
    *live_bytes_of(type) += size;

    if (is_host(type)) {
        // The way that real backends make a pinned buffer: they edit a from-pointer one.
        ggml_backend_buffer_t buffer = ggml_backend_cpu_buffer_from_ptr(storage, size);
        buffer->buft = type;
        buffer->iface.free_buffer = free_buffer;
        return buffer;
    }
    block->address = (char *)next_address;
    next_address += GGML_PAD(size, 4096) + 4096;
    return ggml_backend_buffer_init(type, device_buffer_slots(&device_of(type->device)->options), block->address, size);
}

static const char *type_name(ggml_backend_buffer_type_t type) { return type->context; }
static size_t alignment(ggml_backend_buffer_type_t type UNUSED) { return MOCK_ALIGNMENT; }

static size_t alloc_size(ggml_backend_buffer_type_t type UNUSED, const struct ggml_tensor *tensor) {
    mock_enter(MOCK_ALLOC_SIZE);
    return ggml_nbytes(tensor) + (ggml_is_quantized(tensor->type) ? MOCK_ROW_PADDING : 0);
}

void memory_init_types(struct device *device) {
    struct ggml_backend_buffer_type_i slots = {
        .get_name = type_name,
        .alloc_buffer = alloc_buffer,
        .get_alignment = alignment,
        .is_host = is_host,
    };
    device->pinned = (struct ggml_backend_buffer_type){slots, &device->handle, device->pinned_name};
    slots.get_alloc_size = alloc_size;
    slots.get_max_size = device->options.max_buffer ? max_size : NULL;
    device->memory = (struct ggml_backend_buffer_type){slots, &device->handle, device->name};
}
