//! A private copy of a graph as it was when submitted.
//!
//! The engine rebuilds and rebinds its graph while work is in flight. A launched kernel has its shapes and addresses
//! already, so the copy holds those, and none of the bytes.

use super::device::SimDevice;
use super::memory::{self, Block};
use super::operands::{self, whereabouts};
use super::work::Transfer;
use super::{asserts, padding};
use crate::fatal;
use crate::ggml::raw::{HashSet, RawGraph, Status};
use crate::ggml::{Backend, Graph, Tensor, engine};
use rustc_hash::FxHashMap;
use std::ptr::{NonNull, null_mut};
use std::sync::{Arc, Weak};

pub struct Capture {
    /// Holds the copied tensors, at the alignment that ggml gives them.
    _tensors: Vec<u128>,
    nodes: Vec<Tensor>,
    uses: UseCounts,
    /// The memory of every kernel's operands.
    blocks: Vec<Weak<Block>>,
    padding_clears: Vec<Transfer>,
}

impl Capture {
    /// Aborts if a kernel has an operand that `device` cannot reach.
    pub fn new(graph: Graph, device: &SimDevice) -> Self {
        let (tensors, copies) = copy_tensors(graph);
        let mut blocks: Vec<Weak<Block>> = Vec::new();
        for (node, operand) in operands::of(graph) {
            let block = memory::find(operand.data(), operand.nbytes()).filter(|block| device.reaches(block.owner));
            let block = block.unwrap_or_else(|| {
                let (op, place) = (node.op_description(), whereabouts(operand));
                fatal!("{device} cannot reach tensor {operand} ({place}), an operand of {op} node {node}")
            });
            asserts::one_address(device, operand);
            copies[&operand].point_at(None, block.resolve(operand.data()));
            if !blocks.iter().any(|known| known.as_ptr() == Arc::as_ptr(&block)) {
                blocks.push(Arc::downgrade(&block));
            }
        }
        let mut uses = UseCounts::with_room(graph.nodes().len());
        graph.nodes().for_each(|node| uses.insert(copies[&node], use_count(graph, node)));
        let nodes = graph.nodes().map(|node| copies[&node]).collect();
        Self { _tensors: tensors, nodes, uses, blocks, padding_clears: padding::clears(graph, device) }
    }

    pub fn n_nodes(&self) -> usize {
        self.nodes.len()
    }

    pub fn has_its_memory(&self) -> bool {
        self.blocks.iter().all(|block| block.strong_count() > 0)
    }

    pub fn uses(&self, block: &Arc<Block>) -> bool {
        self.blocks.iter().any(|used| used.as_ptr() == Arc::as_ptr(block))
    }

    pub fn compute(&self, cpu: Backend) -> Status {
        self.padding_clears.iter().for_each(Transfer::run);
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

/// Copies the nodes and the tensors that they name. The copies have no address yet, and point only at each other.
fn copy_tensors(graph: Graph) -> (Vec<u128>, FxHashMap<Tensor, Tensor>) {
    let named = |node: Tensor| node.sources().into_iter().chain([node.view_src(), Some(node)]).flatten();
    let mut copies: FxHashMap<_, _> = graph.nodes().flat_map(named).map(|tensor| (tensor, tensor)).collect();
    let size = engine().layout.tensor.size;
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
