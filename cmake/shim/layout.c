// Compiles only if the engine's structures are laid out as src/host/raw.rs and one row of layouts.cmake expect.
// Ferry adapts at run time to GGML_MAX_NAME and to the numbering of ops, so neither is checked.

#include <stddef.h>

#include "ggml-backend-impl.h"
#include "ggml-impl.h"

// recognise.cmake finds these messages in the compiler's output.
#define EXPECT(condition, what) _Static_assert(condition, "differs: " what)
#define SLOTS(vtable) (sizeof(struct vtable) / sizeof(void *))

EXPECT(sizeof(void *) == 8, "having no 64-bit pointers");

EXPECT(GGML_BACKEND_API_VERSION == API_VERSION, "the backend API version");
EXPECT(SLOTS(ggml_backend_buffer_type_i) == BUFFER_TYPE_SLOTS, "the buffer type interface");
EXPECT(SLOTS(ggml_backend_buffer_i) == BUFFER_SLOTS, "the buffer interface");
EXPECT(GGML_OP_COUNT - GGML_OP_GLU > OPS_AFTER_GLU, "the end of the list of ops");

EXPECT(SLOTS(ggml_backend_i) == 16, "the backend interface");
EXPECT(SLOTS(ggml_backend_device_i) == 15, "the device interface");
EXPECT(SLOTS(ggml_backend_reg_i) == 4, "the registry interface");
EXPECT(offsetof(struct ggml_backend_dev_props, caps) == 48 && sizeof(struct ggml_backend_dev_props) == 56,
       "the properties of a device");
EXPECT(offsetof(struct ggml_tensor, src) == 152 && offsetof(struct ggml_tensor, name) == 256 &&
           sizeof(struct ggml_tensor) - offsetof(struct ggml_tensor, extra) == 16,
       "the tensor");
EXPECT(offsetof(struct ggml_cgraph, uid) == 88 && sizeof(struct ggml_cgraph) == 96, "the graph");
