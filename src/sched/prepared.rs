//! An allocated graph made ready for one variant of its plan: its program, and the tensors that name optional memory.
//!
//! Nodes read those tensors only for the length of a submission. Before and after it, the graph is as stock would have
//! left it, so the caller can edit it or compute it by itself, and the memory can be given back.

use super::allocated::{Allocated, move_into};
use super::arranged::Variant;
use super::backends::Backends;
use super::located::fingerprint;
use super::planner::Planner;
use crate::alloc::workspace::Chunk;
use crate::config::MAX_RING_DEPTH;
use crate::ggml::{self, Graph, Tensor};
use crate::plan::devices::{BackendSet, Devices};
use crate::plan::graph::{TensorId, ids};
use crate::plan::memory::Base;
use crate::plan::routing::{Route, Routing};
use crate::plan::split::SplitId;
use crate::plan::submit::Program;
use std::rc::Rc;

/// A split has a uid for each slot, and one for when its addresses depend on none.
const UIDS_PER_SPLIT: u64 = MAX_RING_DEPTH as u64 + 1;

/// What a [`Prepared`] was made for, besides its variant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Circumstances {
    /// The generations of the slots that it uses.
    pub ring: u64,
    pub streams: u64,
    /// The fingerprint of a graph whose steps were read from its tensors.
    pub edited: Option<u64>,
}

/// A source of a node, and what is put there for a while.
#[derive(Clone, Copy)]
struct Swap {
    node: Tensor,
    slot: u8,
    source: Tensor,
    replacement: Tensor,
}

/// Makes the swaps until the result is dropped.
fn swapped(swaps: &[Swap]) -> impl Drop {
    let put = |swap: &Swap, source| swap.node.edit(|raw| raw.src[usize::from(swap.slot)] = Some(source));
    swaps.iter().for_each(|swap| put(swap, swap.replacement));
    scopeguard::guard(swaps, move |swaps| swaps.iter().for_each(|swap| put(swap, swap.source)))
}

#[derive(Default)]
struct SlotReader {
    aliases: Vec<Swap>,
    /// For each slot after the first, a no-op to put in front of the split's nodes.
    markers: Vec<Tensor>,
}

pub struct Prepared {
    pub variant: Rc<Variant>,
    pub circumstances: Circumstances,
    pub program: Rc<Program>,
    /// By tensor and stand-in.
    pub tensors: Vec<Tensor>,
    /// Names bytes in the slot for a backend that uploads only from tensors.
    pub in_slot: Tensor,
    first_uid: u64,
    /// The queues that stock would synchronize, for the copies to and from them.
    pub synchronized_by_stock: BackendSet,
    /// The fingerprint of the tensors that its uploads go by, if the others may be searched for edits after the launch.
    uploads: Option<u64>,
    /// Each with its offset in the slot.
    aliases: Vec<(Tensor, u64)>,
    /// By split; empty if no split reads a slot.
    slot_readers: Vec<SlotReader>,
    streamed: Vec<Swap>,
}

impl Prepared {
    /// `ring` has the slots, and `chunk_of` finds the chunks of upload queues.
    pub fn new(
        planner: &Planner,
        backends: &Backends,
        allocated: &Allocated,
        (variant, circumstances, program): (Rc<Variant>, Circumstances, Rc<Program>),
        ring: &[Chunk],
        chunk_of: impl Fn(Base) -> Chunk,
    ) -> Self {
        let (graph, plain, routing) =
            (&allocated.arranged.routed.graph, &allocated.arranged.routed.routing, &variant.plan.routing);
        let originals = &planner.numbering.tensors;
        // The stand-ins and a split's spare entry come first in the pool.
        let mut next = plain.stand_ins.len();
        let mut blank = || {
            next += 1;
            planner.rewriter.lock().pool.blank(next)
        };
        let in_slot = blank();
        let mut like = |original: Tensor| {
            let tensor = blank();
            tensor.copy_layout(original);
            original.with_name(|name| tensor.set_name(&[name]));
            tensor
        };

        let (mut tensors, mut aliases, mut moved) = (originals.clone(), Vec::new(), false);
        for id in ids(graph.tensors.len()..routing.homes.len()) {
            let address = variant.plan.addresses[id];
            if address.base == Base::Slot {
                tensors.push(like(originals[routing.original(graph, id)]));
                aliases.push((tensors[id], address.offset));
            } else if routing.homes[id] != plain.homes[id] {
                tensors[id] = like(originals[id]);
                move_into(tensors[id], chunk_of(address.base), address.offset);
                moved = true;
            }
        }

        let (mut slot_readers, mut streamed) = (Vec::new(), Vec::new());
        for split in routing.split_ids().take_while(|_| moved || !aliases.is_empty()) {
            let mut reader = SlotReader::default();
            for node in routing.splits[split].ids(graph) {
                for edge in graph.edges(node) {
                    let (was, is): (TensorId, TensorId) = (plain.operands[edge], routing.operands[edge]);
                    if originals[was] != tensors[is] {
                        let (node, slot) = (tensors[routing.traffic[split].runs(node)], graph.sources[edge].slot);
                        let swap = Swap { node, slot, source: originals[was], replacement: tensors[is] };
                        if was == is { &mut streamed } else { &mut reader.aliases }.push(swap);
                    }
                }
            }
            let later_slots = ring.iter().skip(1).filter(|_| !reader.aliases.is_empty());
            reader.markers = later_slots.map(|&slot| marker(blank(), slot)).collect();
            slot_readers.push(reader);
        }
        let devices = &backends.devices;
        let launch = plain.only_launch(devices).filter(|&queue| backends.members[queue].family.ignores_uids);
        Self {
            uploads: launch.filter(|_| circumstances.edited.is_none()).map(|_| uploads_of(routing, &tensors)),
            first_uid: ggml::fresh_uids(routing.splits.len() as u64 * UIDS_PER_SPLIT),
            synchronized_by_stock: synchronized_by_stock(devices, plain),
            variant,
            circumstances,
            program,
            tensors,
            in_slot,
            aliases,
            slot_readers,
            streamed,
        }
    }

    /// Whether a search for edits may wait, as far as the plan and its uploads go.
    pub fn uploads_stand(&self) -> bool {
        self.uploads.is_some_and(|planned| planned == uploads_of(&self.variant.plan.routing, &self.tensors))
    }

    /// Names the tensors at the addresses that they have with `slot`, for a backend that holds on to them.
    pub fn addresses_in(&self, allocated: &Allocated, slot: usize) -> u64 {
        self.first_uid + if self.aliases.is_empty() && allocated.adoption.get().is_none() { 0 } else { slot as u64 }
    }

    /// Points the aliases into `slot`, and the readers of streamed weights at the upload queues until the result is
    /// dropped.
    pub fn begin(&self, slot: Option<Chunk>) -> impl Drop {
        slot.into_iter().for_each(|slot| self.aliases.iter().for_each(|&(alias, at)| move_into(alias, slot, at)));
        swapped(&self.streamed)
    }

    /// Calls `run` with the graph that the backend computes for `split` in `slot`.
    ///
    /// CUDA keeps a captured graph under the address of its first node, and replays it unchecked while the uid stays
    /// the same. So a split whose addresses differ by slot gets a first node and a uid of its own for each.
    pub fn with_graph<T>(
        &self,
        allocated: &Allocated,
        split: SplitId,
        slot: usize,
        on_queue: bool,
        run: impl FnOnce(Graph) -> T,
    ) -> T {
        let reader = self.slot_readers.get(split.index()).filter(|reader| !reader.aliases.is_empty());
        let moves = reader.is_some() || (!on_queue && allocated.adoption.get().is_some());
        let uid = self.first_uid + u64::from(split.0) * UIDS_PER_SPLIT + if moves { slot as u64 + 1 } else { 0 };
        let nodes = match reader.and_then(|reader| reader.markers.get(slot.checked_sub(1)?)) {
            Some(&marker) => {
                allocated.cut.entries(split)[0].set(marker);
                allocated.cut.entries(split)
            }
            None => allocated.cut.nodes(split),
        };
        self.with_aliases(split, || allocated.cut.header.with_slice(nodes, uid, run))
    }

    /// Calls `run` with the split's nodes reading the slot.
    pub fn with_aliases<T>(&self, split: SplitId, run: impl FnOnce() -> T) -> T {
        let _aliases = swapped(self.slot_readers.get(split.index()).map_or(&[], |reader| &reader.aliases));
        run()
    }
}

fn uploads_of(routing: &Routing, tensors: &[Tensor]) -> u64 {
    let ends = routing.copies.iter().flat_map(|copy| [copy.from, copy.to]);
    fingerprint(ends.chain(routing.stages.iter().map(|stage| stage.root)).map(|id| tensors[id.index()]))
}

fn synchronized_by_stock(devices: &Devices, routing: &Routing) -> BackendSet {
    let ends = |route| match route {
        Route::Upload(queue) | Route::Download(queue) | Route::Peer { to: queue, .. } => Some(queue),
        Route::Blocking => None,
    };
    let copied_to = |split: SplitId| {
        let copies = routing.copies[routing.traffic[split].inbound.clone()].iter().filter(|copy| copy.needed);
        copies.flat_map(move |copy| [devices.queue(routing.splits[split].backend), ends(copy.route)]).flatten()
    };
    routing.split_ids().filter(|_| !devices.pipelined).flat_map(copied_to).collect()
}

/// Turns a blank tensor into an empty one that computes nothing.
fn marker(tensor: Tensor, slot: Chunk) -> Tensor {
    tensor.edit(|raw| (raw.ne, raw.nb) = ([0, 1, 1, 1], [size_of::<f32>(), 0, 0, 0]));
    tensor.point_at(Some(slot.buffer), slot.base);
    tensor.set_name(&[b"ferry_slot"]);
    tensor
}
