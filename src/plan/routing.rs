//! The result of routing a graph: each node's operands, and the stand-ins and copies that supply them.
//!
//! A routing needs no memory that stock ggml would not. Stages, aliases and uploads on an upload queue are only ever
//! added to a clone of it, by [`super::stage`] and [`super::stream`].

use super::devices::{ArenaId, BackendId, Devices, QueueId};
use super::graph::{Graph, TensorId};
use super::place::{Placement, Reason};
use super::split::{Split, SplitId};
use std::ops::Range;

id!(StageId, u32);
id!(CopyId, u32);

/// A tensor that Ferry makes, with the layout of `of`, for `backend` to use in its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StandIn {
    pub of: TensorId,
    pub backend: BackendId,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Has bytes of its own, in the backend's arena.
    Copy,
    /// Points into the current slot.
    Alias(StageId),
    /// Runs instead of a node whose result is out of the backend's reach, and writes into this copy.
    Twin(TensorId),
}

/// The host copies some bytes of a root into the current slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stage {
    pub root: TensorId,
    /// Where the bytes start in the root, and in the slot.
    pub from: u64,
    pub to: u64,
    pub bytes: u64,
    /// All of an input that the plan allocates, that nothing writes and that devices read only in the slot. The caller
    /// could as well write it there.
    pub adoptable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// A node, with the position of its operand in [`Routing::operands`].
    Node(TensorId, usize),
    Copy(CopyId),
}

/// A read of host memory by a queue, or by a backend that could not follow its source into a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostRead {
    pub source: TensorId,
    /// The last split before it that wrote the source's root.
    pub version: Option<SplitId>,
    pub split: SplitId,
    pub reader: Reader,
    /// Whether reading a slot instead would spare the host a wait.
    pub stageable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Upload(QueueId),
    Download(QueueId),
    Peer { from: QueueId, to: QueueId },
    Blocking,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub from: TensorId,
    /// Read `from` in the slot, not where the graph has it.
    pub stage: Option<StageId>,
    pub to: TensorId,
    pub route: Route,
    /// Whether it is made: a node that is computed reads it, or stock would make it all the same.
    pub needed: bool,
    pub host_weight: bool,
    /// The copy callback may do it, perhaps only in the parts that the split's first node reads.
    pub offer: bool,
    /// For a later reader of a weight. It is skipped if an earlier copy to `to` was whole, and is not outdated.
    pub repeat: bool,
    /// Brings an earlier copy up to date, after a write to its source.
    pub refresh: bool,
    /// A download that may be queued ahead of the previous split, so that the CPU works beside that split.
    pub early: bool,
}

impl Transfer {
    /// One that no node needs yet.
    pub fn new(from: TensorId, to: TensorId, route: Route) -> Self {
        let (stage, needed, host_weight, offer, repeat, refresh, early) = Default::default();
        Self { from, stage, to, route, needed, host_weight, offer, repeat, refresh, early }
    }
}

/// What surrounds one split's nodes. The ranges index [`Routing::stages`] and [`Routing::copies`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub stages: Range<usize>,
    pub inbound: Range<usize>,
    pub outbound: Range<usize>,
    /// The inbound copies run in order, each free to land on its own source or on that of an earlier one. Stock places
    /// them so, which only matters where a copy stays within one arena. Ferry follows it in host memory.
    pub moves_in_order: bool,
    /// The stand-ins that are first used here.
    pub stand_ins: Range<usize>,
    /// Each node that has a twin, and that twin.
    pub twins: Vec<(TensorId, TensorId)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routing {
    pub placement: Placement,
    /// By tensor and stand-in: the arena of each that needs bytes.
    pub homes: Vec<Option<ArenaId>>,
    pub splits: Vec<Split>,
    /// By split.
    pub traffic: Vec<Traffic>,
    /// Parallel to [`Graph::sources`]: what the backend is given for each.
    pub operands: Vec<TensorId>,
    pub stand_ins: Vec<StandIn>,
    pub stages: Vec<Stage>,
    pub copies: Vec<Transfer>,
    pub host_reads: Vec<HostRead>,
    /// The inputs that the plan allocates and that nothing writes.
    pub constant_inputs: Vec<TensorId>,
    /// The caller's own host tensors that nothing may still be using when submit returns.
    pub volatile: Vec<TensorId>,
    /// In a pipeline: the inputs that have memory already, each with the arena in which stock keeps spares of it.
    pub spares: Vec<(TensorId, ArenaId)>,
    /// A node uses bytes where they are, of which stock would give it a copy that is stale or that it writes.
    pub omits_a_copy: bool,
    /// The stand-ins that stock lacks, since it has their [moved](super::graph::Storage::is_moved) sources within reach.
    pub unlisted: Vec<TensorId>,
}

impl Routing {
    /// For a graph that one caller computes as it is, with each tensor in a given arena.
    pub fn direct(graph: &Graph, arena_of: impl Fn(TensorId) -> ArenaId) -> Self {
        Self {
            homes: graph.ids().map(|id| graph.needs_bytes(id).then(|| arena_of(id))).collect(),
            splits: vec![Split { backend: BackendId(0), nodes: 0..graph.n_nodes }],
            traffic: vec![Traffic::default()],
            operands: graph.sources.iter().map(|source| source.tensor).collect(),
            ..Self::default()
        }
    }

    #[inline]
    pub fn stand_in(&self, graph: &Graph, id: TensorId) -> Option<StandIn> {
        id.index().checked_sub(graph.tensors.len()).map(|index| self.stand_ins[index])
    }

    /// The graph's tensor that `id` is, or stands in for.
    #[inline]
    pub fn original(&self, graph: &Graph, id: TensorId) -> TensorId {
        self.stand_in(graph, id).map_or(id, |stand_in| stand_in.of)
    }

    /// The tensor that has the bytes of `id`, and where they start in it.
    #[inline]
    pub fn holder(&self, graph: &Graph, id: TensorId) -> (TensorId, u64) {
        match self.stand_in(graph, id).map(|stand_in| stand_in.role) {
            None => (graph.root(id), graph.tensors[id].offset),
            Some(Role::Copy | Role::Alias(_)) => (id, 0),
            Some(Role::Twin(scratch)) => (scratch, 0),
        }
    }

    /// Sets each split's [`Traffic::moves_in_order`], once the homes and the routes are settled.
    pub(super) fn note_moves(&mut self, graph: &Graph, devices: &Devices) {
        for split in self.split_ids() {
            let home = |id| self.homes[self.holder(graph, id).0];
            let inbound = self.copies[self.traffic[split].inbound.clone()].iter();
            let stays = |copy: &&Transfer| copy.route == Route::Blocking && home(copy.from) == home(copy.to);
            let mut arenas = inbound.filter(stays).filter_map(|copy| home(copy.to)).peekable();
            // Only the host's copy is right where it overlaps its source.
            let in_order = arenas.peek().is_some() && arenas.all(|arena| devices.arenas[arena].memory.host);
            self.traffic[split].moves_in_order = in_order;
        }
    }

    /// Whether a node is moved, written back or spared a copy, so that a write through a view is not lost.
    pub fn mends_a_write(&self) -> bool {
        self.omits_a_copy
            || self.placement.iter().any(|placed| placed.reason == Reason::Owner)
            || self.traffic.iter().any(|traffic| !traffic.twins.is_empty())
    }

    /// Whether stock has nodes for a copy in the graph that it allocates.
    pub fn is_listed(&self, copy: &Transfer) -> bool {
        !copy.repeat && !copy.refresh && !self.unlisted.contains(&copy.to)
    }

    /// Whether a copy callback would be called.
    pub fn has_offers(&self) -> bool {
        self.copies.iter().any(|copy| copy.offer && copy.needed)
    }

    /// The one queue that has work, if that is the last split and the uploads of its inputs. No step then waits for a
    /// kernel, and no kernel reads host memory by plan.
    pub fn only_launch(&self, devices: &Devices) -> Option<QueueId> {
        let ((last, earlier), traffic) = (self.splits.split_last()?, self.traffic.last()?);
        let queue = devices.queue(last.backend)?;
        let is_only = earlier.iter().all(|split| devices.queue(split.backend).is_none())
            && traffic.inbound == (0..self.copies.len())
            && self.copies.iter().all(|copy| copy.route == Route::Upload(queue) && !copy.host_weight)
            && self.host_reads.iter().all(|read| matches!(read.reader, Reader::Copy(_)));
        is_only.then_some(queue)
    }

    pub fn split_ids(&self) -> impl Iterator<Item = SplitId> + use<> {
        (0..self.splits.len()).map(SplitId::new)
    }
}

impl Traffic {
    /// What the backend runs for `node`.
    #[inline]
    pub fn runs(&self, node: TensorId) -> TensorId {
        self.twins.iter().find(|&&(original, _)| original == node).map_or(node, |&(_, twin)| twin)
    }
}
