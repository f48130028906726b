//! The buffers that Ferry supplies, and the calls on any buffer that are more than one vtable slot.

pub mod cpu;
pub mod imported;
pub mod multi;
mod pinned;

use crate::host::raw::Usage;
use crate::host::{Buffer, BufferType};
use crate::transfer::{flight, link};

/// A buffer of `size` bytes, from Ferry where it has a faster way to the same memory, or else from the backend.
pub fn allocate(buft: BufferType, size: usize) -> Option<Buffer> {
    pinned::allocate(buft, size).or_else(|| imported::allocate(buft, size)).or_else(|| buft.allocate(size))
}

/// # Safety
/// Neither the buffer nor a tensor in it may be accessed afterwards.
pub unsafe fn free(buffer: Buffer) {
    flight::before_free(buffer);
    // SAFETY: the caller's promise, and the work that used the buffer is complete.
    unsafe {
        link::unlock(buffer);
        buffer.free()
    }
}

pub fn clear(buffer: Buffer, value: u8) {
    flight::before_write(|| flight::buffer_span(buffer));
    buffer.clear(value);
}

pub fn set_usage(buffer: Buffer, usage: Usage) {
    buffer.set_usage(usage);
    multi::parts(buffer).into_iter().flatten().for_each(|part| set_usage(part, usage));
}
