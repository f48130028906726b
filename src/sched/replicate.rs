//! Makes a held graph of the allocated one: its own tensors, at the addresses that it has in the window.

use super::Scheduler;
use super::allocated::Allocated;
use super::located::span_of;
use super::window::{Contents, HeldGraph};
use crate::alloc::workspace::Chunk;
use crate::ggml::watch::calls;
use crate::ggml::{self, Rows, Tensor};
use crate::memcpy;
use crate::plan::graph::{TensorId, ids};
use crate::plan::hold::Holding;
use crate::plan::memory::Base;
use crate::plan::ranges::Span;
use crate::plan::steps::Region;
use crate::plan::submit::Program;
use crate::queue::conflicts;
use std::sync::Arc;

impl Scheduler {
    /// Adds the allocated graph to the window, in these chunks.
    pub(super) fn replicate(
        &self,
        contents: &mut Contents,
        allocated: &Allocated,
        holding: Arc<Holding>,
        chunks: &[Chunk],
    ) {
        self.finish_engines_work(self.backends.devices.queues());
        let (numbering, plan) = (&self.planner.borrow().numbering, &holding.plan);
        let (graph, originals) = (&allocated.arranged.routed.graph, &numbering.tensors);
        let position = |tensor| numbering.id(tensor).map(TensorId::index);
        let mut replica = contents.spare_replicas.pop().unwrap_or_default();
        replica.fill(&allocated.cut.header, originals, position);
        for id in ids(originals.len()..plan.addresses.len()) {
            replica.add_leaf(originals[plan.routing.original(graph, id)]);
        }
        for (&tensor, address) in replica.tensors.iter().zip(&plan.addresses) {
            if !matches!(address.base, Base::Given(_)) {
                let chunk = self.held_chunk(address.base, chunks);
                tensor.point_at(Some(chunk.buffer), chunk.at(address.offset));
            }
        }
        // A buffer of each type accepted the same tensors when the graph was allocated.
        let bound = allocated.arranged.memory.to_bind.iter().copied().chain(ids(originals.len()..plan.addresses.len()));
        bound
            .map(|id| replica.tensors[id])
            .for_each(|tensor| _ = tensor.buffer().map(|buffer| buffer.init_tensor(tensor)));
        contents
            .buffers
            .extend(replica.tensors.iter().flat_map(|tensor| [tensor.buffer(), tensor.storage()]).flatten());
        calls::inputs(graph.inputs().map(|id| originals[id]));
        holding.inputs.iter().for_each(|&id| capture(originals[id], replica.tensors[id]));

        let locate = |region| self.held_span(region, chunks);
        contents.window.add(&holding, &self.backends.devices, locate);
        let program =
            Program::new(plan.steps.map(locate), graph, &plan.routing, self.exposed_spans(), |id| originals[id].span());
        let own = |node: Tensor| replica.tensors[position(node).expect("a node is numbered")].into();
        let nodes =
            plan.routing.split_ids().flat_map(|split| allocated.cut.nodes(split)).map(|node| own(node.get())).collect();
        let first_uid = ggml::fresh_uids(plan.routing.splits.len() as u64);
        contents.add(&self.backends, HeldGraph { holding, program, replica, nodes, first_uid, reads: Vec::new() });
    }

    fn held_chunk(&self, base: Base, held: &[Chunk]) -> Chunk {
        if let Base::Held(chunk) = base { held[chunk] } else { self.workspace.chunk_of(base) }
    }

    pub(super) fn held_span(&self, region: Region, held: &[Chunk]) -> Span {
        span_of(region, &self.planner.borrow().numbering.tensors, |base| self.held_chunk(base, held))
    }
}

/// Copies an input out of the caller's reach. Both tensors are in host memory.
fn capture(input: Tensor, held: Tensor) {
    conflicts::before_read(|| input.span());
    conflicts::before_write(|| held.span());
    let whole = Rows::one(0, input.nbytes());
    memcpy::prepare(whole.size);
    // SAFETY: the two have one layout, and the second has a place of its own in memory that nothing uses.
    calls::stage(input, whole, held.required_storage(), held.data(), || unsafe {
        memcpy::copy(input.data(), held.data(), whole.size)
    });
}
