//! A private copy of a graph as it was when submitted, and the cache that replays such copies.
//!
//! The engine rebuilds and rebinds its graph while work is in flight. A launched kernel has its shapes and addresses
//! already, so the copy holds those, and none of the bytes.

use super::device::SimDevice;
use super::memory::{self, Block};
use crate::host::raw::{FLAG_COMPUTE, HashSet, RawGraph, Status};
use crate::host::{Backend, Graph, Tensor, engine};
use crate::{ensure, fatal};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ptr::{NonNull, null_mut};
use std::sync::{Arc, Weak};

pub struct Capture {
    /// Holds the copied tensors, at the alignment that ggml gives them.
    _tensors: Vec<u128>,
    nodes: Vec<Tensor>,
    uses: UseCounts,
    /// The memory of every kernel's operands.
    blocks: Vec<Weak<Block>>,
}

impl Capture {
    /// Aborts if a kernel has an operand that `device` cannot reach.
    fn new(graph: Graph, device: &SimDevice) -> Self {
        let (tensors, copies) = copy_tensors(graph);
        let mut blocks: Vec<Weak<Block>> = Vec::new();
        for node in graph.nodes().filter(|&node| is_kernel(node)) {
            for operand in node.sources().into_iter().flatten().chain([node]).filter(|operand| operand.nbytes() > 0) {
                let block = memory::find(operand.data(), operand.nbytes()).filter(|block| device.reaches(block.owner));
                let block = block.unwrap_or_else(|| {
                    let (op, place) = (node.op_description(), whereabouts(operand));
                    fatal!("{device} cannot reach tensor {operand} ({place}), an operand of {op} node {node}")
                });
                copies[&operand].point_at(None, block.resolve(operand.data()));
                if !blocks.iter().any(|known| known.as_ptr() == Arc::as_ptr(&block)) {
                    blocks.push(Arc::downgrade(&block));
                }
            }
        }
        let mut uses = UseCounts::with_room(graph.nodes().len());
        graph.nodes().for_each(|node| uses.insert(copies[&node], use_count(graph, node)));
        Self { _tensors: tensors, nodes: graph.nodes().map(|node| copies[&node]).collect(), uses, blocks }
    }

    pub fn uses(&self, block: &Arc<Block>) -> bool {
        self.blocks.iter().any(|used| used.as_ptr() == Arc::as_ptr(block))
    }

    pub fn compute(&self, cpu: Backend) -> Status {
        let count = self.nodes.len() as _;
        let mut graph = RawGraph {
            size: count,
            n_nodes: count,
            n_leafs: 0,
            nodes: self.nodes.as_ptr().cast_mut(),
            grads: null_mut(),
            grad_accs: null_mut(),
            leafs: null_mut(),
            use_counts: self.uses.counts.as_ptr().cast_mut(),
            visited: HashSet {
                size: self.uses.keys.len(),
                used: self.uses.used.as_ptr().cast_mut(),
                keys: self.uses.keys.as_ptr().cast_mut(),
            },
            order: 0,
            uid: 0,
        };
        // SAFETY: the graph and what it points to outlive the call, and the CPU backend changes none of it.
        cpu.compute(unsafe { Graph::from_raw(NonNull::from(&mut graph)) })
    }
}

/// Where a tensor is, for a message.
pub fn whereabouts(tensor: Tensor) -> String {
    let buffer = tensor.storage().map_or("no buffer".to_owned(), |buffer| format!("a {buffer} buffer"));
    format!("{} bytes at {:p}, in {buffer}", tensor.nbytes(), tensor.data())
}

fn is_kernel(node: Tensor) -> bool {
    node.op().runs() && node.peek(|raw| raw.flags & FLAG_COMPUTE != 0) && node.nbytes() > 0
}

/// Copies the nodes and the tensors that they name. The copies have no address yet, and point only at each other.
fn copy_tensors(graph: Graph) -> (Vec<u128>, FxHashMap<Tensor, Tensor>) {
    let named = |node: Tensor| node.sources().into_iter().chain([node.view_src(), Some(node)]).flatten();
    let mut copies: FxHashMap<_, _> = graph.nodes().flat_map(named).map(|tensor| (tensor, tensor)).collect();
    let size = engine().tensor.size;
    let words = size.div_ceil(size_of::<u128>());
    let mut storage = vec![0u128; copies.len() * words];
    let first = storage.as_mut_ptr();
    for (index, (original, copy)) in copies.iter_mut().enumerate() {
        // SAFETY: the storage has room for each tensor, and the capture keeps it for as long as the handles.
        *copy = unsafe {
            let place = first.add(index * words);
            place.cast::<u8>().copy_from_nonoverlapping(original.as_ptr().cast(), size);
            Tensor::from_raw(NonNull::new_unchecked(place.cast()))
        };
    }
    let copy_of = |tensor: Option<Tensor>| copies.get(&tensor?).copied();
    for copy in copies.values() {
        copy.deallocate();
        copy.edit(|raw| (raw.src, raw.view_src) = (raw.src.map(copy_of), copy_of(raw.view_src)));
    }
    (storage, copies)
}

/// How often each node is read, in the table that ggml-cpu consults before it fuses two nodes.
struct UseCounts {
    used: Vec<u32>,
    keys: Vec<Option<Tensor>>,
    counts: Vec<i32>,
}

impl UseCounts {
    fn with_room(nodes: usize) -> Self {
        let size = 2 * nodes + 1;
        Self { used: vec![0; size.div_ceil(32)], keys: vec![None; size], counts: vec![0; size] }
    }

    fn insert(&mut self, node: Tensor, count: i32) {
        if let Some(slot) = probes(node, self.keys.len()).find(|&slot| self.keys[slot].is_none_or(|key| key == node)) {
            self.used[slot / 32] |= 1 << (slot % 32);
            (self.keys[slot], self.counts[slot]) = (Some(node), count);
        }
    }
}

/// The slots of a table in the order in which ggml searches them for `tensor`.
fn probes(tensor: Tensor, size: usize) -> impl Iterator<Item = usize> {
    (0..size).map(move |step| ((tensor.as_ptr().addr() >> 4) + step) % size)
}

fn use_count(graph: Graph, node: Tensor) -> i32 {
    let RawGraph { visited, use_counts, .. } = graph.header();
    // SAFETY: a live graph's table has `size` slots, and those marked as used have a key and a count.
    unsafe {
        probes(node, visited.size)
            .take_while(|slot| visited.used.add(slot / 32).read() >> (slot % 32) & 1 == 1)
            .find(|&slot| visited.keys.add(slot).read() == Some(node))
            .map_or(0, |slot| use_counts.add(slot).read())
    }
}

struct Replay {
    /// Only compared: the tensor may be long gone.
    first_node: Tensor,
    uid: u64,
    capture: Arc<Capture>,
}

/// The graphs that a queue replays the way CUDA does, least recently used first.
#[derive(Default)]
pub struct Replays(VecDeque<Replay>);

impl Replays {
    /// Room for a split in each layer of a large model, in each slot of an input ring.
    const MOST: usize = 512;

    /// What to run for `graph`. If its first node and its uid were seen together last time, nothing else is looked at.
    pub fn capture(&mut self, graph: Graph, device: &SimDevice) -> Option<Arc<Capture>> {
        let (first_node, uid) = (graph.nodes().next()?, graph.header().uid);
        let known = self.0.iter().rposition(|replay| replay.first_node == first_node).and_then(|at| self.0.remove(at));
        let capture = match known.filter(|replay| replay.uid == uid) {
            Some(Replay { capture, .. }) => {
                ensure!(
                    capture.blocks.iter().all(|block| block.strong_count() > 0),
                    "{device} replays the graph that starts at {first_node} from a freed buffer: \
                     its addresses changed, but its uid {uid} did not"
                );
                capture
            }
            None => Arc::new(Capture::new(graph, device)),
        };
        if uid != 0 {
            if self.0.len() == Self::MOST {
                self.0.pop_front();
            }
            self.0.push_back(Replay { first_node, uid, capture: capture.clone() });
        }
        Some(capture)
    }
}
