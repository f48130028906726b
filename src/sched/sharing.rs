//! Whether a scheduler's backends [share bytes](crate::plan::share) as they do on stock, or are kept apart.
//!
//! Apart, submit need not wait, and no output of a device's lies where the next inputs go. That may take more than stock
//! has. The caller's tensors would lie in those bytes, so unlike optional memory they could never be given back. They are
//! therefore taken only from what is spare, and never for a strict caller, whose `--fit` would see them.

use super::Scheduler;
use super::arranged::Arranged;
use super::planner::Cut;
use crate::alloc::workspace::Workspace;
use crate::buffer::{record, spare};
use crate::config::Choice;
use crate::plan::devices::ArenaId;
use crate::plan::lifetimes::Lifetimes;
use crate::plan::memory::Address;
use crate::plan::reserve::Arrangement;
use crate::plan::share;
use crate::plan::stock::StockBuffers;
use crate::queue::Queue;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// How much more than stock's a buffer may take only so that submit need not wait.
const MAX_EXCESS: u64 = 256 << 10;

/// A scheduler changes sides at most three times, so its buffers do not go back and forth.
#[derive(Clone)]
pub enum Sharing {
    /// It has made no difference to any graph so far.
    Undecided,
    Apart {
        /// By arena. The workspace goes by the layouts that it is given, and so no longer knows these.
        stock: Vec<StockBuffers>,
        /// Sharing would put an output on an input.
        saves_an_output: bool,
    },
    Shared {
        for_good: bool,
    },
}

impl Sharing {
    pub fn new(tight: Choice) -> Self {
        if tight == Choice::Auto { Self::Undecided } else { Self::Shared { for_good: true } }
    }

    pub fn shares(&self) -> bool {
        matches!(self, Self::Shared { .. })
    }

    pub fn is_apart(&self) -> bool {
        matches!(self, Self::Apart { .. })
    }

    fn stock(&self, workspace: &Workspace) -> Vec<StockBuffers> {
        if let Self::Apart { stock, .. } = self { stock.clone() } else { workspace.stock_buffers() }
    }
}

/// The bytes of the arenas that are one on stock: now, and once a graph has its memory.
struct Total {
    arena: ArenaId,
    present: u64,
    needed: u64,
}

impl Scheduler {
    fn lifetimes(&self, cut: &Cut, shares: bool) -> Rc<Lifetimes> {
        self.planner.borrow().lifetimes(&self.backends.devices, &self.workspace, cut, shares).1
    }

    /// What follows `sharing`, once it has given a graph this arrangement in `workspace`. If that is the other side, the
    /// graph is to be arranged again.
    pub(super) fn next_sharing(
        &self,
        sharing: &Sharing,
        workspace: &Workspace,
        cut: &Cut,
        (lifetimes, arrangement): (&Lifetimes, &Arrangement),
    ) -> Sharing {
        let differs = || share::makes_a_difference(&self.backends.devices, lifetimes);
        let loses_an_output = || share::puts_an_output_on_an_input(&cut.routed().routing, lifetimes, arrangement);
        let has_spare = || self.totals(workspace, arrangement).all(|total| self.leaves_spare(&total));
        let saves_an_output = match *sharing {
            Sharing::Undecided if differs() => false,
            Sharing::Apart { saves_an_output, .. } => saves_an_output,
            Sharing::Shared { for_good: false } if !lifetimes.is_strict && loses_an_output() => {
                let apart = || Sharing::Apart { stock: sharing.stock(workspace), saves_an_output: true };
                return has_spare().then(apart).unwrap_or(Sharing::Shared { for_good: true });
            }
            _ => return sharing.clone(),
        };
        let (mut stock, grows) = (sharing.stock(workspace), !workspace.fits(arrangement));
        // A tight layout says nothing of stock's, which takes a second plan. One that fits needs none.
        let is_tight = lifetimes.may_repack && differs();
        let shared = (is_tight && grows).then(|| workspace.arrange_alone(&self.lifetimes(cut, true)));
        let mut has_changed = grows || !sharing.is_apart();
        for (buffers, extents) in stock.iter_mut().zip(shared.as_ref().unwrap_or(arrangement).stock_extents()) {
            has_changed |= (grows || !is_tight) && buffers.provide(extents);
        }
        let is_within = |excess: u64| {
            let mut totals = self.totals(workspace, arrangement);
            totals.all(|total| total.needed <= stock[total.arena].total().saturating_add(excess))
        };
        // A result that has moved can cost its reader in another scheduler a copy, so even no excess needs memory to spare.
        let may_stay = || match (lifetimes.is_strict, saves_an_output) {
            (true, _) => is_within(0),
            (false, false) => is_within(MAX_EXCESS) && has_spare(),
            (false, true) => has_spare(),
        };
        if has_changed && !may_stay() {
            return Sharing::Shared { for_good: saves_an_output };
        }
        Sharing::Apart { stock, saves_an_output }
    }

    /// One for each of stock's arenas that would have bytes.
    fn totals(&self, workspace: &Workspace, arrangement: &Arrangement) -> impl Iterator<Item = Total> {
        let arenas = || (0..self.backends.arena_types.len()).map(ArenaId::new);
        let total = move |arena| {
            let twins = || arenas().filter(move |&twin| share::merged(&self.backends.devices, twin) == arena);
            let needed = twins().map(|twin| workspace.size_for(twin, arrangement)).fold(0, u64::saturating_add);
            Total { arena, present: twins().map(|twin| workspace.size(twin)).sum(), needed }
        };
        arenas().map(total).filter(|total| total.needed > 0)
    }

    fn leaves_spare(&self, total: &Total) -> bool {
        spare::outlasts(self.backends.arena_types[total.arena], total.needed.saturating_sub(total.present) as usize)
    }

    /// Takes the side that a graph has got its memory for. Other schedulers may read its results, and plan as stock would
    /// with those.
    pub(super) fn settle_on(&self, sharing: Sharing, Arranged { routed, memory, .. }: &Arranged) {
        let is_apart = sharing.is_apart();
        if !self.sharing.replace(sharing).is_apart() && !is_apart {
            return;
        }
        let mut moved: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for id in share::moved_results(&self.backends.devices, &memory.lifetimes) {
            let Address { base, offset } = memory.addresses[id];
            let (chunk, bytes) = (self.workspace.chunk_of(base), memory.footprint(&routed.graph, &routed.routing, id));
            moved.entry(chunk.buffer).or_default().push(chunk.at(offset).addr()..chunk.at(offset + bytes).addr());
        }
        for chunks in (0..self.backends.arena_types.len()).map(|arena| self.workspace.chunks(ArenaId::new(arena))) {
            chunks
                .iter()
                .for_each(|it| record::set_moved_results(it.buffer, moved.remove(&it.buffer).unwrap_or_default()));
        }
    }

    /// Readies the workspace for backends that were apart in `sharing`, or were about to be, and are now to share.
    pub(super) fn start_sharing(&self, sharing: &Sharing) {
        self.backends.queues().for_each(Queue::drain);
        self.workspace.return_to(sharing.stock(&self.workspace));
    }

    /// By arena: the bytes that a new scheduler would reserve for a graph.
    pub(super) fn measure_arenas(&self, cut: &Cut) -> Vec<u64> {
        let (empty, mut sharing) = (self.workspace.empty(), self.sharing.borrow().clone());
        if let Sharing::Apart { stock, .. } = &mut sharing {
            *stock = empty.stock_buffers();
        }
        let arrangement = loop {
            let lifetimes = self.lifetimes(cut, sharing.shares());
            let arrangement = empty.arrange_alone(&lifetimes);
            let next = self.next_sharing(&sharing, &empty, cut, (&lifetimes, &arrangement));
            if next.shares() == sharing.shares() {
                break arrangement;
            }
            sharing = next;
        };
        if let Sharing::Apart { stock, .. } = &mut *self.sharing.borrow_mut() {
            stock.iter_mut().zip(arrangement.stock_extents()).for_each(|(buffers, extents)| buffers.measure(extents));
        }
        self.workspace.measured(&arrangement)
    }
}
