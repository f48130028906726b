//! A scheduler's [window](crate::plan::window): the graphs that it holds, and running them.
//!
//! Any thread may have to run them, so a held graph refers to nothing of the engine's but its buffers and backends.

use super::backends::Backends;
use super::experts::{self, SelectedExperts};
use super::waiter::Waiter;
use crate::ggml::raw::{STATUS_FAILED, STATUS_SUCCESS, Status};
use crate::ggml::tally::{self, Count};
use crate::ggml::watch::{self, Purpose};
use crate::ggml::{self, Backend, Buffer, Graph, Replica, Tensor, Transfer};
use crate::os::catch;
use crate::plan::hold::{Holding, Pattern};
use crate::plan::routing::{CopyId, Route};
use crate::plan::split::SplitId;
use crate::plan::steps::Action;
use crate::plan::submit::{Command, Ordered, Outcome, Performer, Program, Queues, Submission};
use crate::plan::window::{Rank, Window};
use crate::queue::held::{self, Held, Need, Reason};
use crate::{copy, error, fatal, queue};
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashSet;
use std::cell::{Cell, RefCell};
use std::sync::Arc;

/// The share of its experts that a graph is taken to select, until one has been seen to.
const FIRST_GUESS: f64 = 0.3;

pub struct HeldGraph {
    pub holding: Arc<Holding>,
    pub program: Program,
    pub replica: Replica,
    /// Of the replica, in the order in which they run.
    pub nodes: Vec<Cell<Tensor>>,
    pub first_uid: u64,
    /// What the engine has queued behind it.
    pub reads: Vec<Read>,
}

pub struct Read(Backend, Transfer);

// SAFETY: the engine keeps the host bytes until it has waited for the backend, whichever thread queues the read.
unsafe impl Send for Read {}

pub struct Contents {
    pub graphs: Vec<HeldGraph>,
    /// That of the held graphs, if there are any.
    pub pattern: Option<Pattern>,
    open: Option<held::Open>,
    pub window: Window,
    /// Those that the replicas' tensors lie in.
    pub buffers: FxHashSet<Buffer>,
    /// Names the replicas' tensors, for a backend that holds on to them.
    id: u64,
    /// Those of earlier windows.
    pub spare_replicas: Vec<Replica>,
    /// The status of held work that has failed. It is for good: the engine was told that those graphs had succeeded,
    /// and would go on with caches that lack their writes.
    failure: Option<Status>,
    /// Whether a compute has returned it.
    is_reported: bool,
    /// The most graphs that the log has been told of.
    announced: usize,
    last_length: usize,
    ordered: Ordered,
    bounce: RefCell<Vec<u8>>,
    experts: SelectedExperts,
    /// The share of its experts that a graph selected when that was last seen.
    selected: f64,
}

pub struct SharedWindow {
    backends: Arc<Backends>,
    contents: Mutex<Contents>,
}

impl SharedWindow {
    pub fn new(backends: Arc<Backends>) -> Arc<Self> {
        let (graphs, pattern, open, window, buffers, id) = Default::default();
        let (spare_replicas, failure, is_reported, announced, bounce, experts) = Default::default();
        let contents = Contents {
            graphs,
            pattern,
            open,
            window,
            buffers,
            id,
            spare_replicas,
            failure,
            is_reported,
            announced,
            last_length: 0,
            ordered: Ordered::new(&backends.devices),
            bounce,
            experts,
            selected: FIRST_GUESS,
        };
        let window = Arc::new(Self { backends, contents: Mutex::new(contents) });
        held::register(Arc::<Self>::downgrade(&window));
        window
    }

    /// While the result lives, no other thread runs the window, and this thread's calls run none.
    pub fn enter(&self) -> (MutexGuard<'_, Contents>, impl Drop) {
        (self.contents.lock(), held::enter())
    }

    /// Whether it has graphs, or a failure.
    pub fn is_open(&self) -> bool {
        self.contents.lock().open.is_some()
    }

    /// How many graphs ran together the last time.
    pub fn last_length(&self) -> usize {
        self.contents.lock().last_length
    }

    /// For a scheduler that is being freed.
    pub fn finish(&self) {
        self.run_for(Reason::FreeScheduler, Need::Anything);
        if let Some(status) = self.contents.lock().unreported() {
            error!("a graph that was held in the window failed with status {status}, and nothing has read its results");
        }
    }
}

impl Held for SharedWindow {
    fn precedes(&self, need: Need) -> bool {
        self.contents.lock().precedes(need, &self.backends)
    }

    fn run_for(&self, reason: Reason, need: Need) {
        let (mut contents, _entered) = self.enter();
        let is_needed = contents.precedes(need, &self.backends);
        if is_needed && reason.is_free() {
            catch::succeeds(|| contents.run(&self.backends, reason));
        } else if is_needed {
            contents.run(&self.backends, reason);
            if let Some(status) = contents.unreported() {
                fatal!(
                    "a graph that was held in the window failed with status {status}, so the results of all that were \
                     held are missing; with FERRY_WINDOW=off the call that submits it returns that status"
                );
            }
        }
    }

    fn join(&self, backend: Backend, read: Transfer) -> bool {
        let (mut contents, _entered) = self.enter();
        let Contents { graphs, window, buffers, .. } = &mut *contents;
        let is_queued = self.backends.id(backend).is_some() && backend.is_async() && backend.queues_transfers();
        let is_in_reach = read.tensor().storage().is_some_and(|buffer| !buffer.is_host()) && !read.tensor().has_extra();
        let Some(last) = graphs.last_mut().filter(|_| is_queued && is_in_reach) else { return false };
        let (from, to) = read.spans();
        window.add_to_last(from, to);
        buffers.extend(read.tensor().storage());
        last.reads.push(Read(backend, read.of(last.replica.add_leaf(read.tensor()))));
        true
    }
}

impl Contents {
    fn unreported(&self) -> Option<Status> {
        self.failure.filter(|_| !self.is_reported)
    }

    /// For a compute to return.
    pub fn report_failure(&mut self) -> Option<Status> {
        let status = self.failure?;
        self.is_reported = true;
        error!(
            "a graph that was held in the window failed with status {status}, so caches lack the writes of all that \
             were held; this scheduler computes nothing more"
        );
        Some(status)
    }

    fn precedes(&self, need: Need, backends: &Backends) -> bool {
        match need {
            Need::Anything => true,
            Need::Backend(backend) => backends.id(backend).is_some(),
            Need::Buffer(buffer) => self.buffers.contains(&buffer) || self.window.conflicts(None, Some(buffer.span())),
            Need::Bytes(read, write) => self.unreported().is_some() || self.window.conflicts(read, write),
        }
    }

    /// Comes before the first graph is added.
    pub fn open(&mut self, backends: &Backends, pattern: Pattern) {
        (self.pattern, self.open, self.id) = (Some(pattern), Some(held::Open::new()), ggml::fresh_uids(1));
        for queue in backends.queues() {
            queue.begin_submission(true);
            // The replicas of the last window are about to be used again.
            queue::before_compute(queue, self.id);
        }
    }

    /// Takes a graph that [`Self::window`] has been given, and queues its head.
    pub fn add(&mut self, backends: &Backends, graph: HeldGraph) {
        let head = graph.holding.head as Rank;
        // Stock has room for the captures of one graph.
        if !self.graphs.is_empty() {
            graph.replica.make_unique(self.id);
        }
        self.graphs.push(graph);
        self.advance(backends, head, false);
    }

    /// Queues all that is held.
    pub fn run(&mut self, backends: &Backends, reason: Reason) {
        if reason.is_omitted() {
            return;
        }
        let Some(first) = self.graphs.first() else { return self.close() };
        // A few graphs together may select fewer bytes of a weight than it has.
        let selects = (self.graphs.len() as f64) * self.selected <= 1.0 && first.has_experts();
        if self.graphs.len() > self.announced.max(1) {
            self.announced = self.graphs.len();
            crate::info!("window: {} graphs run together", self.announced);
        }
        crate::debug!("a window of {} runs: {reason:?}", self.graphs.len());
        self.last_length = self.graphs.len();
        self.experts.forget();
        self.advance(backends, Rank::MAX, selects);
        self.selected = self.experts.take_share().unwrap_or(self.selected);
    }

    /// Queues the ranks up to `through`. After a failure, the rest is dropped.
    fn advance(&mut self, backends: &Backends, through: Rank, selects: bool) {
        self.failure = Some(STATUS_FAILED);
        let mut contents = scopeguard::guard(self, |contents| {
            if contents.failure.is_some() || through == Rank::MAX {
                contents.close();
            }
        });
        let Self { graphs, window, id, failure, ordered, bounce, experts, .. } = &mut **contents;
        let cut_short =
            scopeguard::guard((), |()| backends.queues().for_each(|queue| queue.ledger().issue_undeclared()));
        backends.queues().for_each(|queue| queue.take_over());
        let (blocked, waits_until_skip, status) = (Cell::default(), Cell::new(0), Cell::new(STATUS_SUCCESS));
        let others_are_busy = backends.others_are_busy();
        let waiter = &Waiter { backends, blocked: &blocked, waits_until_skip: &waits_until_skip, others_are_busy };
        let (experts, status) = (selects.then_some(&*experts), &status);
        let runner = |(graph, position)| Runner { waiter, window_id: *id, graph, position, bounce, experts, status };
        let runners: Vec<_> = graphs.iter().zip(0..).map(runner).collect();
        let submissions: Vec<_> = runners.iter().map(|runner| runner.submission(ordered)).collect();
        let read =
            |graph: usize| graphs[graph].reads.iter().for_each(|&Read(backend, read)| copy::enqueue(backend, read));
        window.run(through, &submissions, read);
        if let Some((_, last)) = submissions.last().filter(|_| through < Rank::MAX) {
            watch::because("the caller may rewrite its inputs", || last.finish());
        }
        scopeguard::ScopeGuard::into_inner(cut_short);
        *failure = Some(status.get()).filter(|&status| status != STATUS_SUCCESS);
    }

    fn close(&mut self) {
        // A backend may follow their tensors later, so the replicas stay even if it has thrown.
        self.spare_replicas.extend(self.graphs.drain(..).rev().map(|graph| graph.replica));
        self.buffers.clear();
        (self.window, self.pattern) = Default::default();
        self.open.take_if(|_| self.failure.is_none());
    }
}

impl HeldGraph {
    fn has_experts(&self) -> bool {
        let routing = &self.holding.plan.routing;
        routing.splits.iter().zip(&routing.traffic).any(|(split, traffic)| {
            self.holding.is_shared[traffic.inbound.clone()].contains(&true)
                && self.nodes.get(split.nodes.start).is_some_and(|node| experts::selects(node.get()))
        })
    }

    fn with_split<T>(&self, split: SplitId, run: impl FnOnce(Graph) -> T) -> T {
        let nodes = &self.nodes[self.holding.plan.routing.splits[split].nodes.clone()];
        self.replica.with_slice(nodes, self.first_uid + u64::from(split.0), run)
    }
}

/// Carries out the commands of one held graph.
struct Runner<'a> {
    waiter: &'a Waiter<'a>,
    window_id: u64,
    graph: &'a HeldGraph,
    position: u32,
    bounce: &'a RefCell<Vec<u8>>,
    /// If the graph uploads only the experts that it selects.
    experts: Option<&'a SelectedExperts>,
    status: &'a Cell<Status>,
}

impl Runner<'_> {
    fn submission<'a>(&'a self, ordered: &'a Ordered) -> (&'a Holding, Submission<'a, Waiter<'a>, Self>) {
        let HeldGraph { holding, program, .. } = self.graph;
        let queues = Queues { machine: self.waiter, devices: &self.waiter.backends.devices, ordered };
        (
            holding,
            Submission {
                queues,
                performer: self,
                routing: &holding.plan.routing,
                program,
                slot: 0,
                adopted: false,
                protect: true,
            },
        )
    }
}

impl Performer for Runner<'_> {
    fn takes_offers(&self) -> bool {
        self.experts.is_some()
    }

    fn reuse(&self, bytes: u64) {
        tally::add(Count::ReusedUploads, 1);
        tally::add(Count::ReusedBytes, bytes);
    }

    fn step(&self, _: Action, split: SplitId, commands: impl FnOnce() -> Outcome) -> Outcome {
        let reason = Some(("to run the window", None));
        watch::for_purpose(
            |_| Purpose { split: Some(split.0), held_graph: Some(self.position), reason, host_tensor: None },
            commands,
        )
    }

    fn perform(&self, command: Command) -> Outcome {
        let (routing, backends) = (&self.graph.holding.plan.routing, self.waiter.backends);
        let ends =
            |id: CopyId| [routing.copies[id].from, routing.copies[id].to].map(|id| self.graph.replica.tensors[id]);
        let done_if = |done| if done { Outcome::Done } else { Outcome::Declined };
        match command {
            Command::Copy(id, route) => {
                let [from, to] = ends(id);
                if routing.copies[id].host_weight {
                    copy::route::expect_upload(from, to);
                }
                let is_declined = matches!(route, Route::Upload(queue) | Route::Download(queue)
                    if backends.members[queue].family.queues_only_activations);
                done_if(!is_declined && backends.carry(from, to, route, self.bounce))
            }
            Command::Offer(id, split) => {
                let ([weight, copy], backend) = (ends(id), routing.splits[split].backend);
                let upload = |graph| {
                    self.experts.is_some_and(|it| it.upload(backends.members[backend].backend, weight, copy, graph))
                };
                let upload = || self.graph.with_split(split, upload);
                done_if(backends.offer(backend, weight, copy, routing.copies[id].route, upload))
            }
            Command::Compute(split) => {
                let backend = routing.splits[split].backend;
                self.waiter.before_compute(backend, || self.window_id);
                self.status.set(self.graph.with_split(split, |graph| backends.members[backend].backend.compute(graph)));
                if self.status.get() == STATUS_SUCCESS { Outcome::Done } else { Outcome::Stop }
            }
            _ => unreachable!("{command:?} is no step of a held graph"),
        }
    }
}
