//! Whether a scheduler's backends [share bytes](crate::plan::share) as they do on stock, or are kept apart.
//!
//! Apart, submit need not wait, and no output of a device's lies where the next inputs go. That may take more than stock
//! has. The caller's tensors would lie in those bytes, so unlike optional memory they could never be given back. They are
//! therefore taken only from what is spare, and never for a strict caller, whose `--fit` would see them.

use super::Scheduler;
use super::planner::Cut;
use crate::alloc::workspace::Workspace;
use crate::buffer::spare;
use crate::config::Choice;
use crate::plan::devices::ArenaId;
use crate::plan::lifetimes::Lifetimes;
use crate::plan::reserve::Arrangement;
use crate::plan::share;
use crate::plan::stock::StockBuffers;
use crate::queue::Queue;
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
        let saves_an_output = match *sharing {
            Sharing::Undecided if differs() => false,
            Sharing::Apart { saves_an_output, .. } => saves_an_output,
            Sharing::Shared { for_good: false } if !lifetimes.is_strict && loses_an_output() => {
                return Sharing::Apart { stock: sharing.stock(workspace), saves_an_output: true };
            }
            _ => return sharing.clone(),
        };
        let (mut stock, grows) = (sharing.stock(workspace), !workspace.fits(arrangement));
        // A tight layout says nothing of stock's, which takes a second plan. One that fits needs none.
        let is_tight = lifetimes.may_repack && differs();
        let shared = (is_tight && grows).then(|| workspace.arrange_alone(&self.lifetimes(cut, true)));
        let mut has_changed = grows;
        for (buffers, extents) in stock.iter_mut().zip(shared.as_ref().unwrap_or(arrangement).stock_extents()) {
            has_changed |= (grows || !is_tight) && buffers.provide(extents);
        }
        let most = match (lifetimes.is_strict, saves_an_output) {
            (true, _) => 0,
            (false, false) => MAX_EXCESS,
            (false, true) => u64::MAX,
        };
        if has_changed && !self.can_afford(workspace, arrangement, &stock, most) {
            return Sharing::Shared { for_good: saves_an_output };
        }
        Sharing::Apart { stock, saves_an_output }
    }

    /// Whether no kind of memory would hold more than `stock`, or else up to `most` bytes more that it can spare.
    fn can_afford(&self, workspace: &Workspace, arrangement: &Arrangement, stock: &[StockBuffers], most: u64) -> bool {
        let arenas = || (0..stock.len()).map(ArenaId::new);
        arenas().all(|arena| {
            let twins = || arenas().filter(move |&twin| share::merged(&self.backends.devices, twin) == arena);
            let needed = twins().map(|twin| workspace.size_for(twin, arrangement)).fold(0, u64::saturating_add);
            let growth = needed.saturating_sub(twins().map(|twin| workspace.size(twin)).sum());
            let excess = needed.saturating_sub(stock[arena.index()].total());
            excess == 0 || (excess <= most && spare::outlasts(self.backends.arena_types[arena], growth as usize))
        })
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
