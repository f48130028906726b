//! Takes the caller's graph to a plan, through the plan cache.

mod again;
mod arrange;
mod borrow;

use super::arranged::Arranged;
use super::backends::Backends;
use super::loan::Loan;
use super::located::fingerprint;
use super::rewrite::{self, Edit, Rewriter, Taken};
use crate::alloc::Error;
use crate::alloc::cache::{Cache, Keyed};
use crate::alloc::workspace::{Owned, Workspace};
use crate::buffer::record;
use crate::config::Choice;
use crate::fatal;
use crate::ggml::raw::RawGraph;
use crate::ggml::{self, Buffer, Buffers, Numbering, Snapshot, Tensor, llama};
use crate::plan::devices::BackendId;
use crate::plan::graph::{Graph, Storage, TensorId, Wishes};
use crate::plan::outline::Kinds;
use crate::plan::resize::{Answers, Recorder};
use crate::plan::routing::Routing;
use crate::plan::split::SplitId;
use crate::plan::{self, Schedule};
use again::Again;
use borrow::Lender;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

/// A graph with its backends and copies chosen.
#[derive(Clone)]
pub struct Routed {
    pub graph: Graph,
    pub routing: Routing,
    pub edits: Vec<Edit>,
    pub has_offers: bool,
    pub kinds: Kinds,
}

/// An entry of the plan cache.
pub struct Entry {
    pub routed: Rc<Routed>,
    in_place: Choice,
    answers: Rc<Answers>,
    arranged: RefCell<Option<LastArranged>>,
}

/// The schedule that the backends last made of a graph, whether they share bytes in it, and its memory for that.
type LastArranged = (Option<Schedule>, bool, Rc<Arranged>);

impl Keyed for Entry {
    fn graph(&self) -> &Graph {
        &self.routed.graph
    }
}

/// The caller's graph, rewritten and cut into splits.
pub struct Cut {
    entry: Rc<Entry>,
    /// Only compared, never followed: the caller may have freed it.
    pub graph: ggml::Graph,
    pub header: RawGraph,
    /// Each split's nodes in the order that its backend chose, after one spare entry. One more follows the last.
    nodes: Vec<Cell<Tensor>>,
    /// `None` if no backend had a say.
    schedule: Option<Schedule>,
}

impl Cut {
    pub fn routed(&self) -> &Rc<Routed> {
        &self.entry.routed
    }

    fn schedule(&self) -> Cow<'_, Schedule> {
        self.schedule.as_ref().map_or_else(|| Cow::Owned(Schedule::unchanged(&self.routed().graph)), Cow::Borrowed)
    }

    /// The node that runs at this position.
    pub fn node_at(&self, position: usize) -> TensorId {
        let unchanged = TensorId::new(self.routed().graph.n_leafs + position);
        self.schedule.as_ref().map_or(unchanged, |schedule| schedule.order[position])
    }

    /// The spare entry, then the split's nodes.
    pub fn entries(&self, split: SplitId) -> &[Cell<Tensor>] {
        let range = &self.routed().routing.splits[split].nodes;
        &self.nodes[range.start + split.index()..=range.end + split.index()]
    }

    pub fn nodes(&self, split: SplitId) -> &[Cell<Tensor>] {
        &self.entries(split)[1..]
    }
}

#[derive(Clone, Copy)]
pub struct Assignment {
    pub backend: BackendId,
    /// A graph has been placed since it was made.
    pub used: bool,
}

/// The tensors are only compared, never followed: the caller may have freed them.
pub type Assignments = FxHashMap<Tensor, Assignment>;

pub struct Planner {
    pub numbering: Numbering,
    pub rewriter: Arc<Mutex<Rewriter>>,
    cache: Cache<Entry>,
    /// What the last graph to be placed was taken from.
    taken: Taken,
    /// That of the last graph to be placed, if it is borrowed.
    pub loan: Option<Arc<Loan>>,
    lenders: Vec<Lender>,
    again: Again,
}

/// How a graph is to be placed.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub in_place: Choice,
    pub assignments: &'a Assignments,
    /// There is an eval callback, through which any program can reach llama.cpp's tensors.
    pub is_watched: bool,
    pub allocates: bool,
}

struct Lens<'a>(&'a Owned, &'a Backends);

impl Buffers for Lens<'_> {
    fn owns(&self, buffer: Buffer) -> bool {
        self.0.contains(buffer)
    }

    fn describe(&self, buffer: Buffer) -> Storage {
        self.1.storage(buffer)
    }

    fn has_moved(&self, buffer: Buffer, tensor: Tensor) -> bool {
        record::is_moved_result(buffer, tensor.data().addr())
    }
}

impl Planner {
    pub fn new(workspace: &Workspace) -> Self {
        let (numbering, cache, taken, loan, lenders, again) = Default::default();
        Self { numbering, rewriter: Rewriter::shared(&workspace.owned), cache, taken, loan, lenders, again }
    }

    /// Of the graph that was last placed.
    pub fn fingerprint(&self) -> u64 {
        fingerprint(self.numbering.tensors.iter().copied())
    }

    /// Whether another scheduler has been given the graph that was last placed.
    pub fn has_lost(&self, routed: &Routed) -> bool {
        let is_undone = |edit: &Edit| !edit.witness(&self.numbering.tensors).stands();
        (routed.edits.first().is_some_and(is_undone) && self.rewriter.lock().was_overruled)
            || self.loan.as_ref().is_some_and(|loan| !loan.witness.stands())
    }

    /// Places the graph's nodes, and leaves the graph's tensors in the numbering.
    pub fn route(
        &mut self,
        backends: &Backends,
        workspace: &Workspace,
        graph: ggml::Graph,
        Request { in_place, assignments, is_watched, allocates }: Request,
    ) -> Result<Rc<Entry>, Error> {
        (self.taken, self.loan) = (Taken::default(), None);
        for lender in self.lenders.iter().filter(|lender| lender.has_lent) {
            lender.release_from(graph)?;
        }
        let lens = Lens(&workspace.owned, backends);
        let wishes = |numbering: &Numbering| {
            let known = assignments.iter().filter_map(|(&tensor, wish)| Some((numbering.id(tensor)?, wish.backend)));
            let mut assigned: Vec<_> = known.collect();
            assigned.sort_unstable();
            let is_strict = !is_watched && llama::is_graph(&numbering.tensors[..numbering.n_leafs]);
            Wishes { assigned, is_strict, ..Wishes::default() }
        };
        self.rewriter.lock().restore_leafs(graph)?;
        let mut snapshot = Snapshot::new(&mut self.numbering, graph, &lens);
        let wished = wishes(snapshot.numbering);
        let kept = self.again.assignments(graph, &snapshot.numbering.tensors, &wished.assigned, &workspace.owned);
        let keep = |wishes: Wishes| Wishes { assigned: kept.clone().unwrap_or(wishes.assigned), ..wishes };
        let wishes = |numbering: &Numbering| keep(wishes(numbering));
        let wished = keep(wished);
        if let Some(routed) = self.cache.recognise(&mut snapshot, &wished, |entry| entry.in_place == in_place) {
            self.again.had_addresses = snapshot.leftovers;
            return Ok(routed);
        }
        let mut read = snapshot.read(self.cache.similar(snapshot.numbering.n_nodes).map(Keyed::graph), wishes);
        let (leftovers, n_listed) = (snapshot.leftovers, self.numbering.n_listed());
        self.again.had_addresses = leftovers;
        let owners = rewrite::owners_of(&self.numbering.tensors[n_listed..]);
        let read_again = |numbering: &mut Numbering| Snapshot::new(numbering, graph, &lens).read(None, wishes);
        if let [owner] = &owners[..] {
            let is_own = Arc::ptr_eq(owner, &self.rewriter);
            let may_borrow = allocates && !is_own && !leftovers;
            if let Some(entry) = may_borrow.then(|| self.borrow(owner, backends, graph, read_again, in_place)).flatten()
            {
                return Ok(entry);
            }
            let (listed, strays) = self.numbering.tensors.split_at(n_listed);
            if !is_own || owner.lock().has_left(strays) {
                self.taken = Taken::of(listed);
            }
            if !is_own && !allocates {
                self.remember(owner);
            }
        }
        for mut owner in owners.iter().map(|owner| owner.lock()) {
            owner.reclaim(&self.numbering.tensors[..n_listed])?;
            owner.was_overruled = true;
        }
        if leftovers || !owners.is_empty() {
            self.rewriter.lock().reclaim(&self.numbering.tensors[..n_listed])?;
            read = read_again(&mut self.numbering);
        }
        self.entry(backends, read, in_place)
    }

    fn entry(&mut self, backends: &Backends, graph: Graph, in_place: Choice) -> Result<Rc<Entry>, Error> {
        if let Some(routed) = self.cache.find(|entry| entry.in_place == in_place && entry.routed.graph == graph) {
            return Ok(routed);
        }
        let tensors = &self.numbering.tensors;
        let oracle = backends.oracle(tensors);
        let holds = |Entry { routed, answers, in_place: was_in_place, .. }: &&Entry| {
            *was_in_place == in_place && answers.hold_for(&graph, (&routed.graph, &routed.routing), &oracle)
        };
        let (routed, answers) = if let Some(earlier) = self.cache.similar(graph.n_nodes).filter(holds) {
            let Routed { routing, edits, has_offers, kinds, .. } = &*earlier.routed;
            let (routing, edits, kinds) = (routing.clone(), edits.clone(), kinds.clone());
            (Routed { graph, routing, edits, has_offers: *has_offers, kinds }, earlier.answers.clone())
        } else {
            let recorder = Recorder::new(&oracle);
            let routing = plan::route(&graph, &backends.devices, in_place, &recorder);
            let routing = routing.map_err(|unsupported| Error::Unsupported(tensors[unsupported.0]))?;
            let (edits, kinds) = (rewrite::edits(&graph, &routing), Kinds::new(&graph, &backends.devices, &routing));
            (Routed { edits, has_offers: routing.has_offers(), kinds, graph, routing }, Rc::new(recorder.finish()))
        };
        Ok(self.cache.insert(Entry { routed: Rc::new(routed), in_place, answers, arranged: RefCell::default() }))
    }

    /// Rewrites the graph that was just routed, and lets each backend optimize its splits. That happens for a cached
    /// plan too, since backends keep what they find by tensor address.
    pub fn cut(&mut self, backends: &Backends, graph: ggml::Graph, entry: Rc<Entry>) -> Cut {
        let Routed { graph: known, routing, edits, .. } = &*entry.routed;
        self.rewriter.lock().apply(&mut self.numbering, known, routing, edits, backends);
        let spare = Cell::new(self.rewriter.lock().pool.blank(routing.stand_ins.len()));
        let mut nodes = Vec::with_capacity(known.n_nodes + routing.splits.len() + 1);
        for (split, traffic) in routing.splits.iter().zip(&routing.traffic) {
            nodes.push(spare.clone());
            let (first, tensors) = (nodes.len(), &self.numbering.tensors);
            nodes.extend(tensors[known.n_leafs..][split.nodes.clone()].iter().copied().map(Cell::new));
            for &(node, twin) in &traffic.twins {
                nodes[first + node.index() - known.n_leafs - split.nodes.start].set(tensors[twin]);
            }
            // CUDA's optimizer reads one entry past a split, where stock has the next node.
            nodes.get(first).into_iter().for_each(|next| nodes[first - 1].set(next.get()));
        }
        nodes.extend(nodes.last().cloned());
        graph.set_uid(ggml::fresh_uids(1));
        let mut cut = Cut { entry, graph, header: graph.header(), nodes, schedule: None };
        // A borrowed graph's addresses are right only for the order that it has.
        cut.schedule = if self.loan.is_some() { None } else { self.optimize(backends, &cut) };
        cut
    }

    /// Undoes [`Self::cut`] during the same call, and leaves the graph to any other scheduler that had it.
    pub fn revert(&self, cut: &Cut) {
        Rewriter::revert(&self.numbering, &cut.routed().edits);
        self.give_back();
    }

    fn optimize(&self, backends: &Backends, cut: &Cut) -> Option<Schedule> {
        let Routed { graph, routing, .. } = &**cut.routed();
        backends.members.iter().find_map(|member| member.backend.vtable().graph_optimize)?;
        let mut schedule = Schedule::unchanged(graph);
        let mut keep = Vec::new();
        for id in routing.split_ids() {
            let (split, backend) = (&routing.splits[id], backends.members[routing.splits[id].backend].backend);
            cut.header.with_slice(cut.nodes(id), 0, |slice| backend.optimize(slice, &mut keep));
            let node_of = |tensor: Tensor| {
                let node = self
                    .numbering
                    .id(tensor)
                    .map(|known| routing.original(graph, known))
                    .filter(|&node| graph.is_node(node));
                node.unwrap_or_else(|| {
                    fatal!("graph_optimize of backend {backend} names {tensor}, which is not a node of the graph")
                })
            };
            for (position, node) in schedule.order[split.nodes.clone()].iter_mut().zip(cut.nodes(id)) {
                if self.numbering.tensors[*position] != node.get() {
                    *position = node_of(node.get());
                }
            }
            // A tensor that the graph does not have is not Ferry's to free.
            let kept = keep.drain(..).filter_map(|(tensor, until)| Some((self.numbering.id(tensor)?, node_of(until))));
            schedule.keep_until.extend(kept);
        }
        Some(schedule)
    }

    /// Lists the caller's nodes in the order in which they run, which is the one that their addresses are right for.
    pub fn publish_order(&self, cut: &Cut, graph: ggml::Graph) {
        for (position, &node) in cut.schedule.iter().flat_map(|schedule| schedule.order.iter().enumerate()) {
            graph.set_node(position, self.numbering.tensors[node]);
        }
    }
}
