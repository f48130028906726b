//! Work that a scheduler holds in a window, and has not given to any backend. Whatever could observe it runs it first.

use super::record::is_tracking;
use crate::ggml::{Backend, Buffer, Tensor, Transfer, engine};
use crate::lockless::Countdown;
use crate::os::fork::Lock;
use crate::plan::ranges::Span;
use std::cell::Cell;
use std::sync::{Arc, Weak};

/// Why a window runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Synchronize,
    Event,
    BlockingRead,
    BlockingWrite,
    QueuedTransfer,
    DirectGraph,
    OtherScheduler,
    FreeBuffer,
    FreeBackend,
    FreeScheduler,
    /// The scheduler's next graph cannot be held.
    OtherGraph,
    /// It would have to follow held work from its start.
    Conflict,
    NoMemory,
    Full,
}

impl Reason {
    /// The differential test leaves each out in turn, to show that it is needed.
    pub fn is_omitted(self) -> bool {
        cfg!(feature = "fuzzing")
            && std::env::var("FERRY_TEST_OMIT").is_ok_and(|omitted| omitted == format!("{self:?}"))
    }

    /// Engines free from destructors, so a free must neither throw nor abort.
    pub fn is_free(self) -> bool {
        matches!(self, Self::FreeBuffer | Self::FreeBackend | Self::FreeScheduler)
    }
}

/// What a call is about to use.
#[derive(Clone, Copy)]
pub enum Need {
    /// Bytes that are unknown.
    Anything,
    /// Any use of a backend counts, even on other bytes: a window is all that could give it work from another thread.
    Backend(Backend),
    /// A buffer's bytes and its header.
    Buffer(Buffer),
    /// A read, and a write.
    Bytes(Option<Span>, Option<Span>),
}

pub trait Held: Send + Sync {
    /// Whether the held work must come before `need`.
    fn precedes(&self, need: Need) -> bool;
    /// Runs it if so. If that work has failed, this aborts, or before a free keeps the failure for the next call.
    fn run_for(&self, reason: Reason, need: Need);
    /// Holds a queued read behind the last graph, if it can.
    fn join(&self, backend: Backend, read: Transfer) -> bool;
}

struct Windows {
    all: Lock<Vec<Weak<dyn Held>>>,
    /// How many are [`Open`]. A thread that finds none finds their work in the ledgers.
    open: Countdown,
}

impl Default for Windows {
    /// A forked child cannot use its parent's devices.
    fn default() -> Self {
        Self { all: Lock::with_child_hook(Vec::new(), Vec::clear), open: Countdown::default() }
    }
}

thread_local! {
    static IS_IN_WINDOW: Cell<bool> = const { Cell::new(false) };
    /// While the copy callback runs: its weight and the copy, for as long as it has written nothing else.
    static PLAIN_OFFER: Cell<Option<(Tensor, Tensor)>> = const { Cell::new(None) };
}

pub fn register(window: Weak<dyn Held>) {
    let mut all = engine().state::<Windows>().all.lock();
    all.retain(|other| other.strong_count() > 0);
    all.push(window);
}

/// A window keeps this while it has graphs or a failure. While none does, no call looks for windows.
pub struct Open(());

impl Open {
    pub fn new() -> Self {
        engine().state::<Windows>().open.add(1);
        Self(())
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        engine().state::<Windows>().open.finish(1);
    }
}

/// Until the result is dropped, this thread fills or runs a window, and its calls run none.
pub fn enter() -> impl Drop {
    scopeguard::guard(IS_IN_WINDOW.replace(true), |outer| IS_IN_WINDOW.set(outer))
}

#[inline]
fn windows() -> Vec<Arc<dyn Held>> {
    let windows = engine().state::<Windows>();
    let is_any = !windows.open.is_zero() && is_tracking() && !IS_IN_WINDOW.get();
    if is_any { windows.all.lock().iter().filter_map(Weak::upgrade).collect() } else { Vec::new() }
}

#[inline]
pub fn run_for(reason: Reason, need: impl FnOnce() -> Need) {
    let windows = windows();
    if !windows.is_empty() || PLAIN_OFFER.get().is_some() {
        let need = need();
        if matches!(need, Need::Anything | Need::Buffer(_) | Need::Bytes(_, Some(_))) {
            PLAIN_OFFER.set(None);
        }
        windows.iter().for_each(|window| window.run_for(reason, need));
    }
}

pub(super) fn uses(buffer: Buffer) -> bool {
    windows().iter().any(|window| window.precedes(Need::Buffer(buffer)))
}

/// Comes before a scheduler's submission. `own` is its window, if it has one.
pub fn run_others(own: Option<&dyn Held>) {
    let is_other = |window: &&Arc<dyn Held>| own.is_none_or(|own| !std::ptr::addr_eq(Arc::as_ptr(window), own));
    windows().iter().filter(is_other).for_each(|window| window.run_for(Reason::OtherScheduler, Need::Anything));
}

/// Comes before the engine queues a copy on `backends`.
pub fn before_queueing(backends: &[Backend], spans: impl FnOnce() -> (Span, Span)) {
    backends.iter().for_each(|&backend| run_for(Reason::QueuedTransfer, || Need::Backend(backend)));
    run_for(Reason::QueuedTransfer, || {
        let (read, write) = spans();
        Need::Bytes(Some(read), Some(write))
    });
}

/// Comes before the engine queues `transfer`. True if it has joined a window instead.
pub fn takes(backend: Backend, transfer: Transfer) -> bool {
    let windows = windows();
    if windows.is_empty() && PLAIN_OFFER.get().is_none() {
        return false;
    }
    if !transfer.is_set() && windows.iter().any(|window| window.join(backend, transfer)) {
        return true;
    }
    let mirrors = |&(weight, copy): &(Tensor, Tensor)| {
        let rows = transfer.rows();
        let is_even = rows.count == 1 || rows.host_stride == rows.tensor_stride;
        transfer.tensor() == copy && transfer.host() == weight.data().wrapping_add(rows.offset) && is_even
    };
    let offer = PLAIN_OFFER.get().filter(|offer| !transfer.is_set() || mirrors(offer));
    before_queueing(&[backend], || transfer.spans());
    PLAIN_OFFER.set(offer);
    false
}

/// Runs the copy callback, and says whether it wrote nothing but bytes of `weight` to their place in `copy`. A whole
/// upload can then stand in for it.
pub fn is_plain_offer<T>(weight: Tensor, copy: Tensor, callback: impl FnOnce() -> T) -> (T, bool) {
    let _restore = scopeguard::guard(PLAIN_OFFER.replace(Some((weight, copy))), |outer| PLAIN_OFFER.set(outer));
    (callback(), PLAIN_OFFER.get().is_some())
}
