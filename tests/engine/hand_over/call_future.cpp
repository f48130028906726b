// usage: call_future LIBRARY NAME...
// Calls each function as the engine would, and directly in the library, from several threads at once. Prints the names
// of those that something preloaded took and passed on intact, results and exceptions alike.
#include "future.h"

#include <atomic>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <thread>
#include <vector>

namespace {

unsigned long call(void *function, long first) {
    Function *const typed = reinterpret_cast<Function *>(function);
    return typed(first, 2, 3, 4, 5, 6, 7, 8, .1, .2, .3, .4, .5, .6, .7, .8, 9, 10, .9, 11);
}

bool passes_through(void *library, const char *name) {
    void *preloaded = dlsym(RTLD_DEFAULT, name), *own = dlsym(library, name);
    if (call(preloaded, 1) != call(own, 1) || call(preloaded, -1) != call(own, -1)) {
        return false;
    }
    try {
        call(preloaded, 0);
    } catch (const char *thrower) {
        return preloaded != own && strcmp(thrower, name) == 0;
    }
    return false;
}

} // namespace

int main(int argc, char **argv) {
    // Privately, as ctypes opens an engine.
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    std::vector<std::atomic<bool>> failed(argc);
    std::vector<std::thread> threads(4);
    for (std::thread &thread : threads) {
        thread = std::thread([&] {
            for (int i = 2; i < argc; i++) {
                if (!passes_through(library, argv[i])) {
                    failed[i] = true;
                }
            }
        });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
    for (int i = 2; i < argc; i++) {
        if (!failed[i]) {
            puts(argv[i]);
        }
    }
}
