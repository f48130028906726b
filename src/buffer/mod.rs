//! Buffers: which memory a new one gets, and what Ferry keeps for each until it is freed.
//!
//! A buffer has one [`record`]. [`place`] picks the kind of memory from what [`survey`] finds; [`cpu`], [`multi`],
//! [`pinned`], [`shared`], [`imported`] and [`usm`] are the kinds that Ferry supplies itself.

pub mod cpu;
pub mod fit;
mod imported;
pub mod multi;
pub mod offer;
mod ordinary;
pub mod page_locks;
mod pinned;
mod place;
pub mod record;
mod shared;
pub mod spare;
pub mod survey;
mod usm;

pub use place::contents_of;
pub use record::{free, retire};

use crate::budget::policy::{Contents, Request};
use crate::ggml::raw::Usage;
use crate::ggml::{Buffer, BufferType, Tensor};
use crate::queue::conflicts;

/// Sizes saturate on their way here, and backends round a size up without checking for overflow.
const MAX_BYTES: usize = isize::MAX as usize;

/// A buffer of `size` bytes to compute in, in the kind of memory that the policy picks.
pub fn allocate(buft: BufferType, size: usize) -> Option<Buffer> {
    allocate_part(buft, Request { size, whole: size, contents: Contents::Working })
}

/// [`allocate`], for an engine that does not say what for. Its compute buffers come from the graph allocator.
pub fn allocate_for_engine(buft: BufferType, size: usize) -> Option<Buffer> {
    allocate_part(buft, Request { size, whole: size, contents: Contents::Weights })
}

/// [`allocate`], for any request.
pub fn allocate_part(buft: BufferType, request: Request) -> Option<Buffer> {
    let size = request.size;
    if size > MAX_BYTES {
        crate::error!("cannot allocate {size} bytes of {buft}: the limit for a buffer is {MAX_BYTES}");
        return None;
    }
    spare::with_room(buft, size, || place::allocate(buft, request))
}

/// [`place::allocate_list`], with optional memory out of its way.
pub fn allocate_list(buft: BufferType, tensors: &[Tensor]) -> Option<Option<Buffer>> {
    let first = place::allocate_list(buft, tensors)?;
    Some(first.or_else(|| spare::again(|| place::allocate_list(buft, tensors)?)))
}

pub fn is_managed(buffer: Buffer) -> bool {
    match multi::parts(buffer) {
        Some(parts) => parts.into_iter().all(is_managed),
        None => shared::memory(buffer, |memory| memory.is_managed()) == Some(true),
    }
}

/// Whether `tensor` is in a device's buffer over shared memory, so that the host can follow its address.
#[inline]
pub fn is_shared(tensor: Tensor) -> bool {
    tensor.storage().is_some_and(|buffer| shared::memory(buffer, |_| ()).is_some())
}

/// Whether a device's buffer lies in pageable memory.
pub fn is_pageable(buffer: Buffer) -> bool {
    shared::memory(buffer, |memory| memory.is_pageable()) == Some(true)
}

pub fn is_imported(buffer: Buffer) -> bool {
    imported::host_address(buffer).is_some()
}

/// Where the host finds the buffer's base; NULL if it cannot.
pub fn host_address(buffer: Buffer) -> *mut u8 {
    let in_ram = shared::memory(buffer, |memory| memory.data()).or_else(|| imported::host_address(buffer));
    let in_ram = in_ram.or_else(|| usm::memory(buffer, |memory| memory.data()));
    in_ram.or_else(|| buffer.is_host().then(|| buffer.base())).unwrap_or_default()
}

pub fn clear(buffer: Buffer, value: u8) {
    conflicts::before_write(|| buffer.span());
    buffer.clear(value);
}

pub fn set_usage(buffer: Buffer, usage: Usage) {
    buffer.set_usage(usage);
    multi::parts(buffer).into_iter().flatten().for_each(|part| set_usage(part, usage));
}
