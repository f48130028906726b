//! Ferry's own copy of a graph's tensors, which stays as it is when the engine rebuilds its graph.

use super::raw::{HashSet, RawGraph};
use super::{Graph, Tensor, TensorPool, engine};
use std::cell::Cell;

/// It keeps its memory from one graph to the next.
#[derive(Default)]
pub struct Replica {
    pool: TensorPool,
    /// In the order of their originals, and then those that were added.
    pub tensors: Vec<Tensor>,
    /// ggml's table of how often each tensor is read, without which a backend fuses nothing: open addressing, with a
    /// bit for each place that is taken.
    taken: Vec<u32>,
    keys: Vec<Option<Tensor>>,
    counts: Vec<i32>,
    order: i32,
}

/// The places that ggml tries for `tensor` in a table of `size`.
fn places(tensor: Tensor, size: usize) -> impl Iterator<Item = usize> {
    let home = (tensor.as_ptr().addr() >> 4).checked_rem(size).unwrap_or(0);
    (home..size).chain(0..home)
}

impl RawGraph {
    /// The graph must be alive.
    fn use_count(&self, tensor: Tensor) -> Option<i32> {
        let HashSet { size, used, keys } = self.visited;
        // SAFETY: a live graph's table has `size` bits and keys, and a count for each place that is taken.
        unsafe {
            let mut taken = places(tensor, size).take_while(|&at| used.add(at / 32).read() >> (at % 32) & 1 == 1);
            let at = taken.find(|&at| keys.add(at).read() == Some(tensor)).filter(|_| !self.use_counts.is_null())?;
            Some(self.use_counts.add(at).read())
        }
    }
}

impl Replica {
    /// Copies `originals`, which belong to the live graph `header`. `position` finds a tensor among them.
    pub fn fill(&mut self, header: &RawGraph, originals: &[Tensor], position: impl Fn(Tensor) -> Option<usize>) {
        self.tensors.clear();
        originals.iter().for_each(|&original| _ = self.copy(original));
        let size = 2 * originals.len() + 1;
        (self.taken, self.keys, self.counts) = (vec![0; size.div_ceil(32)], vec![None; size], vec![0; size]);
        self.order = header.order;
        for (&original, &tensor) in originals.iter().zip(&self.tensors) {
            let own = |link: Option<Tensor>| Some(self.tensors[position(link?)?]);
            let links = (original.sources().map(own), own(original.view_src()));
            tensor.edit(|raw| (raw.src, raw.view_src) = links);
            if let Some(count) = header.use_count(original) {
                let at =
                    places(tensor, size).find(|&at| self.keys[at].is_none()).expect("half of the table stays free");
                (self.keys[at], self.counts[at]) = (Some(tensor), count);
                self.taken[at / 32] |= 1 << (at % 32);
            }
        }
    }

    /// Makes it differ from what it was with any other `value`. CUDA captures each graph that it is given twice, and keeps
    /// that in device memory: 150 MiB for the splits of one window of 24 layers.
    pub fn make_unique(&self, value: u64) {
        self.tensors.iter().for_each(|tensor| tensor.stamp(value));
    }

    fn copy(&mut self, original: Tensor) -> Tensor {
        let tensor = self.pool.blank(self.tensors.len());
        // SAFETY: both are whole tensors of the engine's size, and the pool's was just handed out.
        unsafe { tensor.as_ptr().cast::<u8>().copy_from(original.as_ptr().cast(), engine().layout.tensor.size) };
        self.tensors.push(tensor);
        tensor
    }

    /// Adds a tensor that names the bytes of `original`, and refers to no other.
    pub fn add_leaf(&mut self, original: Tensor) -> Tensor {
        let (tensor, storage) = (self.copy(original), original.storage());
        tensor.edit(|raw| {
            (raw.op, raw.src, raw.view_src, raw.view_offs, raw.buffer) = (0, Default::default(), None, 0, storage)
        });
        tensor
    }

    /// Calls `run` with a graph of `nodes`, which are some of its tensors.
    pub fn with_slice<T>(&self, nodes: &[Cell<Tensor>], uid: u64, run: impl FnOnce(Graph) -> T) -> T {
        // Backends only read the table.
        let (used, keys) = (self.taken.as_ptr().cast_mut(), self.keys.as_ptr().cast_mut());
        let visited = HashSet { size: self.keys.len(), used, keys };
        RawGraph::slice(nodes, uid, visited, self.counts.as_ptr().cast_mut(), self.order, run)
    }
}
