//! One graph that two schedulers have allocated.
//!
//! Stock leaves such a graph where the first has put it, with its nodes reading the first one's copies. The first can go
//! on computing it, and pointers into it stay good. So the second *borrows* it as it lies. Unlike stock, it makes those
//! copies too, and it outlasts the lender: one that is freed, or moves on too soon, leaves its stand-ins and buffers to the loan.

use super::backends::Backends;
use super::planner::{Cut, Routed};
use crate::alloc::workspace::{Chunk, Owned};
use crate::ggml::{Device, Numbering, Tensor};
use crate::plan::graph::{Graph, LentSplit, TensorId, Wishes, ids};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// A source of a node that the lender has pointed at a stand-in.
#[derive(Clone, Copy)]
pub struct Witness {
    pub node: Tensor,
    pub slot: u8,
    pub stand_in: Tensor,
}

impl Witness {
    /// Whether the node still reads the stand-in. The caller must have kept the graph alive.
    pub fn stands(self) -> bool {
        self.node.peek(|raw| raw.src[usize::from(self.slot)]) == Some(self.stand_in)
    }
}

/// What a borrower must know of a scheduler's allocated graph. Its tensors are only compared, never followed.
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
    /// `None` for a graph that reads no stand-in, which any scheduler can compute, and for one that is written back.
    pub fn new(cut: &Cut, backends: &Backends, tensors: &[Tensor]) -> Option<Self> {
        let Routed { graph, routing, edits, .. } = &**cut.routed();
        let witness = edits.first()?.witness(tensors);
        let (mut splits, mut copies) =
            (Vec::with_capacity(routing.splits.len()), Vec::with_capacity(routing.copies.len()));
        for (split, traffic) in routing.splits.iter().zip(&routing.traffic) {
            traffic.outbound.is_empty().then_some(())?;
            let (start, device) = (copies.len(), backends.members[split.backend].backend.required_device());
            let made = routing.copies[traffic.inbound.clone()].iter().filter(|copy| copy.needed);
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
        let fits = |(id, node): (TensorId, &Node)| {
            let shape = graph.shape(id);
            numbering.tensors[id] == node.tensor && shape.bytes <= node.bytes && (node.is_output || !shape.output)
        };
        (graph.n_nodes == self.nodes.len() && graph.nodes().zip(&self.nodes).all(fits)).then_some(())?;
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
        assigned.extend(graph.wishes.assigned.iter().copied());
        Some(Wishes { assigned: assigned.into_iter().collect(), lent_splits, ..graph.wishes.clone() })
    }
}

/// Its borrowers hold it until they place another graph.
pub struct Loan {
    pub witness: Witness,
    owned: Arc<Owned>,
    /// The buffers that the lender has left.
    chunks: Mutex<Vec<Chunk>>,
    claim: Claim,
}

/// A borrower holds one while it has the graph allocated.
#[derive(Clone, Default)]
pub struct Claim(Arc<()>);

impl Loan {
    pub fn new(witness: Witness, owned: Arc<Owned>) -> Self {
        Self { witness, owned, chunks: Mutex::default(), claim: Claim::default() }
    }

    pub fn claim(&self) -> Claim {
        self.claim.clone()
    }

    pub fn is_claimed(&self) -> bool {
        Arc::strong_count(&self.claim.0) > 1
    }

    pub fn keep(&self, chunks: Vec<Chunk>) {
        self.chunks.lock().extend(chunks);
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.owned.release(self.chunks.get_mut());
    }
}
