//! The input ring: the slots of host memory that devices read instead of the caller's inputs.

use crate::alloc::linear::alignment_of;
use crate::alloc::workspace::{Chunk, Owned};
use crate::config::MAX_RING_DEPTH;
use crate::host::BufferType;
use crate::plan::ranges::{Space, Span};
use crate::plan::submit::{Machine, Queues};
use std::cell::Cell;

const MAX_SLOTS: usize = MAX_RING_DEPTH as usize;

pub struct Ring {
    buft: BufferType,
    pub slots: Vec<Chunk>,
    /// The depth that the slots were made for. There are fewer if memory ran out.
    depth: usize,
    /// Not even one slot could be had, so plans do without until the next reservation.
    pub starved: bool,
    /// By slot: the turn on which it was last chosen.
    last_used: [Cell<u64>; MAX_SLOTS],
    turn: Cell<u64>,
}

impl Ring {
    pub fn new(buft: BufferType) -> Self {
        Self { buft, slots: Vec::new(), depth: 0, starved: false, last_used: Default::default(), turn: Cell::new(0) }
    }

    pub fn alignment(&self) -> u64 {
        alignment_of(self.buft) as u64
    }

    pub fn size(&self) -> u64 {
        self.slots.iter().map(|slot| slot.size()).sum()
    }

    fn slot_size(&self) -> u64 {
        self.slots.first().map_or(0, |slot| slot.size())
    }

    /// Whether [`Self::provide`] has nothing to do.
    pub fn fits(&self, bytes: u64, depth: usize) -> bool {
        bytes <= self.slot_size() && (self.slots.is_empty() || self.depth == depth)
    }

    /// Lets the next [`Self::provide`] try again for the slots that could not be had.
    pub fn retry(&mut self) {
        (self.starved, self.depth) = (false, self.slots.len());
    }

    /// Makes `depth` slots of at least `bytes`, or as many as can be had. False if that is none.
    pub fn provide(&mut self, owned: &mut Owned, bytes: u64, depth: usize) -> bool {
        if self.fits(bytes, depth) {
            return true;
        }
        let bytes = bytes.max(self.slot_size());
        owned.release(&mut self.slots);
        self.depth = depth;
        while self.slots.len() < depth {
            match owned.allocate(self.buft, bytes) {
                Ok(slot) => self.slots.push(slot),
                Err(failure) => {
                    crate::warning!(
                        "{failure}: the input ring has {} of {depth} slots, so submits will wait more",
                        self.slots.len()
                    );
                    break;
                }
            }
        }
        self.starved = depth > 0 && self.slots.is_empty();
        !self.starved
    }

    pub fn span(&self, slot: usize) -> Span {
        self.slots
            .get(slot)
            .map_or(Span::new(Space::HOST, 0, 0), |slot| Span::new(Space::HOST, slot.base.addr() as u64, slot.size()))
    }

    /// The slot for the next submission. It may still be in use, if all are.
    pub fn choose(&self, queues: &Queues<impl Machine>) -> usize {
        let spans: [Span; MAX_SLOTS] = std::array::from_fn(|slot| self.span(slot));
        let slot = queues.choose_slot(&spans[..self.slots.len()], |slot| self.last_used[slot].get());
        self.turn.set(self.turn.get() + 1);
        self.last_used[slot].set(self.turn.get());
        slot
    }
}
