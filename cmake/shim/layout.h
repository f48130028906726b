// Stops the build when the engine's structures are not laid out as src/host/raw.rs expects.
// Ferry adapts at run time to GGML_MAX_NAME and to the numbering of ops, so neither is checked.

#pragma once

#include <stddef.h>

#include "ggml-backend-impl.h"
#include "ggml-impl.h"

#define EXPECT(condition, what) _Static_assert(condition, "Ferry needs ggml 1.0.0: " what " differs in this engine")
#define SLOTS(vtable) (sizeof(struct vtable) / sizeof(void *))

_Static_assert(sizeof(void *) == 8, "Ferry needs a 64-bit target");

EXPECT(GGML_BACKEND_API_VERSION == 3, "the backend API version");
EXPECT(SLOTS(ggml_backend_buffer_type_i) == 8, "the buffer type interface");
EXPECT(SLOTS(ggml_backend_buffer_i) == 14, "the buffer interface");
EXPECT(SLOTS(ggml_backend_i) == 16, "the backend interface");
EXPECT(SLOTS(ggml_backend_device_i) == 15, "the device interface");
EXPECT(SLOTS(ggml_backend_reg_i) == 4, "the registry interface");
EXPECT(sizeof(struct ggml_backend_dev_caps) == 5, "the list of device capabilities");
EXPECT(offsetof(struct ggml_tensor, src) == 152 && offsetof(struct ggml_tensor, name) == 256 &&
           sizeof(struct ggml_tensor) - offsetof(struct ggml_tensor, extra) == 16,
       "the tensor");
EXPECT(offsetof(struct ggml_cgraph, uid) == 88 && sizeof(struct ggml_cgraph) == 96, "the graph");
EXPECT(GGML_OP_COUNT - GGML_OP_GLU == 3, "the end of the list of ops");

#undef EXPECT
#undef SLOTS
