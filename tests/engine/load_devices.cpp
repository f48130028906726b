// Preloaded to give the device in $GGML_BACKEND_PATH to a test program that would not get it by itself: with the CPU
// backend linked in, test-llama-archs loads no other, and test-opt aborts unless the CPU is the last device.
#include "ggml-backend.h"

#include <cstdlib>

[[gnu::constructor]] static void load_devices() {
    ggml_backend_reg_t cpu = ggml_backend_reg_by_name("CPU");
    ggml_backend_unload(cpu);
    ggml_backend_load_all();
    ggml_backend_register(cpu);
    // The program must not load it a second time.
    unsetenv("GGML_BACKEND_PATH");
}
