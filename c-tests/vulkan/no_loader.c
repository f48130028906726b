// This program links neither ggml nor Vulkan, and the libvulkan.so.1 that it would find is no library.
#include "harness.h"

CASE(no_loader) {
    struct ferry_vk *vk = (struct ferry_vk *)trying;
    REQUIRE(!strcmp(ferry_vk_last_error(), ""));
    GIVES(ferry_vk_open(FERRY_VK_BEST_DEVICE, NULL, &vk), FERRY_VK_NO_LOADER, "libvulkan.so.1");
    REQUIRE(!vk);
}
