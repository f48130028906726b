//! Times both routes of a blocking read through a device's backend, for the [search](super::threshold).
//!
//! It reads the engine's own buffer, since a new one may get another kind of memory. It has a small ring and a backend of
//! its own, and keeps neither.

use super::ring::{PinnedMemory, Ring};
use super::threshold::{self, BUDGET, Found, MAX_BYTES, MIN_BYTES, Probe, Read};
use crate::ggml::{Backend, Device, Direction, Rows, TensorPool, Transfer};
use crate::optional;
use crate::os::catch;
use crate::queue::OwnBackend;
use std::time::{Duration, Instant};

struct Timer<'a> {
    backend: Backend,
    ring: &'a mut Ring,
    /// The largest get, of which the others are the start.
    whole: Transfer,
    deadline: Instant,
    /// The time of the latest staged read. The backend's waits have no timeout, so that much is kept in hand.
    staged: Duration,
}

impl Timer<'_> {
    /// Each route's first read is a slow one, so it serves to compare their bytes instead.
    fn warm_up(&mut self) -> Result<(), String> {
        let (first, mut direct, mut staged) = (self.whole.slice(0..1, 0..MIN_BYTES), [0; MIN_BYTES], [1; MIN_BYTES]);
        // SAFETY: each array has that size, and each get is complete when its call returns.
        unsafe {
            first.packed_at(Direction::Get, direct.as_mut_ptr()).run();
            self.ring.gather(self.backend, &[first.packed_at(Direction::Get, staged.as_mut_ptr())], |_| false);
        }
        if direct == staged { Ok(()) } else { Err("a device copy gave other bytes".to_owned()) }
    }
}

impl Probe for Timer<'_> {
    fn time(&mut self, route: Read, bytes: usize) -> Option<Duration> {
        let (get, started) = (self.whole.slice(0..1, 0..bytes), Instant::now());
        if route == Read::Direct {
            get.run();
            return Some(started.elapsed());
        }
        self.ring.gather(self.backend, &[get], |_| false);
        self.staged = started.elapsed();
        Some(self.staged)
    }

    fn left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now() + self.staged)
    }
}

/// What [`threshold::search`] finds on an idle `device`, or why it could not run. It reads [`MAX_BYTES`] around the start
/// of `get`, whose buffer must have that many.
pub fn search(device: Device, get: Transfer) -> Result<Option<Found>, String> {
    let deadline = Instant::now() + BUDGET;
    if !optional::ram_is_spare(2 * MAX_BYTES) {
        return Err("no memory is spare".to_owned());
    }
    let (buffer, mut pool, mut target) = (get.tensor().required_storage(), TensorPool::default(), vec![0; MAX_BYTES]);
    let all = pool.floats_in(buffer, buffer.size());
    let start = get.tensor().data().addr().saturating_sub(all.data().addr()) + get.rows().offset;
    let rows = Rows::one(start.min(all.nbytes() - MAX_BYTES), MAX_BYTES);
    // SAFETY: `target` has this size, outlives the blocking gets, and is used by nothing else.
    let whole = unsafe { Transfer::new(Direction::Get, all, target.as_mut_ptr(), rows) };
    caught(|| {
        let mut ring = Ring::new(MAX_BYTES, 1, |bytes| PinnedMemory::of_backend(device, bytes))?;
        let own = OwnBackend::open(device).filter(|own| own.backend().queues_transfers());
        let own = own.ok_or("the backend cannot queue a read")?;
        let mut timer = Timer { backend: own.backend(), ring: &mut ring, whole, deadline, staged: Duration::ZERO };
        // Freeing the backend ends its work on the ring, and may throw too, so no exception is under way by then.
        caught(|| timer.warm_up().map(|()| threshold::search(&mut timer)))
    })
}

fn caught<T>(mut call: impl FnMut() -> Result<T, String>) -> Result<T, String> {
    let mut outcome = Err("the backend threw an exception".to_owned());
    catch::succeeds(|| outcome = call());
    outcome
}
