// Squares several batches of numbers in one buffer, with Ferry's transfers around a compute shader.
//
// The host queues every batch without waiting. Ferry keeps each upload behind the previous batch's download.
#include "ggml-ferry-vk.h"

#include <stdio.h>
#include <stdlib.h>
#include <vulkan/vulkan.h>

#include "square.spv.h"

enum { BATCHES = 4, VALUES = 1024, GROUP = 64 };

#define FERRY(call) ((call) == FERRY_VK_OK ? (void)0 : die(ferry_vk_last_error()))
#define VK(call) ((call) == VK_SUCCESS ? (void)0 : die(#call " failed"))

static void die(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(EXIT_FAILURE);
}

// Plain Vulkan: a command buffer that runs the shader over one buffer, and a timeline that counts its runs.
struct kernel {
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout layout;
    VkPipeline pipeline;
    VkDescriptorPool descriptors;
    VkCommandPool pool;
    VkCommandBuffer commands;
    struct ferry_vk_point runs;
};

static void make_pipeline(VkDevice device, struct kernel *kernel) {
    VkDescriptorSetLayoutBinding binding = {0, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    VkDescriptorSetLayoutCreateInfo bindings = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = 1,
                                                .pBindings = &binding};
    VK(vkCreateDescriptorSetLayout(device, &bindings, NULL, &kernel->set_layout));
    VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1,
                                         .pSetLayouts = &kernel->set_layout};
    VK(vkCreatePipelineLayout(device, &layout, NULL, &kernel->layout));

    VkShaderModule shader;
    VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = sizeof square_spv,
                                     .pCode = square_spv};
    VK(vkCreateShaderModule(device, &code, NULL, &shader));
    VkPipelineShaderStageCreateInfo stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                             .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = shader, .pName = "main"};
    VkComputePipelineCreateInfo pipeline = {VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO, .stage = stage,
                                            .layout = kernel->layout};
    VK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &pipeline, NULL, &kernel->pipeline));
    vkDestroyShaderModule(device, shader, NULL);
}

static VkDescriptorSet bind_buffer(VkDevice device, struct kernel *kernel, VkBuffer buffer) {
    VkDescriptorPoolSize one = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1};
    VkDescriptorPoolCreateInfo pool = {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, .maxSets = 1, .poolSizeCount = 1,
                                       .pPoolSizes = &one};
    VK(vkCreateDescriptorPool(device, &pool, NULL, &kernel->descriptors));
    VkDescriptorSet set;
    VkDescriptorSetAllocateInfo allocate = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                            .descriptorPool = kernel->descriptors, .descriptorSetCount = 1,
                                            .pSetLayouts = &kernel->set_layout};
    VK(vkAllocateDescriptorSets(device, &allocate, &set));
    VkDescriptorBufferInfo whole = {buffer, 0, VK_WHOLE_SIZE};
    VkWriteDescriptorSet write = {VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, .dstSet = set, .descriptorCount = 1,
                                  .descriptorType = one.type, .pBufferInfo = &whole};
    vkUpdateDescriptorSets(device, 1, &write, 0, NULL);
    return set;
}

static struct kernel make_kernel(const struct ferry_vk_device *gpu, VkBuffer buffer) {
    struct kernel kernel = {0};
    make_pipeline(gpu->device, &kernel);
    VkDescriptorSet set = bind_buffer(gpu->device, &kernel, buffer);

    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = gpu->queue_family};
    VK(vkCreateCommandPool(gpu->device, &pool, NULL, &kernel.pool));
    VkCommandBufferAllocateInfo allocate = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = kernel.pool,
                                            .commandBufferCount = 1};
    VK(vkAllocateCommandBuffers(gpu->device, &allocate, &kernel.commands));
    VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
    VK(vkBeginCommandBuffer(kernel.commands, &begin));
    vkCmdBindPipeline(kernel.commands, VK_PIPELINE_BIND_POINT_COMPUTE, kernel.pipeline);
    vkCmdBindDescriptorSets(kernel.commands, VK_PIPELINE_BIND_POINT_COMPUTE, kernel.layout, 0, 1, &set, 0, NULL);
    vkCmdDispatch(kernel.commands, VALUES / GROUP, 1, 1);
    VK(vkEndCommandBuffer(kernel.commands));

    VkSemaphoreTypeCreateInfo timeline = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                          .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkSemaphoreCreateInfo semaphore = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &timeline};
    VK(vkCreateSemaphore(gpu->device, &semaphore, NULL, &kernel.runs.semaphore));
    return kernel;
}

// Runs the shader once `after` is reached, and returns the point that it then signals.
static struct ferry_vk_point launch(VkQueue queue, struct kernel *kernel, struct ferry_vk_point after) {
    kernel->runs.value++;
    VkTimelineSemaphoreSubmitInfo values = {VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                            .waitSemaphoreValueCount = 1, .pWaitSemaphoreValues = &after.value,
                                            .signalSemaphoreValueCount = 1,
                                            .pSignalSemaphoreValues = &kernel->runs.value};
    VkPipelineStageFlags stage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    VkSubmitInfo submit = {VK_STRUCTURE_TYPE_SUBMIT_INFO,
                           &values,
                           .waitSemaphoreCount = 1,
                           .pWaitSemaphores = &after.semaphore,
                           .pWaitDstStageMask = &stage,
                           .commandBufferCount = 1,
                           .pCommandBuffers = &kernel->commands,
                           .signalSemaphoreCount = 1,
                           .pSignalSemaphores = &kernel->runs.semaphore};
    VK(vkQueueSubmit(queue, 1, &submit, VK_NULL_HANDLE));
    return kernel->runs;
}

static void free_kernel(VkDevice device, struct kernel *kernel) {
    vkDestroySemaphore(device, kernel->runs.semaphore, NULL);
    vkDestroyCommandPool(device, kernel->pool, NULL);
    vkDestroyDescriptorPool(device, kernel->descriptors, NULL);
    vkDestroyPipeline(device, kernel->pipeline, NULL);
    vkDestroyPipelineLayout(device, kernel->layout, NULL);
    vkDestroyDescriptorSetLayout(device, kernel->set_layout, NULL);
}

int main(void) {
    static float input[VALUES], results[BATCHES][VALUES];

    // An engine that has a device already fills `gpu` itself, and calls ferry_vk_adopt.
    struct ferry_vk *vk;
    struct ferry_vk_device gpu = {.struct_size = sizeof gpu};
    FERRY(ferry_vk_open(FERRY_VK_BEST_DEVICE, NULL, &vk));
    FERRY(ferry_vk_get_device(vk, &gpu));

    ferry_vk_buffer buffer;
    struct ferry_vk_buffer_info about = {.struct_size = sizeof about};
    FERRY(ferry_vk_buffer_alloc(vk, sizeof input, FERRY_VK_MEMORY_DEVICE, 0, &buffer));
    FERRY(ferry_vk_buffer_get_info(vk, buffer, &about));
    struct kernel kernel = make_kernel(&gpu, about.handle);

    for (int batch = 0; batch < BATCHES; batch++) {
        for (int i = 0; i < VALUES; i++) input[i] = (float)(batch + i);
        FERRY(ferry_vk_set(vk, buffer, 0, input, sizeof input, FERRY_VK_ASYNC));

        struct ferry_vk_point uploaded;
        struct ferry_vk_access use = {buffer, 0, sizeof input, .writes = true};
        FERRY(ferry_vk_mark(vk, &uploaded));
        FERRY(ferry_vk_order_after(vk, launch(gpu.queue, &kernel, uploaded), &use, 1));

        FERRY(ferry_vk_get(vk, buffer, 0, results[batch], sizeof input, FERRY_VK_ASYNC));
    }
    FERRY(ferry_vk_synchronize(vk));

    for (int at = 0; at < BATCHES * VALUES; at++) {
        int batch = at / VALUES, i = at % VALUES;
        if (results[batch][i] != (float)((batch + i) * (batch + i))) die("a result is wrong");
    }
    struct ferry_vk_info info = {.struct_size = sizeof info};
    FERRY(ferry_vk_get_info(vk, &info));
    printf("%s squared %d batches: %d transfers went direct, and %d were staged\n", info.device_name, BATCHES,
           (int)info.direct_transfers, (int)info.staged_transfers);

    free_kernel(gpu.device, &kernel);
    ferry_vk_close(vk);
}
