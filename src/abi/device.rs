//! Devices and their registries.

use super::types::*;
use super::{apply, entry, routed};
use crate::budget::Figures;
use crate::buffer::offer;
use crate::buffer::survey::Survey;
use crate::queue;
use std::ffi::{c_char, c_void};
use std::ptr::NonNull;

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_dev_name(device: ggml_backend_dev_t) -> *const c_char {
    entry(|| arg!(device).name())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_dev_description(device: ggml_backend_dev_t) -> *const c_char {
    entry(|| arg!(device).description())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_memory(
    device: ggml_backend_dev_t,
    free: *mut usize,
    total: *mut usize,
) {
    entry(|| {
        let offer = offer::tell(arg!(device));
        // SAFETY: the caller passes two writable numbers.
        unsafe {
            arg!(NonNull::new(free), free).write(offer.free);
            arg!(NonNull::new(total), total).write(offer.total);
        }
    })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_dev_type(device: ggml_backend_dev_t) -> DeviceType {
    entry(|| arg!(device).kind())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_get_props(
    device: ggml_backend_dev_t,
    props: *mut ggml_backend_dev_props,
) {
    entry(|| {
        let mut props = arg!(NonNull::new(props), props);
        // SAFETY: the caller passes a writable structure, for which all zeros are a value.
        let props = unsafe {
            props.write_bytes(0, 1);
            props.as_mut()
        };
        arg!(device).fill_props(props);
        Figures { free: props.memory_free, total: props.memory_total } = offer::of(&Survey::of(device));
    })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_dev_backend_reg(device: ggml_backend_dev_t) -> ggml_backend_reg_t {
    entry(|| arg!(device).registry())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_init(
    device: ggml_backend_dev_t,
    params: *const c_char,
) -> ggml_backend_t {
    // SAFETY: the caller passes NULL or a C string.
    entry(|| arg!(device).open(unsafe { super::c_str(params) }).inspect(|&backend| queue::record::note_opened(backend)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_dev_buffer_type(device: ggml_backend_dev_t) -> ggml_backend_buffer_type_t {
    entry(|| arg!(device).buffer_type())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_dev_host_buffer_type(device: ggml_backend_dev_t) -> ggml_backend_buffer_type_t {
    entry(|| arg!(device).host_buffer_type())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_buffer_from_host_ptr(
    device: ggml_backend_dev_t,
    ptr: *mut c_void,
    size: usize,
    max_tensor_size: usize,
) -> ggml_backend_buffer_t {
    // SAFETY: the caller keeps the memory alive for the buffer.
    entry(|| unsafe { arg!(device).buffer_from_host(ptr, size, max_tensor_size) })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_dev_supports_op(device: ggml_backend_dev_t, op: ConstTensorPtr) -> bool {
    entry(|| arg!(device).supports_op(arg!(op)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_dev_supports_buft(
    device: ggml_backend_dev_t,
    buft: ggml_backend_buffer_type_t,
) -> bool {
    entry(|| arg!(device).supports_buffer_type(arg!(buft)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_dev_offload_op(device: ggml_backend_dev_t, op: ConstTensorPtr) -> bool {
    entry(|| arg!(device).wants_op(arg!(op)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_reg_name(reg: ggml_backend_reg_t) -> *const c_char {
    entry(|| arg!(reg).name())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_reg_dev_count(reg: ggml_backend_reg_t) -> usize {
    entry(|| arg!(reg).device_count())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_reg_dev_get(reg: ggml_backend_reg_t, index: usize) -> ggml_backend_dev_t {
    entry(|| arg!(reg).device(index))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_reg_get_proc_address(
    reg: ggml_backend_reg_t,
    name: *const c_char,
) -> *mut c_void {
    // SAFETY: the caller passes a C string.
    entry(|| arg!(reg).proc_address(arg!(unsafe { super::c_str(name) }, name)))
}
