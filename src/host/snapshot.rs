//! Numbers a graph's tensors, and reads them into the planner's [`plan::Graph`].
//!
//! Engines rebuild the same graph again and again, so the common question is whether a graph still equals one that
//! was read before. [`Snapshot::matches`] answers it in one pass that hashes and allocates nothing.

use super::raw::{FLAG_COMPUTE, FLAG_INPUT, FLAG_OUTPUT, MAX_SRC, RawTensor};
use super::{Buffer, Graph, Tensor};
use crate::plan::graph::{self as plan, Geometry, Shape, ShapeId, Signature, Source, Storage, TensorId, Wishes};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;

/// What an allocator makes of the buffers that it meets in a graph.
pub trait Buffers {
    /// Whether the allocator made this buffer. A tensor in it is left over from an earlier allocation.
    fn owns(&self, buffer: Buffer) -> bool;
    fn describe(&self, buffer: Buffer) -> Storage;
}

#[derive(Default)]
pub struct Snapshot {
    /// By id. The handles are valid only until the caller frees the graph, which it may do without notice.
    pub tensors: Vec<Tensor>,
    ids: FxHashMap<Tensor, TensorId>,
    n_leafs: usize,
    n_nodes: usize,
    /// Buffers met in this graph.
    storage: FxHashMap<Buffer, Storage>,
}

impl Snapshot {
    /// Numbers the graph's leafs and nodes.
    pub fn open(&mut self, graph: Graph) {
        self.tensors.clear();
        self.ids.clear();
        self.storage.clear();
        self.tensors.extend(graph.leafs());
        self.n_leafs = self.tensors.len();
        self.tensors.extend(graph.nodes());
        self.n_nodes = self.tensors.len() - self.n_leafs;
        self.ids.reserve(self.tensors.len());
        // In reverse, so that a tensor which is listed twice keeps its first id.
        for (index, &tensor) in self.tensors.iter().enumerate().rev() {
            self.ids.insert(tensor, TensorId::new(index));
        }
    }

    /// Never follows the handle, which may be stale.
    #[inline]
    pub fn id(&self, tensor: Tensor) -> Option<TensorId> {
        self.ids.get(&tensor).copied()
    }

    /// The id of `tensor`, which gets the next one if it has none.
    pub fn number(&mut self, tensor: Tensor) -> TensorId {
        match self.ids.entry(tensor) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                self.tensors.push(tensor);
                *new.insert(TensorId::new(self.tensors.len() - 1))
            }
        }
    }

    #[inline]
    fn storage_of(&mut self, tensor: Tensor, buffers: &impl Buffers) -> Storage {
        match tensor.peek(|raw| (raw.buffer, raw.data.is_null() || raw.view_src.is_some())) {
            (None, true) => Storage::Unallocated,
            (None, false) => Storage::Bare,
            (Some(buffer), _) => *self
                .storage
                .entry(buffer)
                .or_insert_with(|| if buffers.owns(buffer) { Storage::Unallocated } else { buffers.describe(buffer) }),
        }
    }

    /// Whether [`Self::read`] would give `graph`, wishes aside. It says no to the rare graph that has strays,
    /// repeated entries or views of views; those are read and then compared.
    pub fn matches(&mut self, graph: &plan::Graph, buffers: &impl Buffers) -> bool {
        let listed = self.n_leafs + self.n_nodes;
        if (graph.n_leafs, graph.n_nodes) != (self.n_leafs, self.n_nodes)
            || graph.tensors.len() != listed
            || self.ids.len() != listed
        {
            return false;
        }
        graph.ids().all(|id| {
            let (tensor, known) = (self.tensors[id], &graph.tensors[id]);
            let mut sources = [None; MAX_SRC];
            for source in &graph.sources[graph.edges(id)] {
                sources[usize::from(source.slot)] = Some(self.tensors[source.tensor]);
            }
            let view = (known.root != id).then(|| (self.tensors[known.root], known.offset as usize));
            let same = tensor.peek(|raw| {
                has_signature(raw, &graph.shapes[known.shape].signature)
                    && raw.view_src.map(|source| (source, raw.view_offs)) == view
                    && (!graph.is_node(id) || raw.src.iter().zip(sources).fold(true, |same, (&a, b)| same & (a == b)))
            });
            same && self.storage_of(tensor, buffers) == known.storage
        })
    }

    /// Reads the graph, and numbers its strays. `wishes` is asked once every tensor has an id.
    pub fn read(&mut self, buffers: &impl Buffers, wishes: impl FnOnce(&Self) -> Wishes) -> plan::Graph {
        let listed = self.n_leafs + self.n_nodes;
        let repeats = self.ids.len() != listed;
        let mut graph = plan::Graph {
            n_leafs: self.n_leafs,
            n_nodes: self.n_nodes,
            tensors: Vec::with_capacity(listed),
            sources: Vec::with_capacity(2 * self.n_nodes),
            ..plan::Graph::default()
        };
        let mut shapes: FxHashMap<Signature, ShapeId> = FxHashMap::default();
        while let Some(&tensor) = self.tensors.get(graph.tensors.len()) {
            let id = TensorId::new(graph.tensors.len());
            let shape = *shapes.entry(tensor.peek(signature)).or_insert_with_key(|&signature| {
                graph.shapes.push(shape(tensor, signature));
                ShapeId::new(graph.shapes.len() - 1)
            });
            let first_source = graph.sources.len() as u32;
            if graph.is_node(id) {
                for (slot, source) in tensor.sources().into_iter().enumerate() {
                    graph.sources.extend(source.map(|source| Source { tensor: self.number(source), slot: slot as u8 }));
                }
            }
            let (mut root, mut offset) = (tensor, 0);
            while let Some(source) = root.view_src() {
                offset += root.peek(|raw| raw.view_offs) as u64;
                root = source;
            }
            // A node that is listed again counts as a view of its first entry.
            let root = if root == tensor && !repeats { id } else { self.number(root) };
            let storage = match tensor.buffer() {
                // The result of an earlier graph is not computed again, so it has to stay where it is.
                Some(buffer) if id.index() >= listed && tensor.op().runs() && buffer.size() > 0 => {
                    buffers.describe(buffer)
                }
                _ => self.storage_of(tensor, buffers),
            };
            graph.tensors.push(plan::Tensor {
                shape,
                sources: first_source..graph.sources.len() as u32,
                root,
                offset,
                storage,
            });
        }
        graph.wishes = wishes(self);
        graph
    }
}

#[inline]
fn signature(raw: &RawTensor) -> Signature {
    Signature {
        geometry: Geometry { ty: raw.ty, ne: raw.ne, nb: raw.nb },
        op: raw.op,
        params: raw.op_params,
        flags: raw.flags,
    }
}

/// `signature(raw) == *known`, without a branch or a call to `memcmp` for each field.
#[inline]
fn has_signature(raw: &RawTensor, known: &Signature) -> bool {
    let Signature { geometry: Geometry { ty, ne, nb }, op, params, flags } = known;
    let params = raw.op_params.iter().zip(params).fold(0, |bits, (a, b)| bits | (a ^ b));
    let sizes = (0..4).fold(0, |bits, dim| bits | (raw.ne[dim] ^ ne[dim]) as usize | (raw.nb[dim] ^ nb[dim]));
    (params | (raw.ty ^ ty) | (raw.op ^ op) | (raw.flags ^ flags) == 0) & (sizes == 0)
}

fn shape(tensor: Tensor, signature: Signature) -> Shape {
    Shape {
        signature,
        op: tensor.op(),
        bytes: tensor.nbytes() as u64,
        quantized: tensor.is_quantized(),
        input: signature.flags & FLAG_INPUT != 0,
        output: signature.flags & FLAG_OUTPUT != 0,
        computed: signature.flags & FLAG_COMPUTE != 0,
    }
}
