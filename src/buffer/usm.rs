//! Buffers of a ggml-sycl device that lie in RAM.
//!
//! The backend takes the context of any buffer of its type for its own, and imports no memory. Its switch for system
//! memory, `GGML_SYCL_USM_SYSTEM`, is read once and takes every buffer from 4 GiB. So the backend makes a buffer of one
//! byte, and Ferry points that buffer's context at the memory until it is freed.

use super::record::{self, Backing, Redirected};
use crate::driver::sycl::{Queue, Usm};
use crate::ggml::raw::{BufferVtable, USAGE_COMPUTE};
use crate::ggml::{Buffer, BufferType, Direction, Rows, Tensor, Transfer, symbols, watch};
use crate::{fatal, memcpy};
use std::ffi::c_void;
use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::Arc;

/// `ggml_backend_sycl_buffer_type_context`, whose name is a short `std::string` of libstdc++.
#[repr(C)]
struct TypeContext {
    device: i32,
    name_header: [usize; 2],
    name: [u8; 16],
    queue: *mut c_void,
}

/// The start of `ggml_backend_sycl_buffer_context`.
#[repr(C)]
struct BufferContext {
    device: i32,
    base: *mut u8,
    queue: *mut c_void,
}

const UNKNOWN_LAYOUT: &str = "this version of the backend lays out its buffers in a way that Ferry does not know";

/// Whether a buffer of `buft` can lie in USM.
pub fn suits(buft: BufferType) -> bool {
    buft.main_type_of(|family| family.has_usm).is_some()
}

/// A buffer of `size` bytes of RAM, for a type that it [`suits`].
pub fn allocate(buft: BufferType, size: usize, may_be_pageable: bool) -> Result<Buffer, String> {
    let inner = buft.allocate(1).ok_or("the device has no byte left for the backend's own record of it")?;
    // SAFETY: nothing else holds the new buffer.
    let inner = scopeguard::guard(inner, |inner| unsafe { inner.free() });
    let (context, queue) = recognise(*inner).ok_or(UNKNOWN_LAYOUT)?;
    let stock = inner.vtable();
    let backend = stock.get_base.and_then(|slot| symbols::library_holding(slot as usize)).ok_or(UNKNOWN_LAYOUT)?;
    // SAFETY: this is the backend's queue for the device, which it keeps until the process ends.
    let queue = unsafe { Queue::new(backend, queue) }?;
    let memory = Usm::new(queue, size, may_be_pageable)?;
    let inner = scopeguard::ScopeGuard::into_inner(inner);
    // SAFETY: that field is where the backend keeps the buffer's base, and the buffer is Ferry's alone.
    let redirected = unsafe { Redirected::new(inner, &raw mut (*context).base, memory) };
    memcpy::start();
    let vtable = BufferVtable {
        free_buffer: Some(record::end),
        set_tensor: Some(set),
        set_tensor_2d: None,
        set_tensor_n: None,
        ..stock
    };
    Ok(record::back(Buffer::new(buft, &vtable, context.cast(), size), Backing::Usm(Arc::new(redirected))))
}

/// The buffer's context and queue. Both contexts are private to the backend, so each field must agree with what its
/// slots say, or with the other context.
fn recognise(buffer: Buffer) -> Option<(*mut BufferContext, NonNull<c_void>)> {
    let buft = buffer.buffer_type();
    let (of_type, own) = (buft.context().cast::<TypeContext>(), buffer.context().cast::<BufferContext>());
    if buft.name().addr() != of_type.addr().wrapping_add(offset_of!(TypeContext, name)) || own.is_null() {
        return None;
    }
    // SAFETY: the name's place shows the type's context to be such a struct. A buffer's holds at least as much.
    let (expected, found) = unsafe { (((*of_type).device, buffer.base(), (*of_type).queue), own.read()) };
    ((found.device, found.base, found.queue) == expected).then_some(own).zip(NonNull::new(found.queue))
}

/// Looks at the memory of `buffer`, if it is such a buffer.
pub fn memory<T>(buffer: Buffer, look: impl FnOnce(&Usm) -> T) -> Option<T> {
    find(buffer).map(|redirected| look(&redirected.memory))
}

fn find(buffer: Buffer) -> Option<Arc<Redirected>> {
    record::if_in_ram(buffer, |record| if let Backing::Usm(usm) = &record.backing { Some(usm.clone()) } else { None })
}

/// The backend's set stages the bytes and queues a copy. That suits a graph's inputs, since it waits for no kernel, but
/// would take weights across the link twice.
unsafe extern "C-unwind" fn set(buffer: Buffer, tensor: Tensor, data: *mut u8, offset: usize, size: usize) {
    let redirected = find(buffer).unwrap_or_else(|| fatal!("this {buffer} buffer is not in system memory"));
    // SAFETY: callers of the slot keep the range inside the tensor and inside `data`, which lies apart. The backend's
    // buffer has this one's context.
    unsafe {
        if buffer.usage() == USAGE_COMPUTE {
            return redirected.inner.run(Transfer::new(Direction::Set, tensor, data, Rows::one(offset, size)));
        }
        // The backend's set would come after all that is queued, whoever queued it.
        redirected.memory.wait();
        watch::route("direct");
        memcpy::share_copy(data, tensor.data().add(offset), size)
    }
}
