//! The pending work of one backend, and the ways of waiting for it.

use super::events::Events;
use crate::ggml::{Backend, Event, watch};
use crate::lockless::Stamp;
use crate::os::catch;
use crate::os::this_thread;
use crate::plan::ledger::{EVENTS, EventId, Ledger};
use crate::plan::ranges::Tick;
use parking_lot::{Mutex, MutexGuard};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Graphs are named by a number for each set of addresses that their tensors have. These two are no scheduler's.
const NO_GRAPH: u64 = 0;
pub(super) const UNPLANNED: u64 = u64::MAX;
/// A backend that holds on to its work is synchronized at least this often, or what it holds would grow without end.
const MOST_HELD_SUBMISSIONS: u64 = 8;

/// An asynchronous backend, as the schedulers that use it see it.
pub struct Queue {
    /// An engine may free it before its scheduler. The ledger is idle from then on, so nothing calls it.
    pub(super) backend: Backend,
    /// [`EVENTS`] of them, or empty if the backend has none.
    events: Events,
    ledger: Mutex<Ledger>,
    /// Blocking transfers wait for its work.
    protected: AtomicBool,
    /// Set during a wait of the host's, so it stays set if the wait throws.
    waiting: AtomicBool,
    /// The thread that last gave it work.
    owner: AtomicUsize,
    /// How often the host has waited for all of it, or for an event of the engine's.
    pub(super) waits: AtomicU64,
    /// Only for a family that `holds_until_synchronized`.
    held: Option<Held>,
}

/// What a backend has been given since it was last synchronized.
struct Held {
    /// A thread that finds [`NO_GRAPH`] may reuse the tensors that the backend read during another thread's wait.
    graph: Stamp,
    submissions: AtomicU64,
}

impl Queue {
    pub(super) fn new(backend: Backend) -> Self {
        let device = backend.required_device();
        let has_events = backend.vtable().event_record.is_some() && device.vtable().event_synchronize.is_some();
        let held = || Held { graph: UNPLANNED.into(), submissions: 0.into() };
        Self {
            backend,
            events: has_events.then(|| Events::new(device, EVENTS)).flatten().unwrap_or_default(),
            ledger: Mutex::default(),
            protected: true.into(),
            waiting: false.into(),
            owner: this_thread().into(),
            waits: 0.into(),
            held: device.family().holds_until_synchronized.then(held),
        }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    /// The ledger, to enter work that this thread gives the backend.
    pub(super) fn ledger_for_issue(&self) -> MutexGuard<'_, Ledger> {
        self.take_over();
        self.ledger()
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn event(&self, id: EventId) -> Event {
        self.events[id.index()]
    }

    pub(super) fn is_protected(&self) -> bool {
        self.protected.load(Relaxed)
    }

    pub fn is_busy(&self) -> bool {
        self.ledger().last_unfinished().is_some()
    }

    /// Whether the backend may still follow pointers into a graph, even one that is complete.
    pub fn holds_a_graph(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.graph.get() != NO_GRAPH)
    }

    /// Comes before a scheduler's submission.
    pub fn begin_submission(&self, protected: bool) {
        self.protected.store(protected, Relaxed);
        self.take_over();
        self.held.iter().for_each(|held| _ = held.submissions.fetch_add(1, Relaxed));
    }

    /// Notes that this thread gives the backend work.
    pub fn take_over(&self) {
        self.owner.store(this_thread(), Relaxed);
    }

    /// Notes that the backend will hold on to `graph`. If it must first let go of others, that is left to
    /// `synchronize`.
    pub(super) fn hold(&self, graph: u64, synchronize: impl FnOnce()) {
        let Some(held) = &self.held else { return };
        let is_stale = ![NO_GRAPH, graph].contains(&held.graph.get());
        if is_stale || held.submissions.load(Relaxed) > MOST_HELD_SUBMISSIONS {
            watch::because("the backend must let go of earlier graphs", synchronize);
        }
        held.graph.set(graph);
    }

    pub fn waits(&self) -> u64 {
        self.waits.load(Relaxed)
    }

    /// Blocks until `event` has passed, or with `None` until the queue is empty. The ledger is left to the caller.
    pub fn block(&self, event: Option<EventId>) {
        self.waiting.store(true, Relaxed);
        match event {
            Some(event) => self.event(event).synchronize(),
            None => {
                self.backend.synchronize();
                self.waits.fetch_add(1, Relaxed);
                if let Some(held) = &self.held {
                    held.graph.set(NO_GRAPH);
                    held.submissions.store(0, Relaxed);
                }
            }
        }
        self.waiting.store(false, Relaxed);
    }

    pub(super) fn synchronize(&self) {
        let issued = self.ledger().issued();
        self.block(None);
        self.ledger().complete(issued);
    }

    /// Whether the last wait threw. A lost device throws from every wait.
    pub fn wait_threw(&self) -> bool {
        self.waiting.load(Relaxed)
    }

    pub fn wait_for(&self, tick: Tick) {
        let wait = self.ledger().host_wait(tick, self.owner.load(Relaxed) == this_thread());
        self.block(wait.event);
        self.ledger().complete(wait.reaches);
    }

    /// Waits for everything in the ledger. An idle backend is not called.
    pub fn drain(&self) {
        self.drain_by(Self::wait_for);
    }

    fn drain_by(&self, wait: fn(&Self, Tick)) {
        let unfinished = self.ledger().last_unfinished();
        unfinished.into_iter().for_each(|tick| watch::because("the queue is drained", || wait(self, tick)));
    }

    /// For the calls that free something: engines make them from destructors, so they must not throw. A device that
    /// throws from two waits in a row is taken to be lost, and to run none of its work any more.
    pub(super) fn wait_or_write_off(&self, tick: Tick) {
        if catch::succeeds(|| self.wait_for(tick)) {
            return;
        }
        let issued = self.ledger().issued();
        if !catch::succeeds(|| self.block(None)) {
            warn_of_write_off(self.backend);
        }
        self.ledger().complete(issued);
    }

    /// [`Self::drain`], for the calls that free something. The backend is also made to let go of a scheduler's tensors.
    pub fn drain_or_write_off(&self) {
        self.drain_by(Self::wait_or_write_off);
        let graph = self.held.as_ref().map_or(NO_GRAPH, |held| held.graph.replace(NO_GRAPH));
        if ![NO_GRAPH, UNPLANNED].contains(&graph) && !self.wait_threw() {
            synchronize_or_write_off(self.backend);
        }
    }
}

fn warn_of_write_off(backend: Backend) {
    crate::warning!("{backend} cannot be waited for: its memory is freed as if its work had ended");
}

/// [`Queue::drain_or_write_off`], for work that no ledger knows of.
pub fn synchronize_or_write_off(backend: Backend) {
    if !(0..2).any(|_| catch::succeeds(|| backend.synchronize())) {
        warn_of_write_off(backend);
    }
}
