//! A plan's steps at real addresses.
//!
//! An engine that keeps a graph may edit it between computes: move a view, or point a tensor at other memory. Stock
//! follows whatever the tensors then say. A [`fingerprint`] tells whether they still say what was planned, and if not,
//! each step's bytes are read from the tensors themselves.
//!
//! That search delays an idle device. Where no wait depends on its answer, it comes after the launch instead.

use super::Scheduler;
use super::allocated::Allocated;
use super::planner::Routed;
use super::prepared::Prepared;
use crate::alloc::workspace::Chunk;
use crate::ggml::Tensor;
use crate::ggml::raw::MAX_SRC;
use crate::ggml::{span_at, watch};
use crate::plan::Plan;
use crate::plan::graph::TensorId;
use crate::plan::memory::Base;
use crate::plan::ranges::{Space, Span};
use crate::plan::steps::{Action, Region};
use crate::plan::submit::Program;
use crate::queue::Queue;

const SOURCES: usize = 11;
const PARAMS: usize = SOURCES + MAX_SRC;
const WORDS: usize = PARAMS + 8;
/// Odd and unrelated, so that changes to different fields do not cancel.
const FACTORS: [u64; WORDS] = {
    let (mut factors, mut at) = ([0x9e37_79b9_7f4a_7c15u64; WORDS], 1);
    while at < WORDS {
        factors[at] = factors[at - 1].wrapping_mul(0xd134_2543_de82_ef95).rotate_left(23) | 1;
        at += 1;
    }
    factors
};

/// A hash of which bytes the tensors name, and what they compute from which tensors. That of a list is the sum of those
/// of its parts.
pub fn fingerprint(tensors: impl Iterator<Item = Tensor> + Clone) -> u64 {
    let mut ahead = tensors.clone().skip(Tensor::PREFETCH_AHEAD);
    let pair = |low: i32, high: i32| u64::from(low as u32) | u64::from(high as u32) << 32;
    let of_one = |tensor: Tensor| {
        ahead.next().into_iter().for_each(Tensor::prefetch);
        let mut words = [0; WORDS];
        tensor.peek(|raw| {
            words[0] = raw.buffer.map_or(0, |buffer| buffer.as_ptr().addr() as u64);
            words[1] = raw.data.addr() as u64;
            words[2..6].copy_from_slice(&raw.ne.map(|count| count as u64));
            words[6..10].copy_from_slice(&raw.nb.map(|stride| stride as u64));
            words[10] = pair(raw.op, raw.flags);
            words[SOURCES..PARAMS]
                .copy_from_slice(&raw.src.map(|source| source.map_or(0, |source| source.as_ptr().addr() as u64)));
            let params = raw.op_params.chunks_exact(2).map(|two| pair(two[0], two[1]));
            words[PARAMS..].iter_mut().zip(params).for_each(|(word, two)| *word = two);
        });
        let sum =
            words.iter().zip(FACTORS).fold(0u64, |sum, (word, factor)| sum.wrapping_add(word.wrapping_mul(factor)));
        let mixed = u128::from(sum ^ tensor.as_ptr().addr() as u64) * u128::from(FACTORS[0]);
        (mixed >> 64) as u64 ^ mixed as u64
    };
    tensors.map(of_one).fold(0, u64::wrapping_add)
}

/// Where a region of a graph of `tensors` really is.
pub fn span_of(region: Region, tensors: &[Tensor], chunk_of: impl Fn(Base) -> Chunk) -> Span {
    let (buffer, base) = match region.base {
        Base::Chunk(..) | Base::Held(_) => {
            let chunk = chunk_of(region.base);
            (Some(chunk.buffer), chunk.base)
        }
        Base::Given(root) => tensors[root.index()].peek(|raw| (raw.buffer, raw.data)),
        Base::Slot => return Span { base: Space::SLOT, start: region.start, end: region.end },
    };
    span_at(buffer, base.wrapping_add(region.start as usize), region.end - region.start)
}

impl Scheduler {
    /// Whether the graph can be launched ahead of the search for edits. Nothing is pending that its kernels might have to
    /// wait for, no backend points into the graph, and its uploads are as planned.
    pub(super) fn may_search_late(&self, allocated: &Allocated, others_are_busy: bool) -> bool {
        allocated.prepared.borrow().as_deref().is_some_and(Prepared::uploads_stand)
            && self.callbacks.eval.get().is_none()
            && allocated.adoption.get().is_none()
            && allocated.settings.protects()
            && !others_are_busy
            && self.backends.are_idle()
            && !self.backends.queues().any(Queue::holds_a_graph)
    }

    /// If the graph was edited, the ledger has the wrong bytes for it, so it is waited for. Its next submission searches
    /// first.
    pub(super) fn search_late(&self, allocated: &Allocated) {
        if !allocated.is_unedited(self.planner.borrow().fingerprint()) {
            allocated.prepared.take().inspect(|prepared| drop(prepared.variant.located.take()));
            watch::because("the graph was edited", || self.backends.queues().for_each(Queue::drain));
        }
    }

    /// The chunks that the caller may write anywhere in.
    pub(super) fn exposed_chunks(&self) -> Vec<Chunk> {
        self.backends.exposed_arenas().flat_map(|arena| self.workspace.chunks(arena).to_vec()).collect()
    }

    pub(super) fn exposed_spans(&self) -> Vec<Span> {
        self.exposed_chunks().into_iter().map(|chunk| span_at(None, chunk.base, chunk.size())).collect()
    }

    /// For a graph that is as it was allocated. `chunk_of` finds a chunk of any arena, those of upload queues included.
    pub(super) fn locate(&self, allocated: &Allocated, plan: &Plan, chunk_of: impl Fn(Base) -> Chunk) -> Program {
        let tensors = &self.planner.borrow().numbering.tensors;
        let locate = |region| span_of(region, tensors, &chunk_of);
        let graph = &allocated.arranged.routed.graph;
        Program::new(plan.steps.map(locate), graph, &plan.routing, self.exposed_spans(), |id| tensors[id].span())
    }

    /// For a graph in any state, with a plan that uses no optional memory.
    pub(super) fn locate_as_edited(&self, allocated: &Allocated, plan: &Plan) -> Program {
        let (numbering, memory) = (&self.planner.borrow().numbering, &allocated.arranged.memory);
        let Routed { graph, routing, .. } = &*allocated.arranged.routed;
        // A tensor that still has its planned size has its padding too.
        let touched = |tensor: Tensor| {
            let planned = |&id: &TensorId| graph.shape(routing.original(graph, id)).bytes == tensor.nbytes() as u64;
            let padded = numbering.id(tensor).filter(planned).map(|id| memory.footprint(graph, routing, id));
            span_at(tensor.storage(), tensor.data(), padded.unwrap_or(tensor.nbytes() as u64))
        };
        let steps = plan.steps.redeclare(|step, reads, writes| match step.action {
            Action::Stage(_) => unreachable!("the plan has no slot"),
            Action::Copy(id) => {
                let [from, to] = [routing.copies[id].from, routing.copies[id].to].map(|id| numbering.tensors[id]);
                crate::copy::between::check_layouts(from, to);
                reads.push(from.span());
                writes.push(to.span());
            }
            Action::Compute(split) => {
                for node in allocated.cut.nodes(split).iter().map(|node| node.get()).filter(|node| node.op().runs()) {
                    writes.push(touched(node));
                    for (slot, source) in node.sources().into_iter().enumerate() {
                        let is_written = node.op().written_sources >> slot & 1 == 1;
                        if is_written { &mut *writes } else { &mut *reads }.extend(source.map(touched));
                    }
                }
            }
        });
        // What was in an exposed arena may have been pointed at any host memory.
        let was_exposed = |&id: &TensorId| {
            routing.homes[graph.root(id)].is_some_and(|arena| self.backends.devices.arenas[arena].exposed)
        };
        let mut exposed = self.exposed_spans();
        exposed.extend(graph.ids().filter(was_exposed).map(|id| numbering.tensors[id].span()));
        Program::new(steps, graph, routing, exposed, |id| numbering.tensors[id].span())
    }
}
