//! Optional memory that one thread uses at a time, and that any thread may free in between.

use super::{Cause, Optional, idle};
use crate::ggml::{Holder, tally};
use crate::os::this_thread;
use parking_lot::{Mutex, MutexGuard};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long a shortage waits for another thread to finish with the memory. That thread may be in a callback which waits
/// for this one, so there has to be an end.
const PATIENCE: Duration = Duration::from_secs(10);

pub trait Reclaim: Send + 'static {
    fn bytes(&self) -> usize;
    fn reclaim(&mut self, cause: Cause);
}

struct State<T> {
    memory: T,
    needed_at: Instant,
}

struct Shared<T> {
    holder: Holder,
    /// Its user holds this lock across callbacks. Nobody else blocks on it for good, or at all on the user's thread.
    state: Mutex<State<T>>,
    user: AtomicUsize,
    bytes: AtomicUsize,
}

pub struct Lease<T: Reclaim>(Arc<Shared<T>>);

/// While this lives, the memory stays.
pub struct Use<'a, T: Reclaim> {
    shared: &'a Shared<T>,
    state: MutexGuard<'a, State<T>>,
}

impl<T: Reclaim> Lease<T> {
    /// `memory` holds nothing yet.
    pub fn new(holder: Holder, memory: T) -> Self {
        let state = Mutex::new(State { memory, needed_at: Instant::now() });
        let shared = Arc::new(Shared { holder, state, user: AtomicUsize::new(0), bytes: AtomicUsize::new(0) });
        super::register(Arc::<Shared<T>>::downgrade(&shared));
        Self(shared)
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    /// For a lease with one user, who can only find it in the middle of being given back.
    pub fn enter(&self) -> Use<'_, T> {
        self.0.used(self.0.state.lock())
    }

    pub fn try_enter(&self) -> Option<Use<'_, T>> {
        self.0.state.try_lock().map(|state| self.0.used(state))
    }
}

impl<T: Reclaim> Drop for Lease<T> {
    /// Another thread may still have a handle, and must find nothing left to free.
    fn drop(&mut self) {
        self.enter().reclaim(Cause::Shortage);
    }
}

impl<T: Reclaim> Shared<T> {
    fn used<'a>(&'a self, state: MutexGuard<'a, State<T>>) -> Use<'a, T> {
        self.user.store(this_thread(), Relaxed);
        Use { shared: self, state }
    }
}

impl<T: Reclaim> Optional for Shared<T> {
    fn holder(&self) -> Holder {
        self.holder
    }

    fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    fn give_back(&self, cause: Cause) {
        let waits = cause == Cause::Shortage && self.user.load(Relaxed) != this_thread();
        let Some(state) = self.state.try_lock_for(if waits { PATIENCE } else { Duration::ZERO }) else { return };
        let mut memory = self.used(state);
        if cause == Cause::Shortage || memory.is_idle() {
            memory.reclaim(cause);
        }
    }
}

impl<T: Reclaim> Use<'_, T> {
    /// Notes that the memory is needed now, at the size that it has.
    pub fn renew(&mut self) {
        self.state.needed_at = Instant::now();
        self.publish();
    }

    pub fn is_idle(&self) -> bool {
        self.state.needed_at.elapsed() >= idle::LIMIT
    }

    fn publish(&self) {
        let bytes = self.state.memory.bytes();
        let before = self.shared.bytes.swap(bytes, Relaxed);
        tally::resize_optional(before, bytes);
        if before == 0 && bytes > 0 {
            idle::watch();
        }
    }
}

impl<T: Reclaim> Drop for Use<'_, T> {
    fn drop(&mut self) {
        self.publish();
        self.shared.user.store(0, Relaxed);
    }
}

impl<T: Reclaim> Deref for Use<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.state.memory
    }
}

impl<T: Reclaim> DerefMut for Use<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.state.memory
    }
}
