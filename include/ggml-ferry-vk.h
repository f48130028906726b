// Ferry's Vulkan transfers. Generated from src/abi/vulkan by cbindgen; do not edit.
//
// This header needs neither ggml's nor Vulkan's, and goes before or after them: `struct VkBuffer_T *` is VkBuffer, and
// so on. The functions need no ggml in the process.
//
// - A function that fails returns why, and `ferry_vk_last_error` has a message. A pointer may be NULL only where that
//   is said; any other NULL is refused.
// - Set `struct_size` to the size of the structure, also in one that Ferry fills. Later versions add fields at the end.
// - A context is for one thread at a time, and no other thread may use its VkQueue during a call.
// - Transfers and declared submissions take effect in the order of the calls. Have each submission that uses a buffer
//   wait for `ferry_vk_mark`, and declare it with `ferry_vk_order_after` before the next transfer.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// For `ferry_vk_open`: a discrete GPU if there is one, else an integrated one, else any device.
#define FERRY_VK_BEST_DEVICE -1

enum ferry_vk_status {
  FERRY_VK_OK = 0,
  // The call changed nothing.
  FERRY_VK_INVALID_ARGUMENT = 1,
  FERRY_VK_NO_LOADER = 2,
  FERRY_VK_NO_DEVICE = 3,
  // The device lacks a feature, or the kind of memory.
  FERRY_VK_UNSUPPORTED = 4,
  // The context stays usable. If a transfer fails this way, its target's bytes are undefined.
  FERRY_VK_OUT_OF_MEMORY = 5,
  // From now on, only the calls that describe, free or close succeed.
  FERRY_VK_DEVICE_LOST = 6,
  FERRY_VK_TIMEOUT = 7,
  // Any other error of the driver's.
  FERRY_VK_FAILED = 8,
};

// Where a read threshold comes from.
enum ferry_vk_basis {
  // The memory is cached, or not mapped.
  FERRY_VK_BASIS_MEMORY_TYPE = 0,
  // GGML_VK_UMA_NON_CACHED_DIRECT_READ_THRESHOLD.
  FERRY_VK_BASIS_SETTING = 1,
  // It is 16 KiB until the memory type is calibrated.
  FERRY_VK_BASIS_PENDING = 2,
  FERRY_VK_BASIS_CALIBRATED = 3,
  // It is 16 KiB because the calibration ran out of time or memory.
  FERRY_VK_BASIS_FALLBACK = 4,
};

enum ferry_vk_memory {
  // Local to the device. On an integrated GPU it is also mapped, if it can be.
  FERRY_VK_MEMORY_DEVICE = 0,
  // Local to the device, and mapped.
  FERRY_VK_MEMORY_DEVICE_MAPPED = 1,
  // Mapped, and cached if it can be.
  FERRY_VK_MEMORY_HOST = 2,
  // Mapped, and uncached if it can be.
  FERRY_VK_MEMORY_HOST_UNCACHED = 3,
};

enum ferry_vk_mode {
  // The transfer is complete when the call returns.
  FERRY_VK_BLOCKING = 0,
  // The transfer takes effect at its place in the queue. The call blocks only while the staging ring is full, for
  // a first calibration, or when a set's source is the target of an unfinished get.
  FERRY_VK_ASYNC = 1,
};

enum ferry_vk_route {
  // The faster of the two.
  FERRY_VK_ROUTE_AUTO = 0,
  // The host touches the buffer itself, wherever the buffer is mapped and the order allows that.
  FERRY_VK_ROUTE_DIRECT = 1,
  // The device does all the work.
  FERRY_VK_ROUTE_STAGED = 2,
};

struct VkBuffer_T;

struct VkDevice_T;

struct VkInstance_T;

struct VkPhysicalDevice_T;

struct VkQueue_T;

struct VkSemaphore_T;

// A context: a device, a queue, a timeline, a staging ring and buffers.
struct ferry_vk;

// A buffer of one context. It is never 0, and never comes again once freed.
typedef uint64_t ferry_vk_buffer;

struct ferry_vk_buffer_info {
  size_t struct_size;
  struct VkBuffer_T *handle;
  size_t size;
  uint32_t memory_type;
  // That type's VkMemoryPropertyFlags.
  uint32_t memory_flags;
  // The largest read that goes direct.
  size_t read_threshold;
  enum ferry_vk_basis read_threshold_basis;
  // How long the memory type's last calibration took.
  uint64_t calibration_ns;
};

// The type of `vkGetInstanceProcAddr`.
typedef void (*(*ferry_vk_loader)(struct VkInstance_T *instance, const char *name))(void);

// Zero gives each option its default.
struct ferry_vk_options {
  size_t struct_size;
  // The bytes in the staging ring, from 64 KiB to 1 GiB. The default is 32 MiB.
  size_t staging_size;
  // The default is that of libvulkan.so.1.
  ferry_vk_loader get_instance_proc_addr;
};

struct ferry_vk_device {
  size_t struct_size;
  struct VkInstance_T *instance;
  struct VkPhysicalDevice_T *physical_device;
  struct VkDevice_T *device;
  struct VkQueue_T *queue;
  uint32_t queue_family;
  // Bit i says that queues of family i use the buffers too.
  uint32_t other_families;
};

struct ferry_vk_info {
  size_t struct_size;
  char device_name[256];
  // The device's memory is the host's RAM.
  bool shares_memory;
  size_t max_buffer_size;
  // What the address and the size of imported memory must be multiples of; 0 if the device cannot import.
  size_t import_alignment;
  size_t staging_size;
  // How many transfers have taken each route.
  uint64_t direct_transfers;
  uint64_t staged_transfers;
};

// A value of a timeline semaphore.
struct ferry_vk_point {
  struct VkSemaphore_T *semaphore;
  uint64_t value;
};

// Bytes that a submission of the caller's reads, or may write.
struct ferry_vk_access {
  ferry_vk_buffer buffer;
  size_t offset;
  size_t size;
  bool writes;
};

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// What went wrong in the last call that failed on this thread; "" if none has. It is valid until the next fails.
const char *ferry_vk_last_error(void);

// Makes a buffer with memory of its own, whose bytes are undefined. It can be a storage buffer and either end of a
// copy; `usage` adds further VkBufferUsageFlags. On failure `*buffer` is 0.
enum ferry_vk_status ferry_vk_buffer_alloc(struct ferry_vk *vk,
                                           size_t size,
                                           enum ferry_vk_memory memory,
                                           uint32_t usage,
                                           ferry_vk_buffer *buffer);

// Makes a buffer over writable host memory, which must outlive it and be part of no other buffer. `data` and `size`
// are multiples of `import_alignment`. Using that memory by its address, also as the `data` of a transfer, is not
// ordered: first wait for the work on those bytes.
enum ferry_vk_status ferry_vk_buffer_import(struct ferry_vk *vk,
                                            void *data,
                                            size_t size,
                                            uint32_t usage,
                                            ferry_vk_buffer *buffer);

// Waits for the work that uses the buffer, and frees it. `buffer` may be 0.
enum ferry_vk_status ferry_vk_buffer_free(struct ferry_vk *vk, ferry_vk_buffer buffer);

// Describes a buffer, and gives its VkBuffer.
enum ferry_vk_status ferry_vk_buffer_get_info(struct ferry_vk *vk,
                                              ferry_vk_buffer buffer,
                                              struct ferry_vk_buffer_info *info);

// Calibrates the buffer's memory type now, instead of at its first read, and first waits for all work. It does
// nothing if the memory type or the setting decides the threshold.
enum ferry_vk_status ferry_vk_calibrate(struct ferry_vk *vk, ferry_vk_buffer buffer);

// Makes a context with an instance and a device of its own, and one queue that can compute. `device_index` counts
// as in vkEnumeratePhysicalDevices. `options` may be NULL. On failure `*vk` is NULL.
enum ferry_vk_status ferry_vk_open(int device_index, const struct ferry_vk_options *options, struct ferry_vk **vk);

// Makes a context on the caller's handles, which must outlive it. The instance needs Vulkan 1.1, and the device the
// feature timelineSemaphore; to import memory it needs VK_EXT_external_memory_host. `options` may be NULL. On failure
// `*vk` is NULL.
enum ferry_vk_status ferry_vk_adopt(const struct ferry_vk_device *device,
                                    const struct ferry_vk_options *options,
                                    struct ferry_vk **vk);

// Waits for all work, and frees the context with its buffers. A get that no wait has covered is not delivered.
// `vk` may be NULL.
void ferry_vk_close(struct ferry_vk *vk);

// The context's handles. What the caller makes from a device of Ferry's, it destroys before `ferry_vk_close`.
enum ferry_vk_status ferry_vk_get_device(struct ferry_vk *vk, struct ferry_vk_device *device);

enum ferry_vk_status ferry_vk_get_info(struct ferry_vk *vk, struct ferry_vk_info *info);

// The point on Ferry's timeline that is reached when all work so far is complete. A submission of the caller's that
// waits for it sees every earlier transfer.
enum ferry_vk_status ferry_vk_mark(struct ferry_vk *vk, struct ferry_vk_point *point);

// Puts later transfers after work that the caller has submitted, which signals `point` on a timeline of its own and
// uses only `accesses`. With NULL for those, it may write every buffer. The semaphore must live until a wait has
// covered this call. If the call fails, the work has no place: repeat it before any transfer of those bytes.
enum ferry_vk_status ferry_vk_order_after(struct ferry_vk *vk,
                                          struct ferry_vk_point point,
                                          const struct ferry_vk_access *accesses,
                                          size_t n_accesses);

// Blocks until the work before the mark with this `value` is complete, and its gets have been delivered. A timeout of
// 0 only asks, and UINT64_MAX never runs out.
enum ferry_vk_status ferry_vk_wait(struct ferry_vk *vk, uint64_t value, uint64_t timeout_ns);

// Blocks until all work is complete, and all gets have been delivered.
enum ferry_vk_status ferry_vk_synchronize(struct ferry_vk *vk);

// Fixes the route of later transfers, for tests and benchmarks. No route changes a result.
enum ferry_vk_status ferry_vk_set_route(struct ferry_vk *vk, enum ferry_vk_route route);

// Writes `size` bytes at `offset`. In either mode, `data` has been read when the call returns.
enum ferry_vk_status ferry_vk_set(struct ferry_vk *vk,
                                  ferry_vk_buffer buffer,
                                  size_t offset,
                                  const void *data,
                                  size_t size,
                                  enum ferry_vk_mode mode);

// Reads `size` bytes at `offset`. After an async call, `data` is Ferry's until `ferry_vk_wait` or
// `ferry_vk_synchronize` has covered it: waiting for the semaphore is not enough.
enum ferry_vk_status ferry_vk_get(struct ferry_vk *vk,
                                  ferry_vk_buffer buffer,
                                  size_t offset,
                                  void *data,
                                  size_t size,
                                  enum ferry_vk_mode mode);

// Gives `size` bytes at `offset` one value. Neither needs any alignment.
enum ferry_vk_status ferry_vk_memset(struct ferry_vk *vk,
                                     ferry_vk_buffer buffer,
                                     size_t offset,
                                     uint8_t value,
                                     size_t size,
                                     enum ferry_vk_mode mode);

// Copies `size` bytes between buffers, or within one where they do not overlap.
enum ferry_vk_status ferry_vk_copy(struct ferry_vk *vk,
                                   ferry_vk_buffer target,
                                   size_t target_offset,
                                   ferry_vk_buffer source,
                                   size_t source_offset,
                                   size_t size,
                                   enum ferry_vk_mode mode);

// The 2D forms transfer `rows` runs of `size` bytes. A stride goes from the start of one run to that of the next, and
// may be below `size` only if there is at most one run.
enum ferry_vk_status ferry_vk_set_2d(struct ferry_vk *vk,
                                     ferry_vk_buffer buffer,
                                     size_t offset,
                                     size_t stride,
                                     const void *data,
                                     size_t data_stride,
                                     size_t size,
                                     size_t rows,
                                     enum ferry_vk_mode mode);

enum ferry_vk_status ferry_vk_get_2d(struct ferry_vk *vk,
                                     ferry_vk_buffer buffer,
                                     size_t offset,
                                     size_t stride,
                                     void *data,
                                     size_t data_stride,
                                     size_t size,
                                     size_t rows,
                                     enum ferry_vk_mode mode);

enum ferry_vk_status ferry_vk_memset_2d(struct ferry_vk *vk,
                                        ferry_vk_buffer buffer,
                                        size_t offset,
                                        size_t stride,
                                        uint8_t value,
                                        size_t size,
                                        size_t rows,
                                        enum ferry_vk_mode mode);

enum ferry_vk_status ferry_vk_copy_2d(struct ferry_vk *vk,
                                      ferry_vk_buffer target,
                                      size_t target_offset,
                                      size_t target_stride,
                                      ferry_vk_buffer source,
                                      size_t source_offset,
                                      size_t source_stride,
                                      size_t size,
                                      size_t rows,
                                      enum ferry_vk_mode mode);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
