// System memory on SYCL, against a double of ggml-sycl's buffers and runtime. tests/platforms/sycl has the real ones.
#include "rig.h"
#include "system.h"

#include <stdlib.h>
#include <string.h>

enum { BIG = 1 << 20, ASPECT_HOST = 14, ASPECT_SYSTEM = 17 };

// One in-order queue, which holds at most one copy and runs it only when something waits.
static struct sycl {
    bool has_system, has_host, host_is_full, device_is_full;
    // A later backend whose buffers' contexts name another queue than their type's does.
    bool has_other_layout;
    int device_blocks, host_blocks;
    char *queued_to, queued_byte;
} sycl;

// As large as makes C return it through memory, as C++ does a sycl::device.
struct sycl_device {
    struct sycl *queue;
    void *unused[2];
};

struct sycl_device sycl_get_device(struct sycl *queue) __asm__("_ZNK4sycl3_V15queue10get_deviceEv");
bool sycl_has(struct sycl_device *device, int aspect) __asm__("_ZNK4sycl3_V16device3hasENS0_6aspectE");
void sycl_wait(struct sycl *queue) __asm__("_ZN4sycl3_V15queue10wait_proxyERKNS0_6detail13code_locationE");
void *sycl_alloc_host(size_t alignment, size_t size, struct sycl *queue) __asm__(
    "_ZN4sycl3_V118aligned_alloc_hostEmmRKNS0_5queueERKNS0_6detail13code_locationE");
void sycl_free(void *data, struct sycl *queue) __asm__(
    "_ZN4sycl3_V14freeEPvRKNS0_5queueERKNS0_6detail13code_locationE");

struct sycl_device sycl_get_device(struct sycl *queue) { return (struct sycl_device){.queue = queue}; }

bool sycl_has(struct sycl_device *device, int aspect) {
    CHECK(device->queue == &sycl && (aspect == ASPECT_SYSTEM || aspect == ASPECT_HOST));
    return aspect == ASPECT_SYSTEM ? sycl.has_system : sycl.has_host;
}

void sycl_wait(struct sycl *queue) {
    CHECK(queue == &sycl);
    if (sycl.queued_to) *sycl.queued_to = sycl.queued_byte;
    sycl.queued_to = NULL;
}

void *sycl_alloc_host(size_t alignment, size_t size, struct sycl *queue) {
    CHECK(queue == &sycl && sycl.has_host);
    sycl.host_blocks += !sycl.host_is_full;
    return sycl.host_is_full ? NULL : aligned_new(alignment, size);
}

void sycl_free(void *data, struct sycl *queue) {
    CHECK(queue == &sycl && !sycl.queued_to);
    sycl.host_blocks--;
    aligned_delete(data);
}

static struct {
    int device;
    const char *name_start;
    size_t name_length;
    char name[16];
    struct sycl *queue;
} type_context = {0, type_context.name, 5, "SYCL0", &sycl};

struct context {
    int device;
    char *base;
    struct sycl *queue;
    char *own_base;
};

static void *get_base(ggml_backend_buffer_t buffer) { return ((struct context *)buffer->context)->base; }
static void clear(ggml_backend_buffer_t buffer, uint8_t value) { memset(get_base(buffer), value, buffer->size); }

static void set(ggml_backend_buffer_t buffer UNUSED, tensor *t, const void *data, size_t offset, size_t size) {
    CHECK_EQ(size, 1);
    sycl_wait(&sycl);
    sycl.queued_to = (char *)t->data + offset, sycl.queued_byte = *(const char *)data;
}

static void free_buffer(ggml_backend_buffer_t buffer) {
    struct context *context = buffer->context;
    CHECK(context->base == context->own_base);
    sycl.device_blocks--;
    aligned_delete(context->base), free(context);
}

static ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
    if (sycl.device_is_full && size > 1) return NULL;
    struct context *context = malloc(sizeof *context);
    char *base = aligned_new(MOCK_ALIGNMENT, GGML_PAD(size, MOCK_ALIGNMENT));
    *context = (struct context){0, base, sycl.has_other_layout ? &sycl + 1 : &sycl, base};
    sycl.device_blocks++;
    struct ggml_backend_buffer_i slots = {
        .free_buffer = free_buffer, .get_base = get_base, .set_tensor = set, .clear = clear};
    return ggml_backend_buffer_init(type, slots, context, size);
}

static const char *type_name(ggml_backend_buffer_type_t type UNUSED) { return type_context.name; }

static void all_is_free(ggml_backend_dev_t device UNUSED, size_t *available, size_t *total) {
    *available = *total = GIB(1) + BIG;
}

static ggml_backend_buffer_type_t sycl_memory(const char *mode, struct sycl state) {
    sycl = state;
    mock_ram(GIB(1), GIB(1));
    setenv("FERRY_SYSTEM_MEMORY", mode, 1), setenv("FERRY_SYSTEM_MEMORY_MIN", "1M", 1);
    ggml_backend_buffer_type_t type = memory_of(DEVICE(.registry = "SYCL"));
    type->device->iface.get_memory = all_is_free;
    type->context = &type_context, type->iface.get_name = type_name, type->iface.alloc_buffer = alloc_buffer;
    return type;
}
#define SYCL_MEMORY(mode, ...) sycl_memory(mode, (struct sycl){__VA_ARGS__})

// Whether a buffer of that size lies in RAM. Either way it must be whole, and leave nothing behind.
static bool is_moved(ggml_backend_buffer_type_t type, size_t size, size_t pinned) {
    int blocks = sycl.device_blocks;
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(type, size);
    CHECK(buffer && ggml_backend_buffer_get_type(buffer) == type && ggml_backend_buffer_get_size(buffer) == size);
    char *base = ggml_backend_buffer_get_base(buffer), *host = ferry_buffer_host_ptr(buffer);
    CHECK(!host || host == base);
    CHECK_EQ(ferry_pinned_bytes(), pinned);
    ggml_backend_buffer_clear(buffer, 7);
    CHECK(base[0] == 7 && base[size - 1] == 7);
    ggml_backend_buffer_free(buffer);
    CHECK(sycl.device_blocks == blocks && sycl.host_blocks == 0 && ferry_pinned_bytes() == 0);
    return host;
}

FERRY_TEST(large_buffers_get_system_usm) {
    ggml_backend_buffer_type_t type = SYCL_MEMORY("large", .has_system = true, .has_host = true);
    CHECK(is_moved(type, BIG, 0) && !is_moved(type, BIG - 1, 0));
}

FERRY_TEST(a_device_without_system_usm_gets_host_usm) {
    CHECK(is_moved(SYCL_MEMORY("large", .has_host = true), BIG, BIG));
}

FERRY_TEST(system_usm_can_be_declined) {
    setenv("FERRY_PAGEABLE_ACCESS", "off", 1);
    CHECK(is_moved(SYCL_MEMORY("large", .has_system = true, .has_host = true), BIG, BIG));
}

FERRY_TEST(what_cannot_be_moved_stays_and_the_log_says_why) {
    ggml_backend_buffer_type_t type = SYCL_MEMORY("large", .has_host = false);
    CHECK(!is_moved(type, BIG, 0) && logged(GGML_LOG_LEVEL_WARN, "SYCL0 cannot go .*kernels cannot reach"));
    sycl = (struct sycl){.has_host = true, .host_is_full = true};
    CHECK(!is_moved(type, BIG, 0) && logged(GGML_LOG_LEVEL_WARN, "aligned_alloc_host failed"));
    sycl = (struct sycl){.has_system = true, .has_other_layout = true};
    CHECK(!is_moved(type, BIG, 0) && logged(GGML_LOG_LEVEL_WARN, "Ferry does not know"));
}

FERRY_TEST(a_buffer_spills_although_the_device_calls_all_its_memory_free) {
    ggml_backend_buffer_type_t type = SYCL_MEMORY("spill", .has_system = true);
    CHECK(!is_moved(type, BIG, 0));
    ggml_backend_buffer_t first = ggml_backend_buft_alloc_buffer(type, BIG);
    CHECK(is_moved(type, BIG, 0));
    ggml_backend_buffer_free(first);
    sycl.device_is_full = true;
    CHECK(is_moved(type, BIG, 0));
}

FERRY_TEST(writes_and_the_free_keep_the_queues_order) {
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(SYCL_MEMORY("large", .has_host = true), BIG);
    tensor *t = vector(WIDTH);
    char *host = ferry_buffer_host_ptr(buffer);
    CHECK_EQ(ggml_backend_tensor_alloc(buffer, t, host), GGML_STATUS_SUCCESS);
    sycl.queued_to = host, sycl.queued_byte = 'a';
    ggml_backend_tensor_set(t, "b", 0, 1);
    CHECK(!sycl.queued_to && *host == 'b');

    // An input's set waits no more than on stock.
    ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
    ggml_backend_tensor_set(t, "c", 0, 1);
    CHECK(sycl.queued_to == host && *host == 'b');
    ggml_backend_buffer_free(buffer);
    CHECK_EQ(sycl.host_blocks, 0);
}
