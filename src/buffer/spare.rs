//! Buffers of [optional memory](crate::optional), and making room for the engine's own.

use super::survey::Survey;
use super::{ordinary, record};
use crate::budget::Figures;
use crate::budget::pools::{Budget, Pool};
use crate::ggml::{Buffer, BufferType, Holder, attached};
use crate::optional::{self, Optional, Shortage};

fn spare(survey: &Survey, budget: &Budget, scratch: usize) -> isize {
    // A budget counts optional memory as free.
    let free = budget.free().saturating_sub(optional::held(survey.holder));
    optional::spare(Figures { free, total: budget.total }, scratch)
}

/// [`optional::spare`], for the memory of `buft`. Where nobody knows how much is free, nothing is spare.
pub fn bytes(buft: BufferType, scratch: usize) -> isize {
    let survey = Survey::of(buft.holder());
    let budget = survey.budget();
    if budget.pool == Pool::Unknown { 0 } else { spare(&survey, &budget, scratch) }
}

/// Whether some memory would still be spare after `size` bytes. Where nobody knows, the allocation will say.
pub fn outlasts(buft: BufferType, size: usize) -> bool {
    let survey = Survey::of(buft.holder());
    let budget = survey.budget();
    budget.pool == Pool::Unknown || spare(&survey, &budget, size) > 0
}

/// Whether `size` bytes are free, if only just. Where nobody knows, the allocation will say.
pub fn has_room(buft: BufferType, size: usize) -> bool {
    let budget = Survey::of(buft.holder()).budget();
    budget.pool == Pool::Unknown || size <= budget.free()
}

/// A buffer in the backend's own memory, which counts against no budget and is not worth giving anything back for. It
/// is freed with this, and whoever has put tensors in it must be done with them by then.
pub struct Spare(Buffer);

impl Spare {
    pub fn new(buft: BufferType, size: usize) -> Option<Self> {
        // A backend that cannot pin memory gives plain memory, which its kernels may not reach.
        ordinary::allocate(buft, size).map(Self).filter(|spare| spare.0.buffer_type() == buft)
    }

    pub fn buffer(&self) -> Buffer {
        self.0
    }

    /// Leaves the freeing to the caller.
    pub fn into_buffer(self) -> Buffer {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        // SAFETY: `new` made the buffer, and nothing else owns it.
        unsafe { record::free(self.0) }
    }
}

/// Makes a buffer of `size` bytes for the engine. Optional memory is given back first if the backend would otherwise be
/// left short of room, and all of it before the allocation is allowed to fail.
pub fn with_room(buft: BufferType, size: usize, allocate: impl Fn() -> Option<Buffer>) -> Option<Buffer> {
    let _shortage = make_room(buft, size, |_| true);
    allocate().or_else(|| again(allocate))
}

/// Comes before a backend that computes in `buft` may take `size` bytes by itself. Page locks would free too little.
pub fn make_room_for_scratch(buft: BufferType, size: usize) {
    let may_go = |optional: &dyn Optional| optional.holder() == buft.holder() && optional.can_expire();
    if attached::other_ferries() > 0 || optional::all().any(|optional| may_go(&*optional)) {
        make_room(buft, size, may_go);
    }
}

fn make_room(buft: BufferType, size: usize, may_go: impl Fn(&dyn Optional) -> bool) -> Option<Shortage> {
    let holder = buft.holder();
    let may_be_held = || optional::held(holder) + optional::held(None) > 0 || attached::other_ferries() > 0;
    let survey = (size > 0 && may_be_held()).then(|| Survey::of(holder))?;
    let budget = Budget::new(&survey.facts, survey.ram);
    let competes = |other: Holder| other == holder || (other.is_none() && budget.draws_on_ram());
    let is_short = budget.pool != Pool::Unknown && spare(&survey, &budget, size) < 0;
    is_short.then(|| give_back(|optional| competes(optional.holder()) && may_go(optional)))
}

/// The devices of another ggml cannot be told from this one's, so all that is held for it goes.
fn give_back(chosen: impl Fn(&dyn Optional) -> bool) -> Shortage {
    let mut shortage = optional::give_back(chosen);
    shortage.freed += attached::release_others_memory();
    shortage
}

/// Repeats an allocation that failed, if there is optional memory to give back.
pub fn again(allocate: impl FnOnce() -> Option<Buffer>) -> Option<Buffer> {
    let shortage = give_back(|_| true);
    (shortage.freed > 0).then(allocate)?
}
