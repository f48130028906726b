// Connects the simulated device to the engine's backend registry, which lives in libggml, out of the
// attach shim's reach. Included ahead of ggml-backend-reg.cpp, and nowhere else.

#include <stdlib.h>

// For MSVC, these must come before Ferry's header.
#include "ggml-backend-impl.h"
#include "ggml-impl.h"

#include "../../include/ggml-ferry.h"
#include "at_load.h"

// In a shared build Ferry can look the function up, and this call might reach a preloaded Ferry instead.
#ifndef GGML_SHARED
FERRY_FIRST_AT_LOAD(ferry_attach_registry, 2) {
    ferry_attach_symbol("ggml_backend_dev_by_type", (void (*)(void)) ggml_backend_dev_by_type);
}
#endif

FERRY_AT_LOAD(ferry_register_sim) {
    const char * devices = getenv("FERRY_SIM");
    if (devices == NULL || devices[0] == '\0') {
        return;
    }
#ifdef GGML_BACKEND_DL
    // The device runs the CPU backend's kernels, and llama.cpp loads backends only into an empty registry.
    ggml_backend_load_all();
#endif
    ggml_backend_register(ferry_sim_reg());
}
