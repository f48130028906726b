#include "driver.h"
#include "internal.h"
#include "sharing.h"
#include "system.h"

#include <stdlib.h>
#include <string.h>

// The values of NVIDIA's header.
enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, STUB_LIBRARY = 34, UNKNOWN = 999 };
enum { ATTRIBUTE_CONTEXT = 1, ATTRIBUTE_MEMORY_TYPE = 2, ATTRIBUTE_IS_MANAGED = 8 };
enum { TYPE_HOST = 1, TYPE_DEVICE = 2 };
enum { REGISTER_PORTABLE = 1, REGISTER_DEVICEMAP = 2, REGISTER_READ_ONLY = 8 };
enum { DEVICE_INTEGRATED = 18, DEVICE_PAGEABLE = 88, DEVICE_CONCURRENT_MANAGED = 89, DEVICE_USES_HOST_POINTER = 91 };
enum { ATTACH_GLOBAL = 1, ADVISE_PREFERRED_LOCATION = 3, ADVISE_ACCESSED_BY = 5, DEVICE_CPU = -1 };

// The driver's number for the mock's device.
enum { DEVICE = 3 };

#define MAY_FAIL()                                                                                                     \
    if (is_stub || mock_driver_fails(__func__)) return is_stub ? STUB_LIBRARY : UNKNOWN

static ggml_backend_t engine;
static char context;
static char token;  // the one allocation of device memory
static bool is_pushed, is_stub, has_token;

// The driver's library is this program. So is the toolkit's stub, in which every call fails.
enum mock_library mock_library_named(const char *name) {
    if (!strcmp(name, "libcuda.so") && mock_cuda.has_stub) is_stub = true;
    bool is_cuda = strstr(file_name(name), "cuda");
    if (!is_cuda && !strstr(name, "amdhip64")) return MOCK_LIBRARY_REAL;
    return (is_cuda ? engine != NULL : mock_sharing.has_hip) ? MOCK_LIBRARY_PROGRAM : MOCK_LIBRARY_MISSING;
}

static void on_copy(ggml_backend_t backend, const void *to, const void *from, size_t size) {
    if (is_pushed) FAIL("a context was left pushed");
    registrations_on_copy(backend, to, from, size);
}

void mock_default_transfer_settings(void) {
    const char *defaults[] = {"GGML_CUDA_NO_PINNED", "FERRY_STAGING",       "FERRY_PIN_LIMIT",
                              "FERRY_FAST_PINNING",  "FERRY_STREAM_MEMORY", "FERRY_STREAM"};
    for (int i = 0; i < COUNT(defaults); i++) unsetenv(defaults[i]);
    setenv("FERRY_STAGING_PIECE", "256K", 1);
    setenv("FERRY_STAGING_DEPTH", "4", 1);
    setenv("FERRY_COPY_THREADS", "2", 1);
    setenv("FERRY_STREAM_SLOTS", "2", 1);
}

ggml_backend_t mock_cuda_attach(ggml_backend_t backend) {
    mock_default_transfer_settings();
    registrations_watch(backend);
    mock.on_copy = on_copy;
    return engine = backend;
}

int cuCtxGetCurrent(void **current) {
    MAY_FAIL();
    *current = &context;
    return SUCCESS;
}

int cuCtxPushCurrent_v2(void *pushed) {
    MAY_FAIL();
    CHECK(pushed == &context && !is_pushed);
    is_pushed = true;
    return SUCCESS;
}

int cuCtxPopCurrent_v2(void **popped) {
    CHECK(is_pushed);
    is_pushed = false;
    *popped = &context;
    return SUCCESS;
}

int cuPointerGetAttributes(unsigned n, const int *attributes, void **answers, const void *address) {
    MAY_FAIL();
    unsigned type = !memory_is_on_host(address) ? TYPE_DEVICE : registration_within(address, 1) ? TYPE_HOST : 0;
    for (unsigned i = 0; i < n; i++) {
        switch (attributes[i]) {
        case ATTRIBUTE_CONTEXT: *(void **)answers[i] = type ? &context : NULL; break;
        case ATTRIBUTE_MEMORY_TYPE: *(unsigned *)answers[i] = type; break;
        case ATTRIBUTE_IS_MANAGED: *(unsigned *)answers[i] = 0; break;
        default: FAIL("the driver is asked for attribute %d", attributes[i]);
        }
    }
    return SUCCESS;
}

int cuMemHostRegister_v2(void *start, size_t size, unsigned flags) {
    MAY_FAIL();
    CHECK(is_pushed && (flags & REGISTER_PORTABLE));
    registration_check(start, size);
    if (mock_cuda.refuses_all) return OUT_OF_MEMORY;
    if (mock_cuda.refuses_writable && !(flags & REGISTER_READ_ONLY)) return INVALID_VALUE;
    registration_add((struct registration){start, size, flags & REGISTER_READ_ONLY, flags & REGISTER_DEVICEMAP});
    return SUCCESS;
}

int cuMemHostGetDevicePointer_v2(uintptr_t *mapped, void *start, unsigned flags) {
    MAY_FAIL();
    const struct registration *r = registration_within(start, 1);
    CHECK(is_pushed && flags == 0 && r && r->is_mapped);
    *mapped = (uintptr_t)start + (mock_cuda.maps_elsewhere ? r->size : 0);
    return SUCCESS;
}

int cuMemHostUnregister(void *start) {
    MAY_FAIL();
    CHECK(is_pushed);
    registration_remove(start);
    return SUCCESS;
}

int cuCtxGetDevice(int *device) {
    MAY_FAIL();
    CHECK(is_pushed);
    *device = DEVICE;
    return SUCCESS;
}

int cuCtxSynchronize(void) {
    MAY_FAIL();
    CHECK(is_pushed);
    mock_device_synchronize(engine);
    return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    MAY_FAIL();
    CHECK_EQ(device, DEVICE);
    switch (attribute) {
    case DEVICE_INTEGRATED: *value = mock_sharing.integrated; break;
    case DEVICE_PAGEABLE: *value = mock_sharing.pageable; break;
    case DEVICE_CONCURRENT_MANAGED: *value = mock_sharing.managed; break;
    case DEVICE_USES_HOST_POINTER: *value = mock_sharing.registers; break;
    default: FAIL("the driver is asked for device attribute %d", attribute);
    }
    return SUCCESS;
}

int cuMemAllocManaged(void **block, size_t size, unsigned flags) {
    MAY_FAIL();
    CHECK(is_pushed && flags == ATTACH_GLOBAL);
    *block = mock_managed_new(size);
    return SUCCESS;
}

int cuMemAlloc_v2(void **block, size_t size) {
    MAY_FAIL();
    CHECK(is_pushed && size == sizeof token && !has_token);
    if (mock_cuda.is_full) return OUT_OF_MEMORY;
    has_token = true;
    *block = &token;
    return SUCCESS;
}

int cuMemFree_v2(void *block) {
    if (block == &token) has_token = false;
    MAY_FAIL();
    CHECK(is_pushed);
    mock_device_finish(engine);
    if (block != &token) mock_managed_free(block);
    return SUCCESS;
}

int cuMemAdvise(void *start UNUSED, size_t size UNUSED, int advice, int device) {
    MAY_FAIL();
    CHECK(is_pushed && mock_sharing.pageable);
    CHECK(advice == ADVISE_PREFERRED_LOCATION ? device == DEVICE_CPU
                                              : advice == ADVISE_ACCESSED_BY && device == DEVICE);
    mock_sharing.pageable_advice++;
    return SUCCESS;
}
