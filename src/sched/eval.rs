//! Computing a split under the eval callback, which may read and edit any tensor.

use super::run::Runner;
use crate::copy::{self, between, prefetch};
use crate::ggml::{Backend, Tensor, watch};
use crate::plan::split::SplitId;
use crate::plan::submit::Outcome;
use crate::queue::{self, Queue};
use std::cell::Cell;

impl Runner<'_> {
    pub fn compute_under_callback(&self, split: SplitId, backend: Backend) -> Outcome {
        // The submission's own plan has no early download.
        let routing = &self.allocated.arranged.routed.routing;
        let next = routing.traffic.get(split.index() + 1).map_or(&[][..], |next| &routing.copies[next.inbound.clone()]);
        let sources = next.iter().filter(|copy| copy.early).map(|copy| self.prepared.tensors[copy.from]);
        let (outcome, prefetches) = prefetch::during(sources, || self.compute_in_batches(split, backend));
        self.prefetches.replace(prefetches);
        outcome
    }

    /// Makes a download from bytes that were fetched during the split before. False if there are none.
    pub fn copy_prefetched(&self, from: Tensor, to: Tensor) -> bool {
        let prefetches = self.prefetches.borrow();
        let bytes = prefetches.iter().find(|it| it.source == from).and_then(|it| it.bytes.as_ref());
        bytes.map(|bytes| copy::write(to, bytes)).is_some()
    }

    /// Computes up to each node that the callback asks to see, and shows it.
    fn compute_in_batches(&self, split: SplitId, backend: Backend) -> Outcome {
        // On stock, the split's copies are complete when the callback is first asked.
        self.waiter.backends.queues().for_each(Queue::drain);
        self.edited_copies.take_hashes(&self.prepared.tensors);
        // The callback may replace or remove itself.
        let eval = |node: &Cell<Tensor>, ask: bool| {
            let callback = self.callbacks.eval.get()?;
            Some(self.as_callers_node(split, node.get(), !ask, |node| callback.call(node, ask)))
        };
        let mut rest = self.allocated.cut.nodes(split);
        while !rest.is_empty() {
            let wanted = rest.iter().position(|node| eval(node, true) == Some(true));
            let (batch, later) = rest.split_at(wanted.map_or(rest.len(), |position| position + 1));
            let compute = || self.allocated.cut.header.with_slice(batch, 0, |graph| backend.compute(graph));
            if self.check(self.prepared.with_aliases(split, compute)) == Outcome::Stop {
                return Outcome::Stop;
            }
            watch::because("the eval callback looks at a node", || queue::synchronize(backend));
            if wanted.is_some_and(|position| eval(&batch[position], false) == Some(false)) {
                return if self.is_lost_without(split, later.len()) { Outcome::Stop } else { Outcome::Done };
            }
            rest = later;
        }
        Outcome::Done
    }

    /// Gives `show` the caller's node where `running` is its twin. The node has the result, if that `is_computed`, and
    /// the write-back that follows keeps what `show` writes to it.
    fn as_callers_node(
        &self,
        split: SplitId,
        running: Tensor,
        is_computed: bool,
        show: impl FnOnce(Tensor) -> bool,
    ) -> bool {
        let (tensors, twins) = (&self.prepared.tensors, &self.routing().traffic[split].twins);
        let Some(&(node, _)) = twins.iter().find(|&&(_, twin)| tensors[twin] == running) else { return show(running) };
        is_computed.then(|| between::run(running, tensors[node]));
        let answer = show(tensors[node]);
        is_computed.then(|| between::run(tensors[node], running));
        answer
    }

    /// Whether every later result needs one of the split's last `skipped` nodes.
    ///
    /// A callback that returns false is meant to cancel the graph, but stock only leaves the split. Whatever stock
    /// would still get right is computed.
    fn is_lost_without(&self, split: SplitId, skipped: usize) -> bool {
        let (graph, end) = (self.graph(), self.routing().splits[split].nodes.end);
        let mut lost = vec![false; graph.tensors.len()];
        let running = |position| Some(self.allocated.cut.node_at(position)).filter(|&node| graph.shape(node).op.runs());
        (end - skipped..end).filter_map(running).for_each(|node| lost[node] = true);
        (end..graph.n_nodes).filter_map(running).all(|node| {
            lost[node] = graph.sources_of(node).any(|source| lost[source] || lost[graph.root(source)]);
            lost[node]
        })
    }
}
