// A Vulkan layer that makes every device claim to be integrated, and puts a card's mapped memory first among the types
// that the host can map, where an APU has its uncached memory. With double.cpp preloaded, that plays the device.
//
// It translates memory types only in the calls that ggml-vulkan makes.
#include "play.h"

#include <map>
#include <mutex>
#include <vulkan/vk_layer.h>

namespace {

PFN_vkGetInstanceProcAddr next_for_instance;
PFN_vkGetDeviceProcAddr next_for_device;
PFN_vkGetPhysicalDeviceMemoryProperties real_memory;

// Two memory types that have changed places.
struct Swap {
    uint32_t one = 0, other = 0;

    uint32_t type(uint32_t type) const { return type == one ? other : type == other ? one : type; }
    uint32_t bits(uint32_t bits) const {
        return (bits >> one ^ bits >> other) & 1 ? bits ^ 1u << one ^ 1u << other : bits;
    }
};

std::mutex lock;
// It is never destroyed, since ggml frees its devices during exit.
auto &swaps = *new std::map<VkDevice, Swap>;

Swap &swap_of(VkDevice device) {
    std::lock_guard<std::mutex> guard(lock);
    return swaps[device];
}

void disguise(VkPhysicalDeviceProperties &properties) {
    if (play_properties) play_properties(properties);
    properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
}

Swap disguise(VkPhysicalDeviceMemoryProperties &memory) {
    if (play_memory) play_memory(memory);
    auto first_with = [&](VkMemoryPropertyFlags wanted) {
        uint32_t at = 0;
        while (at < memory.memoryTypeCount && (memory.memoryTypes[at].propertyFlags & wanted) != wanted) at++;
        return at;
    };
    constexpr VkMemoryPropertyFlags MAPPED = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    const Swap swap{first_with(MAPPED), first_with(MAPPED | VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)};
    if (swap.other == memory.memoryTypeCount) return {};
    std::swap(memory.memoryTypes[swap.one], memory.memoryTypes[swap.other]);
    return swap;
}

void disguise(VkPhysicalDeviceProperties2 &properties) { disguise(properties.properties); }
void disguise(VkPhysicalDeviceMemoryProperties2 &memory) { disguise(memory.memoryProperties); }

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo *info, const VkAllocationCallbacks *allocator,
                  VkDeviceMemory *made) {
    VkMemoryAllocateInfo real = *info;
    real.memoryTypeIndex = swap_of(device).type(info->memoryTypeIndex);
    return next<allocate>(device, &real, allocator, made);
}

void types_for_buffer(VkDevice device, VkBuffer buffer, VkMemoryRequirements *found) {
    next<types_for_buffer>(device, buffer, found);
    found->memoryTypeBits = swap_of(device).bits(found->memoryTypeBits);
}

VkResult types_for_import(VkDevice device, VkExternalMemoryHandleTypeFlagBits kind, const void *address,
                          VkMemoryHostPointerPropertiesEXT *found) {
    VkResult result = next<types_for_import>(device, kind, address, found);
    found->memoryTypeBits = swap_of(device).bits(found->memoryTypeBits);
    return result;
}

template <class Answer> void ask(VkPhysicalDevice device, Answer *answer) {
    next<ask<Answer>>(device, answer);
    disguise(*answer);
}

// Takes this layer's link off the chain that the loader has put behind `info`.
template <class Chain> auto take_link(const void *info, VkStructureType type) {
    auto *chain = static_cast<Chain *>(const_cast<void *>(info));
    while (chain->sType != type || chain->function != VK_LAYER_LINK_INFO) {
        chain = static_cast<Chain *>(const_cast<void *>(chain->pNext));
    }
    auto *link = chain->u.pLayerInfo;
    chain->u.pLayerInfo = link->pNext;
    return link;
}

VkResult create_instance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator, VkInstance *made) {
    auto *link = take_link<VkLayerInstanceCreateInfo>(info, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
    next_for_instance = link->pfnNextGetInstanceProcAddr;
    auto create = reinterpret_cast<PFN_vkCreateInstance>(next_for_instance(nullptr, "vkCreateInstance"));
    VkResult result = create(info, allocator, made);
    if (result != VK_SUCCESS) return result;
    real_memory =
        reinterpret_cast<decltype(real_memory)>(next_for_instance(*made, "vkGetPhysicalDeviceMemoryProperties"));
    return result;
}

VkResult create_device(VkPhysicalDevice device, const VkDeviceCreateInfo *info, const VkAllocationCallbacks *allocator,
                       VkDevice *made) {
    auto *link = take_link<VkLayerDeviceCreateInfo>(info, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
    next_for_device = link->pfnNextGetDeviceProcAddr;
    VkResult result = next<create_device>(device, info, allocator, made);
    VkPhysicalDeviceMemoryProperties memory;
    real_memory(device, &memory);
    if (result == VK_SUCCESS) swap_of(*made) = disguise(memory);
    return result;
}

PFN_vkVoidFunction find_for_device(VkDevice device, const char *name) {
    Lookup lookup{name, next_for_device(device, name)};
    lookup.wrap<find_for_device>("vkGetDeviceProcAddr");
    if (play_device) play_device(lookup);
    lookup.wrap<allocate>("vkAllocateMemory");
    lookup.wrap<types_for_buffer>("vkGetBufferMemoryRequirements");
    lookup.wrap<types_for_import>("vkGetMemoryHostPointerPropertiesEXT");
    return lookup.found;
}

PFN_vkVoidFunction find_for_instance(VkInstance instance, const char *name) {
    if (!strcmp(name, "vkCreateInstance")) return reinterpret_cast<PFN_vkVoidFunction>(create_instance);
    Lookup lookup{name, next_for_instance ? next_for_instance(instance, name) : nullptr};
    lookup.wrap<find_for_instance>("vkGetInstanceProcAddr");
    lookup.wrap<create_device>("vkCreateDevice");
    lookup.wrap<ask<VkPhysicalDeviceProperties>>("vkGetPhysicalDeviceProperties");
    lookup.wrap<ask<VkPhysicalDeviceProperties2>>("vkGetPhysicalDeviceProperties2");
    lookup.wrap<ask<VkPhysicalDeviceMemoryProperties>>("vkGetPhysicalDeviceMemoryProperties");
    lookup.wrap<ask<VkPhysicalDeviceMemoryProperties2>>("vkGetPhysicalDeviceMemoryProperties2");
    return lookup.found;
}

}  // namespace

extern "C" VkResult vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface *interface) {
    interface->loaderLayerInterfaceVersion = 2;
    interface->pfnGetInstanceProcAddr = find_for_instance;
    interface->pfnGetDeviceProcAddr = find_for_device;
    interface->pfnGetPhysicalDeviceProcAddr = nullptr;
    return VK_SUCCESS;
}
