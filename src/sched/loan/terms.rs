//! What a lender knows of its graph, and what a borrower makes of that.

use super::Witness;
use super::lifetimes::Lifetimes;
use crate::ggml::{Device, Numbering, Tensor};
use crate::plan::graph::{Graph, LentSplit, TensorId, Wishes, ids};
use crate::plan::routing::Transfer;
use crate::sched::backends::Backends;
use crate::sched::planner::{Cut, Routed};
use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::ops::Range;

/// Its tensors are only compared, never followed.
pub struct Terms {
    /// In the order that their addresses are right for.
    nodes: Vec<Node>,
    splits: Vec<Split>,
    /// Each copy's source and stand-in.
    copies: Vec<(Tensor, Tensor)>,
    pub witness: Witness,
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
        for (split, traffic) in routing.splits.iter().zip(&routing.traffic) {
            // A borrower makes its own twins, and fills their scratch itself.
            let outbound = &routing.copies[traffic.outbound.clone()];
            (outbound.len() == traffic.twins.len()).then_some(())?;
            let is_lent = |copy: &&Transfer| copy.needed && outbound.iter().all(|back| back.from != copy.to);
            let (start, device) = (copies.len(), backends.members[split.backend].backend.required_device());
            let made = routing.copies[traffic.inbound.clone()].iter().filter(is_lent);
            copies.extend(made.map(|copy| (tensors[copy.from.index()], tensors[copy.to.index()])));
            splits.push(Split { device, nodes: split.nodes.clone(), copies: start..copies.len() });
        }
        let node = |id: TensorId| {
            let shape = graph.shape(id);
            Node { tensor: tensors[id.index()], bytes: shape.bytes, is_output: shape.output }
        };
        let nodes = (0..graph.n_nodes).map(|position| node(cut.node_at(position))).collect();
        Some(Self { nodes, splits, copies, witness })
    }

    /// The wishes under which `backends` compute `graph` as the lender does. `None` unless it is the lender's graph, and
    /// no edit since has asked for more than its addresses give.
    pub fn wishes(&self, graph: &Graph, numbering: &Numbering, backends: &Backends) -> Option<Wishes> {
        let nodes = graph.nodes().map(|id| numbering.tensors[id]);
        nodes.eq(self.nodes.iter().map(|node| node.tensor)).then_some(())?;
        let (mut assigned, mut lent_splits) = (BTreeMap::new(), Vec::new());
        for Split { device, nodes, copies } in &self.splits {
            let nodes = ids(graph.n_leafs + nodes.start..graph.n_leafs + nodes.end);
            let ends = |&(from, to): &(Tensor, Tensor)| numbering.id(from).zip(numbering.id(to));
            let copies = self.copies[copies.clone()].iter().map(ends).collect::<Option<_>>()?;
            let first = nodes.clone().find(|&node| !graph.shape(node).op.view);
            lent_splits.extend(first.map(|first| LentSplit { first, copies }));
            // The layout keeps apart what this device's kernels need apart, and perhaps not what another's do.
            let own = backends.devices.ids().find(|&id| backends.members[id].backend.required_device() == *device);
            assigned.extend(nodes.filter(|&node| graph.shape(node).op.runs()).filter_map(|node| Some((node, own?))));
        }
        let lifetimes = LazyCell::new(|| Lifetimes::new(graph, &numbering.tensors, &lent_splits));
        let fits = |(id, node): (TensorId, &Node)| {
            let shape = graph.shape(id);
            (shape.bytes <= node.bytes && (node.is_output || !shape.output)) || lifetimes.has_room_for(graph.root(id))
        };
        graph.nodes().zip(&self.nodes).all(fits).then_some(())?;
        assigned.extend(graph.wishes.assigned.iter().copied());
        Some(Wishes { assigned: assigned.into_iter().collect(), lent_splits, ..graph.wishes.clone() })
    }
}
