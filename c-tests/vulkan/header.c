// Built as C and as C++, with Ferry's header before and after Vulkan's. The handles need no cast.
#if FERRY_FIRST
#include "ggml-ferry.h"
#endif

#include <vulkan/vulkan.h>

#include "ggml-ferry.h"

ferry_vk_loader loader = vkGetInstanceProcAddr;

void assign(struct ferry_vk_device *device, VkInstance instance, VkPhysicalDevice physical, VkDevice logical,
            VkQueue queue) {
    device->instance = instance, device->physical_device = physical, device->device = logical, device->queue = queue;
}

VkBuffer buffer_of(const struct ferry_vk_buffer_info *info) { return info->handle; }

VkSemaphore semaphore_of(struct ferry_vk_point point) { return point.semaphore; }
