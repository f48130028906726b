//! The buffers that Ferry supplies, and the calls on any buffer that are more than one vtable slot.

pub mod cpu;
pub mod multi;

use crate::host::Buffer;
use crate::host::raw::Usage;
use crate::transfer::flight;

/// # Safety
/// Neither the buffer nor a tensor in it may be accessed afterwards.
pub unsafe fn free(buffer: Buffer) {
    flight::before_free(buffer);
    // SAFETY: the caller's promise.
    unsafe { buffer.free() }
}

pub fn clear(buffer: Buffer, value: u8) {
    flight::before_write(|| flight::buffer_span(buffer));
    buffer.clear(value);
}

pub fn set_usage(buffer: Buffer, usage: Usage) {
    buffer.set_usage(usage);
    multi::parts(buffer).into_iter().flatten().for_each(|part| set_usage(part, usage));
}
