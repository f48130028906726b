//! Buffers.

use super::types::*;
use super::{apply, entry, routed};
use crate::buffer::{self, cpu, multi};
use crate::ensure;
use crate::ggml::Buffer;
use std::ffi::{c_char, c_void};

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_init(
    buft: ggml_backend_buffer_type_t,
    iface: ggml_backend_buffer_i,
    context: *mut c_void,
    size: usize,
) -> ggml_backend_buffer_t {
    // SAFETY: the caller passed a vtable of the engine's layout. One of any layout is too large for registers, so it
    // lies in memory and moves no other argument.
    entry(|| unsafe { Some(Buffer::with_engine_vtable(arg!(buft), iface.as_ptr().cast(), context, size)) })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buffer_name(buffer: ggml_backend_buffer_t) -> *const c_char {
    entry(|| arg!(buffer).buffer_type().name())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_free(buffer: ggml_backend_buffer_t) {
    // SAFETY: the caller gives the buffer up.
    entry(|| unsafe { buffer.into_iter().for_each(|buffer| buffer::free(buffer)) })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buffer_get_base(buffer: ggml_backend_buffer_t) -> *mut c_void {
    entry(|| arg!(buffer).base().cast())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buffer_get_size(buffer: ggml_backend_buffer_t) -> usize {
    entry(|| arg!(buffer).size())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buffer_init_tensor(
    buffer: ggml_backend_buffer_t,
    tensor: TensorPtr,
) -> ggml_status {
    entry(|| arg!(buffer).init_tensor(arg!(tensor)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buffer_get_alignment(buffer: ggml_backend_buffer_t) -> usize {
    entry(|| arg!(buffer).buffer_type().alignment())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buffer_get_max_size(buffer: ggml_backend_buffer_t) -> usize {
    entry(|| arg!(buffer).buffer_type().max_size())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buffer_get_alloc_size(
    buffer: ggml_backend_buffer_t,
    tensor: ConstTensorPtr,
) -> usize {
    entry(|| arg!(buffer).buffer_type().alloc_size(arg!(tensor)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buffer_clear(buffer: ggml_backend_buffer_t, value: u8) {
    entry(|| buffer::clear(arg!(buffer), value))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buffer_is_host(buffer: ggml_backend_buffer_t) -> bool {
    entry(|| arg!(buffer).is_host())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buffer_set_usage(
    buffer: ggml_backend_buffer_t,
    usage: ggml_backend_buffer_usage,
) {
    entry(|| buffer::set_usage(arg!(buffer), usage))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buffer_get_usage(buffer: ggml_backend_buffer_t) -> ggml_backend_buffer_usage {
    entry(|| arg!(buffer).usage())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buffer_get_type(buffer: ggml_backend_buffer_t) -> ggml_backend_buffer_type_t {
    entry(|| Some(arg!(buffer).buffer_type()))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buffer_reset(buffer: ggml_backend_buffer_t) {
    entry(|| arg!(buffer).reset())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buffer_copy_tensor(src: ConstTensorPtr, dst: TensorPtr) -> bool {
    entry(|| crate::copy::between::try_run(arg!(src), arg!(dst)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_cpu_buffer_from_ptr(
    ptr: *mut c_void,
    size: usize,
) -> ggml_backend_buffer_t {
    entry(|| Some(cpu::from_pointer(ptr, size)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_multi_buffer_alloc_buffer(
    buffers: BufferArray,
    n_buffers: usize,
) -> ggml_backend_buffer_t {
    // SAFETY: the array has that many entries.
    entry(|| unsafe { Some(multi::new(handles!(buffers, n_buffers))) })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_buffer_is_multi_buffer(buffer: ggml_backend_buffer_t) -> bool {
    entry(|| multi::is_multi(arg!(buffer)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_multi_buffer_set_usage(
    buffer: ggml_backend_buffer_t,
    usage: ggml_backend_buffer_usage,
) {
    entry(|| {
        let buffer = arg!(buffer);
        ensure!(multi::is_multi(buffer), "this {buffer} buffer is not a multi-buffer");
        buffer::set_usage(buffer, usage);
    })
}
