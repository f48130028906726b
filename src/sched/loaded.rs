//! An allocated graph: its plan at real addresses, ready to be submitted any number of times.

use super::backends::Backends;
use super::located::Located;
use super::planner::{Cut, Planner, Routed};
use crate::alloc::Error;
use crate::alloc::workspace::Chunk;
use crate::config::MAX_RING_DEPTH;
use crate::host::{self, Graph, Tensor};
use crate::plan::Plan;
use crate::plan::graph::ids;
use crate::plan::memory::Base;
use crate::plan::split::SplitId;
use crate::transfer::parallel;
use std::cell::Cell;
use std::rc::Rc;

/// A split has a uid for each slot, and one for when its addresses depend on none.
const UIDS_PER_SPLIT: u64 = MAX_RING_DEPTH as u64 + 1;

/// A tensor whose address follows the slot, and its offset there.
type InSlot = (Tensor, u64);

pub struct Loaded {
    pub cut: Cut,
    pub located: Rc<Located>,
    /// Names bytes in the slot for a backend that uploads only from tensors.
    pub courier: Tensor,
    /// The slot that the caller writes its inputs into, if it asked for one.
    pub adopted: Cell<Option<usize>>,
    first_uid: u64,
    windows: Vec<InSlot>,
    /// The inputs that can be adopted, and their views.
    adoptees: Vec<InSlot>,
    /// By split: for each slot after the first, a no-op to put in front of its nodes.
    markers: Vec<Vec<Tensor>>,
}

impl Loaded {
    /// Gives the graph's tensors their addresses. The buffers must hold the plan.
    pub fn new(planner: &mut Planner, backends: &Backends, cut: Cut, plan: Rc<Plan>) -> Result<Self, Error> {
        let Planner { numbering, workspace, ring, rewriter, .. } = planner;
        let Routed { graph, routing, .. } = &*cut.routed;
        let (tensors, memory) = (&numbering.tensors, &plan.memory);
        workspace.bind(memory, tensors, ring.slots.first().copied())?;

        let located = Located::of(&cut.routed, &plan, tensors, workspace, &backends.devices);
        let spans = located.program.n_spans() + routing.stages.len() * ring.slots.len();
        backends.queues().for_each(|queue| queue.ledger().make_room(spans));
        routing.stages.iter().for_each(|stage| parallel::prepare(graph.shape(stage.root).bytes as usize));

        let stand_ins = ids(graph.tensors.len()..routing.homes.len());
        let windows = stand_ins
            .filter(|&id| memory.addresses[id].base == Base::Slot)
            .map(|id| (tensors[id], memory.addresses[id].offset));
        let mut extras = (routing.stand_ins.len() + 1..).map(|index| rewriter.lock().pool.blank(index));
        let courier = extras.next().expect("the range has no end");
        let markers = routing.traffic.iter().map(|traffic| {
            let slots = ring.slots.iter().skip(1).filter(|_| traffic.reads_slot);
            slots.zip(&mut extras).map(|(slot, tensor)| marker(tensor, *slot)).collect()
        });
        Ok(Self {
            markers: markers.collect(),
            windows: windows.collect(),
            adoptees: located.adoptable.iter().map(|&(id, offset)| (tensors[id], offset)).collect(),
            first_uid: host::fresh_uids(routing.splits.len() as u64 * UIDS_PER_SPLIT),
            adopted: Cell::new(None),
            courier,
            located,
            cut,
        })
    }

    pub fn can_adopt(&self) -> bool {
        !self.adoptees.is_empty()
    }

    /// Moves the caller's inputs into a slot.
    pub fn adopt(&self, index: usize, slot: Chunk) {
        move_into(&self.adoptees, slot);
        self.adopted.set(Some(index));
    }

    pub fn open_windows(&self, slot: Chunk) {
        move_into(&self.windows, slot);
    }

    /// Calls `run` with the split's nodes, as callbacks see them.
    pub fn with_nodes<T>(&self, split: SplitId, run: impl FnOnce(Graph) -> T) -> T {
        self.cut.header.with_slice(self.cut.nodes(split), 0, run)
    }

    /// Calls `run` with the graph that the backend computes for `split` in `slot`.
    ///
    /// CUDA keeps a captured graph under the address of its first node, and replays it unchecked while the uid stays
    /// the same. So a split whose addresses differ by slot gets a first node and a uid of its own for each.
    pub fn with_graph<T>(&self, split: SplitId, slot: usize, on_queue: bool, run: impl FnOnce(Graph) -> T) -> T {
        let moves = self.cut.routed.routing.traffic[split].reads_slot || (!on_queue && self.adopted.get().is_some());
        let uid = self.first_uid + u64::from(split.0) * UIDS_PER_SPLIT + if moves { slot as u64 + 1 } else { 0 };
        let nodes = match slot.checked_sub(1).and_then(|later| self.markers[split].get(later)) {
            Some(&marker) => {
                self.cut.entries(split)[0].set(marker);
                self.cut.entries(split)
            }
            None => self.cut.nodes(split),
        };
        self.cut.header.with_slice(nodes, uid, run)
    }
}

fn move_into(tensors: &[InSlot], slot: Chunk) {
    for &(tensor, offset) in tensors.iter().filter(|(tensor, _)| tensor.buffer() != Some(slot.buffer)) {
        tensor.point_at(Some(slot.buffer), slot.at(offset));
        // The same tensor was accepted by a buffer of this type when the graph was allocated.
        slot.buffer.init_tensor(tensor);
    }
}

/// Turns a blank tensor into an empty one that computes nothing.
fn marker(tensor: Tensor, slot: Chunk) -> Tensor {
    tensor.edit(|raw| (raw.ne, raw.nb) = ([0, 1, 1, 1], [size_of::<f32>(), 0, 0, 0]));
    tensor.point_at(Some(slot.buffer), slot.base);
    tensor.set_name(&[b"ferry_slot"]);
    tensor
}
