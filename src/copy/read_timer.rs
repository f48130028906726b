//! Times both routes of a blocking read through a device's backend, for the [search](super::threshold).
//!
//! It reads the engine's own buffer, since a new one may get another kind of memory. It has a small ring and a backend of
//! its own, and keeps neither.

use super::ring::{PinnedMemory, Ring};
use super::threshold::{self, BUDGET, Evidence, Found, MAX_BYTES, MIN_BYTES, Probe, Read};
use crate::ggml::{Backend, Device, Direction, Rows, TensorPool, Transfer};
use crate::optional;
use crate::os::catch;
use crate::queue::OwnBackend;
use std::time::{Duration, Instant};

/// A direct read of each of these sizes takes at most [`CACHED_READ`] more than the smallest, if the host caches the
/// memory. The first keeps very slow memory from using up the search's time on the second.
const CACHED_SIZES: [usize; 2] = [16 << 10, 256 << 10];
const CACHED_READ: Duration = Duration::from_micros(150);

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
        if is_fast(whole, deadline) {
            return Ok(Some(Found { bytes: usize::MAX, evidence: Evidence::NoGain }));
        } else if Instant::now() >= deadline {
            return Ok(None);
        }
        let mut ring = Ring::new(MAX_BYTES, 1, |bytes| PinnedMemory::of_backend(device, bytes))?;
        let own = OwnBackend::open(device).filter(|own| own.backend().queues_transfers());
        let own = own.ok_or("the backend cannot queue a read")?;
        let mut timer = Timer { backend: own.backend(), ring: &mut ring, whole, deadline, staged: Duration::ZERO };
        // Freeing the backend ends its work on the ring, and may throw too, so no exception is under way by then.
        caught(|| timer.warm_up().map(|()| threshold::search(&mut timer)))
    })
}

/// Whether the backend reads as fast as from cached memory. Finding that out takes a small part of a search's time.
fn is_fast(whole: Transfer, deadline: Instant) -> bool {
    let tries = |bytes| {
        (0..2).take_while(move |_| Instant::now() < deadline).map(move |_| {
            let started = Instant::now();
            whole.slice(0..1, 0..bytes).run();
            started.elapsed()
        })
    };
    let constant = tries(MIN_BYTES).min().unwrap_or_default();
    CACHED_SIZES.into_iter().all(|bytes| tries(bytes).any(|time| time <= constant + CACHED_READ))
}

fn caught<T>(mut call: impl FnMut() -> Result<T, String>) -> Result<T, String> {
    let mut outcome = Err("the backend threw an exception".to_owned());
    catch::succeeds(|| outcome = call());
    outcome
}
