//! The one owner of optional memory: what Ferry holds only for speed, and stock ggml would not.
//!
//! Ring slots, stream slots, windows, staging buffers and page locks all follow the same rules:
//!
//! - They are taken when first needed, or page locks while the engine is [quiet](idle), and only if [`spare`] allows, which leaves the backend its own room.
//! - They are [given back](give_back) before an allocation of the engine's fails, and [after lying idle](idle).
//! - Whoever uses them has a way to be right without them.

mod idle;
mod lease;

pub use idle::watch;
pub use lease::{Lease, Reclaim, Use};

use crate::ggml::Holder;
use crate::os::Figures;
use crate::os::fork::Lock;
use crate::os::ram;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

/// What a backend may allocate by itself while it computes, and aborts without. ggml-cuda took 190 MiB at a micro-batch
/// of 512, for cuBLAS, its pool and captured graphs.
const HEADROOM: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Memory that has not been needed for a while goes, if that takes no wait for a backend's queue.
    Idle,
    /// The engine needs the room, so work that uses the memory is waited for.
    Shortage,
}

pub trait Optional: Send + Sync {
    fn holder(&self) -> Holder;
    fn bytes(&self) -> usize;
    /// Frees what it can. Any thread may call this at any time.
    fn give_back(&self, cause: Cause);
    /// Whether it holds anything that [`Cause::Idle`] would free one day.
    fn can_expire(&self) -> bool {
        self.bytes() > 0
    }
    /// Whether there is memory that it will need, and that is slow to take.
    fn wants_more(&self) -> bool {
        false
    }
    /// Takes a little of that. It is called on Ferry's own thread, while the engine is quiet.
    fn take_more(&self) {}
}

/// What a parent holds is not for a forked child to free.
static REGISTERED: Lock<Vec<Weak<dyn Optional>>> = Lock::with_child_hook(Vec::new(), Vec::clear);
/// How many of the engine's allocations have had memory given back, and are not made yet.
static SHORTAGES: AtomicUsize = AtomicUsize::new(0);

pub fn register(optional: Weak<dyn Optional>) {
    let mut registered = REGISTERED.lock();
    match registered.iter().position(|other| other.strong_count() == 0) {
        Some(free) => registered[free] = optional,
        None => registered.push(optional),
    }
}

/// Entries never move, so this misses none that stays alive although it holds no lock between them.
pub fn all() -> impl Iterator<Item = Arc<dyn Optional>> {
    (0..).map_while(|at| REGISTERED.lock().get(at).map(Weak::upgrade)).flatten()
}

/// The optional bytes on a device, or on the host.
pub fn held(holder: Holder) -> usize {
    all().filter(|optional| optional.holder() == holder).map(|optional| optional.bytes()).sum()
}

/// How many more optional bytes may be taken from `memory`. Negative if the backend is short of room already.
///
/// `scratch` is room that the work at hand is likely to need beyond the usual.
pub fn spare(memory: Figures, scratch: usize) -> isize {
    let headroom = HEADROOM.min(memory.total / 4).saturating_add(scratch);
    let spare = memory.free.min(isize::MAX as usize) as isize - headroom.min(isize::MAX as usize) as isize;
    if SHORTAGES.load(SeqCst) > 0 { spare.min(0) } else { spare }
}

/// Whether `bytes` of RAM may be taken. Where the system does not say, the allocation will.
pub fn ram_is_spare(bytes: usize) -> bool {
    ram::measure(None).is_none_or(|ram| spare(Figures { free: ram.free, total: ram.total }, 0) >= bytes as isize)
}

/// Until this is dropped, nothing is spare.
pub struct Shortage {
    pub freed: usize,
}

impl Drop for Shortage {
    fn drop(&mut self) {
        SHORTAGES.fetch_sub(1, SeqCst);
    }
}

/// Frees the optional memory that is `chosen`, for an allocation of the engine's or of a backend's.
pub fn give_back(chosen: impl Fn(&dyn Optional) -> bool) -> Shortage {
    SHORTAGES.fetch_add(1, SeqCst);
    let mut shortage = Shortage { freed: 0 };
    for optional in all().filter(|optional| optional.bytes() > 0 && chosen(&**optional)) {
        let before = optional.bytes();
        optional.give_back(Cause::Shortage);
        shortage.freed += before.saturating_sub(optional.bytes());
    }
    shortage
}
