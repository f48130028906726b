//! Decides how each node gets at its sources: directly, or through a copy.
//!
//! The caller may rewrite *volatile* host memory as soon as submit returns: its inputs, and everything else in the
//! arena that they live in. A device must not touch that memory later, so either the host waits for it, or it reads a
//! slot that the host has [staged](super::stage) the bytes in. The reads that could do so are noted here.
//!
//! A copy is good for one *version* of its source: a later write through any view of the same root outdates it. It is
//! then made again in the same place, since stock has one place for it and the layout is to be stock's.

use super::devices::{BackendId, Devices, Memory, QueueId};
use super::graph::{Graph, Storage, TensorId};
use super::place::{Placement, memory_of, reaches_pinned, writes_out_of_reach};
use super::routing::{CopyId, HostRead, Reader, Role, Route, Routing, StandIn, Traffic, Transfer};
use super::split::{Split, SplitId};
use crate::config::Choice;
use rustc_hash::{FxHashMap, FxHashSet};

pub fn connect(
    graph: &Graph,
    devices: &Devices,
    in_place: Choice,
    placement: Placement,
    splits: Vec<Split>,
) -> Routing {
    let mut routing = Routing::direct(graph, |id| {
        let backend = &devices.backends[placement[id].backend];
        if graph.shape(id).op.runs() { backend.arena } else { backend.input_arena }
    });
    (routing.placement, routing.splits, routing.traffic) = (placement, splits, Vec::new());
    let mut router = Router {
        survey: Survey::new(graph, devices, &routing),
        placed_memory: graph.ids().map(|id| memory_of(graph, devices, &routing.placement, id)).collect(),
        written_in: vec![None; graph.tensors.len()],
        made: FxHashMap::default(),
        graph,
        devices,
        in_place,
        routing,
    };
    router.routing.split_ids().for_each(|split| router.connect_split(split));
    let mut routing = router.routing;
    if !graph.wishes.is_strict {
        copy_for_unselected_readers(graph, &mut routing.copies);
    }
    routing.note_moves(graph, devices);
    for input in graph.ids().filter(|&id| graph.shape(id).input) {
        if devices.pipelined && input.index() < graph.n_leafs && !graph.needs_bytes(input) {
            routing.spares.push((input, devices.backends[routing.placement[input].backend].input_arena));
        }
        if devices.given_memory(graph.storage(input)).is_some_and(|memory| memory.host) {
            routing.volatile.push(input);
        } else if graph.needs_bytes(input) && !router.survey.written[input] {
            routing.constant_inputs.push(input);
        }
    }
    routing
}

/// Stock makes every copy of a tensor once a computed node reads one of them. A copy that no such node reads still decides
/// what a program finds in the tensor that it lands on.
fn copy_for_unselected_readers(graph: &Graph, copies: &mut [Transfer]) {
    let is_unread = |copy: &Transfer| !copy.needed && !copy.host_weight && copy.from.index() < graph.tensors.len();
    if copies.iter().any(is_unread) {
        let read: FxHashSet<_> = copies.iter().filter(|copy| copy.needed).map(|copy| copy.from).collect();
        copies.iter_mut().filter(|copy| is_unread(copy)).for_each(|copy| copy.needed = read.contains(&copy.from));
    }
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
        // A slot is filled ahead of a split's copies, and so cannot stand in for what those write.
        for &(_, to) in graph.wishes.lent_splits.iter().flat_map(|split| &split.copies) {
            (survey.written[to], survey.written_by_device[to]) = (true, true);
        }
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

/// The latest stand-in of a tensor on a backend.
#[derive(Clone, Copy)]
struct Made {
    id: TensorId,
    version: Option<SplitId>,
    copy: CopyId,
    /// The last node that read it, and that node's split.
    reader: (TensorId, SplitId),
}

struct Router<'a> {
    graph: &'a Graph,
    devices: &'a Devices,
    in_place: Choice,
    survey: Survey,
    routing: Routing,
    /// By tensor.
    placed_memory: Vec<Memory>,
    /// By root: the last split so far that wrote it, which serves as its version.
    written_in: Vec<Option<SplitId>>,
    made: FxHashMap<(TensorId, BackendId), Made>,
}

impl Router<'_> {
    fn connect_split(&mut self, split: SplitId) {
        let graph = self.graph;
        let (copies, stand_ins) = (self.routing.copies.len(), self.routing.stand_ins.len());
        let mut traffic = Traffic::default();
        let mut write_backs = Vec::new();
        let backend = self.routing.splits[split].backend;
        let first = self.routing.splits[split].ids(graph).find(|&node| !graph.shape(node).op.view);
        for &(from, to) in first.and_then(|node| graph.wishes.lent_split(node)).into_iter().flat_map(|it| &it.copies) {
            // The ends may overlap, which only the host's copy gets right.
            self.routing.copies.push(Transfer { needed: true, ..Transfer::new(from, to, Route::Blocking) });
        }
        let follows_into_slot = self.follows_into_slot(backend);
        // The common case, in which there is nothing to decide or to note.
        let reads_as_is = |memory: Memory| memory.accepted_by.has(backend) && (follows_into_slot || !memory.host);
        for node in self.routing.splits[split].ids(graph).filter(|&node| graph.shape(node).op.runs()) {
            let scratch = writes_out_of_reach(graph, self.devices, &self.routing.placement, node).then(|| {
                // The op may write only part of its result, so the copy starts from the present bytes.
                let scratch = self.add_stand_in(split, node, Role::Copy);
                let copy = self.copy_in(split, node, scratch);
                self.mark_needed(copy, node);
                traffic.twins.push((node, self.add_stand_in(split, node, Role::Twin(scratch))));
                write_backs.push((node, scratch, node));
                scratch
            });
            for edge in graph.edges(node) {
                let source = graph.sources[edge].tensor;
                if scratch.is_none() && reads_as_is(self.placed_memory[source]) && !self.stock_copies(split, node, edge)
                {
                    continue;
                }
                let operand = match scratch {
                    // Some kernels write through the source that names the destination, not through the node.
                    Some(scratch) if self.same_bytes(source, node) => scratch,
                    _ => self.operand(split, node, edge),
                };
                if graph.writes_source(node, edge) && operand != source {
                    write_backs.push((node, operand, source));
                }
                self.routing.operands[edge] = operand;
            }
            graph.written_by(node).for_each(|tensor| self.written_in[graph.root(tensor)] = Some(split));
        }
        traffic.inbound = copies..self.routing.copies.len();
        for (node, from, to) in write_backs {
            let copy = self.add_copy(from, to);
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

    /// What `node` is given for its source at `edge`.
    fn operand(&mut self, split: SplitId, node: TensorId, edge: usize) -> TensorId {
        let (source, backend) = (self.graph.sources[edge].tensor, self.routing.splits[split].backend);
        let is_direct = self.reads_directly(backend, source) && !self.stock_copies(split, node, edge);
        if is_direct || self.follows_pinned_write(split, source) {
            self.note_host_read(split, source, Reader::Node(node, edge));
            return source;
        }
        let key = (source, backend);
        let version = self.written_in[self.graph.root(source)];
        let earlier = self.made.get(&key).copied();
        let mut made = earlier.filter(|made| made.version == version).unwrap_or_else(|| {
            let id = earlier.map_or_else(|| self.add_stand_in(split, source, Role::Copy), |made| made.id);
            let reads_host = self.devices.memory(self.devices.cpu()).accepted_by.has(backend);
            if earlier.is_none() && self.graph.storage(source).is_moved() && reads_host {
                self.routing.unlisted.push(id);
            }
            let copy = self.copy_in(split, source, id);
            self.routing.copies[copy].refresh = earlier.is_some();
            self.note_host_read(split, source, Reader::Copy(copy));
            Made { id, version, copy, reader: (node, split) }
        });
        // The copy callback uploads what one node needs, so each further reader of a weight needs its own turn.
        let first = self.routing.copies[made.copy];
        if first.host_weight && made.reader.0 != node {
            if made.reader.1 == split {
                self.routing.copies[made.copy].offer = false;
            } else {
                made.copy = CopyId::new(self.routing.copies.len());
                self.routing.copies.push(Transfer { needed: false, offer: true, repeat: true, ..first });
                self.note_host_read(split, source, Reader::Copy(made.copy));
            }
        }
        self.mark_needed(made.copy, node);
        self.made.insert(key, Made { reader: (node, split), ..made });
        made.id
    }

    fn mark_needed(&mut self, copy: CopyId, reader: TensorId) {
        self.routing.copies[copy].needed |= self.graph.shape(reader).computed;
    }

    #[inline]
    fn reads_directly(&self, backend: BackendId, tensor: TensorId) -> bool {
        let memory = self.memory(tensor);
        let accepted = memory.accepted_by.has(backend);
        if self.devices.queue(backend).is_none() || !memory.host || !self.is_volatile(tensor, accepted) {
            return accepted;
        }
        match self.in_place {
            Choice::Auto => accepted,
            Choice::On => accepted || self.reaches_pinned(backend, tensor),
            Choice::Off => false,
        }
    }

    /// Stock judges a view of an unallocated tensor by the view's own backend, and so may copy bytes that are within
    /// reach. Sparing that copy would give another layout, and not always a smaller one. Bytes that this split has
    /// written, or that the node writes, are used where they are: stock's copy is stale, or may take the write.
    #[inline]
    fn stock_copies(&mut self, split: SplitId, node: TensorId, edge: usize) -> bool {
        let (graph, placement) = (self.graph, &self.routing.placement);
        let source = graph.sources[edge].tensor;
        let (root, owner) = (graph.root(source), placement[source].backend);
        let is_copied = owner != placement[node].backend
            && owner != placement[root].backend
            && graph.needs_bytes(root)
            && !self.devices.memory(owner).accepted_by.has(placement[node].backend);
        let is_written = is_copied
            && (self.written_in[root] == Some(split)
                || (root == graph.root(node) && graph.shape(node).op.writes_by_source)
                || graph.writes_source(node, edge));
        self.routing.omits_a_copy |= is_written;
        is_copied && !is_written
    }

    /// Whether a node uses a source where its backend has written it in pinned memory. Stock does if that source is the
    /// writer, and otherwise makes a copy, which is stale if the write is in this split.
    fn follows_pinned_write(&self, split: SplitId, source: TensorId) -> bool {
        let (backend, placed) = (self.routing.splits[split].backend, self.routing.placement[source]);
        let is_written = self.written_in[self.graph.root(source)] == Some(split);
        ((placed.writes_pinned && placed.backend == backend) || is_written) && self.reaches_pinned(backend, source)
    }

    fn reaches_pinned(&self, backend: BackendId, tensor: TensorId) -> bool {
        reaches_pinned(self.graph, self.devices, &self.routing.placement, backend, tensor)
    }

    fn note_host_read(&mut self, split: SplitId, source: TensorId, reader: Reader) {
        let (backend, memory) = (self.routing.splits[split].backend, self.memory(source));
        if !memory.host || self.follows_into_slot(backend) {
            return;
        }
        let reaches_slot = match reader {
            Reader::Node(..) => self.devices.ring.accepted_by.has(backend) || !memory.accepted_by.has(backend),
            // A backend that cannot queue an upload makes the host wait for it, slot or no slot.
            Reader::Copy(_) => self.devices.memory(backend).native_to.has(backend),
        };
        let stageable = reaches_slot
            && self.devices.queue(backend).is_some_and(|queue| self.survey.awaited[queue] < Some(split))
            && self.is_volatile(source, memory.accepted_by.has(backend));
        let version = self.written_in[self.graph.root(source)];
        if self.is_unflagged_input(self.graph.root(source)) {
            self.routing.volatile.push(source);
        }
        self.routing.host_reads.push(HostRead { source, version, split, reader, stageable });
    }

    /// Whether the caller may rewrite a host tensor once submit has returned, and a slot could take its place. It
    /// cannot if a device writes the tensor: a slot would not carry the write back.
    fn is_volatile(&self, tensor: TensorId, accepted: bool) -> bool {
        let root = self.graph.root(tensor);
        let rewritable = match self.routing.homes[root] {
            Some(arena) => self.devices.arenas[arena].exposed,
            // Stock has copied whatever a device cannot read by then.
            None => {
                self.is_input(tensor)
                    || self.is_unflagged_input(root)
                    || !(accepted || self.graph.storage(root).is_read_only())
            }
        };
        rewritable && !self.survey.written_by_device[root]
    }

    /// Whether a root of the caller's may serve as an input: it is no weight and no cache, or it may lie on one.
    fn is_unflagged_input(&self, root: TensorId) -> bool {
        let storage = self.graph.storage(root);
        storage.is_borrowed() || !(storage == Storage::Unallocated || storage.is_weights() || self.survey.written[root])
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

    /// Copies `source` to its stand-in, for a split.
    fn copy_in(&mut self, split: SplitId, source: TensorId, to: TensorId) -> CopyId {
        let (root, copy) = (self.graph.root(source), self.add_copy(source, to));
        let (in_arena, storage) = (self.routing.homes[root].is_some(), self.graph.storage(source));
        let on_host = self.memory(source).host;
        let host_weight = on_host && storage.is_weights() && !self.is_input(source);
        if on_host && !in_arena && !storage.is_read_only() {
            self.routing.volatile.push(source);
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
        copy
    }

    fn add_copy(&mut self, from: TensorId, to: TensorId) -> CopyId {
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
        self.routing.copies.push(Transfer::new(from, to, route));
        CopyId::new(self.routing.copies.len() - 1)
    }
}
