//! Handles on a `ggml_backend` and its events. These calls go straight to the backend: they
//! keep no record of what is pending.

use super::family::Family;
use super::raw::{BackendFields, BackendVtable, CpuPlan, OptimizeParams, RawEvent, RawGraph, Status, Word};
use super::watch::calls;
use super::{BufferType, Device, Direction, Graph, Tensor, Transfer, engine};
use crate::fatal;
use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::fmt;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

handle!(Backend, Word);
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
    /// A backend in the engine's layout, which lives until [`Self::delete`].
    pub fn new(guid: &'static [u8; 16], vtable: &BackendVtable, device: Device, context: *mut c_void) -> Self {
        let slots = &engine().layout.backend;
        let fields = [device.as_ptr() as Word, context as Word];
        let words = [&[guid.as_ptr().cast()], &slots.arrange(vtable)[..slots.count], &fields].concat();
        Self(NonNull::from(Box::leak(words.into_boxed_slice())).cast())
    }

    /// # Safety
    /// The backend must come from [`Self::new`], and may not be used afterwards.
    pub unsafe fn delete(self) {
        let words = std::ptr::slice_from_raw_parts_mut(self.as_ptr(), 1 + engine().layout.backend.count + 2);
        // SAFETY: `new` leaked a box of that many words.
        drop(unsafe { Box::from_raw(words) });
    }

    #[inline]
    fn read(self) -> BackendFields {
        // SAFETY: the fields follow the guid and the engine's vtable.
        unsafe { self.0.add(1 + engine().layout.backend.count).cast().read() }
    }

    #[inline(always)]
    pub fn vtable(self) -> BackendVtable {
        // SAFETY: the backend is live, and its vtable follows the guid.
        unsafe { engine().layout.backend.read(self.as_ptr().add(1)) }
    }

    pub fn guid(self) -> *mut [u8; 16] {
        // SAFETY: the backend is live, and starts with this.
        unsafe { self.0.cast().read() }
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

    pub fn family(self) -> Option<&'static Family> {
        self.device().map(Device::family)
    }

    /// Whether work may still be running when the call that queued it returns.
    pub fn is_async(self) -> bool {
        self.vtable().synchronize.is_some()
    }

    pub fn name(self) -> *const c_char {
        call!(self.get_name())
    }

    /// # Safety
    /// The backend may not be used afterwards.
    pub unsafe fn free(self) {
        calls::free_backend(self);
        enter(|| call!(self.free()))
    }

    pub fn synchronize(self) {
        if self.is_async() {
            calls::synchronize(self, || enter(|| call!(self.synchronize())))
        }
    }

    pub fn compute(self, graph: Graph) -> Status {
        calls::compute(self, graph, || enter(|| call!(self.graph_compute(graph))))
    }

    /// Whether it can queue transfers in both directions.
    pub fn queues_transfers(self) -> bool {
        self.vtable().set_tensor_async.is_some() && self.vtable().get_tensor_async.is_some()
    }

    /// Queues a transfer, if the backend can.
    pub fn try_queue(self, transfer: Transfer) -> bool {
        let vtable = self.vtable();
        let (one, many) = match transfer.direction() {
            Direction::Set => (vtable.set_tensor_async, vtable.set_tensor_2d_async),
            Direction::Get => (vtable.get_tensor_async, vtable.get_tensor_2d_async),
        };
        // SAFETY: the backend's own slots, which check that the tensor is in a buffer of theirs.
        enter(|| unsafe { transfer.hand_to(self, one, many) })
    }

    /// Queues a copy after the work on `source` and before this backend's later work, if the backend can.
    pub fn try_copy_async(self, source: Backend, from: Tensor, to: Tensor) -> bool {
        let Some(slot) = self.vtable().cpy_tensor_async else { return false };
        // SAFETY: the object's own slot, called on live objects.
        calls::copy_async(source, self, from, to, || enter(|| unsafe { slot(source, self, from, to) }))
    }

    pub fn record(self, event: Event) {
        calls::record(self, event, || enter(|| call!(self.event_record(event))))
    }

    pub fn wait(self, event: Event) {
        calls::wait(self, event, || enter(|| call!(self.event_wait(event))))
    }

    /// Lets the backend reorder `graph`. Each pair that it adds to `keep` is a tensor and the node that it must
    /// outlive.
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
        let plan = call!(self.graph_plan_create(graph));
        calls::plan_created(plan, graph);
        plan
    }

    /// Whether ggml-cpu has been given a function that may abort its graphs. Only a plan shows that.
    pub fn has_abort_callback(self) -> bool {
        const CPU: u128 = 0xaa67c743_96e6a38a_e3afea92_36bcfc89;
        // SAFETY: a backend's guid lives as long as it does.
        let is_cpu = unsafe { self.guid().as_ref() } == Some(&CPU.to_be_bytes());
        let slots = self.vtable().graph_plan_create.zip(self.vtable().graph_plan_free);
        let Some((create, free)) = slots.filter(|_| is_cpu) else {
            return false;
        };
        // SAFETY: the object's own slots. ggml-cpu's plans start with these fields.
        RawGraph::empty(|graph| unsafe {
            let plan = NonNull::new(create(self, graph));
            let has_one = plan.is_none_or(|plan| !plan.cast::<CpuPlan>().read().abort_callback.is_null());
            plan.into_iter().for_each(|plan| free(self, plan.as_ptr()));
            has_one
        })
    }

    /// # Safety
    /// `plan` must come from this backend's [`Self::plan_create`].
    pub unsafe fn plan_compute(self, plan: *mut c_void) -> Status {
        // SAFETY: the object's own slot, with a plan that it made.
        let compute = || unsafe { required!(self.vtable().graph_plan_compute, graph_plan_compute)(self, plan) };
        calls::plan_compute(self, plan, || enter(compute))
    }

    /// # Safety
    /// `plan` must come from this backend's [`Self::plan_create`], and may not be used afterwards.
    pub unsafe fn plan_free(self, plan: *mut c_void) {
        calls::plan_freed(plan);
        // SAFETY: the object's own slot, with a plan that it made and that nobody else will use.
        unsafe { required!(self.vtable().graph_plan_free, graph_plan_free)(self, plan) }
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
        calls::await_event(self, || enter(|| call!(device.event_synchronize(self))))
    }

    /// # Safety
    /// The event may not be used afterwards.
    pub unsafe fn free(self) {
        let device = self.device();
        calls::free_event(self);
        call!(device.event_free(self))
    }
}
