//! All that stock looks at before it gives a graph the layout of an earlier one.
//!
//! Stock lists the nodes in the order in which they run, with two more for each copy, and more for what a backend
//! wants kept. It remembers the size of each one's result and of each of its sources, by position alone. So swapping
//! two sources can make it plan anew although every tensor would fit.

use super::devices::{BackendId, Devices};
use super::graph::{Graph, TensorId};
use super::routing::Routing;

/// The length of a node's `src`.
pub const MAX_SRC: usize = 10;
/// Above every index of a node's `src`.
const RESULT: u8 = u8::MAX;

/// What stock remembers a tensor's address under.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place(u32);

impl Place {
    /// For a tensor that is placed before any node runs. Stock lists the leafs first, and in the graph's order.
    pub fn given(id: TensorId) -> Self {
        Self(!id.0)
    }
}

#[derive(Clone, Copy, Debug)]
struct Demand {
    /// The node's position and the slot in it.
    place: (u32, u8),
    bytes: u64,
}

/// The results and sources that need bytes of their own: no views, and nothing that the caller allocated.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// In order of place.
    demands: Vec<Demand>,
    nodes: u32,
}

impl Outline {
    pub fn with_capacity(demands: usize) -> Self {
        Self { demands: Vec::with_capacity(demands), nodes: 0 }
    }

    /// That of the node at hand.
    #[inline]
    pub fn place(&self) -> Place {
        Place(self.nodes)
    }

    /// Notes a source of the node at hand. Slots must ascend.
    #[inline]
    pub fn source(&mut self, slot: u8, bytes: Option<u64>) {
        if let Some(bytes) = bytes {
            self.demands.push(Demand { place: (self.nodes, slot), bytes });
        }
    }

    /// Notes the result of the node at hand, and goes on to the next node.
    #[inline]
    pub fn result(&mut self, bytes: Option<u64>) {
        self.source(RESULT, bytes);
        self.nodes += 1;
    }

    /// Notes the view that keeps a copy's source alive. The copy's destination is the next result.
    pub fn copy_from(&mut self, bytes: Option<u64>) {
        self.source(0, bytes);
        self.result(None);
    }

    /// Whether `other` has as many nodes, and each of its demands finds as many bytes in the same place here.
    pub fn has_room_for(&self, other: &Self) -> bool {
        let mut ours = self.demands.iter();
        self.nodes == other.nodes
            && other.demands.iter().all(|theirs| {
                let counterpart = ours.find(|ours| ours.place >= theirs.place);
                counterpart.is_some_and(|ours| ours.place == theirs.place && ours.bytes >= theirs.bytes)
            })
    }
}

/// The kind of memory of each one's backend, for the leafs and the nodes that stock's scheduler lists. It plans anew
/// when one differs from that of the graph that it split before.
#[derive(Clone, Default)]
pub struct Kinds {
    leafs: Vec<u16>,
    nodes: Vec<u16>,
}

impl Kinds {
    pub fn new(graph: &Graph, devices: &Devices, routing: &Routing) -> Self {
        let of = |id: TensorId| devices.memory(routing.placement[id].backend).kind;
        let mut nodes = Vec::with_capacity(graph.n_nodes + 2 * routing.copies.len());
        for (split, traffic) in routing.splits.iter().zip(&routing.traffic) {
            for copy in routing.copies[traffic.inbound.clone()].iter().filter(|copy| routing.is_listed(copy)) {
                nodes.extend([of(copy.from), devices.memory(split.backend).kind]);
            }
            nodes.extend(split.ids(graph).map(of));
        }
        Self { leafs: graph.ids().take(graph.n_leafs).map(of).collect(), nodes }
    }

    /// What `earlier` lacks counts as being on the first backend.
    pub fn differ_from(&self, earlier: &Self, devices: &Devices) -> bool {
        let first = devices.memory(BackendId(0)).kind;
        [(&self.leafs, &earlier.leafs), (&self.nodes, &earlier.nodes)].into_iter().any(|(now, before)| {
            let (common, more) = now.split_at(now.len().min(before.len()));
            !before.starts_with(common) || more.iter().any(|&kind| kind != first)
        })
    }
}
