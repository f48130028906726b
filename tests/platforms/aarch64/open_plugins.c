// usage: open_plugins lazy|now PLUGIN...
// Opens each privately, as ctypes opens an engine. Then prints for each its sum, its layout, and the file that its calls
// of the scheduler lead to by then.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    void *plugins[argc];
    for (int i = 2; i < argc; i++) {
        plugins[i] = dlopen(argv[i], strcmp(argv[1], "lazy") ? RTLD_NOW : RTLD_LAZY);
        if (!plugins[i]) return fprintf(stderr, "%s\n", dlerror()), 1;
    }
    for (int i = 2; i < argc; i++) {
        const char *(*layout)(void) = dlsym(plugins[i], "layout");
        int (*sum)(void) = dlsym(plugins[i], "sum");
        void *(*scheduler)(void) = dlsym(plugins[i], "scheduler");
        // The first call is a jump, which leaves no return address in the plugin.
        const char *name = layout();
        int total = sum();
        Dl_info owner;
        if (!dladdr(scheduler(), &owner)) return 1;
        printf("%d %s %s\n", total, name ? name : "none", owner.dli_fname);
    }
}
