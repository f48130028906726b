// Logs the heap allocations that the calling thread makes to plan a graph, compute it, and compute it again.
// One is a backend's when the CPU backend or the library $GGML_BACKEND_PATH is on the stack, and else the scheduler's.
#include "probe.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <execinfo.h>
#include <iterator>
#include <malloc.h>
#include <utility>

// Looking the originals up with dlsym would allocate.
extern "C" {
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
}

namespace {

struct Tally {
    int scheduler = 0, backends = 0;
};

// In the default model, the first use of a thread-local variable may allocate.
[[gnu::tls_model("initial-exec")]] thread_local Tally *open_tally;
bool graph_is_new;

bool is_in_backend(void *address) {
    static const char *const loaded = getenv("GGML_BACKEND_PATH");
    Dl_info info;
    return dladdr(address, &info) &&
           (strstr(info.dli_fname, "libggml-cpu") || (loaded && !strcmp(info.dli_fname, loaded)));
}

void *counted(void *memory) {
    // The tally is closed meanwhile, since backtrace allocates on its first call.
    if (Tally *tally = std::exchange(open_tally, nullptr)) {
        void *frames[128];
        const int depth = backtrace(frames, std::size(frames));
        ++(std::any_of(frames, frames + depth, is_in_backend) ? tally->backends : tally->scheduler);
        open_tally = tally;
    }
    return memory;
}

template <typename Call> auto tallied(const char *phase, Call call) {
    Tally tally;
    Tally *outer = std::exchange(open_tally, &tally);
    const auto result = call();
    open_tally = nullptr;
    fprintf(probe_log(), "{\"phase\": \"%s\", \"scheduler\": %d, \"backends\": %d}\n", phase, tally.scheduler,
            tally.backends);
    open_tally = outer;
    return result;
}

} // namespace

void *malloc(size_t size) noexcept { return counted(__libc_malloc(size)); }

void *calloc(size_t count, size_t size) noexcept { return counted(__libc_calloc(count, size)); }

void *realloc(void *memory, size_t size) noexcept { return counted(__libc_realloc(memory, size)); }

void *memalign(size_t alignment, size_t size) noexcept { return counted(__libc_memalign(alignment, size)); }

void *aligned_alloc(size_t alignment, size_t size) noexcept { return memalign(alignment, size); }

int posix_memalign(void **memory, size_t alignment, size_t size) noexcept {
    *memory = memalign(alignment, size);
    return *memory ? 0 : ENOMEM;
}

bool ggml_backend_sched_alloc_graph(ggml_backend_sched_t sched, ggml_cgraph *graph) {
    graph_is_new = true;
    return tallied("plan", [&] { return WRAPPED(ggml_backend_sched_alloc_graph, sched, graph); });
}

ggml_status ggml_backend_sched_graph_compute_async(ggml_backend_sched_t sched, ggml_cgraph *graph) {
    return tallied(std::exchange(graph_is_new, false) ? "compute" : "reuse",
                   [&] { return WRAPPED(ggml_backend_sched_graph_compute_async, sched, graph); });
}
