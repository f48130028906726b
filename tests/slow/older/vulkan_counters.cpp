// Preloaded, it counts how often ggml-vulkan waits for its queue and submits to it. At exit it prints how many copies the
// device was given. With REFUSE_IMPORT set, the driver imports no host memory.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>

long vulkan_waits, vulkan_submissions, vulkan_copies;

namespace {

using Function = void (*)();
using Lookup = Function (*)(void *, const char *);

// Counts the calls of a Vulkan function. Each of those below takes at most five words and returns at most one.
template <int Id, long *Count> Function counted(Function function) {
    using Call = int (*)(void *, void *, void *, void *, void *);
    static Call real;
    real = reinterpret_cast<Call>(function);
    Call wrapper = [](void *a, void *b, void *c, void *d, void *e) { return ++*Count, real(a, b, c, d, e); };
    return reinterpret_cast<Function>(wrapper);
}

int refuse() { return -1000072003; }  // VK_ERROR_INVALID_EXTERNAL_HANDLE

Function watch(const char *name, Function function) {
    if (!function) return nullptr;
    if (!strcmp(name, "vkGetFenceStatus")) return counted<0, &vulkan_waits>(function);
    if (!strcmp(name, "vkWaitForFences")) return counted<1, &vulkan_waits>(function);
    if (!strcmp(name, "vkWaitSemaphores")) return counted<2, &vulkan_waits>(function);
    if (!strcmp(name, "vkQueueSubmit")) return counted<3, &vulkan_submissions>(function);
    if (!strcmp(name, "vkCmdCopyBuffer")) return counted<4, &vulkan_copies>(function);
    if (strstr(name, "HostPointerProperties") && getenv("REFUSE_IMPORT")) return reinterpret_cast<Function>(refuse);
    return function;
}

__attribute__((destructor)) void print_copies() { fprintf(stderr, "%ld device copies\n", vulkan_copies); }

}  // namespace

// The backend finds every Vulkan function through this one.
extern "C" Function vkGetInstanceProcAddr(void *instance, const char *name) {
    static Lookup for_devices;
    // RTLD_NEXT would miss the loader of a backend that ggml has opened at run time.
    static void *loader = dlopen("libvulkan.so.1", RTLD_LAZY | RTLD_NOLOAD);
    Function function = reinterpret_cast<Lookup>(dlsym(loader, "vkGetInstanceProcAddr"))(instance, name);
    if (strcmp(name, "vkGetDeviceProcAddr") || !function) return watch(name, function);
    for_devices = reinterpret_cast<Lookup>(function);
    Lookup watched = [](void *device, const char *name) { return watch(name, for_devices(device, name)); };
    return reinterpret_cast<Function>(watched);
}
