//! Whether a lent graph's addresses are still right for a tensor that has grown or become an output.

use crate::ggml::{Buffer, Tensor};
use crate::plan::graph::{Graph, LentSplit, TensorId};

/// Node `n` runs at `2n + 1`, and the copies before it at `2n`.
#[derive(Clone, Copy, Default)]
struct Life {
    birth: Option<usize>,
    death: usize,
}

pub struct Lifetimes<'a> {
    graph: &'a Graph,
    tensors: &'a [Tensor],
    /// By root.
    lives: Vec<Life>,
}

impl<'a> Lifetimes<'a> {
    pub fn new(graph: &'a Graph, tensors: &'a [Tensor], splits: &[LentSplit]) -> Self {
        let mut lives = vec![Life::default(); graph.tensors.len()];
        let mut touch = |id: TensorId, time: usize, is_made: bool| {
            let life = &mut lives[graph.root(id)];
            life.death = life.death.max(time);
            life.birth = life.birth.or(is_made.then_some(time));
        };
        for split in splits {
            for &(from, to) in &split.copies {
                touch(from, 2 * split.first.index(), false);
                touch(to, 2 * split.first.index(), true);
            }
        }
        for node in graph.nodes().filter(|&node| graph.shape(node).op.runs()) {
            graph.sources_of(node).for_each(|source| touch(source, 2 * node.index() + 1, false));
            touch(node, 2 * node.index() + 1, graph.root(node) == node);
        }
        graph.ids().filter(|&id| graph.shape(id).output).for_each(|output| touch(output, usize::MAX, false));
        Self { graph, tensors, lives }
    }

    /// Whether `root` lies in its buffer, and shares bytes with a live tensor only where a node runs in place.
    pub fn has_room_for(&self, root: TensorId) -> bool {
        let span = |id: TensorId| self.tensors[id.index()].span();
        let precedes = |earlier: TensorId, later: TensorId| {
            let (death, op) = (self.lives[earlier].death, self.graph.shape(later).op);
            let is_in_place = op.can_run_in_place && span(earlier) == span(later);
            self.lives[later].birth.is_some_and(|birth| death < birth || (death == birth && is_in_place))
        };
        let tensor = self.tensors[root.index()];
        let is_inside = |buffer: Buffer| tensor.data().addr().saturating_add(tensor.nbytes()) <= buffer.range().end;
        let mut others = self.graph.ids().filter(|&id| id != root && self.graph.root(id) == id);
        tensor.buffer().is_none_or(is_inside)
            && others.all(|id| span(id).intersection(span(root)).is_none() || precedes(id, root) || precedes(root, id))
    }
}
