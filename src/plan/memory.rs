//! Where the bytes of every tensor and stand-in are.

use super::devices::ArenaId;
use super::graph::{Graph, Storage, TensorId, ids};
use super::lifetimes::Lifetimes;
use super::reserve::Packing;
use super::routing::{MAX_UNFLAGGED_STAGE, Role, Routing, Stage, StageId};
use std::rc::Rc;

/// Memory whose address a plan does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Base {
    Chunk(ArenaId, u8),
    /// The ring's slot of the submission at hand.
    Slot,
    /// A root that the caller allocated.
    Given(TensorId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub base: Base,
    pub offset: u64,
}

#[derive(Clone)]
pub struct MemoryMap {
    /// By arena.
    pub packings: Vec<Rc<Packing>>,
    /// By tensor and stand-in.
    pub addresses: Vec<Address>,
    /// By stage: where its root starts in a slot.
    pub stage_offsets: Vec<u64>,
    pub slot_bytes: u64,
    /// What needs an address, each after its sources and its root where the graph allows.
    pub to_bind: Vec<TensorId>,
    pub lifetimes: Rc<Lifetimes>,
}

impl MemoryMap {
    pub fn new(
        graph: &Graph,
        routing: &Routing,
        lifetimes: Rc<Lifetimes>,
        packings: Vec<Rc<Packing>>,
        slot_alignment: u64,
    ) -> Self {
        let (stage_offsets, slot_bytes) = slot_layout(graph, routing, slot_alignment);
        let to_bind = binding_order(graph, routing);
        let mut map = Self { to_bind, packings, addresses: Vec::new(), stage_offsets, slot_bytes, lifetimes };
        map.addresses = ids(0..routing.homes.len()).map(|id| map.locate(graph, routing, id)).collect();
        map
    }

    fn locate(&self, graph: &Graph, routing: &Routing, id: TensorId) -> Address {
        if let Some((of, Role::Window(stage))) =
            routing.stand_in(graph, id).map(|stand_in| (stand_in.of, stand_in.role))
        {
            return self.staged(graph, stage, of);
        }
        let (holder, offset) = routing.holder(graph, id).expect("only a window has no holder");
        match self.lifetimes.item_of[holder] {
            Some((arena, item)) => {
                let spot = self.packings[arena].layout.spots[item];
                Address { base: Base::Chunk(arena, spot.chunk), offset: spot.offset.saturating_add(offset) }
            }
            None => Address { base: Base::Given(holder), offset },
        }
    }

    /// Where `tensor` is in the slot, once `stage` has put its root there.
    pub fn staged(&self, graph: &Graph, stage: StageId, tensor: TensorId) -> Address {
        Address { base: Base::Slot, offset: self.stage_offsets[stage] + graph.tensors[tensor].offset }
    }

    /// The bytes that a kernel may touch for `id`: its own and, if it has an item, the backend's padding.
    #[inline]
    pub fn footprint(&self, graph: &Graph, routing: &Routing, id: TensorId) -> u64 {
        match self.lifetimes.item_of[id] {
            Some((arena, item)) => self.lifetimes.items[arena][item].size,
            None => graph.shape(routing.original(graph, id)).bytes,
        }
    }
}

/// Backends attach state to a tensor when it gets its address, and some derive that state from the sources'.
fn binding_order(graph: &Graph, routing: &Routing) -> Vec<TensorId> {
    let unbound = |&id: &TensorId| graph.tensors[id].storage == Storage::Unallocated;
    let (mut order, views): (Vec<_>, Vec<_>) =
        graph.ids().filter(|&id| !graph.is_node(id)).filter(unbound).partition(|&id| graph.root(id) == id);
    let (views_of_nodes, other_views): (Vec<_>, Vec<_>) =
        views.into_iter().partition(|&id| graph.is_node(graph.root(id)));
    order.extend(other_views);
    for (split, traffic) in routing.splits.iter().zip(&routing.traffic) {
        order.extend(traffic.stand_ins.clone().map(|index| TensorId::new(graph.tensors.len() + index)));
        order.extend(split.ids(graph).filter(unbound));
    }
    order.extend(views_of_nodes);
    order
}

/// Where each stage starts in a slot, and the bytes of the slot. What is staged may be in use until the submission
/// ends, so nothing in a slot shares bytes.
pub fn slot_layout(graph: &Graph, routing: &Routing, alignment: u64) -> (Vec<u64>, u64) {
    let mut bytes = 0u64;
    let claim = |stage: &Stage| {
        let padded = graph.shape(stage.root).bytes.max(1).checked_next_multiple_of(alignment);
        let end = bytes.saturating_add(padded.unwrap_or(u64::MAX));
        std::mem::replace(&mut bytes, end)
    };
    let offsets = routing.stages.iter().map(claim).collect();
    (offsets, bytes.saturating_add(routing.oversized.len() as u64 * MAX_UNFLAGGED_STAGE))
}
