// A probe is preloaded ahead of stock or Ferry. It wraps a few functions and writes JSON lines to the file $PROBE_LOG.
#pragma once

#include "ggml-backend.h"

#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>

// Calls the definition that the probe's own hides.
#define WRAPPED(function, ...)                                                                       \
    [&] {                                                                                            \
        static const auto next = reinterpret_cast<decltype(&function)>(dlsym(RTLD_NEXT, #function)); \
        return next(__VA_ARGS__);                                                                    \
    }()

inline FILE *probe_log() {
    static FILE *const log = [] {
        const char *path = getenv("PROBE_LOG");
        FILE *file = path ? fopen(path, "w") : nullptr;
        GGML_ASSERT(file && "PROBE_LOG must name a writable file");
        // A crash must leave whole lines.
        setlinebuf(file);
        return file;
    }();
    return log;
}
