//! Takes the caller's graph to a plan, through the plan cache.

use super::backends::Backends;
use super::located::Located;
use super::rewrite::{self, Edit, Rewriter};
use super::ring::Ring;
use crate::alloc::Error;
use crate::alloc::cache::{Cache, Keyed};
use crate::alloc::workspace::{Owned, Workspace};
use crate::fatal;
use crate::host::raw::RawGraph;
use crate::host::{self, Buffer, Buffers, Numbering, Snapshot, Tensor};
use crate::plan::devices::{BackendId, Policy};
use crate::plan::graph::{Graph, Storage, Wishes};
use crate::plan::lifetimes::Lifetimes;
use crate::plan::memory::MemoryMap;
use crate::plan::reserve::Intent;
use crate::plan::routing::Routing;
use crate::plan::split::SplitId;
use crate::plan::{self, Plan, Schedule};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

/// An entry of the plan cache.
pub struct Routed {
    pub graph: Graph,
    pub routing: Routing,
    pub edits: Vec<Edit>,
    /// Its steps at the addresses that it last had.
    pub located: RefCell<Option<Rc<Located>>>,
    policy: Policy,
    /// The plan for the schedule that the backends last made of it.
    planned: RefCell<Option<(Option<Schedule>, Rc<Plan>)>>,
}

impl Keyed for Routed {
    fn graph(&self) -> &Graph {
        &self.graph
    }
}

/// The caller's graph, rewritten and cut into splits.
pub struct Cut {
    pub routed: Rc<Routed>,
    pub header: RawGraph,
    /// Each split's nodes in the order that its backend chose, after one spare entry.
    nodes: Vec<Cell<Tensor>>,
    /// `None` if no backend had a say.
    schedule: Option<Schedule>,
}

impl Cut {
    /// The spare entry, then the split's nodes.
    pub fn entries(&self, split: SplitId) -> &[Cell<Tensor>] {
        let range = &self.routed.routing.splits[split].nodes;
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
    pub workspace: Workspace,
    pub ring: Ring,
    /// Memory ran out, so plans do without streaming until the next reservation.
    pub lanes_starved: bool,
    pub rewriter: Arc<Mutex<Rewriter>>,
    cache: Cache<Routed>,
}

struct Lens<'a>(&'a Owned, &'a Backends);

impl Buffers for Lens<'_> {
    fn owns(&self, buffer: Buffer) -> bool {
        self.0.contains(buffer)
    }

    fn describe(&self, buffer: Buffer) -> Storage {
        self.1.storage(buffer)
    }
}

impl Planner {
    pub fn new(backends: &Backends) -> Self {
        let workspace = Workspace::new(backends.arena_types.iter().copied());
        Self {
            numbering: Numbering::default(),
            rewriter: Rewriter::shared(workspace.owned.view()),
            workspace,
            ring: Ring::new(backends.ring_type),
            lanes_starved: false,
            cache: Cache::default(),
        }
    }

    /// Lets the next plan ask again for the memory that earlier ones had to do without.
    pub fn retry(&mut self) {
        self.ring.retry();
        self.lanes_starved = false;
    }

    /// Places the graph's nodes, and leaves the graph's tensors in the numbering.
    pub fn route(
        &mut self,
        backends: &Backends,
        graph: host::Graph,
        policy: Policy,
        assignments: &Assignments,
    ) -> Result<Rc<Routed>, Error> {
        let Self { numbering, workspace, cache, rewriter, .. } = self;
        let lens = Lens(&workspace.owned, backends);
        let wishes = |numbering: &Numbering| {
            let known = assignments.iter().filter_map(|(&tensor, wish)| Some((numbering.id(tensor)?, wish.backend)));
            let mut assigned: Vec<_> = known.collect();
            assigned.sort_unstable();
            Wishes { assigned, pinned: Vec::new() }
        };
        rewriter.lock().restore_leafs(graph)?;
        let mut snapshot = Snapshot::new(numbering, graph, &lens);
        let wished = wishes(snapshot.numbering);
        if let Some(routed) = cache.recognise(&mut snapshot, &wished, |entry| entry.policy == policy) {
            return Ok(routed);
        }
        let mut read = snapshot.read(cache.similar(&snapshot), wishes);
        let (listed, strays) = snapshot.numbering.tensors.split_at(snapshot.numbering.n_listed());
        if rewrite::reclaim_from_any(listed, strays)? || snapshot.leftovers {
            rewriter.lock().reclaim(listed)?;
            read = Snapshot::new(numbering, graph, &lens).read(None, wishes);
        }
        let graph = read;
        if let Some(routed) = cache.find(|entry| entry.policy == policy && entry.graph == graph) {
            return Ok(routed);
        }
        let routing = plan::route(&graph, &backends.devices, policy, &backends.oracle(&numbering.tensors));
        let routing = routing.map_err(|unsupported| Error::Unsupported(numbering.tensors[unsupported.0]))?;
        Ok(cache.insert(Routed {
            edits: rewrite::edits(&graph, &routing),
            graph,
            routing,
            policy,
            planned: RefCell::default(),
            located: RefCell::default(),
        }))
    }

    /// Rewrites the graph that was just routed, and lets each backend optimize its splits. That happens for a cached
    /// plan too, since backends keep what they find by tensor address.
    pub fn cut(&mut self, backends: &Backends, graph: host::Graph, routed: Rc<Routed>) -> Cut {
        let Routed { graph: known, routing, edits, .. } = &*routed;
        self.rewriter.lock().apply(&mut self.numbering, known, routing, edits, backends);
        let spare = Cell::new(self.rewriter.lock().pool.blank(routing.stand_ins.len()));
        let mut nodes = Vec::with_capacity(known.n_nodes + routing.splits.len());
        for (split, traffic) in routing.splits.iter().zip(&routing.traffic) {
            nodes.push(spare.clone());
            let (first, tensors) = (nodes.len(), &self.numbering.tensors);
            nodes.extend(tensors[known.n_leafs..][split.nodes.clone()].iter().copied().map(Cell::new));
            for &(node, twin) in &traffic.twins {
                nodes[first + node.index() - known.n_leafs - split.nodes.start].set(tensors[twin]);
            }
        }
        graph.set_uid(host::fresh_uids(1));
        let mut cut = Cut { routed, header: graph.header(), nodes, schedule: None };
        cut.schedule = self.optimize(backends, &cut);
        cut
    }

    fn optimize(&self, backends: &Backends, cut: &Cut) -> Option<Schedule> {
        let Routed { graph, routing, .. } = &*cut.routed;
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

    pub fn lifetimes(&self, backends: &Backends, cut: &Cut) -> Lifetimes {
        let Routed { graph, routing, .. } = &*cut.routed;
        let unchanged = cut.schedule.is_none().then(|| Schedule::unchanged(graph));
        let schedule = cut.schedule.as_ref().or(unchanged.as_ref()).expect("one of the two is there");
        self.workspace.lifetimes(graph, routing, schedule, backends.devices.keep_inputs, &self.numbering.tensors)
    }

    /// The plan for a cut graph. Its addresses are inside the present buffers if they can be.
    pub fn plan(&self, backends: &Backends, cut: &Cut, intent: Intent) -> Rc<Plan> {
        let Routed { graph, routing, planned, .. } = &*cut.routed;
        let known =
            planned.borrow().as_ref().filter(|(schedule, _)| *schedule == cut.schedule).map(|(_, plan)| plan.clone());
        let lifetimes = match known {
            Some(plan) if self.workspace.fits(&plan.memory.packings) => return plan,
            Some(plan) => plan.memory.lifetimes.clone(),
            None => Rc::new(self.lifetimes(backends, cut)),
        };
        let packings = self.workspace.arrange(&lifetimes, intent);
        let memory = MemoryMap::new(graph, routing, lifetimes, packings, self.ring.alignment());
        let plan = Rc::new(Plan::new(graph, &backends.devices, routing, memory));
        planned.replace(Some((cut.schedule.clone(), plan.clone())));
        plan
    }
}
