// What a process holds that could leak.
#pragma once

#include "ggml-backend.h"

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <malloc.h>
#include <unistd.h>

inline size_t gpu_bytes() {
    size_t used = 0;
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
        if (ggml_backend_dev_t device = ggml_backend_dev_get(i);
            ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_CPU) {
            size_t free = 0, total = 0;
            ggml_backend_dev_memory(device, &free, &total);
            used += total - free;
        }
    }
    return used;
}

inline long entries(const char *folder) { return std::distance(std::filesystem::directory_iterator(folder), {}); }

// Writes one JSON line. `heap` is the bytes that malloc has handed out, and `mapped` the address space outside malloc.
inline void report_holdings(FILE *out) {
    const struct mallinfo2 heap = mallinfo2();
    size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    fprintf(out, "{\"heap\": %zu, \"mapped\": %zu, \"device\": %zu, \"threads\": %ld, \"files\": %ld}\n",
            heap.uordblks + heap.hblkhd, pages * getpagesize() - heap.arena - heap.hblkhd, gpu_bytes(),
            entries("/proc/self/task"), entries("/proc/self/fd"));
    fflush(out);
}
