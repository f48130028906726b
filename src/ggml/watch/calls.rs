//! One function for each kind of call. Each runs `body`, which makes the call, and says what that does.

use super::{describe, is_on, state, watch, watch_attempt};
use crate::ggml::{Backend, Buffer, Device, Event, Graph, Rows, Tensor, Transfer, tally};
use crate::observe::timeline::Stopwatch;
use crate::observe::{Action, EventKey, Peer, Queue, QueueKey, Subject, Work};
use std::ffi::c_void;

fn is_meta(backend: Backend) -> bool {
    backend.device().is_some_and(Device::is_meta)
}

/// Whether the tensors' bytes are where they say, which those in a meta buffer are not.
fn are_real(tensors: &[Tensor]) -> bool {
    !tensors.iter().any(|tensor| tensor.storage().is_some_and(Buffer::is_meta))
}

fn queue(backend: Backend) -> Option<Queue> {
    let key = QueueKey(backend.as_ptr().addr());
    (backend.is_async() && !is_meta(backend))
        .then(|| Queue { key, name: backend.to_string().escape_debug().to_string() })
}

fn key(event: Event) -> EventKey {
    EventKey(event.as_ptr().addr())
}

/// A synchronous backend's work is the calling thread's.
fn on(backend: Backend, work: impl FnOnce() -> Work) -> Option<Action> {
    (!is_meta(backend)).then(|| match queue(backend) {
        Some(queue) => Action::Submit(queue, work(), None),
        None => Action::Do(work()),
    })
}

fn blocking(tensors: &[Tensor], work: impl FnOnce() -> Work) -> Option<Action> {
    are_real(tensors).then(|| Action::Do(work()))
}

#[inline]
pub fn compute<T>(backend: Backend, graph: Graph, body: impl FnOnce() -> T) -> T {
    watch("graph_compute", || on(backend, || describe::graph(graph)), body)
}

pub fn plan_created(plan: *mut c_void, graph: Graph) {
    if is_on() {
        let work = describe::graph(graph);
        state::with_plans(|plans| plans.insert(plan.addr(), work));
    }
}

pub fn plan_compute<T>(backend: Backend, plan: *mut c_void, body: impl FnOnce() -> T) -> T {
    let known = || state::with_plans(|plans| plans.get(&plan.addr()).cloned());
    watch("graph_plan_compute", || known().and_then(|work| on(backend, || work)), body)
}

pub fn plan_freed(plan: *mut c_void) {
    state::with_plans(|plans| plans.remove(&plan.addr()));
}

#[inline]
pub fn transfer(transfer: Transfer, body: impl FnOnce()) {
    let action = || blocking(&[transfer.tensor()], || describe::transfers(&[transfer]));
    watch(if transfer.is_set() { "tensor_set" } else { "tensor_get" }, action, || tally::blocking(&[transfer], body))
}

/// A write of the host's that has no source, under the name of the function that made it.
#[inline]
pub fn write<T>(name: &'static str, tensor: Tensor, rows: Rows, body: impl FnOnce() -> T) -> T {
    watch(name, || blocking(&[tensor], || describe::write(tensor, rows)), body)
}

#[inline]
pub fn copy<T>(from: Tensor, to: Tensor, body: impl FnOnce() -> T) -> T {
    watch("tensor_copy", || blocking(&[from, to], || describe::copies(&[(from, to)])), body)
}

pub fn try_copy(from: Tensor, to: Tensor, body: impl FnOnce() -> bool) -> bool {
    let body = || tally::copies(&[(from, to)], body);
    watch_attempt("tensor_copy", || blocking(&[from, to], || describe::copies(&[(from, to)])), body)
}

/// Many sets, or many gets, in one call.
pub fn batch(transfers: &[Transfer], body: impl FnOnce()) {
    let action = || blocking(&[transfers[0].tensor()], || describe::transfers(transfers));
    watch(if transfers[0].is_set() { "tensor_set_n" } else { "tensor_get_n" }, action, || {
        tally::blocking(transfers, body)
    })
}

pub fn try_copy_n(pairs: &[(Tensor, Tensor)], body: impl FnOnce() -> bool) -> bool {
    let body = || tally::copies(pairs, body);
    watch_attempt("tensor_copy_n", || blocking(&[pairs.first()?.1], || describe::copies(pairs)), body)
}

/// A scheduler is given a graph with these inputs, of which the caller can have written those in host memory.
#[inline]
pub fn inputs(inputs: impl Iterator<Item = Tensor>) {
    let action = || Action::Do(describe::presumed(inputs.filter(|input| input.is_on_host()), true));
    watch("sched_graph_compute", || state::sanitizes().then(action), || ())
}

/// A scheduler is about to upload `source`. Staging, Ferry's or a driver's, reads it during the call, and so ahead of
/// the queue's earlier work.
#[inline]
pub fn upload_source(source: Tensor) {
    let action = || Action::Do(describe::presumed(std::iter::once(source), false));
    watch("upload_source", || state::sanitizes().then(action), || ())
}

/// The scheduler's copy of an input into a slot of its ring.
#[inline]
pub fn stage(from: Tensor, bytes: Rows, slot: Buffer, at: *const u8, body: impl FnOnce()) {
    watch(
        "stage",
        || blocking(&[from], || describe::copy_into(from, bytes, slot, at)),
        || {
            super::route("input ring");
            body()
        },
    )
}

#[inline]
pub fn queued_transfer(backend: Backend, transfer: Transfer, body: impl FnOnce() -> bool) -> bool {
    let slot = || if transfer.is_set() { backend.vtable().set_tensor_async } else { backend.vtable().get_tensor_async };
    let action = || slot().and_then(|_| on(backend, || describe::transfers(&[transfer])));
    watch(if transfer.is_set() { "tensor_set_async" } else { "tensor_get_async" }, action, || {
        tally::queued(transfer, body)
    })
}

/// The copy follows the source's earlier work and precedes the target's later work. The queue that carries it also
/// orders its own other work around it; the other queue does not.
#[inline]
pub fn copy_async(source: Backend, target: Backend, from: Tensor, to: Tensor, body: impl FnOnce() -> bool) -> bool {
    let action = || {
        let work = are_real(&[from, to]).then(|| describe::copies(&[(from, to)]))?;
        let target_carries = from.is_on_host() || target.family().is_some_and(|family| family.target_copies);
        Some(match (queue(source), queue(target)) {
            (Some(source), Some(target)) if !target_carries => Action::Submit(source, work, Some(Peer::After(target))),
            (source, Some(target)) => Action::Submit(target, work, source.map(Peer::Before)),
            (_, None) => Action::Do(work),
        })
    };
    watch_attempt("tensor_copy_async", action, || tally::copies(&[(from, to)], body))
}

/// The bytes of a meta buffer or a multi-buffer are its parts', which are watched one by one.
fn whole(buffer: Buffer, subject: Subject) -> Option<Action> {
    (!buffer.is_meta() && !buffer.base().is_null()).then(|| Action::Do(describe::whole_buffer(buffer, subject)))
}

pub fn clear(buffer: Buffer, body: impl FnOnce()) {
    watch(
        "buffer_clear",
        || whole(buffer, Subject::Bytes { tensor: buffer.to_string(), bytes: buffer.size() as u64 }),
        body,
    )
}

/// Comes before the memory is given back. A buffer over the caller's own memory gives none back.
pub fn free_buffer(buffer: Buffer) {
    watch("buffer_free", || buffer.vtable().free_buffer.and_then(|_| whole(buffer, Subject::Free)), || ())
}

#[inline]
pub fn synchronize(backend: Backend, body: impl FnOnce()) {
    watch("synchronize", || queue(backend).map(Action::Await), body)
}

/// Comes before the backend is freed, after which another thread's may have its address.
pub fn free_backend(backend: Backend) {
    watch("free", || queue(backend).map(Action::Close), || ())
}

#[inline]
pub fn record(backend: Backend, event: Event, body: impl FnOnce()) {
    watch("event_record", || queue(backend).map(|queue| Action::Record(queue, key(event))), body)
}

/// A synchronous backend waits on the calling thread.
#[inline]
pub fn wait(backend: Backend, event: Event, body: impl FnOnce()) {
    let action = || queue(backend).map_or(Action::AwaitEvent(key(event)), |queue| Action::Wait(queue, key(event)));
    watch("event_wait", || Some(action()), body)
}

#[inline]
pub fn await_event(event: Event, body: impl FnOnce()) {
    watch("event_synchronize", || Some(Action::AwaitEvent(key(event))), body)
}

/// Says that each backend's later work follows the earlier work of all, by means other than ggml's events.
pub fn meet(backends: &[Backend]) {
    // In a stock engine that has only loaded the simulated device, nothing is watched, and nothing must start to be.
    if state::is_started() {
        let queues = || backends.iter().copied().filter_map(queue);
        for (event, queue) in queues().map(|queue| (queue.key.own_event(), queue)) {
            watch("collective", || Some(Action::Record(queue, event)), || ());
        }
        for (event, queue) in queues().flat_map(|other| queues().map(move |queue| (other.key.own_event(), queue))) {
            watch("collective", || Some(Action::Wait(queue, event)), || ());
        }
    }
}

pub fn free_event(event: Event) {
    if is_on() {
        state::update(0, |observer| observer.forget_event(key(event)));
    }
}

/// Gives the timeline a way to tell the time on the backend's device. `make` is called only if there is a timeline.
pub fn offer_stopwatch(backend: Backend, make: impl FnOnce() -> Option<Box<dyn Stopwatch>>) {
    if is_on()
        && state::update(0, |observer| observer.timeline.is_some())
        && let Some((queue, stopwatch)) = queue(backend).zip(super::hidden(make))
    {
        state::update(0, |observer| observer.timeline.as_mut().map(|timeline| timeline.attach(queue.key, stopwatch)));
    }
}
