//! Which backend runs each node and owns each tensor.
//!
//! Wherever stock ggml computes the right result, these rules give stock's placement: kernels differ between
//! backends, so logits are only bit-identical if every node stays where it was. They depart from stock for a node
//! that would write memory which its backend cannot reach.

use super::devices::{BackendId, Devices, Memory};
use super::graph::{Graph, Storage, TensorId, ids};
use crate::config::Choice;
use std::fmt;

/// The questions that only a backend can answer.
pub trait Oracle {
    fn supports(&self, backend: BackendId, tensor: TensorId) -> bool;
    /// Whether the node is worth running there although its weights would have to be uploaded.
    fn wants(&self, backend: BackendId, tensor: TensorId) -> bool;
}

/// No backend can run this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unsupported(pub TensorId);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Assigned,
    Allocated,
    Input,
    Weight,
    Offloaded,
    Neighbour,
    MostSources,
    Upgraded,
    Root,
    Reader,
    FirstCapable,
    Owner,
    Unused,
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Assigned => "assigned by the caller",
            Self::Allocated => "its memory is there",
            Self::Input => "a graph input",
            Self::Weight => "its weight is there",
            Self::Offloaded => "offloaded, with its weight on the host",
            Self::Neighbour => "a neighbouring node runs there",
            Self::MostSources => "most of its sources are readable there",
            Self::Upgraded => "a preferred backend shares the memory",
            Self::Root => "the tensor that it views is there",
            Self::Reader => "its first reader runs there",
            Self::FirstCapable => "the first backend that supports it",
            Self::Owner => "it writes through a view into memory there",
            Self::Unused => "nothing reads it",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed {
    pub backend: BackendId,
    pub reason: Reason,
    /// It writes through a view into pinned memory that its backend does not accept, but that its kernels reach.
    pub writes_pinned: bool,
}

impl Placed {
    fn new(backend: BackendId, reason: Reason) -> Self {
        Self { backend, reason, writes_pinned: false }
    }
}

/// By tensor.
pub type Placement = Vec<Placed>;

/// Whether stock gives some tensor a backend with another kind of memory when the graph comes again with its addresses. It
/// then takes each tensor for the caller's, which goes to the first backend that accepts it.
pub fn changes_once_allocated(graph: &Graph, devices: &Devices, placement: &Placement, oracle: &impl Oracle) -> bool {
    graph.ids().filter(|&id| graph.needs_bytes(id) && placement[id].reason != Reason::Assigned).any(|id| {
        let (own, memory) = (placement[id].backend, devices.memory(placement[id].backend));
        let first = memory.accepted_by.iter().find(|&backend| backend == own || oracle.supports(backend, id));
        first.is_some_and(|backend| devices.memory(backend).kind != memory.kind)
    })
}

pub fn place(
    graph: &Graph,
    devices: &Devices,
    in_place: Choice,
    oracle: &impl Oracle,
) -> Result<Placement, Unsupported> {
    let mut placer = Placer { graph, devices, oracle, placed: vec![None; graph.tensors.len()] };
    for &(tensor, backend) in &graph.wishes.assigned {
        placer.put(tensor, backend, Reason::Assigned);
    }
    // View ops run nowhere, so they neither take nor pass on a neighbour's backend.
    let work: Vec<_> = graph.nodes().filter(|&node| !graph.shape(node).op.view).collect();
    placer.anchor();
    // Devices spread first, so that the CPU only gets what lies between its own nodes.
    for from_cpu in [false, true] {
        placer.spread(work.iter().copied(), from_cpu);
        placer.spread(work.iter().rev().copied(), from_cpu);
    }
    work.iter().for_each(|&node| placer.refine(node));
    graph.nodes().try_for_each(|node| placer.follow(node))?;
    let mut placement = placer.finish();
    for &node in &work {
        if !writes_out_of_reach(graph, devices, &placement, node) {
            continue;
        }
        let backend = placement[node].backend;
        let is_right_on_stock = devices.backends[backend].may_reach_ring
            && memory_of(graph, devices, &placement, node).kind == devices.ring.kind
            && !graph.shape(node).op.writes_by_source;
        if is_right_on_stock {
            // It stays, if only to be written back: another backend's kernel would give other last bits.
            placement[node].writes_pinned =
                in_place != Choice::Off && reaches_pinned(graph, devices, &placement, backend, node);
        } else {
            move_to_owner(graph, devices, oracle, &mut placement, node);
        }
    }
    Ok(placement)
}

/// The memory that holds a tensor's bytes, once every tensor is placed.
#[inline]
pub fn memory_of(graph: &Graph, devices: &Devices, placement: &Placement, tensor: TensorId) -> Memory {
    let root = graph.root(tensor);
    devices.given_memory(graph.tensors[root].storage).unwrap_or_else(|| devices.memory(placement[root].backend))
}

/// Whether the backend's kernels reach a tensor in the pinned buffer of the scheduler or its lender, which it may not
/// accept. That lacks the padding that they read past the end of a quantized tensor.
pub fn reaches_pinned(
    graph: &Graph,
    devices: &Devices,
    placement: &Placement,
    backend: BackendId,
    tensor: TensorId,
) -> bool {
    let is_lent = graph.storage(tensor).is_borrowed() && !graph.wishes.lent_splits.is_empty();
    devices.backends[backend].can_be_forced_in_place
        && memory_of(graph, devices, placement, tensor).kind == devices.ring.kind
        && (graph.storage(tensor) == Storage::Unallocated || is_lent)
        && !graph.shape(tensor).quantized
}

/// Whether the node's backend cannot reach the bytes that the node writes.
#[inline]
pub fn writes_out_of_reach(graph: &Graph, devices: &Devices, placement: &Placement, node: TensorId) -> bool {
    !graph.needs_bytes(node)
        && graph.shape(node).op.runs()
        && !placement[node].writes_pinned
        && !memory_of(graph, devices, placement, node).accepted_by.has(placement[node].backend)
}

/// Moves a node that could not write its result to a backend that can. One that must stay is written back instead.
fn move_to_owner(graph: &Graph, devices: &Devices, oracle: &impl Oracle, placement: &mut Placement, node: TensorId) {
    if graph.wishes.assigned.binary_search_by_key(&node, |&(tensor, _)| tensor).is_ok() {
        return;
    }
    let able = memory_of(graph, devices, placement, node).accepted_by;
    let mut candidates = std::iter::once(placement[graph.root(node)].backend).chain(able.iter());
    if let Some(backend) = candidates.find(|&backend| able.has(backend) && oracle.supports(backend, node)) {
        placement[node] = Placed::new(backend, Reason::Owner);
    }
}

struct Placer<'a, O> {
    graph: &'a Graph,
    devices: &'a Devices,
    oracle: &'a O,
    placed: Vec<Option<Placed>>,
}

impl<O: Oracle> Placer<'_, O> {
    fn backend(&self, tensor: TensorId) -> Option<BackendId> {
        self.placed[tensor].map(|placed| placed.backend)
    }

    fn put(&mut self, tensor: TensorId, backend: BackendId, reason: Reason) {
        self.placed[tensor] = Some(Placed::new(backend, reason));
    }

    /// The preferred backend that can run `op` on the buffer that holds `tensor`.
    fn beside(&self, tensor: TensorId, op: TensorId) -> Option<BackendId> {
        let Storage::Buffer { memory, .. } = self.graph.storage(tensor) else { return None };
        memory.accepted_by.iter().find(|&backend| self.oracle.supports(backend, op))
    }

    /// Places what memory decides: allocated tensors, inputs, and nodes with a weight.
    fn anchor(&mut self) {
        for tensor in ids(0..self.graph.n_leafs + self.graph.n_nodes) {
            if self.placed[tensor].is_none() {
                self.placed[tensor] = self.anchor_of(tensor).map(|(backend, reason)| Placed::new(backend, reason));
            }
        }
    }

    fn anchor_of(&self, tensor: TensorId) -> Option<(BackendId, Reason)> {
        let (graph, cpu) = (self.graph, self.devices.cpu());
        if let Storage::Buffer { .. } = graph.storage(tensor) {
            return Some((self.beside(tensor, tensor)?, Reason::Allocated));
        }
        let shape = graph.shape(tensor);
        if shape.input {
            return Some((cpu, Reason::Input));
        }
        if shape.op.ignores_weights {
            return None;
        }
        let weight = graph.sources_of(tensor).find(|&source| graph.tensors[source].storage.is_weights())?;
        let home = self.beside(weight, tensor)?;
        let on_host = self.devices.given_memory(graph.storage(weight)).is_some_and(|memory| memory.host);
        let takes = |&device: &BackendId| self.oracle.supports(device, tensor) && self.oracle.wants(device, tensor);
        let offered = self.devices.op_offload && home == cpu && on_host;
        let taker = self.devices.ids().take_while(|&device| offered && device < cpu).find(takes);
        Some(taker.map_or((home, Reason::Weight), |device| (device, Reason::Offloaded)))
    }

    /// Hands each placed node's backend on to the unplaced nodes that follow it in `nodes`.
    fn spread(&mut self, nodes: impl Iterator<Item = TensorId>, from_cpu: bool) {
        let mut current = None;
        for node in nodes {
            match (self.backend(node), current) {
                (Some(backend), _) => current = (from_cpu || backend != self.devices.cpu()).then_some(backend),
                (None, Some(backend)) if self.oracle.supports(backend, node) => {
                    self.put(node, backend, Reason::Neighbour)
                }
                (None, _) => {}
            }
        }
    }

    /// The backend that a tensor has so far, itself or through its root.
    fn tentative(&self, tensor: TensorId) -> Option<BackendId> {
        self.backend(tensor).or_else(|| self.backend(self.graph.root(tensor)))
    }

    /// Whether `backend` could read `tensor` without a copy, as far as is known yet.
    fn readable(&self, tensor: TensorId, backend: BackendId) -> bool {
        let memory = match self.graph.storage(tensor) {
            Storage::Buffer { memory, .. } => Some(memory),
            _ => self.tentative(tensor).map(|owner| self.devices.memory(owner)),
        };
        memory.is_some_and(|memory| memory.accepted_by.has(backend))
    }

    /// Places a node that its neighbours' backends refused, or moves a placed one up, as from the CPU to BLAS.
    fn refine(&mut self, node: TensorId) {
        let sources = self.graph.sources_of(node);
        let capable = |&backend: &BackendId| self.oracle.supports(backend, node);
        let choice = match self.backend(node) {
            None => {
                let near = |backend| {
                    sources
                        .clone()
                        .filter(|&source| self.tentative(source).is_some() && self.readable(source, backend))
                        .count()
                };
                let best = self.devices.ids().filter(capable).min_by_key(|&backend| std::cmp::Reverse(near(backend)));
                best.map(|backend| (backend, Reason::MostSources))
            }
            Some(current) => (self.devices.ids().take_while(|&backend| backend < current))
                .filter(|&backend| self.devices.memory(backend).kind == self.devices.memory(current).kind)
                .filter(capable)
                .find(|&backend| sources.clone().all(|source| self.readable(source, backend)))
                .map(|backend| (backend, Reason::Upgraded)),
        };
        if let Some((backend, reason)) = choice {
            self.put(node, backend, reason);
        }
    }

    /// Gives `tensor` the backend of `other`, if it has none and `other` has one.
    fn inherit(&mut self, tensor: TensorId, other: TensorId, reason: Reason) {
        if let (None, Some(backend)) = (self.placed[tensor], self.backend(other)) {
            self.put(tensor, backend, reason);
        }
    }

    /// Places what is left of a node and its sources: views follow their root, other tensors their first reader.
    fn follow(&mut self, node: TensorId) -> Result<(), Unsupported> {
        let graph = self.graph;
        // A node that runs and is still unplaced was refused by every backend.
        if self.placed[node].is_none() && graph.shape(node).op.runs() {
            return Err(Unsupported(node));
        }
        self.inherit(node, graph.root(node), Reason::Root);
        for source in graph.sources_of(node) {
            match graph.root(source) {
                root if root == source => self.inherit(source, node, Reason::Reader),
                root => self.inherit(source, root, Reason::Root),
            }
        }
        if self.placed[node].is_none() {
            let first = self.devices.ids().find(|&backend| self.oracle.supports(backend, node));
            self.put(node, first.ok_or(Unsupported(node))?, Reason::FirstCapable);
        }
        Ok(())
    }

    /// Places the tensors that no node reads directly.
    fn finish(mut self) -> Placement {
        for tensor in self.graph.ids() {
            self.inherit(self.graph.root(tensor), tensor, Reason::Reader);
        }
        let unused = Placed::new(self.devices.cpu(), Reason::Unused);
        self.graph.ids().map(|id| self.placed[id].or(self.placed[self.graph.root(id)]).unwrap_or(unused)).collect()
    }
}
