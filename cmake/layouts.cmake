# The layouts that Ferry knows, newest first. Generated from src/host/layout.rs; do not edit.
# Name, backend API version, slots of a buffer type, slots of a buffer, ops after GLU, markers.

_ferry_layout(1.0.0 3 8 14 2 ggml_backend_meta_buffer_set_usage ggml_sleep ggml_sigmoid_back)
_ferry_layout(0.26 3 8 11 0 ggml_backend_meta_buffer_set_usage)
_ferry_layout(0.24 2 6 11 0 ggml_backend_meta_alloc_ctx_tensors_from_buft ggml_backend_meta_buffer_set_usage)
_ferry_layout(0.19 2 6 11 0 ggml_backend_meta_alloc_ctx_tensors_from_buft ggml_build_forward_order)
_ferry_layout(0.12 2 6 11 0 ggml_backend_meta_alloc_ctx_tensors_from_buft)
