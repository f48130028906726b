//! Reads a graph's tensors into the planner's [`plan::Graph`].
//!
//! Engines rebuild the same graph again and again, so the common question is whether a graph still equals one that
//! was read before. [`Snapshot::matches`] answers it in one pass, without building anything.

use super::raw::{FLAG_INPUT, FLAG_OUTPUT, MAX_SRC, RawTensor};
use super::{Buffer, Numbering, Tensor};
use crate::plan::graph::{self as plan, Geometry, Shape, ShapeId, Signature, Source, Storage, TensorId, Wishes};
use rustc_hash::FxHashMap;

/// What an allocator makes of the buffers that it meets in a graph.
pub trait Buffers {
    /// Whether the allocator made this buffer. A tensor in it is left over from an earlier allocation.
    fn owns(&self, buffer: Buffer) -> bool;
    fn describe(&self, buffer: Buffer) -> Storage;
    /// Whether a tensor in another allocator's `buffer` is [moved](Storage::is_moved).
    fn has_moved(&self, _buffer: Buffer, _tensor: Tensor) -> bool {
        false
    }
}

/// One look at one graph.
pub struct Snapshot<'a, B> {
    pub numbering: &'a mut Numbering,
    buffers: &'a B,
    met: FxHashMap<Buffer, Storage>,
    /// Some tensor still has an address from an earlier allocation.
    pub leftovers: bool,
}

impl<'a, B: Buffers> Snapshot<'a, B> {
    pub fn new(numbering: &'a mut Numbering, graph: super::Graph, buffers: &'a B) -> Self {
        numbering.open(graph);
        Self { numbering, buffers, met: FxHashMap::default(), leftovers: false }
    }

    #[inline(always)]
    fn storage_of(&mut self, tensor: Tensor) -> Storage {
        match tensor.peek(|raw| (raw.buffer, raw.data.is_null() || raw.view_src.is_some())) {
            (None, true) => Storage::Unallocated,
            (None, false) => Storage::Bare,
            (Some(buffer), _) => {
                let storage = self.met.get(&buffer).copied().unwrap_or_else(|| self.meet(buffer));
                self.refine(storage, buffer, tensor)
            }
        }
    }

    /// The storage of a tensor, from that of its buffer.
    #[inline(always)]
    fn refine(&self, mut storage: Storage, buffer: Buffer, tensor: Tensor) -> Storage {
        if let Storage::Buffer { borrowed: true, moved, .. } = &mut storage {
            *moved = self.buffers.has_moved(buffer, tensor);
        }
        storage
    }

    fn meet(&mut self, buffer: Buffer) -> Storage {
        let own = self.buffers.owns(buffer);
        let storage = if own { Storage::Unallocated } else { self.buffers.describe(buffer) };
        self.leftovers |= own;
        self.met.insert(buffer, storage);
        storage
    }

    /// Whether [`Self::read`] would give `graph`, wishes aside. It says no to the rare graph that has strays,
    /// repeated entries or views of views; those are read and then compared.
    pub fn matches(&mut self, graph: &plan::Graph) -> bool {
        let numbering = &self.numbering;
        let counts = (numbering.n_leafs, numbering.n_nodes, numbering.n_listed());
        if (graph.n_leafs, graph.n_nodes, graph.tensors.len()) != counts || numbering.has_repeats() {
            return false;
        }
        graph.ids().zip(&graph.tensors).all(|(id, known)| {
            let tensors = &self.numbering.tensors;
            let (tensor, sources) = (tensors[id], &graph.sources[graph.edges(id)]);
            let view = (known.root != id).then(|| (tensors[known.root], known.offset as usize));
            let same = tensor.peek(|raw| {
                has_signature(raw, &graph.shapes[known.shape].signature)
                    && raw.view_src.map(|source| (source, raw.view_offs)) == view
                    && (!graph.is_node(id) || source_slots(raw).count_ones() as usize == sources.len())
                    && sources.iter().all(|source| raw.src[usize::from(source.slot)] == Some(tensors[source.tensor]))
            });
            same && self.storage_of(tensor) == known.storage
        })
    }

    /// Reads the graph, and numbers its strays. `wishes` is asked once every tensor has an id.
    ///
    /// `like` is an earlier graph that probably differs only in its sizes. Each link and shape is first guessed from
    /// it, which is much cheaper than hashing.
    pub fn read(&mut self, like: Option<&plan::Graph>, wishes: impl FnOnce(&Numbering) -> Wishes) -> plan::Graph {
        let (listed, repeats) = (self.numbering.n_listed(), self.numbering.has_repeats());
        let unlike = plan::Graph::default();
        let like = like.filter(|_| !repeats).unwrap_or(&unlike);
        let mut graph = plan::Graph {
            n_leafs: self.numbering.n_leafs,
            n_nodes: self.numbering.n_nodes,
            tensors: Vec::with_capacity(listed),
            sources: Vec::with_capacity(2 * self.numbering.n_nodes),
            ..plan::Graph::default()
        };
        let mut shapes = Shapes { successors: vec![None; like.shapes.len()], ..Shapes::default() };
        while let Some(&tensor) = self.numbering.tensors.get(graph.tensors.len()) {
            let id = TensorId::new(graph.tensors.len());
            self.numbering
                .tensors
                .get(id.index() + Tensor::PREFETCH_AHEAD)
                .into_iter()
                .for_each(|next| next.prefetch());
            let earlier = like.tensors.get(id.index());
            let first_source = graph.sources.len() as u32;
            let mut slots = if graph.is_node(id) { tensor.peek(source_slots) } else { 0 };
            while slots != 0 {
                let slot = slots.trailing_zeros() as u8;
                slots &= slots - 1;
                if let Some(source) = tensor.peek(|raw| raw.src[usize::from(slot)]) {
                    let guess = like.sources.get(graph.sources.len()).map(|source| source.tensor);
                    graph.sources.push(Source { tensor: self.number(source, guess), slot });
                }
            }
            let (mut root, mut offset) = (tensor, 0);
            while let Some(source) = root.view_src() {
                offset += root.peek(|raw| raw.view_offs) as u64;
                root = source;
            }
            // A node that is listed again counts as a view of its first entry.
            let root =
                if root == tensor && !repeats { id } else { self.number(root, earlier.map(|earlier| earlier.root)) };
            let storage = match tensor.buffer() {
                // The result of an earlier graph is not computed again, so it has to stay where it is.
                Some(buffer) if id.index() >= listed && tensor.op().runs() && buffer.size() > 0 => {
                    self.refine(self.buffers.describe(buffer), buffer, tensor)
                }
                _ => self.storage_of(tensor),
            };
            let (shape, sources) =
                (shapes.of(tensor, earlier.map(|earlier| earlier.shape)), first_source..graph.sources.len() as u32);
            graph.tensors.push(plan::Tensor { shape, sources, root, offset, storage });
        }
        graph.shapes = shapes.list;
        graph.wishes = wishes(self.numbering);
        graph
    }

    #[inline(always)]
    fn number(&mut self, tensor: Tensor, guess: Option<TensorId>) -> TensorId {
        let right = guess.filter(|guess| self.numbering.tensors.get(guess.index()) == Some(&tensor));
        right.unwrap_or_else(|| self.numbering.number(tensor))
    }
}

/// The distinct shapes of a graph, in order of first use.
#[derive(Default)]
struct Shapes {
    list: Vec<Shape>,
    ids: FxHashMap<Signature, ShapeId>,
    /// By shape of an earlier graph: the shape that last took its place.
    successors: Vec<Option<ShapeId>>,
}

impl Shapes {
    #[inline(always)]
    fn of(&mut self, tensor: Tensor, earlier: Option<ShapeId>) -> ShapeId {
        let guess = earlier.and_then(|earlier| self.successors[earlier]);
        if let Some(guess) = guess
            && tensor.peek(|raw| has_signature(raw, &self.list[guess].signature))
        {
            return guess;
        }
        let id = self.look_up(tensor);
        earlier.into_iter().for_each(|earlier| self.successors[earlier] = Some(id));
        id
    }

    fn look_up(&mut self, tensor: Tensor) -> ShapeId {
        let signature = tensor.peek(|raw| Signature {
            geometry: Geometry { ty: raw.ty, ne: raw.ne, nb: raw.nb },
            op: raw.op,
            params: raw.op_params,
            flags: raw.flags,
        });
        *self.ids.entry(signature).or_insert_with(|| {
            self.list.push(Shape {
                signature,
                op: tensor.op(),
                bytes: tensor.nbytes() as u64,
                quantized: tensor.is_quantized(),
                input: signature.flags & FLAG_INPUT != 0,
                output: signature.flags & FLAG_OUTPUT != 0,
                computed: tensor.is_computed(),
            });
            ShapeId::new(self.list.len() - 1)
        })
    }
}

/// One bit for each source that is set.
#[inline(always)]
fn source_slots(raw: &RawTensor) -> u32 {
    (0..MAX_SRC).fold(0, |slots, slot| slots | u32::from(raw.src[slot].is_some()) << slot)
}

/// Compares without a branch or a call to `memcmp` for each field.
#[inline(always)]
fn has_signature(raw: &RawTensor, known: &Signature) -> bool {
    let Signature { geometry: Geometry { ty, ne, nb }, op, params, flags } = known;
    let params = raw.op_params.iter().zip(params).fold(0, |bits, (a, b)| bits | (a ^ b));
    let sizes = (0..4).fold(0, |bits, dim| bits | (raw.ne[dim] ^ ne[dim]) as usize | (raw.nb[dim] ^ nb[dim]));
    (params | (raw.ty ^ ty) | (raw.op ^ op) | (raw.flags ^ flags) == 0) & (sizes == 0)
}
