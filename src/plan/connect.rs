//! Decides how each node gets at its sources: directly, through a copy, or through a slot of the input ring.
//!
//! The caller may rewrite *volatile* host memory as soon as submit returns: its inputs, and everything else in the
//! arena that they live in. A device must not touch that memory later, so the host first *stages* it in a slot. The
//! exception is a split that the host waits for within the same submission, which needs no slot.
//!
//! A copy is good for one *version* of its source: a later write through any view of the same root outdates it.

use super::devices::{BackendId, Devices, Memory, Policy, QueueId};
use super::graph::{Graph, Storage, TensorId};
use super::place::{Placement, memory_of, writes_out_of_reach};
use super::routing::{CopyId, MAX_UNFLAGGED_STAGE, Role, Route, Routing, Stage, StageId, StandIn, Traffic, Transfer};
use super::split::{Split, SplitId};
use crate::config::Choice;
use rustc_hash::FxHashMap;

pub fn connect(graph: &Graph, devices: &Devices, policy: Policy, placement: Placement, splits: Vec<Split>) -> Routing {
    let mut routing = Routing::direct(graph, |id| {
        let backend = &devices.backends[placement[id].backend];
        if graph.shape(id).op.runs() { backend.arena } else { backend.input_arena }
    });
    (routing.placement, routing.splits, routing.traffic) = (placement, splits, Vec::new());
    let mut router = Router {
        survey: Survey::new(graph, devices, &routing),
        placed_memory: graph.ids().map(|id| memory_of(graph, devices, &routing.placement, id)).collect(),
        written_in: vec![None; graph.tensors.len()],
        read_unstaged: vec![false; graph.tensors.len()],
        made: FxHashMap::default(),
        staged: FxHashMap::default(),
        graph,
        devices,
        policy,
        routing,
    };
    router.routing.split_ids().for_each(|split| router.connect_split(split));
    let mut routing = router.routing;
    routing.stages.iter_mut().for_each(|stage| stage.adoptable &= !router.read_unstaged[stage.root]);
    let given_on_host = |id| devices.given_memory(graph.storage(id)).is_some_and(|memory| memory.host);
    routing.volatile.extend(graph.ids().filter(|&id| graph.shape(id).input && given_on_host(id)));
    routing
}

/// What must be known of the whole graph before its first split is connected.
struct Survey {
    /// By backend: the last split on that queue whose result the host needs within the submission.
    awaited: Vec<Option<SplitId>>,
    /// By root.
    written: Vec<bool>,
    written_by_device: Vec<bool>,
}

impl Survey {
    fn new(graph: &Graph, devices: &Devices, routing: &Routing) -> Self {
        let roots = graph.tensors.len();
        let mut survey = Self {
            awaited: vec![None; devices.backends.len()],
            written: vec![false; roots],
            written_by_device: vec![false; roots],
        };
        if devices.backends.len() == 1 {
            return survey;
        }
        let mut writer: Vec<Option<(QueueId, SplitId)>> = vec![None; roots];
        for id in routing.split_ids() {
            let queue = devices.queue(routing.splits[id].backend);
            for node in routing.splits[id].ids(graph) {
                let shape = graph.shape(node);
                if queue.is_none() && shape.op.runs() && shape.computed {
                    for (producer, split) in graph.sources_of(node).filter_map(|source| writer[graph.root(source)]) {
                        survey.awaited[producer] = survey.awaited[producer].max(Some(split));
                    }
                }
                for root in graph.written_by(node).map(|tensor| graph.root(tensor)) {
                    writer[root] = queue.map(|queue| (queue, id));
                    survey.written[root] = true;
                    survey.written_by_device[root] |= queue.is_some();
                }
            }
        }
        survey
    }
}

/// How a backend reads a tensor.
enum Access {
    Direct,
    Window,
    Copy { staged: bool },
}

/// The latest stand-in of a tensor on a backend.
#[derive(Clone, Copy)]
struct Made {
    id: TensorId,
    version: Option<SplitId>,
    copy: Option<CopyId>,
    /// The last node that read it, and that node's split.
    reader: (TensorId, SplitId),
}

struct Router<'a> {
    graph: &'a Graph,
    devices: &'a Devices,
    policy: Policy,
    survey: Survey,
    routing: Routing,
    /// By tensor.
    placed_memory: Vec<Memory>,
    /// By root: the last split so far that wrote it, which serves as its version.
    written_in: Vec<Option<SplitId>>,
    /// By root: whether a queue, or a backend that cannot use a slot, reads it where the graph has it.
    read_unstaged: Vec<bool>,
    made: FxHashMap<(TensorId, BackendId), Made>,
    staged: FxHashMap<(TensorId, Option<SplitId>), StageId>,
}

impl Router<'_> {
    fn connect_split(&mut self, split: SplitId) {
        let graph = self.graph;
        let (stages, copies, stand_ins) =
            (self.routing.stages.len(), self.routing.copies.len(), self.routing.stand_ins.len());
        let mut traffic = Traffic::default();
        let mut write_backs = Vec::new();
        let backend = self.routing.splits[split].backend;
        let follows_into_slot = self.follows_into_slot(backend);
        // The common case, in which there is nothing to decide or to note.
        let reads_as_is = |memory: Memory| memory.accepted_by.has(backend) && (follows_into_slot || !memory.host);
        for node in self.routing.splits[split].ids(graph).filter(|&node| graph.shape(node).op.runs()) {
            let scratch = writes_out_of_reach(graph, self.devices, &self.routing.placement, node).then(|| {
                // The op may write only part of its result, so the copy starts from the present bytes.
                let scratch = self.copy_in(split, node, false).0;
                self.mark_needed(CopyId::new(self.routing.copies.len() - 1), node);
                traffic.twins.push((node, self.add_stand_in(split, node, Role::Twin(scratch))));
                write_backs.push((node, scratch, node));
                scratch
            });
            for edge in graph.edges(node) {
                let source = graph.sources[edge].tensor;
                if scratch.is_none() && reads_as_is(self.placed_memory[source]) {
                    continue;
                }
                let operand = match scratch {
                    // Some kernels write through the source that names the destination, not through the node.
                    Some(scratch) if self.same_bytes(source, node) => scratch,
                    _ => self.operand(split, node, source),
                };
                if graph.writes_source(node, edge) && operand != source {
                    write_backs.push((node, operand, source));
                }
                traffic.reads_slot |= self.routing.holder(graph, operand).is_none();
                self.routing.operands[edge] = operand;
            }
            graph.written_by(node).for_each(|tensor| self.written_in[graph.root(tensor)] = Some(split));
        }
        traffic.stages = stages..self.routing.stages.len();
        traffic.inbound = copies..self.routing.copies.len();
        for (node, from, to) in write_backs {
            let copy = self.add_copy(from, None, to);
            self.mark_needed(copy, node);
        }
        traffic.outbound = traffic.inbound.end..self.routing.copies.len();
        traffic.stand_ins = stand_ins..self.routing.stand_ins.len();
        self.routing.traffic.push(traffic);
    }

    /// Whether the backend can still read an input after the caller has moved it into a slot.
    fn follows_into_slot(&self, backend: BackendId) -> bool {
        self.devices.queue(backend).is_none() && self.devices.ring.accepted_by.has(backend)
    }

    fn same_bytes(&self, a: TensorId, b: TensorId) -> bool {
        let bytes = |id| (self.graph.root(id), self.graph.tensors[id].offset, self.graph.shape(id).signature.geometry);
        bytes(a) == bytes(b)
    }

    /// What `node` is given for `source`.
    fn operand(&mut self, split: SplitId, node: TensorId, source: TensorId) -> TensorId {
        let access = self.access(split, source);
        let backend = self.routing.splits[split].backend;
        if matches!(access, Access::Direct | Access::Copy { staged: false }) && !self.follows_into_slot(backend) {
            self.read_unstaged[self.graph.root(source)] = true;
        }
        if matches!(access, Access::Direct) {
            return source;
        }
        let key = (source, backend);
        let version = self.written_in[self.graph.root(source)];
        let mut made = self.made.get(&key).copied().filter(|made| made.version == version).unwrap_or_else(|| {
            let (id, copy) = match access {
                Access::Copy { staged } => {
                    let (id, copy) = self.copy_in(split, source, staged);
                    (id, Some(copy))
                }
                _ => {
                    let stage = self.stage(source);
                    (self.add_stand_in(split, source, Role::Window(stage)), None)
                }
            };
            Made { id, version, copy, reader: (node, split) }
        });
        // The copy callback uploads what one node needs, so each further reader of a weight needs its own turn.
        if let Some(copy) = made.copy.filter(|&copy| self.routing.copies[copy].host_weight && made.reader.0 != node) {
            if made.reader.1 == split {
                self.routing.copies[copy].offer = false;
            } else {
                made.copy = Some(CopyId::new(self.routing.copies.len()));
                self.routing.copies.push(Transfer {
                    needed: false,
                    offer: true,
                    repeat: true,
                    ..self.routing.copies[copy]
                });
            }
        }
        match (made.copy, self.routing.stand_in(self.graph, made.id).map(|stand_in| stand_in.role)) {
            (Some(copy), _) => self.mark_needed(copy, node),
            (None, Some(Role::Window(stage))) => self.routing.stages[stage].needed |= self.graph.shape(node).computed,
            (None, _) => {}
        }
        self.made.insert(key, Made { reader: (node, split), ..made });
        made.id
    }

    fn mark_needed(&mut self, copy: CopyId, reader: TensorId) {
        if self.graph.shape(reader).computed {
            self.routing.copies[copy].needed = true;
            if let Some(stage) = self.routing.copies[copy].stage {
                self.routing.stages[stage].needed = true;
            }
        }
    }

    #[inline]
    fn access(&self, split: SplitId, tensor: TensorId) -> Access {
        let backend = self.routing.splits[split].backend;
        let memory = self.memory(tensor);
        let accepted = memory.accepted_by.has(backend);
        let Some(queue) = self.devices.queue(backend).filter(|_| memory.host && self.is_volatile(tensor, accepted))
        else {
            return if accepted { Access::Direct } else { Access::Copy { staged: false } };
        };
        let staged = self.policy.slots && self.survey.awaited[queue] < Some(split);
        let source = if staged { self.devices.ring } else { memory };
        // Pinned buffers lack the padding that these kernels read past the end of a quantized tensor.
        let forced = self.devices.backends[backend].can_be_forced_in_place
            && source.kind == self.devices.ring.kind
            && (staged || self.graph.storage(tensor) == Storage::Unallocated)
            && !self.graph.shape(tensor).quantized;
        let in_place = match self.policy.in_place {
            Choice::Auto => source.accepted_by.has(backend),
            Choice::On => source.accepted_by.has(backend) || forced,
            Choice::Off => false,
        };
        match (in_place, staged) {
            (true, true) => Access::Window,
            (true, false) => Access::Direct,
            // A backend that cannot queue an upload makes the host wait for it, slot or no slot.
            (false, _) => Access::Copy { staged: staged && self.devices.memory(backend).native_to.has(backend) },
        }
    }

    /// Whether a host tensor is one to stage. One that a device writes is not: a slot would not carry the write back.
    fn is_volatile(&self, tensor: TensorId, accepted: bool) -> bool {
        let root = self.graph.root(tensor);
        let rewritable = match self.routing.homes[root] {
            Some(arena) => self.devices.arenas[arena].exposed,
            None if self.is_input(tensor) => true,
            None => {
                !accepted
                    && !self.graph.storage(root).is_weights()
                    && self.graph.shape(root).bytes <= MAX_UNFLAGGED_STAGE
            }
        };
        rewritable && !self.survey.written_by_device[root]
    }

    fn is_input(&self, tensor: TensorId) -> bool {
        self.graph.shape(tensor).input || self.graph.shape(self.graph.root(tensor)).input
    }

    #[inline]
    fn memory(&self, id: TensorId) -> Memory {
        match self.routing.stand_in(self.graph, id) {
            Some(stand_in) => self.devices.memory(stand_in.backend),
            None => self.placed_memory[id],
        }
    }

    fn add_stand_in(&mut self, split: SplitId, of: TensorId, role: Role) -> TensorId {
        let backend = self.routing.splits[split].backend;
        self.routing.stand_ins.push(StandIn { of, backend, role });
        self.routing.homes.push((role == Role::Copy).then_some(self.devices.backends[backend].arena));
        TensorId::new(self.routing.homes.len() - 1)
    }

    /// The stage that holds the present version of a tensor's root.
    fn stage(&mut self, tensor: TensorId) -> StageId {
        let root = self.graph.root(tensor);
        *self.staged.entry((root, self.written_in[root])).or_insert_with(|| {
            let adoptable = self.graph.needs_bytes(root) && self.graph.shape(root).input && !self.survey.written[root];
            self.routing.stages.push(Stage { root, needed: false, adoptable });
            StageId::new(self.routing.stages.len() - 1)
        })
    }

    /// A new copy of `source` for a split.
    fn copy_in(&mut self, split: SplitId, source: TensorId, staged: bool) -> (TensorId, CopyId) {
        let (root, to) = (self.graph.root(source), self.add_stand_in(split, source, Role::Copy));
        let stage = staged.then(|| self.stage(source));
        let copy = self.add_copy(source, stage, to);
        let in_arena = self.routing.homes[root].is_some();
        let on_host = self.memory(source).host;
        let host_weight = on_host && self.graph.storage(source).is_weights() && !self.is_input(source);
        if on_host && !in_arena && !staged && !host_weight {
            self.routing.volatile.push(source);
            let queue = self.devices.queue(self.routing.splits[split].backend);
            if queue.is_some_and(|queue| self.policy.slots && self.survey.awaited[queue] < Some(split))
                && self.graph.shape(root).bytes > MAX_UNFLAGGED_STAGE
                && !self.is_input(source)
                && !self.survey.written_by_device[root]
            {
                self.routing.oversized.insert(root);
            }
        }
        // The caller's own tensors are not fetched early: the previous split's copy callback may still write them.
        let early = split.0.checked_sub(1).map(SplitId).is_some_and(|previous| {
            let queue = self.devices.queue(self.routing.splits[previous].backend);
            let same_queue = queue.filter(|&queue| self.routing.copies[copy].route == Route::Download(queue));
            same_queue.is_some_and(|queue| self.devices.backends[queue].events)
                && in_arena
                && self.written_in[root] < Some(previous)
        });
        // A twin's scratch is written back whole, so it must be filled whole.
        let offer = host_weight && !self.survey.written[root];
        self.routing.copies[copy] = Transfer { host_weight, offer, early, ..self.routing.copies[copy] };
        (to, copy)
    }

    fn add_copy(&mut self, from: TensorId, stage: Option<StageId>, to: TensorId) -> CopyId {
        // The queue that can move a tensor's bytes: that of its own backend, if that one can.
        let mover = |id| {
            let owner = match self.routing.stand_in(self.graph, id) {
                Some(stand_in) => stand_in.backend,
                None => self.routing.placement[self.graph.root(id)].backend,
            };
            let able = self.memory(id).native_to;
            std::iter::once(owner)
                .chain(able.iter())
                .find(|&backend| able.has(backend))
                .and_then(|backend| self.devices.queue(backend))
        };
        let route = match ((self.memory(from).host, mover(from)), (self.memory(to).host, mover(to))) {
            ((true, _), (_, Some(queue))) => Route::Upload(queue),
            ((false, Some(queue)), (true, _)) => Route::Download(queue),
            ((false, Some(from)), (false, Some(to))) => Route::Peer { from, to },
            _ => Route::Blocking,
        };
        let copy = Transfer {
            from,
            stage,
            to,
            route,
            needed: false,
            host_weight: false,
            offer: false,
            repeat: false,
            early: false,
        };
        self.routing.copies.push(copy);
        CopyId::new(self.routing.copies.len() - 1)
    }
}
