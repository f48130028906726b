//! Giving tensors memory, and moving their bytes.

use super::types::*;
use super::{apply, entry, or_stock};
use crate::host::Rows;
use crate::transfer;
use crate::transfer::batch::{self, Direction, Piece};
use std::ffi::c_void;

#[apply(or_stock!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_tensor_alloc(
    buffer: ggml_backend_buffer_t,
    tensor: TensorPtr,
    addr: *mut c_void,
) -> ggml_status {
    entry(|| arg!(tensor).allocate(arg!(buffer), addr.cast()))
}

#[apply(or_stock!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_view_init(tensor: TensorPtr) -> ggml_status {
    entry(|| arg!(tensor).init_view())
}

#[apply(or_stock!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_set(
    tensor: TensorPtr,
    data: *const c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the caller's bytes are readable.
    entry(|| unsafe { transfer::set(arg!(tensor), data.cast(), Rows::one(offset, size)) })
}

#[apply(or_stock!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_set_async(
    backend: ggml_backend_t,
    tensor: TensorPtr,
    data: *const c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the caller keeps its bytes readable until it has waited for the backend.
    entry(|| unsafe { transfer::set_async(arg!(backend), arg!(tensor), data.cast(), Rows::one(offset, size)) })
}

#[apply(or_stock!)]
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
    entry(|| unsafe {
        transfer::set(
            arg!(tensor),
            data.cast(),
            Rows { offset, size, count: n_copies, tensor_stride: stride_tensor, host_stride: stride_data },
        )
    })
}

#[apply(or_stock!)]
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
    entry(|| unsafe {
        transfer::set_async(
            arg!(backend),
            arg!(tensor),
            data.cast(),
            Rows { offset, size, count: n_copies, tensor_stride: stride_tensor, host_stride: stride_data },
        )
    })
}

#[apply(or_stock!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_get(
    tensor: ConstTensorPtr,
    data: *mut c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the caller's bytes are writable.
    entry(|| unsafe { transfer::get(arg!(tensor), data.cast(), Rows::one(offset, size)) })
}

#[apply(or_stock!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_get_async(
    backend: ggml_backend_t,
    tensor: ConstTensorPtr,
    data: *mut c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the caller keeps its bytes writable until it has waited for the backend.
    entry(|| unsafe { transfer::get_async(arg!(backend), arg!(tensor), data.cast(), Rows::one(offset, size)) })
}

#[apply(or_stock!)]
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
    entry(|| unsafe {
        transfer::get(
            arg!(tensor),
            data.cast(),
            Rows { offset, size, count: n_copies, tensor_stride: stride_tensor, host_stride: stride_data },
        )
    })
}

#[apply(or_stock!)]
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
    entry(|| unsafe {
        transfer::get_async(
            arg!(backend),
            arg!(tensor),
            data.cast(),
            Rows { offset, size, count: n_copies, tensor_stride: stride_tensor, host_stride: stride_data },
        )
    })
}

#[apply(or_stock!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_tensor_memset(tensor: TensorPtr, value: u8, offset: usize, size: usize) {
    entry(|| transfer::memset(arg!(tensor), value, offset, size))
}

#[apply(or_stock!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_tensor_copy(src: ConstTensorPtr, dst: TensorPtr) {
    entry(|| transfer::copy(arg!(src), arg!(dst)))
}

#[apply(or_stock!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_tensor_copy_async(
    backend_src: ggml_backend_t,
    backend_dst: ggml_backend_t,
    src: ConstTensorPtr,
    dst: TensorPtr,
) {
    entry(|| transfer::copy_async(arg!(backend_src), arg!(backend_dst), arg!(src), arg!(dst)))
}

#[apply(or_stock!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_copy_n(srcs: ConstTensorList, dsts: TensorList, n_tensors: usize) {
    // SAFETY: both arrays have that many entries.
    entry(|| unsafe { batch::copy(handles!(srcs, n_tensors).into_iter().zip(handles!(dsts, n_tensors))) })
}

#[apply(or_stock!)]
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
    entry(|| unsafe {
        transfer_batch(Direction::Set, tensors, data.cast_mut(), [offsets, sizes, data_offsets], n_tensors)
    })
}

#[apply(or_stock!)]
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
    entry(|| unsafe { transfer_batch(Direction::Get, tensors, data, [offsets, sizes, data_offsets], n_tensors) })
}

unsafe fn transfer_batch(
    direction: Direction,
    tensors: TensorList,
    data: *mut c_void,
    [offsets, sizes, data_offsets]: [*const usize; 3],
    n: usize,
) {
    // SAFETY: the promises of the two callers above.
    unsafe {
        let (offsets, sizes, data_offsets) = (array!(offsets, n), array!(sizes, n), array!(data_offsets, n));
        let piece = |(at, tensor): (usize, _)| Piece {
            tensor,
            host: data.cast::<u8>().wrapping_add(data_offsets[at]),
            offset: offsets[at],
            size: sizes[at],
        };
        batch::transfer(direction, handles!(tensors, n).into_iter().enumerate().map(piece));
    }
}
