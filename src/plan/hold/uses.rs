//! Whether a graph may be held, and which splits use each of its items.

use crate::plan::devices::{ArenaId, Devices};
use crate::plan::graph::{Graph, Storage, TensorId, ids};
use crate::plan::lifetimes::{Content, FOREVER, Item, ItemId};
use crate::plan::memory::MemoryMap;
use crate::plan::routing::Routing;
use std::ops::Range;

/// A graph of which the caller cannot tell that it runs late, by other means than ggml's calls.
pub struct Holdable<'a> {
    pub(super) graph: &'a Graph,
    pub(super) devices: &'a Devices,
    pub(super) routing: &'a Routing,
    pub(super) memory: &'a MemoryMap,
    /// By tensor and stand-in; `None` for all but the items that a step touches.
    uses: Vec<Option<Uses>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Intermediate,
    /// The caller fills it, in an exposed arena.
    Input,
    /// The graph fills it, in an exposed arena.
    Exposed,
    /// The caller may read it afterwards.
    Result,
    /// The copy of a host weight, which is uploaded once.
    Weight,
}

/// What the graph does with the bytes of one root or stand-in.
#[derive(Clone, Copy, Default)]
pub(super) struct Uses {
    /// Splits.
    pub first: usize,
    pub last: usize,
    is_read_first: bool,
    pub writes: u32,
    pub kind: Kind,
    /// It overlaps another item, and a backend may leave out a fusion for that.
    pub is_tangled: bool,
}

impl<'a> Holdable<'a> {
    pub fn new(graph: &'a Graph, devices: &'a Devices, routing: &'a Routing, memory: &'a MemoryMap) -> Option<Self> {
        // Without a queue, steps declare no bytes.
        devices.queues().iter().next()?;
        let (mut all, tangled) = (uses(graph, routing), tangled(devices, memory));
        for copy in routing.copies.iter().filter(|copy| copy.needed && copy.host_weight) {
            all[copy.to].iter_mut().filter(|uses| uses.writes == 1).for_each(|uses| uses.kind = Kind::Weight);
        }
        for (id, entry) in ids(0..all.len()).zip(&mut all) {
            let Some(uses) = entry else { continue };
            let Some((arena, at)) = memory.lifetimes.item_of[id] else {
                is_left_alone(graph, id, uses).then(|| entry.take())?;
                continue;
            };
            let (item, is_graphs) = (&memory.lifetimes.items[arena][at], id.index() < graph.tensors.len());
            let (is_exposed, survives) = (devices.arenas[arena].exposed, item.death == FOREVER && is_graphs);
            uses.is_tangled = tangled[arena][at];
            if uses.is_read_first || item.content == Content::Given {
                uses.kind = (is_exposed && uses.writes == 0 && is_graphs).then_some(Kind::Input)?;
            } else if is_exposed {
                // By the time that it is computed, its place may have the next graph's inputs.
                uses.kind = (!survives).then_some(Kind::Exposed)?;
            } else if survives {
                (uses.kind, uses.last) = (Kind::Result, routing.splits.len() - 1);
            }
        }
        Some(Self { graph, devices, routing, memory, uses: all })
    }

    pub(super) fn items(&self) -> impl Iterator<Item = (TensorId, Uses)> {
        ids(0..self.uses.len()).filter_map(|id| Some((id, self.uses[id]?)))
    }

    /// For one of [`Self::items`].
    pub(super) fn item(&self, id: TensorId) -> (ArenaId, ItemId, &Item) {
        let (arena, at) = self.memory.lifetimes.item_of[id].expect("it is an item");
        (arena, at, &self.memory.lifetimes.items[arena][at])
    }
}

/// Of its host memory, the caller is trusted to leave only weights and caches alone.
fn is_left_alone(graph: &Graph, id: TensorId, uses: &Uses) -> bool {
    match graph.storage(id) {
        Storage::Buffer { memory, weights, borrowed, .. } => {
            !memory.host || ((weights || uses.writes > 0) && !graph.shape(id).input && !borrowed)
        }
        Storage::Bare | Storage::Unallocated => false,
    }
}

/// By arena and item.
fn tangled(devices: &Devices, memory: &MemoryMap) -> Vec<Vec<bool>> {
    let of_arena = |arena: usize| {
        let (items, layout) = (&memory.lifetimes.items[arena], &memory.arrangement.packings[arena].layout);
        let mut tangled = vec![false; items.len()];
        let pairs = memory.lifetimes.fused[arena].iter().filter(|_| !devices.arenas[arena].memory.host);
        for pair in pairs.filter(|pair| pair.is_computed && pair.overlap(items, layout).is_some()) {
            (tangled[pair.source], tangled[pair.result]) = (true, true);
        }
        tangled
    };
    (0..devices.arenas.len()).map(of_arena).collect()
}

/// By tensor and stand-in; `None` for views, and for bytes that no step touches.
fn uses(graph: &Graph, routing: &Routing) -> Vec<Option<Uses>> {
    let mut all = vec![None; routing.homes.len()];
    for (at, (split, traffic)) in routing.splits.iter().zip(&routing.traffic).enumerate() {
        let ends = |copies: Range<usize>| {
            routing.copies[copies]
                .iter()
                .filter(|copy| copy.needed)
                .flat_map(|copy| [(copy.from, false), (copy.to, true)])
        };
        let runs = |&node: &TensorId| graph.shape(node).op.runs() && graph.shape(node).computed;
        let kernels = split.ids(graph).filter(runs).flat_map(|node| {
            // A cast names itself as its destination.
            let edges = graph.edges(node).filter(move |&edge| graph.sources[edge].tensor != node);
            let operands = edges.map(move |edge| (routing.operands[edge], graph.writes_source(node, edge)));
            operands.chain([(traffic.runs(node), true)])
        });
        for (id, writes) in ends(traffic.inbound.clone()).chain(kernels).chain(ends(traffic.outbound.clone())) {
            let holder = routing.holder(graph, id).0;
            // A write through a view leaves the other bytes as they were.
            let first = Uses { first: at, is_read_first: !writes || holder != id, ..Uses::default() };
            let uses: &mut Uses = all[holder].get_or_insert(first);
            (uses.last, uses.writes) = (at, uses.writes + u32::from(writes));
        }
    }
    all
}
