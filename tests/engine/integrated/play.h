// What the layer and the double share.
#pragma once

#include <cstring>
#include <vulkan/vulkan_core.h>

// The function that `Wrapper` stands in front of. It is the same for every instance and device.
template <auto Wrapper> decltype(Wrapper) next;

// A request for a Vulkan function, and the answer so far.
struct Lookup {
    const char *name;
    PFN_vkVoidFunction found;

    template <auto Wrapper> void wrap(const char *wrapped) {
        if (!found || strcmp(name, wrapped)) return;
        next<Wrapper> = reinterpret_cast<decltype(Wrapper)>(found);
        found = reinterpret_cast<PFN_vkVoidFunction>(Wrapper);
    }
};

// They exist if the double is preloaded.
[[gnu::weak]] void play_properties(VkPhysicalDeviceProperties &properties);
[[gnu::weak]] void play_memory(VkPhysicalDeviceMemoryProperties &memory);
[[gnu::weak]] void play_device(Lookup &lookup);
