// Preloaded beside layer.cpp, it makes lavapipe play a GPU whose reads have known costs. It counts the bytes
// that take each route, and gives Ferry's main thread a clock that only those costs advance, so a choice never depends
// on the machine's load.
//
//   PLAY_DIRECT_NS   what the host takes to read a byte of device-local memory
//   PLAY_SUBMIT_NS   what a submission of commands takes
//   PLAY_COPY_NS     what the device takes to copy a byte
//   PLAY_VENDOR      the vendor's number
#include "play.h"

#include <atomic>
#include <cstdlib>
#include <ctime>
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

// For the program. It may set `play_failures` to make that many of the next submissions fail.
std::atomic<long> play_direct_bytes, play_copied_bytes, play_submissions, play_failures;

namespace {

// lavapipe has one memory type, which serves as both. They are in the order of a card's, and only the first is cached.
enum MemoryType { PINNED, DEVICE_LOCAL };

// The live allocations of device-local memory.
struct Allocation {
    std::atomic<VkDeviceMemory> memory;
    std::atomic<size_t> address, size;
} allocations[64];

// It is asked on every memcpy, also before any constructor has run.
[[gnu::tls_model("initial-exec")]] thread_local bool is_main_thread;
[[gnu::constructor]] void note_main_thread() { is_main_thread = true; }

double cost(const char *name) { return getenv(name) ? atof(getenv(name)) : 0; }

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo *info, const VkAllocationCallbacks *allocator,
                  VkDeviceMemory *made) {
    VkMemoryAllocateInfo real = *info;
    real.memoryTypeIndex = 0;
    VkResult result = next<allocate>(device, &real, allocator, made);
    if (result != VK_SUCCESS || info->memoryTypeIndex != DEVICE_LOCAL) return result;
    for (Allocation &one : allocations) {
        VkDeviceMemory none = VK_NULL_HANDLE;
        if (one.memory.compare_exchange_strong(none, *made)) return one.size = info->allocationSize, result;
    }
    abort();
}

VkResult map(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size, VkMemoryMapFlags flags,
             void **data) {
    VkResult result = next<map>(device, memory, offset, size, flags, data);
    for (Allocation &one : allocations) {
        if (result == VK_SUCCESS && one.memory == memory) one.address = reinterpret_cast<size_t>(*data);
    }
    return result;
}

void release(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *allocator) {
    for (Allocation &one : allocations) {
        if (memory && one.memory == memory) one.address = 0, one.memory = VK_NULL_HANDLE;
    }
    next<release>(device, memory, allocator);
}

void requirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements *found) {
    next<requirements>(device, buffer, found);
    found->memoryTypeBits = 1 << DEVICE_LOCAL | 1 << PINNED;
}

void copy(VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t count, const VkBufferCopy *regions) {
    for (uint32_t at = 0; at < count; at++) play_copied_bytes += regions[at].size;
    next<copy>(commands, from, to, count, regions);
}

VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo *batches, VkFence fence) {
    if (play_failures > 0) return play_failures--, VK_ERROR_OUT_OF_HOST_MEMORY;
    play_submissions += count;
    return next<submit>(queue, count, batches, fence);
}

}  // namespace

void play_properties(VkPhysicalDeviceProperties &properties) {
    if (const char *vendor = getenv("PLAY_VENDOR")) properties.vendorID = strtoul(vendor, nullptr, 0);
}

void play_memory(VkPhysicalDeviceMemoryProperties &memory) {
    memory.memoryTypeCount = 2;
    VkMemoryType &local = memory.memoryTypes[DEVICE_LOCAL] = memory.memoryTypes[PINNED];
    memory.memoryTypes[PINNED].propertyFlags &= ~VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    local.propertyFlags &= ~VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
}

void play_device(Lookup &lookup) {
    lookup.wrap<allocate>("vkAllocateMemory");
    lookup.wrap<map>("vkMapMemory");
    lookup.wrap<release>("vkFreeMemory");
    lookup.wrap<requirements>("vkGetBufferMemoryRequirements");
    lookup.wrap<copy>("vkCmdCopyBuffer");
    lookup.wrap<submit>("vkQueueSubmit");
}

// lavapipe does the device's work on threads of its own.
extern "C" void *memcpy(void *to, const void *from, size_t size) noexcept {
    for (Allocation &one : allocations) {
        if (!is_main_thread) break;
        if (one.address && reinterpret_cast<size_t>(from) - one.address < one.size) play_direct_bytes += size;
    }
    // The compiler would turn a plain call back into one of memcpy.
    void *(*volatile move)(void *, const void *, size_t) = memmove;
    return move(to, from, size);
}

extern "C" int clock_gettime(clockid_t clock, timespec *time) noexcept {
    Dl_info caller;
    bool is_ferry =
        is_main_thread && dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "ggml_ferry");
    if (!is_ferry) return syscall(SYS_clock_gettime, clock, time);
    // It starts ahead of the real one, so that to Ferry's other threads no memory seems to have lain idle.
    static const long start = (syscall(SYS_clock_gettime, clock, time), time->tv_sec + 3600);
    long elapsed = play_direct_bytes * cost("PLAY_DIRECT_NS") + play_copied_bytes * cost("PLAY_COPY_NS") +
                   play_submissions * cost("PLAY_SUBMIT_NS");
    *time = {start + elapsed / 1000000000, elapsed % 1000000000};
    return 0;
}
