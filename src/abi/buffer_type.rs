//! Buffer types.

use super::types::*;
use super::{apply, count, entry, routed};
use crate::alloc::linear;
use crate::buffer::{self, cpu};
use crate::ggml::engine;
use std::ffi::{c_char, c_int};

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buft_name(buft: ggml_backend_buffer_type_t) -> *const c_char {
    entry(|| arg!(buft).name())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buft_alloc_buffer(
    buft: ggml_backend_buffer_type_t,
    size: usize,
) -> ggml_backend_buffer_t {
    entry(|| buffer::allocate_for_engine(arg!(buft), size))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buft_alloc_buffer_n(
    buft: ggml_backend_buffer_type_t,
    tensors: TensorArray,
    n_tensors: c_int,
) -> ggml_backend_buffer_t {
    // SAFETY: the array has that many entries.
    entry(|| unsafe { linear::allocate_list(arg!(buft), &handles!(tensors, count(n_tensors, "tensors"))) })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buft_get_alignment(buft: ggml_backend_buffer_type_t) -> usize {
    entry(|| arg!(buft).alignment())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buft_get_max_size(buft: ggml_backend_buffer_type_t) -> usize {
    entry(|| arg!(buft).max_size())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buft_get_alloc_size(
    buft: ggml_backend_buffer_type_t,
    tensor: ConstTensorPtr,
) -> usize {
    entry(|| arg!(buft).alloc_size(arg!(tensor)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buft_get_alloc_size_n(
    buft: ggml_backend_buffer_type_t,
    tensors: TensorArray,
    n_tensors: c_int,
) -> usize {
    // SAFETY: the array has that many entries.
    entry(|| unsafe { linear::list_size(arg!(buft), &handles!(tensors, count(n_tensors, "tensors"))) })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buft_is_host(buft: ggml_backend_buffer_type_t) -> bool {
    entry(|| arg!(buft).is_host())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buft_get_device(buft: ggml_backend_buffer_type_t) -> ggml_backend_dev_t {
    entry(|| arg!(buft).device())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_cpu_buffer_type() -> ggml_backend_buffer_type_t {
    entry(|| Some(cpu::buffer_type()))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_op_alloc_size_may_expand(op: ggml_op) -> bool {
    entry(|| engine().ops.traits(op).may_expand)
}
