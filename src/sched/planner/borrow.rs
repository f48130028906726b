//! Placing a graph that another scheduler has allocated, and [lending](crate::sched::loan) one's own.

use super::{Cut, Entry, Planner};
use crate::alloc::workspace::Owned;
use crate::config::Choice;
use crate::plan::graph::Graph;
use crate::sched::backends::Backends;
use crate::sched::loan::Terms;
use crate::sched::rewrite::{Rewriter, Taken};
use parking_lot::Mutex;
use std::rc::Rc;
use std::sync::Arc;

/// A scheduler that a graph was left with. The graph may come back after that is freed, and still point at its stand-ins
/// and at the headers of its buffers.
pub struct Lender {
    rewriter: Arc<Mutex<Rewriter>>,
    _headers: Option<Arc<Owned>>,
}

impl Planner {
    pub fn borrows(&self) -> bool {
        self.loan.is_some()
    }

    /// Lets other schedulers borrow the graph that has just been allocated. `known` is its fingerprint, if that was taken.
    pub fn offer(&self, cut: &Cut, backends: &Backends, known: Option<u64>) {
        let fingerprint = || known.unwrap_or_else(|| self.fingerprint());
        self.rewriter.lock().terms = Terms::new(cut, backends, &self.numbering.tensors, fingerprint);
    }

    /// Routes a graph as it lies in the lender's memory. `None` if these backends would need stand-ins of their own, which
    /// the lender could not follow.
    pub(super) fn borrow(
        &mut self,
        lender: &Arc<Mutex<Rewriter>>,
        backends: &Backends,
        graph: &Graph,
        in_place: Choice,
    ) -> Option<Rc<Entry>> {
        let wishes = lender.lock().terms.as_ref()?.wishes(graph, &self.numbering, backends)?;
        let graph = Graph { wishes, ..graph.clone() };
        let entry = self.entry(backends, graph, in_place).ok().filter(|it| it.routed.routing.stand_ins.is_empty())?;
        self.loan = Some(lender.lock().lend()?);
        self.remember(lender);
        Some(entry)
    }

    fn remember(&mut self, lender: &Arc<Mutex<Rewriter>>) {
        if !self.lenders.iter().any(|known| Arc::ptr_eq(&known.rewriter, lender)) {
            self.lenders.push(Lender { rewriter: lender.clone(), _headers: lender.lock().owned() });
        }
    }

    /// Notes how the graph lies, if the lender has it allocated, so that it can be [given back](Self::give_back).
    pub(super) fn take_for_a_while(&mut self, lender: &Arc<Mutex<Rewriter>>) {
        if lender.lock().terms.is_some() {
            self.taken = Taken::of(&self.numbering.tensors[..self.numbering.n_listed()]);
            self.remember(lender);
        }
    }

    /// Gives the graph back to the scheduler that has it allocated, if there is one.
    pub fn give_back(&self) {
        self.taken.give_back();
    }
}
