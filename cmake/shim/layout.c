// Generated from src/ggml/raw.rs; do not edit.
//
// Compiles only if the engine is laid out as Ferry expects. recognise.cmake sets each HAS_ macro to whether the engine
// has that part. Ferry adapts at run time to GGML_MAX_NAME and to the numbering of ops, so neither is checked.

#include <stddef.h>

#include "ggml-backend-impl.h"
#include "ggml-impl.h"

// recognise.cmake finds these messages in the compiler's output.
#define EXPECT(condition, what) _Static_assert(condition, "differs: " what)

EXPECT(sizeof(void *) == 8, "the size of a pointer");
EXPECT(GGML_MAX_SRC == 10, "GGML_MAX_SRC");
EXPECT(TENSOR_ALIGNMENT == 32, "TENSOR_ALIGNMENT");
EXPECT(GGML_TYPE_I32 == 26, "GGML_TYPE_I32");
EXPECT(GGML_STATUS_ALLOC_FAILED == -2, "GGML_STATUS_ALLOC_FAILED");
EXPECT(GGML_STATUS_FAILED == -1, "GGML_STATUS_FAILED");
EXPECT(GGML_STATUS_SUCCESS == 0, "GGML_STATUS_SUCCESS");
EXPECT(GGML_BACKEND_BUFFER_USAGE_ANY == 0, "GGML_BACKEND_BUFFER_USAGE_ANY");
EXPECT(GGML_BACKEND_BUFFER_USAGE_WEIGHTS == 1, "GGML_BACKEND_BUFFER_USAGE_WEIGHTS");
EXPECT(GGML_BACKEND_BUFFER_USAGE_COMPUTE == 2, "GGML_BACKEND_BUFFER_USAGE_COMPUTE");
EXPECT(GGML_BACKEND_DEVICE_TYPE_CPU == 0, "GGML_BACKEND_DEVICE_TYPE_CPU");
EXPECT(GGML_BACKEND_DEVICE_TYPE_GPU == 1, "GGML_BACKEND_DEVICE_TYPE_GPU");
EXPECT(GGML_BACKEND_DEVICE_TYPE_IGPU == 2, "GGML_BACKEND_DEVICE_TYPE_IGPU");
EXPECT(GGML_TENSOR_FLAG_INPUT == 1, "GGML_TENSOR_FLAG_INPUT");
EXPECT(GGML_TENSOR_FLAG_OUTPUT == 2, "GGML_TENSOR_FLAG_OUTPUT");
#if HAS_META
EXPECT(GGML_BACKEND_DEVICE_TYPE_META == 4, "GGML_BACKEND_DEVICE_TYPE_META");
#endif
#if HAS_COMPUTE_FLAG
EXPECT(GGML_TENSOR_FLAG_COMPUTE == 16, "GGML_TENSOR_FLAG_COMPUTE");
#endif
EXPECT(offsetof(struct ggml_tensor, type) == 0, "the tensor");
EXPECT(offsetof(struct ggml_tensor, buffer) == 8, "the tensor");
EXPECT(offsetof(struct ggml_tensor, ne) == 16, "the tensor");
EXPECT(offsetof(struct ggml_tensor, nb) == 48, "the tensor");
EXPECT(offsetof(struct ggml_tensor, op) == 80, "the tensor");
EXPECT(offsetof(struct ggml_tensor, op_params) == 84, "the tensor");
EXPECT(offsetof(struct ggml_tensor, flags) == 148, "the tensor");
EXPECT(offsetof(struct ggml_tensor, src) == 152, "the tensor");
EXPECT(offsetof(struct ggml_tensor, view_src) == 232, "the tensor");
EXPECT(offsetof(struct ggml_tensor, view_offs) == 240, "the tensor");
EXPECT(offsetof(struct ggml_tensor, data) == 248, "the tensor");
EXPECT(offsetof(struct ggml_tensor, name) == 256, "the tensor");
EXPECT(sizeof(struct ggml_tensor) - offsetof(struct ggml_tensor, extra) == 16, "the tensor");
EXPECT(sizeof(struct ggml_cgraph) == 88 + 8 * HAS_GRAPH_UID, "the graph");
#if HAS_GRAPH_UID
EXPECT(offsetof(struct ggml_cgraph, uid) == 88, "the graph");
#endif
EXPECT(offsetof(struct ggml_cgraph, size) == 0, "the graph");
EXPECT(offsetof(struct ggml_cgraph, n_nodes) == 4, "the graph");
EXPECT(offsetof(struct ggml_cgraph, n_leafs) == 8, "the graph");
EXPECT(offsetof(struct ggml_cgraph, nodes) == 16, "the graph");
EXPECT(offsetof(struct ggml_cgraph, grads) == 24, "the graph");
EXPECT(offsetof(struct ggml_cgraph, grad_accs) == 32, "the graph");
EXPECT(offsetof(struct ggml_cgraph, leafs) == 40, "the graph");
EXPECT(offsetof(struct ggml_cgraph, use_counts) == 48, "the graph");
EXPECT(offsetof(struct ggml_cgraph, visited_hash_set) == 56, "the graph");
EXPECT(offsetof(struct ggml_cgraph, order) == 80, "the graph");
EXPECT(offsetof(struct ggml_hash_set, size) == 0, "the graph");
EXPECT(offsetof(struct ggml_hash_set, used) == 8, "the graph");
EXPECT(offsetof(struct ggml_hash_set, keys) == 16, "the graph");
EXPECT(sizeof(struct ggml_init_params) == 24, "the parameters of a context");
EXPECT(offsetof(struct ggml_init_params, mem_size) == 0, "the parameters of a context");
EXPECT(offsetof(struct ggml_init_params, mem_buffer) == 8, "the parameters of a context");
EXPECT(offsetof(struct ggml_init_params, no_alloc) == 16, "the parameters of a context");
EXPECT(offsetof(struct ggml_backend_buffer_type_i, get_name) == 0, "the buffer type interface");
EXPECT(offsetof(struct ggml_backend_buffer_type_i, alloc_buffer) == offsetof(struct ggml_backend_buffer_type_i, get_name) + 8, "the buffer type interface");
#if HAS_BUFFER_TYPE_LISTS
EXPECT(offsetof(struct ggml_backend_buffer_type_i, alloc_buffer_n) == offsetof(struct ggml_backend_buffer_type_i, alloc_buffer) + 8, "the buffer type interface");
#endif
EXPECT(offsetof(struct ggml_backend_buffer_type_i, get_alignment) == offsetof(struct ggml_backend_buffer_type_i, alloc_buffer) + 8 + 8 * HAS_BUFFER_TYPE_LISTS, "the buffer type interface");
EXPECT(offsetof(struct ggml_backend_buffer_type_i, get_max_size) == offsetof(struct ggml_backend_buffer_type_i, get_alignment) + 8, "the buffer type interface");
EXPECT(offsetof(struct ggml_backend_buffer_type_i, get_alloc_size) == offsetof(struct ggml_backend_buffer_type_i, get_max_size) + 8, "the buffer type interface");
#if HAS_BUFFER_TYPE_LISTS
EXPECT(offsetof(struct ggml_backend_buffer_type_i, get_alloc_size_n) == offsetof(struct ggml_backend_buffer_type_i, get_alloc_size) + 8, "the buffer type interface");
#endif
EXPECT(offsetof(struct ggml_backend_buffer_type_i, is_host) == offsetof(struct ggml_backend_buffer_type_i, get_alloc_size) + 8 + 8 * HAS_BUFFER_TYPE_LISTS, "the buffer type interface");
EXPECT(sizeof(struct ggml_backend_buffer_type_i) == offsetof(struct ggml_backend_buffer_type_i, is_host) + 8, "the buffer type interface");
EXPECT(offsetof(struct ggml_backend_buffer_type, device) == sizeof(struct ggml_backend_buffer_type_i) + 0, "the buffer type interface");
EXPECT(offsetof(struct ggml_backend_buffer_type, context) == sizeof(struct ggml_backend_buffer_type_i) + 8, "the buffer type interface");
EXPECT(offsetof(struct ggml_backend_buffer_i, free_buffer) == 0, "the buffer interface");
EXPECT(offsetof(struct ggml_backend_buffer_i, get_base) == offsetof(struct ggml_backend_buffer_i, free_buffer) + 8, "the buffer interface");
EXPECT(offsetof(struct ggml_backend_buffer_i, init_tensor) == offsetof(struct ggml_backend_buffer_i, get_base) + 8, "the buffer interface");
EXPECT(offsetof(struct ggml_backend_buffer_i, memset_tensor) == offsetof(struct ggml_backend_buffer_i, init_tensor) + 8, "the buffer interface");
EXPECT(offsetof(struct ggml_backend_buffer_i, set_tensor) == offsetof(struct ggml_backend_buffer_i, memset_tensor) + 8, "the buffer interface");
EXPECT(offsetof(struct ggml_backend_buffer_i, get_tensor) == offsetof(struct ggml_backend_buffer_i, set_tensor) + 8, "the buffer interface");
#if HAS_ROWS
EXPECT(offsetof(struct ggml_backend_buffer_i, set_tensor_2d) == offsetof(struct ggml_backend_buffer_i, get_tensor) + 8, "the buffer interface");
#endif
#if HAS_ROWS
EXPECT(offsetof(struct ggml_backend_buffer_i, get_tensor_2d) == offsetof(struct ggml_backend_buffer_i, get_tensor) + 8 + 8 * HAS_ROWS, "the buffer interface");
#endif
EXPECT(offsetof(struct ggml_backend_buffer_i, cpy_tensor) == offsetof(struct ggml_backend_buffer_i, get_tensor) + 8 + 8 * HAS_ROWS + 8 * HAS_ROWS, "the buffer interface");
EXPECT(offsetof(struct ggml_backend_buffer_i, clear) == offsetof(struct ggml_backend_buffer_i, cpy_tensor) + 8, "the buffer interface");
EXPECT(offsetof(struct ggml_backend_buffer_i, reset) == offsetof(struct ggml_backend_buffer_i, clear) + 8, "the buffer interface");
#if HAS_BUFFER_LISTS
EXPECT(offsetof(struct ggml_backend_buffer_i, set_tensor_n) == offsetof(struct ggml_backend_buffer_i, reset) + 8, "the buffer interface");
#endif
#if HAS_BUFFER_LISTS
EXPECT(offsetof(struct ggml_backend_buffer_i, get_tensor_n) == offsetof(struct ggml_backend_buffer_i, reset) + 8 + 8 * HAS_BUFFER_LISTS, "the buffer interface");
#endif
#if HAS_BUFFER_LISTS
EXPECT(offsetof(struct ggml_backend_buffer_i, cpy_tensor_n) == offsetof(struct ggml_backend_buffer_i, reset) + 8 + 8 * HAS_BUFFER_LISTS + 8 * HAS_BUFFER_LISTS, "the buffer interface");
#endif
EXPECT(sizeof(struct ggml_backend_buffer_i) == offsetof(struct ggml_backend_buffer_i, reset) + 8 + 8 * HAS_BUFFER_LISTS + 8 * HAS_BUFFER_LISTS + 8 * HAS_BUFFER_LISTS, "the buffer interface");
EXPECT(offsetof(struct ggml_backend_buffer, buft) == sizeof(struct ggml_backend_buffer_i) + 0, "the buffer interface");
EXPECT(offsetof(struct ggml_backend_buffer, context) == sizeof(struct ggml_backend_buffer_i) + 8, "the buffer interface");
EXPECT(offsetof(struct ggml_backend_buffer, size) == sizeof(struct ggml_backend_buffer_i) + 16, "the buffer interface");
EXPECT(offsetof(struct ggml_backend_buffer, usage) == sizeof(struct ggml_backend_buffer_i) + 24, "the buffer interface");
EXPECT(offsetof(struct ggml_backend_i, get_name) == 0, "the backend interface");
EXPECT(offsetof(struct ggml_backend_i, free) == offsetof(struct ggml_backend_i, get_name) + 8, "the backend interface");
EXPECT(offsetof(struct ggml_backend_i, set_tensor_async) == offsetof(struct ggml_backend_i, free) + 8, "the backend interface");
EXPECT(offsetof(struct ggml_backend_i, get_tensor_async) == offsetof(struct ggml_backend_i, set_tensor_async) + 8, "the backend interface");
#if HAS_ROWS
EXPECT(offsetof(struct ggml_backend_i, set_tensor_2d_async) == offsetof(struct ggml_backend_i, get_tensor_async) + 8, "the backend interface");
#endif
#if HAS_ROWS
EXPECT(offsetof(struct ggml_backend_i, get_tensor_2d_async) == offsetof(struct ggml_backend_i, get_tensor_async) + 8 + 8 * HAS_ROWS, "the backend interface");
#endif
EXPECT(offsetof(struct ggml_backend_i, cpy_tensor_async) == offsetof(struct ggml_backend_i, get_tensor_async) + 8 + 8 * HAS_ROWS + 8 * HAS_ROWS, "the backend interface");
EXPECT(offsetof(struct ggml_backend_i, synchronize) == offsetof(struct ggml_backend_i, cpy_tensor_async) + 8, "the backend interface");
EXPECT(offsetof(struct ggml_backend_i, graph_plan_create) == offsetof(struct ggml_backend_i, synchronize) + 8, "the backend interface");
EXPECT(offsetof(struct ggml_backend_i, graph_plan_free) == offsetof(struct ggml_backend_i, graph_plan_create) + 8, "the backend interface");
EXPECT(offsetof(struct ggml_backend_i, graph_plan_update) == offsetof(struct ggml_backend_i, graph_plan_free) + 8, "the backend interface");
EXPECT(offsetof(struct ggml_backend_i, graph_plan_compute) == offsetof(struct ggml_backend_i, graph_plan_update) + 8, "the backend interface");
EXPECT(offsetof(struct ggml_backend_i, graph_compute) == offsetof(struct ggml_backend_i, graph_plan_compute) + 8, "the backend interface");
EXPECT(offsetof(struct ggml_backend_i, event_record) == offsetof(struct ggml_backend_i, graph_compute) + 8, "the backend interface");
EXPECT(offsetof(struct ggml_backend_i, event_wait) == offsetof(struct ggml_backend_i, event_record) + 8, "the backend interface");
EXPECT(offsetof(struct ggml_backend_i, graph_optimize) == offsetof(struct ggml_backend_i, event_wait) + 8, "the backend interface");
EXPECT(sizeof(struct ggml_backend_i) == offsetof(struct ggml_backend_i, graph_optimize) + 8, "the backend interface");
EXPECT(offsetof(struct ggml_backend, guid) == 0, "the backend interface");
EXPECT(offsetof(struct ggml_backend, device) == 8 + sizeof(struct ggml_backend_i) + 0, "the backend interface");
EXPECT(offsetof(struct ggml_backend, context) == 8 + sizeof(struct ggml_backend_i) + 8, "the backend interface");
EXPECT(offsetof(struct ggml_backend_event, device) == 0, "the event");
EXPECT(offsetof(struct ggml_backend_event, context) == 8, "the event");
EXPECT(offsetof(struct ggml_backend_device_i, get_name) == 0, "the device interface");
EXPECT(offsetof(struct ggml_backend_device_i, get_description) == offsetof(struct ggml_backend_device_i, get_name) + 8, "the device interface");
EXPECT(offsetof(struct ggml_backend_device_i, get_memory) == offsetof(struct ggml_backend_device_i, get_description) + 8, "the device interface");
EXPECT(offsetof(struct ggml_backend_device_i, get_type) == offsetof(struct ggml_backend_device_i, get_memory) + 8, "the device interface");
EXPECT(offsetof(struct ggml_backend_device_i, get_props) == offsetof(struct ggml_backend_device_i, get_type) + 8, "the device interface");
EXPECT(offsetof(struct ggml_backend_device_i, init_backend) == offsetof(struct ggml_backend_device_i, get_props) + 8, "the device interface");
EXPECT(offsetof(struct ggml_backend_device_i, get_buffer_type) == offsetof(struct ggml_backend_device_i, init_backend) + 8, "the device interface");
EXPECT(offsetof(struct ggml_backend_device_i, get_host_buffer_type) == offsetof(struct ggml_backend_device_i, get_buffer_type) + 8, "the device interface");
EXPECT(offsetof(struct ggml_backend_device_i, buffer_from_host_ptr) == offsetof(struct ggml_backend_device_i, get_host_buffer_type) + 8, "the device interface");
EXPECT(offsetof(struct ggml_backend_device_i, supports_op) == offsetof(struct ggml_backend_device_i, buffer_from_host_ptr) + 8, "the device interface");
EXPECT(offsetof(struct ggml_backend_device_i, supports_buft) == offsetof(struct ggml_backend_device_i, supports_op) + 8, "the device interface");
EXPECT(offsetof(struct ggml_backend_device_i, offload_op) == offsetof(struct ggml_backend_device_i, supports_buft) + 8, "the device interface");
EXPECT(offsetof(struct ggml_backend_device_i, event_new) == offsetof(struct ggml_backend_device_i, offload_op) + 8, "the device interface");
EXPECT(offsetof(struct ggml_backend_device_i, event_free) == offsetof(struct ggml_backend_device_i, event_new) + 8, "the device interface");
EXPECT(offsetof(struct ggml_backend_device_i, event_synchronize) == offsetof(struct ggml_backend_device_i, event_free) + 8, "the device interface");
EXPECT(sizeof(struct ggml_backend_device_i) == offsetof(struct ggml_backend_device_i, event_synchronize) + 8, "the device interface");
EXPECT(offsetof(struct ggml_backend_device, iface) == 0, "the device interface");
EXPECT(offsetof(struct ggml_backend_device, reg) == 120, "the device interface");
EXPECT(offsetof(struct ggml_backend_device, context) == 128, "the device interface");
EXPECT(sizeof(struct ggml_backend_dev_props) == 56, "the properties of a device");
EXPECT(offsetof(struct ggml_backend_dev_props, name) == 0, "the properties of a device");
EXPECT(offsetof(struct ggml_backend_dev_props, description) == 8, "the properties of a device");
EXPECT(offsetof(struct ggml_backend_dev_props, memory_free) == 16, "the properties of a device");
EXPECT(offsetof(struct ggml_backend_dev_props, memory_total) == 24, "the properties of a device");
EXPECT(offsetof(struct ggml_backend_dev_props, type) == 32, "the properties of a device");
EXPECT(offsetof(struct ggml_backend_dev_props, device_id) == 40, "the properties of a device");
EXPECT(offsetof(struct ggml_backend_dev_props, caps) == 48, "the properties of a device");
EXPECT(offsetof(struct ggml_backend_dev_caps, async) == 0, "the properties of a device");
EXPECT(offsetof(struct ggml_backend_dev_caps, host_buffer) == 1, "the properties of a device");
EXPECT(offsetof(struct ggml_backend_dev_caps, buffer_from_host_ptr) == 2, "the properties of a device");
EXPECT(offsetof(struct ggml_backend_dev_caps, events) == 3, "the properties of a device");
EXPECT(offsetof(struct ggml_backend_reg_i, get_name) == 0, "the registry interface");
EXPECT(offsetof(struct ggml_backend_reg_i, get_device_count) == offsetof(struct ggml_backend_reg_i, get_name) + 8, "the registry interface");
EXPECT(offsetof(struct ggml_backend_reg_i, get_device) == offsetof(struct ggml_backend_reg_i, get_device_count) + 8, "the registry interface");
EXPECT(offsetof(struct ggml_backend_reg_i, get_proc_address) == offsetof(struct ggml_backend_reg_i, get_device) + 8, "the registry interface");
EXPECT(sizeof(struct ggml_backend_reg_i) == offsetof(struct ggml_backend_reg_i, get_proc_address) + 8, "the registry interface");
EXPECT(offsetof(struct ggml_backend_reg, api_version) == 0, "the registry interface");
EXPECT(offsetof(struct ggml_backend_reg, iface) == 8, "the registry interface");
EXPECT(offsetof(struct ggml_backend_reg, context) == 40, "the registry interface");
