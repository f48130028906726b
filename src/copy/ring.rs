//! The staging ring: a transfer between pageable memory and a device passes through its pinned slots, piece by piece.
//!
//! The calling thread alone talks to the device. Half of the ring is with the copy threads while the other half is on
//! the link. An upload returns once its last piece is queued, so successive ones overlap too.

use crate::buffer::spare::Spare;
use crate::config::transfer::MAX_STAGING_DEPTH;
use crate::driver::Pinned;
use crate::ggml::{Backend, Device, Direction, Event, Transfer};
use crate::memcpy::{Job, Jobs, Source, Strided};

/// The slots that one blocking set takes together, since each such set has a wait of its own.
const SLOTS_PER_SET: usize = 4;
/// Gets that share the ring start on a cache line.
const PACKING: usize = 64;

/// The memory of the slots. Its owner drops it only when no pending work uses it.
pub enum PinnedMemory {
    Driver(Pinned),
    Backend(Spare),
}

impl PinnedMemory {
    pub fn of_backend(device: Device, bytes: usize) -> Result<Self, String> {
        let buffer = device.host_buffer_type().and_then(|pinned| Spare::new(pinned, bytes));
        buffer.map(Self::Backend).ok_or_else(|| "the backend gave no pinned memory".to_owned())
    }

    fn base(&self) -> *mut u8 {
        match self {
            Self::Driver(pinned) => pinned.data(),
            Self::Backend(spare) => spare.buffer().base(),
        }
    }
}

pub struct Ring {
    slots: PinnedMemory,
    piece: usize,
    depth: usize,
    next: usize,
    /// The slots whose event has been recorded and not yet waited for.
    on_link: [bool; MAX_STAGING_DEPTH],
}

impl Ring {
    /// `depth` slots of `piece` bytes, in memory that `pin` gives for that size.
    pub fn new<E>(piece: usize, depth: usize, pin: impl FnOnce(usize) -> Result<PinnedMemory, E>) -> Result<Self, E> {
        Ok(Self { slots: pin(piece * depth)?, piece, depth, next: 0, on_link: [false; MAX_STAGING_DEPTH] })
    }

    pub fn bytes(&self) -> usize {
        self.piece * self.depth
    }

    /// The slot that went on the link last.
    pub fn last(&self) -> usize {
        (self.next + self.depth - 1) % self.depth
    }

    /// Queues the pieces of `transfers` on `backend`, each followed by its slot's event. Afterwards the host bytes have
    /// been read or written. The transfers have one direction, and none is empty.
    ///
    /// With no backend, each piece is a blocking transfer, and no slot may be on the link.
    pub fn carry(&mut self, backend: Option<Backend>, events: &[Event], transfers: &[Transfer]) {
        let joined = if backend.is_none() && self.depth >= 2 * SLOTS_PER_SET { SLOTS_PER_SET } else { 1 };
        let (piece, depth) = (self.piece * joined, self.depth / joined);
        let first = self.next % depth;
        let base = self.slots.base();
        let with_threads: [Jobs; MAX_STAGING_DEPTH] = std::array::from_fn(|_| Jobs::default());
        let pieces = || transfers.iter().flat_map(|whole| whole.pieces(piece)).zip((0..depth).cycle().skip(first));
        // SAFETY: a slot has room for a piece, and is claimed from its last user before it gets another.
        let staged = |part: Transfer, slot: usize| unsafe { part.packed_at(part.direction(), base.add(slot * piece)) };
        // SAFETY: the job joins a piece's host bytes and its claimed slot, and ends before this function does.
        let to_threads = |part, slot: usize| unsafe { with_threads[slot].add(job(part, staged(part, slot))) };
        let to_link = |ring: &mut Self, part, slot: usize| {
            let Some(backend) = backend else { return staged(part, slot).run() };
            backend.try_queue(staged(part, slot));
            backend.record(events[slot]);
            ring.on_link[slot] = true;
            ring.next = (slot + 1) % depth;
        };
        let mut ahead = pieces();
        let mut lead = depth / 2 + 1;
        for (part, slot) in pieces() {
            for (part, slot) in ahead.by_ref().take(std::mem::replace(&mut lead, 1)) {
                self.claim(events, slot);
                with_threads[slot].wait();
                if part.is_set() { to_threads(part, slot) } else { to_link(self, part, slot) }
            }
            self.claim(events, slot);
            with_threads[slot].wait();
            if part.is_set() { to_link(self, part, slot) } else { to_threads(part, slot) }
        }
    }

    /// Completes gets with one submission and one wait for as many as the ring holds, which is what small ones need. No
    /// slot may be on the link. A get that `is_pinned` goes straight to its target, and any other must fit in the ring.
    pub fn gather(&mut self, backend: Backend, mut gets: &[Transfer], is_pinned: impl Fn(Transfer) -> bool) {
        let (base, room) = (self.slots.base(), self.bytes());
        while !gets.is_empty() {
            // Each get that fits, with where the device puts its bytes.
            let placed = gets.iter().scan(0, |used: &mut usize, &get| {
                if is_pinned(get) {
                    return Some((get, get));
                }
                let at = used.next_multiple_of(PACKING);
                *used = at + get.bytes();
                // SAFETY: these bytes lie in the ring, and are this get's alone until the round ends.
                (*used <= room).then(|| (get, unsafe { get.packed_at(Direction::Get, base.add(at)) }))
            });
            let count = placed.clone().inspect(|&(_, staged)| _ = backend.try_queue(staged)).count();
            assert!(count > 0, "a get is larger than the staging ring");
            backend.synchronize();
            let jobs = Jobs::default();
            for (get, staged) in placed.filter(|(get, staged)| get.host() != staged.host()) {
                // SAFETY: the job joins a get's host bytes and its part of the ring, and ends when `jobs` is dropped.
                unsafe { jobs.add(job(get, staged)) }
            }
            gets = &gets[count..];
        }
    }

    /// Blocks until the link is done with `slot`.
    pub fn claim(&mut self, events: &[Event], slot: usize) {
        if self.on_link[slot] {
            events[slot].synchronize();
            self.on_link[slot] = false;
        }
    }
}

/// The copy between a piece's place in the caller's memory and its slot.
fn job(piece: Transfer, staged: Transfer) -> Job {
    let end = |end: Transfer| Strided { address: end.host().expose_provenance(), stride: end.rows().host_stride };
    let ((from, to), rows) = (if piece.is_set() { (piece, staged) } else { (staged, piece) }, piece.rows());
    Job { from: Source::Cached(end(from)), to: end(to), size: rows.size, count: rows.count }
}
