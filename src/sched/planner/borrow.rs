//! Placing a graph that another scheduler has allocated, and [lending](crate::sched::loan) one's own.

use super::{Cut, Entry, Planner};
use crate::alloc::Error;
use crate::alloc::workspace::Owned;
use crate::config::Choice;
use crate::ggml::{self, Buffer, BufferType, Numbering};
use crate::plan::graph::Graph;
use crate::sched::backends::Backends;
use crate::sched::loan::{Claim, Terms};
use crate::sched::rewrite::Rewriter;
use parking_lot::Mutex;
use std::rc::Rc;
use std::sync::Arc;

/// A scheduler that a graph was left with. The graph may come back after that is freed, and still point at its stand-ins
/// and at the headers of its buffers.
pub struct Lender {
    rewriter: Arc<Mutex<Rewriter>>,
    headers: Option<Arc<Owned>>,
    /// A graph was borrowed from it, whose tensors the caller may now build on as if they were the borrower's.
    pub has_lent: bool,
}

impl Lender {
    /// Rids a graph of what it has from a borrowed one: stand-ins that are listed as leafs, and memory that is gone.
    pub fn release_from(&self, graph: ggml::Graph) -> Result<(), Error> {
        self.rewriter.lock().restore_leafs(graph)?;
        let is_gone =
            |buffer: Buffer| self.headers.as_ref().is_some_and(|it| it.contains(buffer)) && buffer.size() == 0;
        let tensors = graph.leafs().chain(graph.nodes());
        tensors.filter(|tensor| tensor.buffer().is_some_and(is_gone)).for_each(|tensor| tensor.deallocate());
        Ok(())
    }
}

impl Planner {
    /// On the last graph to be placed, if it is borrowed.
    pub fn claim(&self) -> Option<Claim> {
        self.loan.as_ref().map(|loan| loan.claim())
    }

    /// Lets other schedulers borrow the graph that has just been allocated.
    pub fn post_terms(&self, cut: &Cut, backends: &Backends) {
        self.rewriter.lock().terms = Terms::new(cut, backends, &self.numbering.tensors);
    }

    /// Routes a graph as it lies in the lender's memory. `None` if these backends would have to edit it, which the lender
    /// could not follow, or write other nodes back.
    pub(super) fn borrow(
        &mut self,
        lender: &Arc<Mutex<Rewriter>>,
        backends: &Backends,
        graph: ggml::Graph,
        read: impl FnOnce(&mut Numbering) -> Graph,
        in_place: Choice,
    ) -> Option<Rc<Entry>> {
        // Twins of its own must read what the lender's do, since their nodes' sources may be dead by then.
        let twins = lender.lock().terms.as_ref()?.twins(graph.nodes())?;
        let shown: Vec<_> = twins.sources.iter().map(|witness| witness.show()).collect();
        let graph = read(&mut self.numbering);
        drop(shown);
        let wishes = lender.lock().terms.as_ref()?.wishes(&graph, &self.numbering, backends)?;
        let entry = self.entry(backends, Graph { wishes, ..graph }, in_place).ok()?;
        let twinned = entry.routed.routing.traffic.iter().flat_map(|traffic| &traffic.twins);
        let twinned = twinned.map(|&(node, _)| self.numbering.tensors[node]);
        (entry.routed.edits.is_empty() && twinned.eq(twins.nodes)).then_some(())?;
        self.loan = Some(lender.lock().lend()?);
        self.remember(lender).has_lent = true;
        Some(entry)
    }

    pub(super) fn remember(&mut self, rewriter: &Arc<Mutex<Rewriter>>) -> &mut Lender {
        let known = self.lenders.iter().position(|lender| Arc::ptr_eq(&lender.rewriter, rewriter));
        let at = known.unwrap_or_else(|| {
            self.lenders.push(Lender { rewriter: rewriter.clone(), headers: rewriter.lock().owned(), has_lent: false });
            self.lenders.len() - 1
        });
        &mut self.lenders[at]
    }

    /// Frees buffers that were left to a borrower, and that stock would use again, if that makes room for `bytes`.
    pub fn recall_a_loan(&self, buft: BufferType, bytes: u64) -> bool {
        let loans = self.rewriter.lock().loans_left();
        loans.iter().any(|loan| loan.recall(buft, bytes))
    }

    /// Gives the graph back to any other scheduler that had it.
    pub fn give_back(&self) {
        self.taken.give_back();
    }
}
