//! Sends a copy callback's uploads down a second queue.
//!
//! The callback is given the backend that computes, and queues its uploads there, where they would wait for the
//! previous split. While it runs, those that go from the offered weight to its copy are moved to the device's lane.
//! The callback must not notice: anything else that it asks of the backend first waits for what was moved, and ends
//! the detour.

use super::flight::{self, host_span, span_within};
use crate::host::{Backend, Rows, Tensor};
use crate::plan::ranges::Tick;
use std::cell::Cell;

#[derive(Clone, Copy)]
pub struct Detour {
    /// The backend that the callback is given, and the one that takes its uploads.
    pub from: Backend,
    pub to: Backend,
    /// How much work `from` had been given before the callback. `to` already waits for what it must of that.
    pub since: Tick,
    pub weight: Tensor,
    pub copy: Tensor,
}

thread_local! {
    /// With whether anything has taken it.
    static OPEN: Cell<Option<(Detour, bool)>> = const { Cell::new(None) };
}

/// Runs `callback` with `detour` open on this thread.
pub fn during<T>(detour: Option<Detour>, callback: impl FnOnce() -> T) -> T {
    let _close = scopeguard::guard(OPEN.replace(detour.map(|detour| (detour, false))), |outer| OPEN.set(outer));
    callback()
}

/// The backend that is to queue an upload which was asked of `backend`.
pub fn route(backend: Backend, tensor: Tensor, data: *const u8, rows: Rows) -> Backend {
    let Some((detour, _)) = OPEN.get().filter(|(detour, _)| detour.from == backend) else { return backend };
    let (source, weight) = (host_span(data, rows), flight::span_of(detour.weight));
    let of_the_weight = tensor == detour.copy && weight.start <= source.start && source.end <= weight.end;
    // What the callback itself has queued for the same bytes has to stay ahead.
    if of_the_weight && !flight::is_in_use(backend, detour.since, source, span_within(tensor, rows)) {
        OPEN.set(Some((detour, true)));
        return detour.to;
    }
    rejoin(backend);
    backend
}

/// Comes before any other work or wait that the engine asks of `backend`.
#[inline]
pub fn rejoin(backend: Backend) {
    if let Some((detour, true)) = OPEN.get().filter(|(detour, _)| detour.from == backend) {
        OPEN.set(None);
        flight::synchronize(detour.to);
    }
}

/// Comes before `backend` waits for an event, which later uploads would get ahead of on the lane.
pub fn end(backend: Backend) {
    rejoin(backend);
    OPEN.set(OPEN.get().filter(|(detour, _)| detour.from != backend));
}
