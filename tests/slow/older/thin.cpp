// A plugin that calls nothing of ggml's tensor core, so none of its imports shows which ggml it is bound to.
#include "ggml-backend.h"

#include <cstdio>
#include <thread>
#include <unistd.h>

extern "C" {

const char *ferry_engine_layout();

const char *layout() { return ferry_engine_layout(); }

// Says which layout its buffer has.
void use() {
    ggml_backend_buffer_free(ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), 64));
    printf("[\"%s\"]\n", ferry_engine_layout());
    fflush(stdout);
}
}

#ifdef AT_LOAD
__attribute__((constructor)) static void at_load() { AT_LOAD; }
#endif
#ifdef AT_UNLOAD
__attribute__((destructor)) static void at_unload() { AT_UNLOAD; }
#endif
