//! A graph as plain data: everything that a plan depends on, and no address.
//!
//! Two graphs that compare equal can share a plan, so this is also the key of the plan cache.

use super::devices::{BackendId, Memory};
use std::ops::Range;

id!(
    /// Leafs come first, then nodes in the graph's order, then strays: tensors that the graph refers to without
    /// listing them. Ids past those are the [stand-ins](super::routing::StandIn) of a routing.
    TensorId,
    u32
);
id!(ShapeId, u32);

/// What Ferry needs to know of an op.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OpTraits {
    /// `NONE`: a tensor that is given, not computed.
    pub none: bool,
    /// Only describes bytes that exist already.
    pub view: bool,
    /// Its kernels accept a result that lies exactly on a source.
    pub can_run_in_place: bool,
    /// A backend may ask for more than the result's bytes, as scratch space.
    pub may_expand: bool,
    /// Its weight is too small to decide where the op runs.
    pub ignores_weights: bool,
    /// One bit for each source that the op writes, besides its result.
    pub written_sources: u16,
    /// Its result is a view of a source, and some kernels write through that source and not through the node.
    pub writes_by_source: bool,
    pub fusion: Fusion,
    /// It calls a function of the caller's.
    pub is_custom: bool,
}

/// The part that an op can have in a [fused kernel](super::fusion).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fusion {
    #[default]
    Any,
    /// It reads its sources from memory, and only ops on a result of its own shape are fused onto it.
    Heavy,
    /// It is fused onto two heavy ops, or onto none.
    Gate,
    /// Its result may be a second output.
    Sort,
}

impl OpTraits {
    /// Whether the op reads and writes bytes.
    pub fn runs(self) -> bool {
        !self.none && !self.view
    }
}

/// The type, element counts and strides of a tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Geometry {
    pub ty: i32,
    pub ne: [i64; 4],
    pub nb: [usize; 4],
}

/// The fields that a backend may look at when asked about a tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Signature {
    pub geometry: Geometry,
    pub op: i32,
    pub params: [i32; 16],
    pub flags: i32,
}

/// A signature and what follows from it. A model's layers repeat, so a graph has few of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub signature: Signature,
    pub op: OpTraits,
    pub bytes: u64,
    pub quantized: bool,
    pub input: bool,
    pub output: bool,
    /// False on a branch that this graph does not take: such a node has memory, but does not run.
    pub computed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// The plan gives it an address.
    Unallocated,
    /// Host memory that belongs to no buffer.
    Bare,
    Buffer {
        memory: Memory,
        weights: bool,
        /// Host weights that the caller has no way to change.
        read_only: bool,
        /// Another allocator's compute buffer, where any byte may be an input's too.
        borrowed: bool,
        /// That allocator [keeps backends apart](super::share), and stock would have the tensor in host memory.
        moved: bool,
    },
}

impl Storage {
    pub fn is_weights(self) -> bool {
        matches!(self, Self::Buffer { weights: true, .. })
    }

    pub fn is_borrowed(self) -> bool {
        matches!(self, Self::Buffer { borrowed: true, .. })
    }

    pub fn is_moved(self) -> bool {
        matches!(self, Self::Buffer { moved: true, .. })
    }

    pub fn is_read_only(self) -> bool {
        matches!(self, Self::Buffer { read_only: true, .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub shape: ShapeId,
    /// Into [`Graph::sources`].
    pub sources: Range<u32>,
    /// The tensor whose bytes this one uses: itself, unless it is a view.
    pub root: TensorId,
    /// Where its bytes start in the root's.
    pub offset: u64,
    /// Of the tensor itself. A view that was not initialized yet is unallocated, whatever its root is.
    pub storage: Storage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    pub tensor: TensorId,
    /// Its index in the node's `src`.
    pub slot: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Graph {
    pub n_leafs: usize,
    pub n_nodes: usize,
    pub shapes: Vec<Shape>,
    pub tensors: Vec<Tensor>,
    pub sources: Vec<Source>,
    pub wishes: Wishes,
}

/// What the caller asked for, beyond the graph itself. Each list is sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wishes {
    pub assigned: Vec<(TensorId, BackendId)>,
    /// Tensors whose root is neither freed nor reused in place.
    pub pinned: Vec<TensorId>,
    /// The caller is known to count on nothing that stock spares by chance: it reads only outputs, and writes only the
    /// inputs of branches that are taken.
    pub is_strict: bool,
    pub lent_splits: Vec<LentSplit>,
}

/// A split of the scheduler that has given the graph its addresses, which are right only if a split starts there too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LentSplit {
    /// Its first node that is no view.
    pub first: TensorId,
    /// The copies that come before it, in order: each one's source, and the tensor that nodes read instead.
    pub copies: Vec<(TensorId, TensorId)>,
}

impl Wishes {
    /// The one that starts at `node`.
    pub fn lent_split(&self, node: TensorId) -> Option<&LentSplit> {
        self.lent_splits.binary_search_by_key(&node, |split| split.first).ok().map(|at| &self.lent_splits[at])
    }
}

pub fn ids(range: Range<usize>) -> impl DoubleEndedIterator<Item = TensorId> + ExactSizeIterator + Clone {
    range.map(TensorId::new)
}

impl Graph {
    pub fn ids(&self) -> impl Iterator<Item = TensorId> + use<> {
        ids(0..self.tensors.len())
    }

    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = TensorId> + Clone + use<> {
        ids(self.n_leafs..self.n_leafs + self.n_nodes)
    }

    /// The inputs that no node computes.
    pub fn inputs(&self) -> impl Iterator<Item = TensorId> {
        self.ids().filter(|&id| self.shape(id).input && self.shape(id).op.none)
    }

    pub fn is_node(&self, id: TensorId) -> bool {
        (self.n_leafs..self.n_leafs + self.n_nodes).contains(&id.index())
    }

    #[inline]
    pub fn shape(&self, id: TensorId) -> &Shape {
        &self.shapes[self.tensors[id].shape]
    }

    #[inline]
    pub fn root(&self, id: TensorId) -> TensorId {
        self.tensors[id].root
    }

    /// Where the tensor's bytes are.
    #[inline]
    pub fn storage(&self, id: TensorId) -> Storage {
        self.tensors[self.root(id)].storage
    }

    /// Whether the plan must find bytes for this very tensor.
    #[inline]
    pub fn needs_bytes(&self, id: TensorId) -> bool {
        let tensor = &self.tensors[id];
        tensor.root == id && tensor.storage == Storage::Unallocated
    }

    /// Where the tensor's entries are in [`Self::sources`].
    #[inline]
    pub fn edges(&self, id: TensorId) -> Range<usize> {
        let range = &self.tensors[id].sources;
        range.start as usize..range.end as usize
    }

    #[inline]
    pub fn sources_of(&self, id: TensorId) -> impl Iterator<Item = TensorId> + Clone {
        self.sources[self.edges(id)].iter().map(|source| source.tensor)
    }

    /// Whether the node's op writes the source at `edge`.
    #[inline]
    pub fn writes_source(&self, node: TensorId, edge: usize) -> bool {
        self.shape(node).op.written_sources >> self.sources[edge].slot & 1 == 1
    }

    /// The tensors that a node writes: itself, and for a few ops some sources.
    #[inline(always)]
    pub fn written_by(&self, node: TensorId) -> impl Iterator<Item = TensorId> {
        let op = self.shape(node).op;
        let edges = if op.written_sources == 0 { 0..0 } else { self.edges(node) };
        let sources = edges.filter(move |&edge| self.writes_source(node, edge)).map(|edge| self.sources[edge].tensor);
        op.runs().then_some(node).into_iter().chain(sources)
    }
}
