//! Buffers of a device's own type over memory that the host addresses too.
//!
//! Kernels use only a tensor's address and the buffer's type, so the type stays the backend's and the slots are Ferry's.

use super::cpu;
use crate::host::raw::{BufferVtable, STATUS_SUCCESS, Status, USAGE_COMPUTE};
use crate::host::{Buffer, BufferType, Rows, Tensor, watch};
use crate::transfer::shared::{self, Memory};
use crate::transfer::{link, parallel};

/// A buffer in the first `size` bytes of `memory`.
pub fn new(buft: BufferType, memory: Memory, size: usize) -> Buffer {
    let vtable = BufferVtable {
        init_tensor: Some(zero_padding),
        set_tensor: Some(set),
        cpy_tensor: Some(copy),
        ..cpu::vtable()
    };
    let buffer = Buffer::new(buft, &vtable, memory.data().cast(), size);
    shared::adopt(buffer, Some(memory));
    parallel::start();
    buffer
}

/// Kernels read past the last row of quantized weights, where leftovers could be NaN. In a compute buffer those bytes
/// belong to other tensors at other times, and the kernels clear them.
unsafe extern "C-unwind" fn zero_padding(buffer: Buffer, tensor: Tensor) -> Status {
    if tensor.view_src().is_none() && tensor.is_quantized() && buffer.usage() != USAGE_COMPUTE {
        let (bytes, padded) = (tensor.nbytes(), buffer.buffer_type().alloc_size(tensor));
        // SAFETY: callers of the slot have given the tensor its padded size in this buffer.
        unsafe { tensor.data().add(bytes).write_bytes(0, padded.saturating_sub(bytes)) }
    }
    STATUS_SUCCESS
}

unsafe extern "C-unwind" fn set(_: Buffer, tensor: Tensor, data: *const u8, offset: usize, size: usize) {
    watch::route("direct");
    // SAFETY: callers of the slot keep the range inside the tensor and inside `data`, which as with any device's
    // memory lies apart.
    unsafe { parallel::share_copy(data, tensor.data().add(offset), size) }
}

unsafe extern "C-unwind" fn copy(_: Buffer, from: Tensor, to: Tensor) -> bool {
    let Some(source) = from.storage() else { return false };
    // SAFETY: callers of the slot pass allocated tensors of one layout, and `to` is at a host address.
    unsafe { link::get(source, from, to.data(), Rows::one(0, from.nbytes())) };
    true
}
