//! Cuts a placed graph into splits: runs of nodes that one backend computes in one call.

use super::devices::{BackendId, Devices};
use super::graph::{Graph, TensorId, ids};
use super::place::{Placement, memory_of, writes_out_of_reach};
use std::ops::Range;

id!(SplitId, u32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Split {
    pub backend: BackendId,
    /// Positions among the graph's nodes.
    pub nodes: Range<usize>,
}

impl Split {
    pub fn ids(&self, graph: &Graph) -> impl Iterator<Item = TensorId> + use<> {
        ids(graph.n_leafs + self.nodes.start..graph.n_leafs + self.nodes.end)
    }
}

/// There is always at least one split. View ops join whichever split is open.
pub fn split(graph: &Graph, devices: &Devices, placement: &Placement) -> Vec<Split> {
    let mut splits: Vec<Split> = Vec::new();
    let mut closed = false;
    for (position, node) in graph.nodes().enumerate().filter(|&(_, node)| !graph.shape(node).op.view) {
        let backend = placement[node].backend;
        let unreachable = |tensor| !memory_of(graph, devices, placement, tensor).accepted_by.has(backend);
        // A result that is written back must be in place before the next node reads it.
        let written_back = writes_out_of_reach(graph, devices, placement, node)
            || (graph.shape(node).op.written_sources != 0 && graph.written_by(node).skip(1).any(unreachable));
        // Each uploaded weight opens a split, so that the previous one's memory can take it.
        let uploads_weight =
            graph.sources_of(node).any(|source| graph.tensors[source].storage.is_weights() && unreachable(source));
        let is_lent = graph.wishes.lent_split(node).is_some();
        match splits.last_mut() {
            None => splits.push(Split { backend, nodes: 0..graph.n_nodes }),
            Some(open) if open.backend != backend || closed || written_back || uploads_weight || is_lent => {
                open.nodes.end = position;
                splits.push(Split { backend, nodes: position..graph.n_nodes });
            }
            Some(_) => {}
        }
        closed = written_back;
    }
    if splits.is_empty() {
        splits.push(Split { backend: devices.cpu(), nodes: 0..graph.n_nodes });
    }
    splits
}
