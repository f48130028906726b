//! One graph that two schedulers have allocated.
//!
//! Stock leaves such a graph where the first has put it, with its nodes reading the first one's copies. The first can go
//! on computing it, and pointers into it stay good. So the second *borrows* it as it lies. Unlike stock, it makes those
//! copies too, and it outlasts the lender: one that moves on or is freed leaves its stand-ins and buffers to the loan.

use super::located::fingerprint;
use super::planner::{Cut, Routed};
use crate::alloc::workspace::{Chunk, Owned};
use crate::ggml::{Numbering, Tensor};
use crate::plan::graph::{Refresh, TensorId};
use parking_lot::Mutex;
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
    nodes: Vec<Tensor>,
    fingerprint: u64,
    /// Each copy: the position of the node that it comes before, its source and its stand-in.
    copies: Vec<(usize, Tensor, Tensor)>,
    pub witness: Witness,
}

impl Terms {
    /// `None` for a graph that reads no stand-in, which any scheduler can compute, and for one that is written back.
    pub fn new(cut: &Cut, tensors: &[Tensor], fingerprint: impl FnOnce() -> u64) -> Option<Self> {
        let Routed { graph, routing, edits, .. } = &**cut.routed();
        let witness = edits.first()?.witness(tensors);
        let mut copies = Vec::with_capacity(routing.copies.len());
        for (split, traffic) in routing.splits.iter().zip(&routing.traffic) {
            traffic.outbound.is_empty().then_some(())?;
            // A view opens no split.
            let first = split.nodes.clone().find(|&position| !graph.shape(cut.node_at(position)).op.view);
            let made = routing.copies[traffic.inbound.clone()].iter().filter(|copy| copy.needed);
            copies.extend(made.filter_map(|copy| Some((first?, tensors[copy.from.index()], tensors[copy.to.index()]))));
        }
        let nodes = (0..graph.n_nodes).map(|position| tensors[cut.node_at(position).index()]).collect();
        Some(Self { nodes, fingerprint: fingerprint(), copies, witness })
    }

    /// The copies that the graph in `numbering` needs, if it is the lender's and as that allocated it.
    pub fn refreshes(&self, numbering: &Numbering) -> Option<Vec<Refresh>> {
        let is_same = numbering.tensors[numbering.n_leafs..numbering.n_listed()] == self.nodes
            && fingerprint(numbering.tensors.iter().copied()) == self.fingerprint;
        let refresh = |&(position, from, to): &(usize, Tensor, Tensor)| {
            let before = TensorId::new(numbering.n_leafs + position);
            Some(Refresh { before, from: numbering.id(from)?, to: numbering.id(to)? })
        };
        is_same.then(|| self.copies.iter().map(refresh).collect())?
    }
}

/// Its borrowers hold it until they place another graph.
pub struct Loan {
    pub witness: Witness,
    owned: Arc<Owned>,
    /// The buffers that the lender has left.
    chunks: Mutex<Vec<Chunk>>,
}

impl Loan {
    pub fn new(witness: Witness, owned: Arc<Owned>) -> Self {
        Self { witness, owned, chunks: Mutex::default() }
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
