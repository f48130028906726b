//! What a lender knows of its graph, and what a borrower makes of that.

use super::Witness;
use crate::ggml::{Device, Numbering, Tensor};
use crate::plan::graph::{Graph, LentSplit, TensorId, Wishes, ids};
use crate::sched::backends::Backends;
use crate::sched::planner::{Cut, Routed};
use std::collections::BTreeMap;
use std::ops::Range;

/// Its tensors may be gone, unless they are those of the graph at hand.
pub struct Terms {
    /// In the order that their addresses are right for.
    nodes: Vec<Node>,
    splits: Vec<Split>,
    /// Each copy's source and stand-in.
    copies: Vec<(Tensor, Tensor)>,
    twins: Twins,
    pub witness: Witness,
}

/// The nodes that are written back.
#[derive(Clone, Default)]
pub struct Twins {
    pub nodes: Vec<Tensor>,
    /// What their twins read in place of their sources, but for the scratch.
    pub sources: Vec<Witness>,
}

/// A node, and what its place was made for.
struct Node {
    tensor: Tensor,
    bytes: u64,
    is_output: bool,
}

/// The ranges index the lists of [`Terms`].
struct Split {
    device: Device,
    nodes: Range<usize>,
    copies: Range<usize>,
}

impl Terms {
    /// `None` for a graph that reads no stand-in, which any scheduler can compute, and for one whose nodes write one.
    pub fn new(cut: &Cut, backends: &Backends, tensors: &[Tensor]) -> Option<Self> {
        let Routed { graph, routing, edits, .. } = &**cut.routed();
        let witness = edits.first()?.witness(tensors);
        let (mut splits, mut copies) =
            (Vec::with_capacity(routing.splits.len()), Vec::with_capacity(routing.copies.len()));
        let mut twins = Twins::default();
        for (split, traffic) in routing.splits.iter().zip(&routing.traffic) {
            // A borrower makes its own twins, and fills their scratch itself.
            let outbound = &routing.copies[traffic.outbound.clone()];
            (outbound.len() == traffic.twins.len()).then_some(())?;
            let is_lent = |id| routing.stand_in(graph, id).is_some() && outbound.iter().all(|back| back.from != id);
            for &(node, _) in &traffic.twins {
                let edges = graph.edges(node).map(|edge| (graph.sources[edge].slot, routing.operands[edge]));
                let witness = |(slot, id): (u8, TensorId)| Witness {
                    node: tensors[node.index()],
                    slot,
                    stand_in: tensors[id.index()],
                };
                twins.nodes.push(tensors[node.index()]);
                twins.sources.extend(edges.filter(|&(_, operand)| is_lent(operand)).map(witness));
            }
            let (start, device) = (copies.len(), backends.members[split.backend].backend.required_device());
            let made = routing.copies[traffic.inbound.clone()].iter().filter(|copy| copy.needed && is_lent(copy.to));
            copies.extend(made.map(|copy| (tensors[copy.from.index()], tensors[copy.to.index()])));
            splits.push(Split { device, nodes: split.nodes.clone(), copies: start..copies.len() });
        }
        let node = |id: TensorId| {
            let shape = graph.shape(id);
            Node { tensor: tensors[id.index()], bytes: shape.bytes, is_output: shape.output }
        };
        let nodes = (0..graph.n_nodes).map(|position| node(cut.node_at(position))).collect();
        Some(Self { nodes, splits, copies, twins, witness })
    }

    fn are_for(&self, nodes: impl Iterator<Item = Tensor>) -> bool {
        nodes.eq(self.nodes.iter().map(|node| node.tensor))
    }

    /// `None` unless `nodes` are the lender's.
    pub fn twins(&self, nodes: impl Iterator<Item = Tensor>) -> Option<Twins> {
        self.are_for(nodes).then(|| self.twins.clone())
    }

    /// The wishes under which `backends` compute `graph` as the lender does. `None` unless it is the lender's graph, and
    /// no edit since has asked for more than its addresses give.
    pub fn wishes(&self, graph: &Graph, numbering: &Numbering, backends: &Backends) -> Option<Wishes> {
        self.are_for(graph.nodes().map(|id| numbering.tensors[id])).then_some(())?;
        let (mut assigned, mut lent_splits) = (BTreeMap::new(), Vec::new());
        for Split { device, nodes, copies } in &self.splits {
            let nodes = ids(graph.n_leafs + nodes.start..graph.n_leafs + nodes.end);
            let ends = |&(from, to): &(Tensor, Tensor)| {
                numbering.id(from).zip(numbering.id(to)).filter(|_| from.same_layout(to))
            };
            let copies = self.copies[copies.clone()].iter().map(ends).collect::<Option<_>>()?;
            let first = nodes.clone().find(|&node| !graph.shape(node).op.view);
            lent_splits.extend(first.map(|first| LentSplit { first, copies }));
            // The layout keeps apart what this device's kernels need apart, and perhaps not what another's do.
            let own = backends.devices.ids().find(|&id| backends.members[id].backend.required_device() == *device);
            assigned.extend(nodes.filter(|&node| graph.shape(node).op.runs()).filter_map(|node| Some((node, own?))));
        }
        // A twin's scratch could lie on a new output, and is not in the graph.
        let lasts = |id| self.twins.nodes.is_empty() && !is_overwritten(graph, &numbering.tensors, &lent_splits, id);
        let fits = |(id, node): (TensorId, &Node)| {
            let shape = graph.shape(id);
            (shape.bytes <= node.bytes || graph.root(id) != id) && (node.is_output || !shape.output || lasts(id))
        };
        graph.nodes().zip(&self.nodes).all(fits).then_some(())?;
        assigned.extend(graph.wishes.assigned.iter().copied());
        Some(Wishes { assigned: assigned.into_iter().collect(), lent_splits, ..graph.wishes.clone() })
    }
}

/// Whether a later node or copy puts another tensor on the bytes of `node`.
fn is_overwritten(graph: &Graph, tensors: &[Tensor], splits: &[LentSplit], node: TensorId) -> bool {
    let results = graph.nodes().filter(|&later| later > node && graph.shape(later).op.runs());
    let copies = splits.iter().filter(|split| split.first > node).flat_map(|split| &split.copies);
    let span = |id: TensorId| tensors[id.index()].span();
    let mut others = results.chain(copies.map(|&(_, to)| to)).filter(|&later| graph.root(later) != graph.root(node));
    others.any(|other| span(other).intersection(span(node)).is_some())
}
