//! Giving tensors memory, and moving their bytes.

use super::types::*;
use super::{apply, entry, routed};
use crate::copy::{self, batch, between};
use crate::ggml::Direction::{self, Get, Set};
use crate::ggml::{Rows, Tensor, Transfer};
use std::ffi::c_void;

/// A blocking call wants its tensor in a buffer, even if it moves nothing.
fn in_buffer(tensor: Tensor) -> Tensor {
    tensor.required_storage();
    tensor
}

fn rows(offset: usize, size: usize, count: usize, tensor_stride: usize, host_stride: usize) -> Rows {
    Rows { offset, size, count, tensor_stride, host_stride }
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_tensor_alloc(
    buffer: ggml_backend_buffer_t,
    tensor: TensorPtr,
    addr: *mut c_void,
) -> ggml_status {
    entry(|| arg!(tensor).allocate(arg!(buffer), addr.cast()))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_view_init(tensor: TensorPtr) -> ggml_status {
    entry(|| arg!(tensor).init_view())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_set(
    tensor: TensorPtr,
    data: *const c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the caller's bytes are readable.
    let transfer = |rows| unsafe { Transfer::new(Set, in_buffer(arg!(tensor)), data.cast(), rows) };
    entry(|| copy::run(transfer(Rows::one(offset, size))))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_set_async(
    backend: ggml_backend_t,
    tensor: TensorPtr,
    data: *const c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the caller keeps its bytes readable until it has waited for the backend.
    let transfer = |rows| unsafe { Transfer::new(Set, arg!(tensor), data.cast(), rows) };
    entry(|| copy::enqueue(arg!(backend), transfer(Rows::one(offset, size))))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_set_2d(
    tensor: TensorPtr,
    data: *const c_void,
    offset: usize,
    size: usize,
    n_copies: usize,
    stride_tensor: usize,
    stride_data: usize,
) {
    // SAFETY: the caller's bytes are readable.
    let transfer = |rows| unsafe { Transfer::new(Set, in_buffer(arg!(tensor)), data.cast(), rows) };
    entry(|| copy::run(transfer(rows(offset, size, n_copies, stride_tensor, stride_data))))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_set_2d_async(
    backend: ggml_backend_t,
    tensor: TensorPtr,
    data: *const c_void,
    offset: usize,
    size: usize,
    n_copies: usize,
    stride_tensor: usize,
    stride_data: usize,
) {
    // SAFETY: the caller keeps its bytes readable until it has waited for the backend.
    let transfer = |rows| unsafe { Transfer::new(Set, arg!(tensor), data.cast(), rows) };
    entry(|| copy::enqueue(arg!(backend), transfer(rows(offset, size, n_copies, stride_tensor, stride_data))))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_get(
    tensor: ConstTensorPtr,
    data: *mut c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the caller's bytes are writable.
    let transfer = |rows| unsafe { Transfer::new(Get, in_buffer(arg!(tensor)), data.cast(), rows) };
    entry(|| copy::run(transfer(Rows::one(offset, size))))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_get_async(
    backend: ggml_backend_t,
    tensor: ConstTensorPtr,
    data: *mut c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the caller keeps its bytes writable until it has waited for the backend.
    let transfer = |rows| unsafe { Transfer::new(Get, arg!(tensor), data.cast(), rows) };
    entry(|| copy::enqueue(arg!(backend), transfer(Rows::one(offset, size))))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_get_2d(
    tensor: ConstTensorPtr,
    data: *mut c_void,
    offset: usize,
    size: usize,
    n_copies: usize,
    stride_tensor: usize,
    stride_data: usize,
) {
    // SAFETY: the caller's bytes are writable.
    let transfer = |rows| unsafe { Transfer::new(Get, in_buffer(arg!(tensor)), data.cast(), rows) };
    entry(|| copy::run(transfer(rows(offset, size, n_copies, stride_tensor, stride_data))))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_get_2d_async(
    backend: ggml_backend_t,
    tensor: ConstTensorPtr,
    data: *mut c_void,
    offset: usize,
    size: usize,
    n_copies: usize,
    stride_tensor: usize,
    stride_data: usize,
) {
    // SAFETY: the caller keeps its bytes writable until it has waited for the backend.
    let transfer = |rows| unsafe { Transfer::new(Get, arg!(tensor), data.cast(), rows) };
    entry(|| copy::enqueue(arg!(backend), transfer(rows(offset, size, n_copies, stride_tensor, stride_data))))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_tensor_memset(tensor: TensorPtr, value: u8, offset: usize, size: usize) {
    entry(|| copy::memset(arg!(tensor), value, offset, size))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_tensor_copy(src: ConstTensorPtr, dst: TensorPtr) {
    entry(|| between::run(arg!(src), arg!(dst)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_tensor_copy_async(
    backend_src: ggml_backend_t,
    backend_dst: ggml_backend_t,
    src: ConstTensorPtr,
    dst: TensorPtr,
) {
    entry(|| between::enqueue(arg!(backend_src), arg!(backend_dst), arg!(src), arg!(dst)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_copy_n(srcs: ConstTensorList, dsts: TensorList, n_tensors: usize) {
    // SAFETY: both arrays have that many entries.
    entry(|| unsafe { batch::copy(handles!(srcs, n_tensors).into_iter().zip(handles!(dsts, n_tensors))) })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_set_n(
    tensors: TensorList,
    data: *const c_void,
    offsets: *const usize,
    sizes: *const usize,
    data_offsets: *const usize,
    n_tensors: usize,
) {
    // SAFETY: the arrays have that many entries, and the bytes that they name are readable.
    entry(|| unsafe { transfer_batch(Set, tensors, data.cast_mut(), [offsets, sizes, data_offsets], n_tensors) })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_get_n(
    tensors: ConstTensorList,
    data: *mut c_void,
    offsets: *const usize,
    sizes: *const usize,
    data_offsets: *const usize,
    n_tensors: usize,
) {
    // SAFETY: the arrays have that many entries, and the bytes that they name are writable.
    entry(|| unsafe { transfer_batch(Get, tensors, data, [offsets, sizes, data_offsets], n_tensors) })
}

unsafe fn transfer_batch(
    direction: Direction,
    tensors: TensorList,
    data: *mut c_void,
    [offsets, sizes, data_offsets]: [*const usize; 3],
    n: usize,
) {
    // SAFETY: each array has `n` entries, and the bytes that they name at `data` are valid during the call.
    unsafe {
        let (offsets, sizes, data_offsets) = (array!(offsets, n), array!(sizes, n), array!(data_offsets, n));
        let single = |(at, tensor): (usize, _)| {
            let host = data.cast::<u8>().wrapping_add(data_offsets[at]);
            Transfer::new(direction, in_buffer(tensor), host, Rows::one(offsets[at], sizes[at]))
        };
        batch::run(handles!(tensors, n).into_iter().enumerate().map(single));
    }
}
