//! The caller's three hooks into a scheduler. Each may call back into Ferry, or throw.

use super::Scheduler;
use super::experts::SelectedExperts;
use crate::buffer;
use crate::ggml::{Backend, Graph, Tensor, engine, llama};
use crate::plan::ranges::Span;
use crate::queue::held;
use rustc_hash::FxHashSet;
use std::cell::{Cell, Ref, RefCell};
use std::ffi::c_void;

pub type EvalFn = unsafe extern "C-unwind" fn(Tensor, bool, *mut c_void) -> bool;
pub type CopyFn = unsafe extern "C-unwind" fn(Backend, Tensor, Tensor, Graph, *mut c_void) -> bool;
pub type ReallocFn = unsafe extern "C-unwind" fn(*const Scheduler, Graph, bool, bool, *mut c_void);

#[derive(Clone, Copy)]
pub struct Callback<F> {
    function: F,
    user_data: *mut c_void,
}

impl<F> Callback<F> {
    /// # Safety
    /// `function` must be safe to call with `user_data` and live ggml objects for as long as it is set.
    pub unsafe fn new(function: Option<F>, user_data: *mut c_void) -> Option<Self> {
        function.map(|function| Self { function, user_data })
    }
}

impl Callback<EvalFn> {
    pub fn call(self, node: Tensor, ask: bool) -> bool {
        // SAFETY: the promise made to `new`.
        unsafe { (self.function)(node, ask, self.user_data) }
    }
}

impl Callback<CopyFn> {
    pub fn call(self, backend: Backend, weight: Tensor, copy: Tensor, split: Graph) -> bool {
        // SAFETY: the promise made to `new`.
        unsafe { (self.function)(backend, weight, copy, split, self.user_data) }
    }
}

impl Callback<ReallocFn> {
    pub fn call(self, sched: &Scheduler, graph: Graph, placement_changed: bool, size_changed: bool) {
        // SAFETY: the promise made to `new`.
        unsafe { (self.function)(sched, graph, placement_changed, size_changed, self.user_data) }
    }
}

#[derive(Default)]
pub struct Callbacks {
    pub eval: Cell<Option<Callback<EvalFn>>>,
    copy: Cell<Option<Callback<CopyFn>>>,
    pub realloc: Cell<Option<Callback<ReallocFn>>>,
    /// Stands in for the copy callback in an engine whose ggml has none.
    experts: Option<SelectedExperts>,
    /// Only for a scheduler with a window.
    seen: Option<RefCell<Seen>>,
}

/// What the copy callback has been seen to do.
#[derive(Default)]
struct Seen {
    /// The bytes of each weight that it has been offered, since it may treat one differently from all others.
    offered: FxHashSet<Span>,
    /// llama.cpp's need not be seen first, which would take a graph's uploads.
    is_llamas: bool,
    /// Whether it ever did more than upload bytes of the offered weight.
    does_more: bool,
}

impl Callbacks {
    pub fn new(has_window: bool) -> Self {
        let experts = engine().layout.scheduler_selects_experts.then(SelectedExperts::default);
        Self { experts, seen: has_window.then(RefCell::default), ..Self::default() }
    }

    pub fn begin_submission(&self) {
        self.experts.iter().for_each(SelectedExperts::forget);
    }

    pub fn set_copy(&self, callback: Option<Callback<CopyFn>>) {
        let identity = |callback: Callback<CopyFn>| (callback.function as usize, callback.user_data);
        if self.copy.replace(callback).map(identity) != callback.map(identity) {
            let is_llamas = || callback.is_some_and(|callback| llama::is_copy_callback(callback.function as _));
            self.seen.iter().for_each(|seen| _ = seen.replace(Seen { is_llamas: is_llamas(), ..Seen::default() }));
        }
    }

    pub fn is_llamas(&self) -> bool {
        self.seen.as_ref().is_some_and(|seen| seen.borrow().is_llamas)
    }

    /// Whether uploading this weight whole would do as well as offering it.
    pub fn may_skip_offer(&self, weight: Tensor) -> bool {
        let is_known = |seen: Ref<Seen>| {
            !seen.does_more && ((seen.is_llamas && llama::only_copies(weight)) || seen.offered.contains(&weight.span()))
        };
        self.copy.get().is_none() || self.seen.as_ref().map(RefCell::borrow).is_some_and(is_known)
    }

    /// Whether anything may want to upload a host weight in the scheduler's stead.
    pub fn takes_offers(&self) -> bool {
        self.copy.get().is_some() || self.experts.is_some()
    }

    /// Whether `weight` has been taken care of.
    pub fn offer(&self, backend: Backend, weight: Tensor, copy: Tensor, split: Graph) -> bool {
        match self.copy.get() {
            Some(callback) => {
                let call = || callback.call(backend, weight, copy, split);
                let Some(seen) = &self.seen else { return call() };
                let (is_done, is_plain) = held::is_plain_offer(weight, copy, call);
                let mut seen = seen.borrow_mut();
                seen.offered.insert(weight.span());
                // A copy that the host addresses may have been written through its pointer.
                seen.does_more |= !is_plain || copy.is_on_host() || buffer::is_shared(copy);
                is_done
            }
            None => self.experts.as_ref().is_some_and(|experts| experts.upload(backend, weight, copy, split)),
        }
    }
}
