//! Happens-before, as vector clocks.
//!
//! A queue's clock says how far each other queue has come before its next work starts. The host's threads pool what
//! they learn: Ferry cannot see an engine's locks, so a call that has returned counts as handed over to every thread.
//! Only a call that is still running is its thread's alone. Whatever the host knows, later work on any queue follows
//! too, so clocks need hold only what is still in flight.

use super::Queue;
use crate::plan::ranges::Tick;
use rustc_hash::FxHashMap;
use std::fmt;
use std::sync::Arc;

/// A backend's address. It may be reused once the queue is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueKey(pub usize);

impl QueueKey {
    /// An event for edges that involve none of ggml's. No real event has a backend's address.
    pub fn own_event(self) -> EventKey {
        EventKey(self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventKey(pub usize);

impl fmt::Display for EventKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "event {:#x}", self.0)
    }
}

/// An actor, at a time on its own clock.
#[derive(Clone)]
pub struct Stamp {
    pub actor: Arc<str>,
    pub tick: Tick,
}

impl fmt::Display for Stamp {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}@{}", self.actor, self.tick)
    }
}

#[derive(Clone, Default)]
pub struct Clock(Vec<(QueueKey, Tick)>);

impl Clock {
    pub fn get(&self, queue: QueueKey) -> Tick {
        self.0.iter().find(|&&(key, _)| key == queue).map_or(0, |&(_, tick)| tick)
    }

    fn set(&mut self, queue: QueueKey, tick: Tick) {
        self.remove(queue);
        self.0.push((queue, tick));
    }

    fn remove(&mut self, queue: QueueKey) {
        self.0.retain(|&(key, _)| key != queue);
    }
}

struct State {
    name: Arc<str>,
    /// Its own entry is the latest work that it was given.
    clock: Clock,
    /// The host's entry for this queue.
    done: Tick,
}

#[derive(Default)]
pub struct Order {
    queues: FxHashMap<QueueKey, State>,
    events: FxHashMap<EventKey, Clock>,
}

impl Order {
    /// The queue's name as an actor. A second live instance of `CUDA0` is `CUDA0/2`.
    pub fn open(&mut self, queue: &Queue) -> Arc<str> {
        if !self.queues.contains_key(&queue.key) {
            let mut names = std::iter::once(queue.name.clone()).chain((2..).map(|n| format!("{}/{n}", queue.name)));
            let unused = names.find(|name| self.queues.values().all(|other| *other.name != **name));
            let name = unused.expect("the names have no end").into();
            self.queues.insert(queue.key, State { name, clock: Clock::default(), done: 0 });
        }
        self.queues[&queue.key].name.clone()
    }

    fn state(&mut self, queue: &Queue) -> &mut State {
        self.open(queue);
        self.queues.get_mut(&queue.key).expect("it was just opened")
    }

    pub fn close(&mut self, queue: QueueKey) {
        self.queues.remove(&queue);
        self.events.remove(&queue.own_event());
        let clocks = self.queues.values_mut().map(|state| &mut state.clock).chain(self.events.values_mut());
        clocks.for_each(|clock| clock.remove(queue));
    }

    /// An open queue, at its latest work.
    pub fn stamp(&self, queue: QueueKey) -> Stamp {
        let state = &self.queues[&queue];
        Stamp { actor: state.name.clone(), tick: state.clock.get(queue) }
    }

    /// The latest work of `queue` that precedes the next work of `viewer`, or of the host.
    pub fn seen(&self, queue: QueueKey, viewer: Option<QueueKey>) -> Tick {
        let by_viewer = viewer.and_then(|key| self.queues.get(&key)).map_or(0, |state| state.clock.get(queue));
        self.queues.get(&queue).map_or(Tick::MAX, |state| state.done.max(by_viewer))
    }

    pub fn of_queue(&self, queue: QueueKey) -> Clock {
        self.queues.get(&queue).map(|state| state.clock.clone()).unwrap_or_default()
    }

    /// An event that was never recorded orders nothing.
    pub fn of_event(&self, event: EventKey) -> Clock {
        self.events.get(&event).cloned().unwrap_or_default()
    }

    pub fn everything(&self) -> Clock {
        Clock(self.queues.iter().map(|(&key, state)| (key, state.clock.get(key))).collect())
    }

    pub fn submit(&mut self, queue: &Queue) -> Stamp {
        let clock = &mut self.state(queue).clock;
        clock.set(queue.key, clock.get(queue.key) + 1);
        self.stamp(queue.key)
    }

    pub fn record(&mut self, queue: &Queue, event: EventKey) -> Stamp {
        let clock = self.state(queue).clock.clone();
        self.events.insert(event, clock);
        self.stamp(queue.key)
    }

    pub fn forget_event(&mut self, event: EventKey) {
        self.events.remove(&event);
    }

    /// The entries of `clock` that `viewer`, or the host, has yet to see.
    fn news(&self, clock: &Clock, viewer: Option<QueueKey>) -> Vec<(QueueKey, Stamp)> {
        let unseen = clock.0.iter().filter(|&&(key, tick)| tick > self.seen(key, viewer));
        unseen.map(|&(key, tick)| (key, Stamp { tick, ..self.stamp(key) })).collect()
    }

    /// Orders the queue's later work after `clock`. Returns what is new to it.
    pub fn join(&mut self, queue: &Queue, clock: &Clock) -> Vec<Stamp> {
        let news = self.news(clock, Some(queue.key));
        let state = self.state(queue);
        news.iter().for_each(|(key, stamp)| state.clock.set(*key, stamp.tick));
        news.into_iter().map(|(_, stamp)| stamp).collect()
    }

    /// The same for the host.
    pub fn learn(&mut self, clock: &Clock) -> Vec<Stamp> {
        let news = self.news(clock, None);
        for (key, stamp) in &news {
            self.queues.entry(*key).and_modify(|state| state.done = stamp.tick);
        }
        news.into_iter().map(|(_, stamp)| stamp).collect()
    }
}
