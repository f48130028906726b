//! Random graphs, and random ways for backends to reorder them.

use super::builder::{Builder, Given, Handle, Listed};
use super::rng::Rng;
use crate::plan::Schedule;
use crate::plan::check::kernel::{Kernel, Part};
use crate::plan::devices::BackendId;
use crate::plan::graph::{Graph, OpTraits, Storage, TensorId};
use crate::plan::routing::Routing;

/// The most bytes of a tensor, before scaling.
pub const MAX_BYTES: u64 = 8;

struct Generator<'a> {
    rng: &'a mut Rng,
    builder: Builder,
    /// The caller's tensors that the graph does not use yet.
    unused: Vec<Given>,
    /// One tensor in this many is assigned to a backend.
    assign_rarity: u32,
}

pub fn random_graph(rng: &mut Rng, given: &[Given], backends: usize) -> Builder {
    let (nodes, assign_rarity) = (if rng.u8(..8) == 0 { rng.usize(..48) } else { rng.usize(1..14) }, 2 << rng.u8(..4));
    let mut generator = Generator { rng, builder: Builder::default(), unused: given.to_vec(), assign_rarity };
    generator.leaf();
    for _ in 0..nodes {
        match generator.rng.u8(..20) {
            0..=3 => generator.view(),
            4..=6 => generator.write_through_view(),
            7 => generator.optimizer_step(),
            8..=10 => generator.matmul(),
            _ => generator.plain_op(),
        }
    }
    generator.add_wishes(backends);
    generator.builder
}

/// Like a model's: each weight in turn, with a few kernels after it, of which some read an earlier result too.
pub fn layered_graph(rng: &mut Rng, weights: &[Given]) -> Builder {
    let mut builder = Builder::default();
    let mut last = builder.leaf(4, None);
    builder.drafts[last].shape.input = true;
    let mut residual = last;
    for &weight in weights {
        let sources = [builder.leaf(MAX_BYTES, Some(weight)), last];
        last = builder.node(OpTraits::default(), rng.u64(1..=4), &sources);
        Kernel { wanted_by: 15, ..Kernel::default() }.store(&mut builder.drafts[last].shape);
        for _ in 0..rng.usize(..4) {
            let op = OpTraits { can_run_in_place: rng.bool(), ..OpTraits::default() };
            let sources = &[last, residual][..rng.usize(1..=2)];
            last = builder.node(op, rng.u64(2..=3), sources);
            residual = if rng.u8(..4) == 0 { last } else { residual };
        }
    }
    builder
}

impl Generator<'_> {
    fn one_in(&mut self, cases: u32) -> bool {
        self.rng.u32(..cases) == 0
    }

    fn size(&mut self) -> u64 {
        if self.one_in(25) { 0 } else { [2, 4, 4, 4, 5, MAX_BYTES][self.rng.usize(..6)] }
    }

    fn part(&mut self) -> Part {
        Part::ALL[self.rng.usize(..Part::ALL.len())]
    }

    fn bytes(&self, handle: Handle) -> u64 {
        self.builder.drafts[handle].shape.bytes
    }

    fn take_given(&mut self) -> Option<Given> {
        (!self.unused.is_empty()).then(|| self.unused.swap_remove(self.rng.usize(..self.unused.len())))
    }

    fn is_weight(&self, handle: Handle) -> bool {
        let root = &self.builder.drafts[self.builder.drafts[handle].root];
        root.given.is_some_and(|given| matches!(given.storage, Storage::Buffer { weights: true, .. }))
    }

    fn leaf(&mut self) -> Handle {
        let (bytes, given) = (self.size(), if self.rng.bool() { self.take_given() } else { None });
        let leaf = self.builder.leaf(bytes, given);
        let input = if self.is_weight(leaf) { self.one_in(16) } else { !self.one_in(3) };
        let (quantized, listed) = (self.one_in(6), self.rng.u8(..16));
        let draft = &mut self.builder.drafts[leaf];
        (draft.shape.input, draft.shape.quantized) = (input, quantized);
        // A parameter is listed among the nodes, and a view of a graph does not list what lies outside it.
        draft.listed = [Listed::Node, Listed::Stray].get(usize::from(listed)).copied().unwrap_or(Listed::Leaf);
        leaf
    }

    /// Mostly a recent tensor, so that chains form and memory is reused.
    fn source(&mut self) -> Handle {
        let count = self.builder.drafts.len();
        match self.rng.u8(..10) {
            0..=1 => self.leaf(),
            2..=4 => self.rng.usize(..count),
            _ => self.rng.usize(count.saturating_sub(2)..count),
        }
    }

    fn sources(&mut self, first: Handle) -> Vec<Handle> {
        std::iter::once(first).chain((0..self.rng.usize(..3)).map(|_| self.source())).collect()
    }

    fn op(&mut self, op: OpTraits, bytes: u64, sources: &[Handle], kernel: Kernel) -> Handle {
        let node = self.builder.node(op, bytes, sources);
        let refused_by = if self.one_in(4) { self.rng.i32(0..16) } else { 0 };
        let kernel = Kernel { refused_by, wanted_by: self.rng.i32(0..16) | self.rng.i32(0..16), ..kernel };
        let taken = !self.one_in(30);
        let shape = &mut self.builder.drafts[node].shape;
        kernel.store(shape);
        shape.computed &= taken;
        node
    }

    fn view(&mut self) {
        let of = self.source();
        let bytes = if self.one_in(3) { self.bytes(of) } else { self.rng.u64(..=self.bytes(of)) };
        let offset = self.rng.u64(..=self.bytes(of) - bytes);
        // `ggml_view_tensor` makes a view that has no op, and so is a leaf.
        let view = if self.builder.drafts[of].listed == Listed::Leaf && self.one_in(4) {
            self.builder.leaf(bytes, None)
        } else {
            self.builder.node(OpTraits { view: true, ..OpTraits::default() }, bytes, &[of])
        };
        self.builder.alias(view, of, offset);
        let (initialized, transposed) = (self.one_in(3), self.one_in(4));
        let draft = &mut self.builder.drafts[view];
        (draft.initialized, draft.shape.signature.geometry.nb[0]) = (initialized, transposed.into());
    }

    /// An op whose result is a view of `sources[target]`.
    fn op_into(&mut self, op: OpTraits, sources: &[Handle], target: usize, writes: Part) {
        let (target, op) = (sources[target], OpTraits { writes_by_source: self.one_in(2), ..op });
        let node = self.op(op, self.bytes(target), sources, Kernel { writes, ..Kernel::default() });
        self.builder.alias(node, target, 0);
        self.builder.drafts[node].shape.signature.geometry = self.builder.drafts[target].shape.signature.geometry;
    }

    fn write_through_view(&mut self) {
        let first = self.source();
        let (sources, writes) = (self.sources(first), self.part());
        let (op, target) =
            (OpTraits { can_run_in_place: self.rng.bool(), ..OpTraits::default() }, self.rng.usize(..sources.len()));
        self.op_into(op, &sources, target, writes);
    }

    /// Like AdamW, which updates a parameter and two moments.
    fn optimizer_step(&mut self) {
        let mut sources = [self.source(), self.source(), self.source(), self.source()];
        // Two writes of one kernel to the same bytes would have no defined result.
        for index in [2, 3] {
            let root = |handle: Handle| self.builder.drafts[handle].root;
            if [0, 2].iter().any(|&other| other < index && root(sources[other]) == root(sources[index])) {
                sources[index] = self.leaf();
            }
        }
        self.op_into(OpTraits { written_sources: 0b1100, ..OpTraits::default() }, &sources, 0, Part::Whole);
    }

    /// Reads some of a weight, which is often one that an earlier node read too.
    fn matmul(&mut self) {
        let weights: Vec<_> = (0..self.builder.drafts.len()).filter(|&handle| self.is_weight(handle)).collect();
        let known = self.rng.choice(weights).filter(|_| !self.one_in(3));
        let sources = [known.unwrap_or_else(|| self.leaf()), self.source()];
        let (bytes, selects) = (self.size(), self.part());
        self.op(
            OpTraits { may_expand: true, ..OpTraits::default() },
            bytes,
            &sources,
            Kernel { selects, ..Kernel::default() },
        );
    }

    fn plain_op(&mut self) {
        let first = self.source();
        let (sources, can_run_in_place) = (self.sources(first), self.rng.bool());
        let bytes = if self.one_in(4) { self.size() } else { self.bytes(first) };
        let op = OpTraits { can_run_in_place, ignores_weights: self.one_in(8), ..OpTraits::default() };
        let node = self.op(op, bytes, &sources, Kernel::default());
        if self.one_in(10) {
            self.builder.drafts[node].given = self.take_given();
        }
        if !can_run_in_place && self.one_in(10) {
            // A cast is its own last source.
            self.builder.drafts[node].sources.push(node);
        }
    }

    fn add_wishes(&mut self, backends: usize) {
        self.builder.is_strict = self.one_in(2);
        for handle in 0..self.builder.drafts.len() {
            let assigned = self.one_in(self.assign_rarity).then(|| BackendId::new(self.rng.usize(..backends)));
            let (input, output, pinned) = (self.one_in(30), self.one_in(12), self.one_in(40));
            let draft = &mut self.builder.drafts[handle];
            draft.shape.input |= input;
            (draft.shape.output, draft.pinned, draft.assigned) = (output, pinned, assigned);
        }
    }
}

/// Whether two neighbouring nodes may trade places.
fn commute(graph: &Graph, first: TensorId, second: TensorId) -> bool {
    let disturbs = |writer, other| {
        let used = graph.sources_of(other).chain([other]);
        graph.written_by(writer).any(|written| used.clone().any(|tensor| graph.root(tensor) == graph.root(written)))
    };
    !graph.sources_of(second).any(|source| source == first) && !disturbs(first, second) && !disturbs(second, first)
}

/// What `graph_optimize` might make of each split.
pub fn random_schedule(rng: &mut Rng, graph: &Graph, routing: &Routing) -> Schedule {
    let mut schedule = Schedule::unchanged(graph);
    for (split, traffic) in routing.splits.iter().zip(&routing.traffic).filter(|(split, _)| split.nodes.len() > 1) {
        let order = &mut schedule.order[split.nodes.clone()];
        for _ in 0..2 * order.len() {
            let at = rng.usize(1..order.len());
            if commute(graph, order[at - 1], order[at]) {
                order.swap(at - 1, at);
            }
        }
        for _ in 0..rng.usize(..3) {
            let at = rng.usize(..order.len());
            let used: Vec<_> =
                routing.operands[graph.edges(order[at])].iter().copied().chain([traffic.runs(order[at])]).collect();
            schedule.keep_until.push((used[rng.usize(..used.len())], order[rng.usize(at..order.len())]));
        }
    }
    schedule
}
