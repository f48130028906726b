//! Queued copies between devices when one end lies in RAM.
//!
//! CUDA and ROCm decline a copy that involves a buffer which is not theirs. The end in RAM is host memory too, so the
//! copy is an upload or a download on the other end's queue.

use super::{Memory, inspect, is_direct};
use crate::host::watch::calls;
use crate::host::{Backend, Event, Rows, Tensor};

/// [`Backend::try_copy_async`], also for such buffers.
#[inline]
pub fn try_copy_async(source: Backend, target: Backend, from: Tensor, to: Tensor) -> bool {
    target.try_copy_async(source, from, to) || ((is_direct(from) || is_direct(to)) && carry(source, target, from, to))
}

fn carry(source: Backend, target: Backend, from: Tensor, to: Tensor) -> bool {
    let owns =
        |backend: Backend, tensor: Tensor| tensor.required_storage().buffer_type() == backend.default_buffer_type();
    let family = |backend: Backend| backend.required_device().registry();
    if from.storage().and(to.storage()).is_none()
        || family(source) != family(target)
        || !owns(source, from)
        || !owns(target, to)
    {
        return false;
    }
    // A driver may read pageable memory as soon as it is asked to copy it, ahead of the queue.
    if inspect(from.required_storage(), |memory| memory.is_some_and(Memory::is_pageable)) == Some(true) {
        return false;
    }
    let Some((of_source, of_target)) = Fence::new(source).zip(Fence::new(target)) else { return false };
    let whole = Rows::one(0, from.nbytes());
    // SAFETY: both tensors have these bytes, the host's end is at its own address, and memory that a device may use is
    // only freed after the device has finished.
    let queued = unsafe {
        if is_direct(to) {
            calls::copy_async(source, source, from, to, || source.try_get_async(from, to.data(), whole))
        } else {
            of_source.hold_back(target);
            calls::copy_async(target, target, from, to, || target.try_set_async(to, from.data(), whole))
        }
    };
    // As with the backend's own copy, later work on either queue comes after it.
    if is_direct(to) {
        of_source.hold_back(target)
    } else {
        of_target.hold_back(source)
    }
    queued
}

/// An event on a backend's queue. A driver keeps one that is freed until those who wait for it have passed.
struct Fence(Backend, Event);

impl Fence {
    fn new(backend: Backend) -> Option<Self> {
        backend.vtable().event_wait?;
        Some(Self(backend, backend.required_device().new_event()?))
    }

    /// Puts the later work of `other` after all that this queue has now.
    fn hold_back(&self, other: Backend) {
        if other != self.0 {
            self.0.record(self.1);
            other.wait(self.1);
        }
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        // SAFETY: the event is this fence's alone.
        unsafe { self.1.free() }
    }
}
