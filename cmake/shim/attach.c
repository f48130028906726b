// Tells Ferry about the engine that it is built into. A static engine has no symbols to look up.

#include "ggml-backend-impl.h"
#include "ggml-impl.h"

// Beside ggml's own declarations, a wrong signature in Ferry's header is a compile error.
#include "ggml-alloc.h"
#include "ggml-ferry.h"

#include "at_load.h"

#ifdef GGML_SCHED_NO_REALLOC
#define NO_REALLOC true
#else
#define NO_REALLOC false
#endif

#ifndef _WIN32
// These calls are for the Ferry in this library, also where another one is preloaded.
__asm__(".protected ferry_attach_engine, ferry_attach_symbol");
#elif !defined(GGML_SHARED)
// No code refers to this file, so archive.cmake has the linker ask for this name.
const char ferry_attach_shim = 0;
#endif

#define ATTACH(function) ferry_attach_symbol(#function, (void (*)(void)) function)

#ifdef FERRY_ANSWERS
// What recognise.cmake read in the engine's source.
#include FERRY_ANSWERS

static bool can_run_in_place(enum ggml_op op) { return FERRY_IN_PLACE_OPS; }
static bool is_apart_from_weights(enum ggml_op op) { return FERRY_OPS_APART_FROM_WEIGHTS; }
static bool may_expand(enum ggml_op op) { return FERRY_EXPANDING_OPS; }
#endif

FERRY_FIRST_AT_LOAD(ferry_attach, 1) {
    ferry_attach_engine(GGML_BACKEND_API_VERSION, sizeof(struct ggml_backend_buffer_type_i),
                        sizeof(struct ggml_backend_buffer_i), NO_REALLOC);

    // The list in src/ggml/symbols.rs.
    ATTACH(ggml_abort);
    ATTACH(ggml_log_internal);
    ATTACH(ggml_tensor_overhead);
    ATTACH(ggml_op_name);
    ATTACH(ggml_op_desc);
    ATTACH(ggml_nbytes);
    ATTACH(ggml_is_quantized);
    ATTACH(ggml_aligned_malloc);
    ATTACH(ggml_aligned_free);
    ATTACH(ggml_init);
    ATTACH(ggml_free);
    ATTACH(ggml_get_no_alloc);
    ATTACH(ggml_get_first_tensor);
    ATTACH(ggml_get_next_tensor);
    ATTACH(ggml_dup_tensor);
    ATTACH(ggml_graph_overhead_custom);
    ATTACH(ggml_new_graph_custom);
    ATTACH(ggml_graph_add_node);
    ATTACH(ggml_new_tensor_1d);
    ATTACH(ggml_build_forward_expand);
    ATTACH(ggml_version);

#ifdef FERRY_ANSWERS
    // The functions that only some engines have.
    FERRY_OPTIONAL_FUNCTIONS

    // What Ferry would ask of stock's two files, which are not in this build.
    ferry_attach_symbol("ggml_op_can_inplace", (void (*)(void)) can_run_in_place);
    ferry_attach_symbol("ferry_op_is_apart_from_weights", (void (*)(void)) is_apart_from_weights);
    ferry_attach_symbol("ggml_op_alloc_size_may_expand", (void (*)(void)) may_expand);
#endif

    // For the simulated device.
    ATTACH(ggml_backend_buffer_init);
    ATTACH(ggml_backend_cpu_buffer_from_ptr);
}
