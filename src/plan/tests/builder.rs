//! Builds a [`Graph`] tensor by tensor, as an engine would.

use crate::plan::check::trace::BufferId;
use crate::plan::devices::BackendId;
use crate::plan::graph::{Graph, OpTraits, Shape, ShapeId, Source, Storage, Tensor, TensorId};

/// A tensor that the caller allocated. It outlives graphs, and each may use it.
#[derive(Clone, Copy, Debug)]
pub struct Given {
    pub buffer: BufferId,
    pub storage: Storage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listed {
    Leaf,
    Node,
    Stray,
}

/// A position in [`Builder::drafts`].
pub type Handle = usize;

#[derive(Clone, Debug)]
pub struct Draft {
    pub listed: Listed,
    pub shape: Shape,
    pub sources: Vec<Handle>,
    pub root: Handle,
    pub offset: u64,
    pub given: Option<Given>,
    /// For a view: it was given its address when it was made.
    pub initialized: bool,
    pub assigned: Option<BackendId>,
    pub pinned: bool,
}

/// A graph, and by tensor the buffer of each root that the caller allocated.
#[derive(Clone, Debug)]
pub struct Built {
    pub graph: Graph,
    pub given: Vec<Option<BufferId>>,
}

#[derive(Clone, Debug, Default)]
pub struct Builder {
    pub drafts: Vec<Draft>,
    pub is_strict: bool,
}

impl Builder {
    pub fn node(&mut self, op: OpTraits, bytes: u64, sources: &[Handle]) -> Handle {
        let computed = sources.iter().all(|&source| self.drafts[source].shape.computed);
        self.drafts.push(Draft {
            listed: Listed::Node,
            shape: Shape { op, bytes, computed, ..Shape::default() },
            sources: sources.to_vec(),
            root: self.drafts.len(),
            offset: 0,
            given: None,
            initialized: false,
            assigned: None,
            pinned: false,
        });
        self.drafts.len() - 1
    }

    pub fn leaf(&mut self, bytes: u64, given: Option<Given>) -> Handle {
        let leaf = self.node(OpTraits { none: true, ..OpTraits::default() }, bytes, &[]);
        (self.drafts[leaf].listed, self.drafts[leaf].given) = (Listed::Leaf, given);
        leaf
    }

    /// Makes `view` use the bytes of `of`, from `offset` on.
    pub fn alias(&mut self, view: Handle, of: Handle, offset: u64) {
        (self.drafts[view].root, self.drafts[view].offset) = (self.drafts[of].root, self.drafts[of].offset + offset);
        self.drafts[view].shape.quantized = self.drafts[of].shape.quantized;
    }

    /// Every size and offset is multiplied by `scale`, as a batch size multiplies those of a model's graph.
    pub fn build(&self, scale: u64) -> Built {
        let mut order: Vec<Handle> = (0..self.drafts.len()).collect();
        order.sort_by_key(|&handle| self.drafts[handle].listed);
        let mut ids = vec![TensorId(0); order.len()];
        order.iter().enumerate().for_each(|(index, &handle)| ids[handle] = TensorId::new(index));
        let count = |listed| self.drafts.iter().filter(|draft| draft.listed == listed).count();
        let mut graph = Graph { n_leafs: count(Listed::Leaf), n_nodes: count(Listed::Node), ..Graph::default() };
        graph.wishes.is_strict = self.is_strict;
        for &handle in &order {
            let (draft, id, first) = (&self.drafts[handle], ids[handle], graph.sources.len() as u32);
            let mut shape = Shape { bytes: draft.shape.bytes * scale, ..draft.shape };
            (shape.signature.geometry.ty, shape.signature.geometry.ne[0]) =
                (shape.quantized.into(), shape.bytes as i64);
            graph.shapes.push(shape);
            graph.sources.extend((0..).zip(&draft.sources).map(|(slot, &source)| Source { tensor: ids[source], slot }));
            let memory = self.drafts[if draft.initialized { draft.root } else { handle }].given;
            graph.tensors.push(Tensor {
                shape: ShapeId(id.0),
                sources: first..graph.sources.len() as u32,
                root: ids[draft.root],
                offset: draft.offset * scale,
                storage: memory.map_or(Storage::Unallocated, |given| given.storage),
            });
            graph.wishes.assigned.extend(draft.assigned.map(|backend| (id, backend)));
            graph.wishes.pinned.extend(draft.pinned.then_some(id));
        }
        Built {
            graph,
            given: order.iter().map(|&handle| self.drafts[handle].given.map(|given| given.buffer)).collect(),
        }
    }
}
