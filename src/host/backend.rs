//! Handles on a `ggml_backend` and its events. These calls go straight to the backend: they check no bounds and
//! keep no record of what is in flight.

use super::raw::{BackendVtable, OptimizeParams, RawBackend, RawEvent, Status};
use super::watch::calls;
use super::{BufferType, Device, Graph, Rows, Tensor};
use crate::fatal;
use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

handle!(Backend, RawBackend);
handle!(Event, RawEvent);

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is in a backend's code that queues or runs work. Calls that it makes into Ferry from there
/// are that work's own business: making them wait for it would never end.
pub fn inside_backend() -> bool {
    INSIDE.get()
}

static CALLS: AtomicU64 = AtomicU64::new(0);

/// How many calls that queue, run or wait for work have ended, on any backend.
pub fn backend_calls() -> u64 {
    CALLS.load(Relaxed)
}

fn enter<T>(call: impl FnOnce() -> T) -> T {
    struct Leave(bool);
    impl Drop for Leave {
        fn drop(&mut self) {
            INSIDE.set(self.0);
            CALLS.fetch_add(1, Relaxed);
        }
    }
    let _leave = Leave(INSIDE.replace(true));
    call()
}

impl Backend {
    #[inline]
    fn read(self) -> RawBackend {
        // SAFETY: the backend is live.
        unsafe { self.0.read() }
    }

    #[inline]
    pub fn vtable(self) -> BackendVtable {
        self.read().iface
    }

    pub fn guid(self) -> *mut [u8; 16] {
        self.read().guid
    }

    pub fn context(self) -> *mut c_void {
        self.read().context
    }

    pub fn device(self) -> Option<Device> {
        self.read().device
    }

    #[inline]
    pub fn required_device(self) -> Device {
        self.device().unwrap_or_else(|| fatal!("backend {self} has no device"))
    }

    pub fn default_buffer_type(self) -> BufferType {
        self.required_device().buffer_type().unwrap_or_else(|| fatal!("backend {self} has no buffer type"))
    }

    /// Whether work may still be running when the call that queued it returns.
    pub fn is_async(self) -> bool {
        self.vtable().synchronize.is_some()
    }

    pub fn name(self) -> *const c_char {
        // SAFETY: the object's own slot, called on the live object.
        unsafe { required!(self.vtable(), get_name)(self) }
    }

    /// # Safety
    /// The backend may not be used afterwards.
    pub unsafe fn free(self) {
        calls::free_backend(self);
        // SAFETY: the caller's promise.
        enter(|| unsafe { required!(self.vtable(), free)(self) })
    }

    pub fn synchronize(self) {
        if let Some(slot) = self.vtable().synchronize {
            // SAFETY: the object's own slot, called on the live object.
            calls::synchronize(self, || enter(|| unsafe { slot(self) }))
        }
    }

    pub fn compute(self, graph: Graph) -> Status {
        // SAFETY: the object's own slot, called on live objects.
        calls::compute(self, graph, || enter(|| unsafe { required!(self.vtable(), graph_compute)(self, graph) }))
    }

    /// Queues a write of `rows`, if the backend can.
    ///
    /// # Safety
    /// `rows` must lie inside `tensor`, and be readable at `data` until the write has run.
    pub unsafe fn try_set_async(self, tensor: Tensor, data: *const u8, rows: Rows) -> bool {
        let vtable = self.vtable();
        // SAFETY: the caller's promise.
        enter(|| unsafe {
            match (vtable.set_tensor_2d_async.filter(|_| rows.count > 1), vtable.set_tensor_async) {
                (Some(slot), _) => {
                    slot(self, tensor, data, rows.offset, rows.size, rows.count, rows.tensor_stride, rows.host_stride)
                }
                (None, Some(slot)) => {
                    rows.offsets().for_each(|(at, host)| slot(self, tensor, data.add(host), at, rows.size))
                }
                (None, None) => return false,
            }
            true
        })
    }

    /// Queues a read of `rows`, if the backend can.
    ///
    /// # Safety
    /// `rows` must lie inside `tensor`, and be writable at `data` until the read has run.
    pub unsafe fn try_get_async(self, tensor: Tensor, data: *mut u8, rows: Rows) -> bool {
        let vtable = self.vtable();
        // SAFETY: the caller's promise.
        enter(|| unsafe {
            match (vtable.get_tensor_2d_async.filter(|_| rows.count > 1), vtable.get_tensor_async) {
                (Some(slot), _) => {
                    slot(self, tensor, data, rows.offset, rows.size, rows.count, rows.tensor_stride, rows.host_stride)
                }
                (None, Some(slot)) => {
                    rows.offsets().for_each(|(at, host)| slot(self, tensor, data.add(host), at, rows.size))
                }
                (None, None) => return false,
            }
            true
        })
    }

    /// Queues a copy after the work on `source` and before this backend's later work, if the backend can.
    pub fn try_copy_async(self, source: Backend, from: Tensor, to: Tensor) -> bool {
        let Some(slot) = self.vtable().cpy_tensor_async else { return false };
        // SAFETY: the object's own slot, called on live objects.
        calls::copy_async(source, self, from, to, || enter(|| unsafe { slot(source, self, from, to) }))
    }

    pub fn record(self, event: Event) {
        // SAFETY: the object's own slot, called on live objects.
        calls::record(self, event, || enter(|| unsafe { required!(self.vtable(), event_record)(self, event) }))
    }

    pub fn wait(self, event: Event) {
        // SAFETY: the object's own slot, called on live objects.
        calls::wait(self, event, || enter(|| unsafe { required!(self.vtable(), event_wait)(self, event) }))
    }

    /// Lets the backend reorder `graph`. Each pair that it adds to `keep` is a tensor and the node that it must outlive.
    pub fn optimize(self, graph: Graph, keep: &mut Vec<(Tensor, Tensor)>) {
        unsafe extern "C-unwind" fn add(keep: *mut c_void, tensor: Tensor, until: Tensor) {
            // SAFETY: `user_data` below, which outlives the call.
            unsafe { &mut *keep.cast::<Vec<(Tensor, Tensor)>>() }.push((tensor, until));
        }
        if let Some(slot) = self.vtable().graph_optimize {
            let mut params = OptimizeParams { add_alloc_dep: add, user_data: std::ptr::from_mut(keep).cast() };
            // SAFETY: the object's own slot, called on live objects.
            unsafe { slot(self, graph, &mut params) }
        }
    }

    pub fn plan_create(self, graph: Graph) -> *mut c_void {
        // SAFETY: the object's own slot, called on live objects.
        let plan = unsafe { required!(self.vtable(), graph_plan_create)(self, graph) };
        calls::plan_created(plan, graph);
        plan
    }

    /// # Safety
    /// `plan` must come from this backend's [`Self::plan_create`].
    pub unsafe fn plan_compute(self, plan: *mut c_void) -> Status {
        // SAFETY: the caller's promise.
        let compute = || unsafe { required!(self.vtable(), graph_plan_compute)(self, plan) };
        calls::plan_compute(self, plan, || enter(compute))
    }

    /// # Safety
    /// `plan` must come from this backend's [`Self::plan_create`], and may not be used afterwards.
    pub unsafe fn plan_free(self, plan: *mut c_void) {
        calls::plan_freed(plan);
        // SAFETY: the caller's promise.
        unsafe { required!(self.vtable(), graph_plan_free)(self, plan) }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // SAFETY: the name lives as long as the backend.
        out.pad(&unsafe { super::text(self.name()) })
    }
}

impl Event {
    fn device(self) -> Device {
        // SAFETY: the event is live.
        unsafe { self.0.read().device }
    }

    pub fn synchronize(self) {
        let device = self.device();
        // SAFETY: the slot of the event's own device.
        calls::await_event(self, || enter(|| unsafe { required!(device.vtable(), event_synchronize)(device, self) }))
    }

    /// # Safety
    /// The event may not be used afterwards.
    pub unsafe fn free(self) {
        let device = self.device();
        calls::free_event(self);
        // SAFETY: the caller's promise, and the slot of the event's own device.
        unsafe { required!(device.vtable(), event_free)(device, self) }
    }
}
