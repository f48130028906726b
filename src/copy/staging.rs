//! A staging ring with its events and its queue, and the rule for when it is worth having.
//!
//! A device has one for its blocking transfers and, if its backends can wait for each other's events, for their queued
//! ones too. Otherwise each backend has its own.

use super::ring::{PinnedMemory, Ring};
use crate::buffer::record::is_pinned_by_backend;
use crate::ggml::{Backend, Device, Transfer, backend_calls, settings};
use crate::memcpy;
use crate::optional::{self, Cause, Lease, Reclaim};
use crate::os::catch;
use crate::queue::{self, Events, OwnBackend, conflicts};

/// Smaller transfers are not staged for speed, and smaller weights not locked.
pub const MIN_BYTES: usize = 512 << 10;
/// The link is slow on narrower rows.
const MIN_ROW_BYTES: usize = 1 << 10;
/// A ring is made once this much could have been staged: a process that moves less would not gain by it.
pub const RING_PAYS_AFTER: usize = 32 << 20;

pub fn is_large(transfer: Transfer) -> bool {
    transfer.bytes() >= MIN_BYTES && transfer.rows().size >= MIN_ROW_BYTES
}

pub struct Staging {
    device: Device,
    /// The engine's backend that has this ring to itself.
    owner: Option<Backend>,
    ring: Option<Ring>,
    /// One for each slot. They are made with the first ring, and outlive it.
    events: Events,
    /// The carrier of blocking transfers, in a device's staging.
    queue: Option<OwnBackend>,
    /// The bytes that could have been staged since a ring was last asked for, and whether RAM was short then.
    unstaged: usize,
    was_short: bool,
    has_failed: bool,
    /// The value of [`backend_calls`] when the last upload had been queued and fenced.
    fenced_at: u64,
}

impl Reclaim for Staging {
    fn bytes(&self) -> usize {
        self.ring.as_ref().map_or(0, Ring::bytes)
    }

    fn reclaim(&mut self, _: Cause) {
        match (&mut self.ring, self.owner) {
            // Its last transfer ended with a synchronize.
            (Some(_), None) if self.device.family().holds_until_synchronized => {}
            (Some(ring), None) => (0..self.events.len()).for_each(|slot| ring.claim(&self.events, slot)),
            // The engine's backend may be another thread's, and then not even its events can be waited for.
            (Some(_), Some(backend)) if conflicts::is_idle(backend) => {}
            _ => return,
        }
        self.ring = None;
    }
}

impl Staging {
    pub fn lease(device: Device, owner: Option<Backend>) -> Lease<Self> {
        let (ring, events, queue, unstaged, was_short, has_failed, fenced_at) = Default::default();
        Lease::new(None, Self { device, owner, ring, events, queue, unstaged, was_short, has_failed, fenced_at })
    }

    /// Whether there is a ring for `bytes` more. It makes one in the memory that `pin` gives after `pays_after` bytes,
    /// or [`RING_PAYS_AFTER`] if RAM was short. A failure to make it is final, and is returned only once.
    pub fn provide(
        &mut self,
        bytes: usize,
        pays_after: usize,
        pin: impl FnOnce(usize) -> Result<PinnedMemory, String>,
    ) -> Result<bool, String> {
        if self.ring.is_some() {
            return Ok(!self.has_failed);
        }
        self.unstaged = self.unstaged.saturating_add(bytes);
        if self.has_failed || self.unstaged < if self.was_short { RING_PAYS_AFTER } else { pays_after } {
            return Ok(false);
        }
        let (piece, depth) = (settings::transfer().piece, settings::transfer().depth);
        (self.unstaged, self.was_short) = (0, !optional::ram_is_spare(piece * depth));
        if !self.was_short {
            let opened = self.open(depth).ok_or_else(|| "the backend has no queue with events".to_owned());
            let ring = opened.and_then(|()| Ring::new(piece, depth, pin));
            self.has_failed = ring.is_err();
            self.ring = Some(ring?);
        }
        Ok(self.ring.is_some())
    }

    /// The same with memory that the device's backend pins. A failure is logged.
    pub fn provide_by_backend(&mut self, bytes: usize, pays_after: usize) -> bool {
        let device = self.device;
        let provided = self.provide(bytes, pays_after, |size| PinnedMemory::of_backend(device, size));
        provided.inspect_err(|why| crate::info!("Vulkan copies take the plain route: {why}")) == Ok(true)
    }

    fn open(&mut self, depth: usize) -> Option<()> {
        if self.events.is_empty() {
            let queue = if self.owner.is_none() { Some(OwnBackend::open(self.device)?) } else { None };
            let backend = self.owner.or(queue.as_ref().map(OwnBackend::backend))?;
            let can_fence = backend.vtable().event_wait.is_some() || !self.device.family().uploads_overtake;
            backend.vtable().event_record.filter(|_| can_fence && backend.queues_transfers())?;
            (self.events, self.queue) = (Events::new(self.device, depth)?, queue);
        }
        Some(())
    }

    /// Queues `transfers` on `backend`, or with none completes them. Either way their host bytes have been read or
    /// written afterwards. It may be called only after [`Self::provide`] has said that there is a ring.
    pub fn carry(&mut self, backend: Option<Backend>, transfers: &[Transfer]) {
        let (ring, events) = (self.ring.as_mut().expect("a ring was provided"), &*self.events);
        let family = self.device.family();
        if transfers.iter().copied().any(is_large) {
            memcpy::start();
        }
        let Some(backend) = backend else {
            let own = self.queue.as_ref().expect("a device's staging has a queue").backend();
            ring.carry(Some(own), events, transfers);
            ring.claim(events, ring.last());
            // Nobody else knows this backend, so nobody else would make it let go of what its submissions held.
            if family.holds_until_synchronized {
                own.synchronize();
            }
            return;
        };
        // A backend whose uploads overtake may give them a second queue, and puts no barrier after one. On the plain
        // route its wait for the whole queue hides both, and here a fence on either side does.
        let is_fenced = family.uploads_overtake && transfers.iter().any(|transfer| transfer.is_set());
        if is_fenced && self.fenced_at != backend_calls() {
            backend.record(events[ring.last()]);
            backend.wait(events[ring.last()]);
        }
        ring.carry(Some(backend), events, transfers);
        if is_fenced {
            backend.wait(events[ring.last()]);
            self.fenced_at = backend_calls();
        }
    }

    /// Completes a transfer by the buffer's own blocking calls, which use no backend's queue. For a device's staging that
    /// has a ring.
    pub fn carry_blocking(&mut self, transfer: Transfer) {
        memcpy::start();
        self.ring.as_mut().expect("a ring was provided").carry(None, &self.events, &[transfer]);
    }

    /// Completes gets of any size by device copies, for a device's staging that has a ring. If the backend throws, this
    /// returns false, and the ring is never provided again.
    pub fn download(&mut self, gets: &[Transfer]) -> bool {
        let own = self.queue.as_ref().expect("a device's staging has a queue").backend();
        if gets.iter().copied().any(is_large) {
            memcpy::start();
        }
        let piece = settings::transfer().piece;
        let is_cut = |get: &Transfer| get.bytes() > piece && !is_pinned_by_backend(get.host().addr());
        self.has_failed = !catch::succeeds(|| {
            for alike in gets.chunk_by(|one, next| is_cut(one) == is_cut(next)) {
                if is_cut(&alike[0]) {
                    self.carry(None, alike);
                } else {
                    let is_pinned = |get: Transfer| is_pinned_by_backend(get.host().addr());
                    self.ring.as_mut().expect("a ring was provided").gather(own, alike, is_pinned);
                }
            }
        });
        !self.has_failed
    }

    /// Frees the ring and the events of a backend that is about to be freed.
    pub fn close(&mut self) {
        self.owner.filter(|_| !self.events.is_empty()).into_iter().for_each(queue::synchronize_or_write_off);
        (self.ring, self.events) = Default::default();
    }
}
