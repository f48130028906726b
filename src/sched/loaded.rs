//! An allocated graph: its plan at real addresses, ready to be submitted any number of times.

use super::backends::Backends;
use super::planner::{Cut, Planner, Routed};
use crate::alloc::Error;
use crate::alloc::workspace::Chunk;
use crate::config::MAX_RING_DEPTH;
use crate::host::{self, Graph, Tensor};
use crate::plan::Plan;
use crate::plan::devices::ArenaId;
use crate::plan::graph::{TensorId, ids};
use crate::plan::memory::Base;
use crate::plan::ranges::{Space, Span};
use crate::plan::routing::StageId;
use crate::plan::split::SplitId;
use crate::plan::steps::Region;
use crate::plan::submit::Program;
use crate::transfer::{flight, parallel};
use std::cell::Cell;
use std::rc::Rc;

/// A split has a uid for each slot, and one for when its addresses depend on none.
const UIDS_PER_SPLIT: u64 = MAX_RING_DEPTH as u64 + 1;

/// A tensor whose address follows the slot, and its offset there.
type InSlot = (Tensor, u64);

pub struct Loaded {
    pub cut: Cut,
    pub plan: Rc<Plan>,
    pub program: Program,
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

        let locate = |region: Region| {
            let at = |buffer, base: *mut u8| {
                flight::span_at(buffer, base.wrapping_add(region.start as usize), region.end - region.start)
            };
            match region.base {
                Base::Chunk(arena, chunk) => {
                    let chunk = workspace.chunks(arena)[usize::from(chunk)];
                    at(Some(chunk.buffer), chunk.base)
                }
                Base::Slot => Span { base: Space::SLOT, start: region.start, end: region.end },
                Base::Given(root) => at(tensors[root].buffer(), tensors[root].data()),
            }
        };
        let arenas =
            (0..backends.arena_types.len()).map(ArenaId::new).filter(|&arena| backends.devices.arenas[arena].exposed);
        let exposed = arenas
            .flat_map(|arena| workspace.chunks(arena))
            .map(|chunk| flight::span_at(None, chunk.base, chunk.size()));
        let exposed = exposed.chain(routing.volatile.iter().map(|&id| flight::span_of(tensors[id])));
        let program = Program::new(plan.steps.map(locate), exposed.collect(), routing);
        backends
            .queues()
            .for_each(|queue| queue.ledger().make_room(program.n_spans() + routing.stages.len() * ring.slots.len()));
        routing.stages.iter().for_each(|stage| parallel::prepare(graph.shape(stage.root).bytes as usize));

        let stand_ins = ids(graph.tensors.len()..routing.homes.len());
        let windows = stand_ins
            .filter(|&id| memory.addresses[id].base == Base::Slot)
            .map(|id| (tensors[id], memory.addresses[id].offset));
        let mut extras = (routing.stand_ins.len() + 1..).map(|index| rewriter.pool.blank(index));
        let courier = extras.next().expect("the range has no end");
        let markers = routing.traffic.iter().map(|traffic| {
            let slots = ring.slots.iter().skip(1).filter(|_| traffic.reads_slot);
            slots.zip(&mut extras).map(|(slot, tensor)| marker(tensor, *slot)).collect()
        });
        Ok(Self {
            markers: markers.collect(),
            windows: windows.collect(),
            adoptees: adoptees(&cut.routed, &plan, tensors),
            first_uid: host::fresh_uids(routing.splits.len() as u64 * UIDS_PER_SPLIT),
            adopted: Cell::new(None),
            courier,
            program,
            plan,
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

fn adoptees(routed: &Routed, plan: &Plan, tensors: &[Tensor]) -> Vec<InSlot> {
    let Routed { graph, routing, .. } = routed;
    let mut stages: Vec<(TensorId, StageId)> = routing
        .stages
        .iter()
        .enumerate()
        .filter(|(_, stage)| stage.adoptable)
        .map(|(index, stage)| (stage.root, StageId::new(index)))
        .collect();
    stages.sort_unstable();
    let last_root = stages.last().map(|&(root, _)| root);
    let candidates = graph.ids().take_while(|_| last_root.is_some()).filter(|&id| Some(graph.root(id)) <= last_root);
    let stage_of =
        |id| stages.binary_search_by_key(&graph.root(id), |&(root, _)| root).ok().map(|found| stages[found].1);
    candidates
        .filter_map(|id| Some((tensors[id.index()], plan.memory.staged(graph, stage_of(id)?, id).offset)))
        .collect()
}
