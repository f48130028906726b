// Stands between ggml-sycl and Intel's libraries, and makes the CPU pass for a card.
//   CARD_MEMORY   the bytes of device memory past which an allocation fails (no limit)
//   CARD_NO_RAM   if set, the device has no system USM, and no host USM is left for Ferry
// At exit it prints the most device and pinned memory that the backend held.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <map>
#include <mutex>
#include <type_traits>

#define IS_GPU "_ZNK4sycl3_V16device6is_gpuEv"
#define HAS "_ZNK4sycl3_V16device3hasENS0_6aspectE"
#define MALLOC_DEVICE "_ZN4sycl3_V113malloc_deviceEmRKNS0_5queueERKNS0_6detail13code_locationE"
#define MALLOC_HOST "_ZN4sycl3_V111malloc_hostEmRKNS0_5queueERKNS0_6detail13code_locationE"
#define MALLOC_HOST_WITH "_ZN4sycl3_V111malloc_hostEmRKNS0_5queueERKNS0_13property_listERKNS0_6detail13code_locationE"
#define ALIGNED_ALLOC_HOST "_ZN4sycl3_V118aligned_alloc_hostEmmRKNS0_5queueERKNS0_6detail13code_locationE"
#define FREE "_ZN4sycl3_V14freeEPvRKNS0_5queueERKNS0_6detail13code_locationE"
#define GEMM_BATCH                                                                                                     \
    "_ZN6oneapi3mkl4blas12column_major10gemm_batchERN4sycl3_V15queueEPKNS0_9transposeES9_PKlSB_SB_PKfPPKNS4_6detail9h" \
    "alf_impl4halfESB_SJ_SB_SD_PPfSB_lSB_NS1_12compute_modeERKSt6vectorINS4_5eventESaISO_EE"

bool is_gpu(void *device) __asm__(IS_GPU);
bool has(void *device, int aspect) __asm__(HAS);
void *malloc_device(size_t size, void *queue, void *location) __asm__(MALLOC_DEVICE);
void *malloc_host(size_t size, void *queue, void *location) __asm__(MALLOC_HOST);
void *malloc_host_with(size_t size, void *queue, void *properties, void *location) __asm__(MALLOC_HOST_WITH);
void *aligned_alloc_host(size_t alignment, size_t size, void *queue, void *location) __asm__(ALIGNED_ALLOC_HOST);
void free_usm(void *data, void *queue, void *location) __asm__(FREE);
// The first parameter is where the result goes.
void *gemm_batch(void *event, void *queue, char *transpose_a, char *transpose_b, long *m, long *n, long *k,
                 float *alpha, void *a, long *lda, void *b, long *ldb, float *beta, void *c, long *ldc, long groups,
                 long *group_size, long mode, void *dependencies) __asm__(GEMM_BATCH);

namespace {

constexpr int USM_SYSTEM_ALLOCATIONS = 17;

// The libraries come with the backend, outside the global scope.
template <typename Function> Function *real(Function &, const char *name, const char *library = "libsycl.so.8") {
    return reinterpret_cast<Function *>(dlsym(dlopen(library, RTLD_LAZY | RTLD_NOLOAD), name));
}

class Pool {
  public:
    size_t held = 0, peak = 0;

    void *add(void *data, size_t size) {
        const std::lock_guard<std::mutex> guard(lock);
        if (data) {
            blocks[data] = size;
            peak = std::max(peak, held += size);
        }
        return data;
    }

    void remove(void *data) {
        const std::lock_guard<std::mutex> guard(lock);
        const auto block = blocks.extract(data);
        held -= block ? block.mapped() : 0;
    }

  private:
    std::mutex lock;
    std::map<void *, size_t> blocks;
};

// They outlive the destructors that free memory.
Pool &device = *new Pool, &pinned = *new Pool;

__attribute__((destructor)) void report() {
    fprintf(stderr, "card: at most %zu device bytes and %zu pinned bytes\n", device.peak, pinned.peak);
}

} // namespace

// ggml takes no other device.
bool is_gpu(void *) { return true; }

bool has(void *device, int aspect) {
    return !(aspect == USM_SYSTEM_ALLOCATIONS && getenv("CARD_NO_RAM")) && real(has, HAS)(device, aspect);
}

// Only Ferry calls it.
void *aligned_alloc_host(size_t alignment, size_t size, void *queue, void *location) {
    const auto allocate = real(aligned_alloc_host, ALIGNED_ALLOC_HOST);
    return getenv("CARD_NO_RAM") ? nullptr : allocate(alignment, size, queue, location);
}

void *malloc_device(size_t size, void *queue, void *location) {
    const char *capacity = getenv("CARD_MEMORY");
    if (capacity && device.held + size > strtoull(capacity, nullptr, 10)) {
        return nullptr;
    }
    return device.add(real(malloc_device, MALLOC_DEVICE)(size, queue, location), size);
}

void *malloc_host(size_t size, void *queue, void *location) {
    return pinned.add(real(malloc_host, MALLOC_HOST)(size, queue, location), size);
}

void *malloc_host_with(size_t size, void *queue, void *properties, void *location) {
    return pinned.add(real(malloc_host_with, MALLOC_HOST_WITH)(size, queue, properties, location), size);
}

void free_usm(void *data, void *queue, void *location) {
    device.remove(data);
    pinned.remove(data);
    real(free_usm, FREE)(data, queue, location);
}

// ggml rewrites these parameters as soon as the call returns, but on a CPU oneMKL reads them only when the product's
// turn comes. Without copies that last, stock's own logits differ from run to run.
void *gemm_batch(void *event, void *queue, char *transpose_a, char *transpose_b, long *m, long *n, long *k,
                 float *alpha, void *a, long *lda, void *b, long *ldb, float *beta, void *c, long *ldc, long groups,
                 long *group_size, long mode, void *dependencies) {
    const auto kept = [groups](auto *values) {
        auto *copy = new std::remove_pointer_t<decltype(values)>[groups];
        std::copy_n(values, groups, copy);
        return copy;
    };
    return real(gemm_batch, GEMM_BATCH, "libmkl_sycl_blas.so.5")(
        event, queue, kept(transpose_a), kept(transpose_b), kept(m), kept(n), kept(k), kept(alpha), a, kept(lda), b,
        kept(ldb), kept(beta), c, kept(ldc), groups, kept(group_size), mode, dependencies);
}
