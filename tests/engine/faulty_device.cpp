// A backend for `ferry doctor` to find fault with: the simulated devices, with the defect that FAULT names.

#include <cstdlib>
#include <string_view>

#include "../src/ggml-backend-impl.h"

#include <dlfcn.h>

static decltype(ggml_backend_buffer_type_i::alloc_buffer) sound_allocate;
static decltype(ggml_backend_buffer_i::set_tensor) sound_set;

// Only a large blocking upload goes wrong: it crashes, or loses its last float.
static void set(ggml_backend_buffer_t buffer, ggml_tensor * tensor, const void * data, size_t offset, size_t size) {
    const bool large = size > (16 << 20);
    if (large && std::string_view(std::getenv("FAULT")) == "crash") {
        GGML_ABORT("the driver gave up");
    }
    sound_set(buffer, tensor, data, offset, large ? size - sizeof(float) : size);
}

static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) {
    ggml_backend_buffer_t buffer = sound_allocate(type, size);
    sound_set = buffer->iface.set_tensor;
    buffer->iface.set_tensor = set;
    return buffer;
}

extern "C" ggml_backend_reg_t ggml_backend_init() {
    ggml_backend_reg_t registry = reinterpret_cast<ggml_backend_reg_t (*)()>(dlsym(RTLD_DEFAULT, "ferry_sim_reg"))();
    ggml_backend_buffer_type_t type = ggml_backend_dev_buffer_type(ggml_backend_reg_dev_get(registry, 0));
    sound_allocate = type->iface.alloc_buffer;
    type->iface.alloc_buffer = allocate;
    return registry;
}
