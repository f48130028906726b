//! The steps of a submission, each with the bytes that it reads and writes.

use super::devices::{Devices, QueueId};
use super::graph::{Graph, TensorId};
use super::memory::{Address, Base, MemoryMap};
use super::ranges::{Extent, coalesce};
use super::routing::{CopyId, Route, Routing, StageId, Transfer};
use super::split::SplitId;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Bytes of memory whose address the plan does not know.
pub type Region = Extent<Base>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Stage(StageId),
    Copy(CopyId),
    Compute(SplitId),
}

/// Whether an event is recorded after a step, so that others can wait for it without waiting for later work too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    No,
    Yes,
    /// The queue's last step. Later submissions wait for these, so their events are the last to be reused.
    Last,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub action: Action,
    /// Where it is queued; `None` if the host does it.
    pub queue: Option<QueueId>,
    pub mark: Mark,
    /// Into [`Steps::extents`].
    reads: Range<usize>,
    writes: Range<usize>,
}

/// Steps over regions, as planned, or over spans of real addresses.
#[derive(Clone, Debug)]
pub struct Steps<E> {
    pub steps: Vec<Step>,
    extents: Vec<E>,
}

impl<B: Copy + Ord> Steps<Extent<B>> {
    pub fn reads(&self, step: &Step) -> &[Extent<B>] {
        &self.extents[step.reads.clone()]
    }

    pub fn writes(&self, step: &Step) -> &[Extent<B>] {
        &self.extents[step.writes.clone()]
    }

    pub fn n_extents(&self) -> usize {
        self.extents.len()
    }

    /// Appends those of `extents` that are not empty, and says where they went.
    fn append(&mut self, extents: impl Iterator<Item = Extent<B>>) -> Range<usize> {
        let start = self.extents.len();
        self.extents.extend(extents.filter(|extent| extent.start < extent.end));
        start..self.extents.len()
    }

    /// The same, sorted and joined.
    fn add(&mut self, extents: impl Iterator<Item = Extent<B>>) -> Range<usize> {
        let start = self.append(extents).start;
        let kept = coalesce(&mut self.extents[start..]);
        self.extents.truncate(start + kept);
        start..start + kept
    }

    /// The same steps, with each extent translated.
    pub fn map<C: Copy + Ord>(&self, translate: impl Fn(Extent<B>) -> Extent<C>) -> Steps<Extent<C>> {
        let mut mapped =
            Steps { steps: Vec::with_capacity(self.steps.len()), extents: Vec::with_capacity(self.extents.len()) };
        for step in &self.steps {
            let reads = mapped.add(self.reads(step).iter().copied().map(&translate));
            let writes = mapped.add(self.writes(step).iter().copied().map(&translate));
            mapped.steps.push(Step { reads, writes, ..*step });
        }
        mapped
    }
}

pub fn steps(graph: &Graph, devices: &Devices, routing: &Routing, memory: &MemoryMap) -> Steps<Region> {
    let mut builder = Builder {
        graph,
        routing,
        memory,
        // Without a queue nothing is ever in flight, and so nothing needs declaring.
        declare: !devices.queues().is_empty(),
        read_in: vec![None; routing.homes.len()],
        written_in: vec![None; routing.homes.len()],
        list: Steps { steps: Vec::new(), extents: Vec::new() },
    };
    for split in routing.split_ids() {
        let traffic = &routing.traffic[split];
        let next = routing.traffic.get(split.index() + 1).map_or(0..0, |next| next.inbound.clone());
        traffic.stages.clone().map(StageId::new).for_each(|stage| builder.stage(stage));
        // Uploads depend on no other device, so they go ahead of the copies that do. Weights come last: the copy
        // callback reads the split's other inputs, and may queue long uploads.
        let upload = |route| matches!(route, Route::Upload(_));
        builder.copies(traffic.inbound.clone(), |copy| !copy.host_weight && upload(copy.route));
        builder.copies(traffic.inbound.clone(), |copy| !copy.host_weight && !upload(copy.route) && !copy.early);
        builder.copies(next, |copy| copy.early);
        builder.copies(traffic.inbound.clone(), |copy| copy.host_weight);
        builder.compute(split, devices.queue(routing.splits[split].backend));
        builder.copies(traffic.outbound.clone(), |_| true);
    }
    mark(&mut builder.list.steps, routing, devices);
    builder.list
}

/// Marks the steps that another queue or the host is likely to wait for while later work is queued behind them.
/// A missing mark costs a longer wait, never a race.
fn mark(steps: &mut [Step], routing: &Routing, devices: &Devices) {
    let mut later_work = vec![false; devices.backends.len()];
    let mut next_queue = None;
    let mut next_reads_host = false;
    for step in steps.iter_mut().rev() {
        let copy = match step.action {
            Action::Copy(copy) => Some(routing.copies[copy]),
            _ => None,
        };
        let reads_host = copy
            .is_some_and(|copy| matches!(copy.route, Route::Upload(_)) && copy.stage.is_none() && !copy.host_weight);
        if let Some(queue) = step.queue.filter(|&queue| devices.backends[queue].events) {
            let wanted = match copy {
                Some(copy) => {
                    let ends_stream = devices.lanes.iter().any(|lane| lane.queue == queue) && next_queue != Some(queue);
                    ends_stream
                        || copy.early
                        || matches!(copy.route, Route::Peer { .. })
                        || (reads_host && !next_reads_host)
                }
                None => next_queue != Some(queue),
            };
            let last = !std::mem::replace(&mut later_work[queue], true);
            step.mark = if last {
                Mark::Last
            } else if wanted {
                Mark::Yes
            } else {
                Mark::No
            };
        }
        (next_queue, next_reads_host) = (step.queue, reads_host);
    }
}

struct Builder<'a> {
    graph: &'a Graph,
    routing: &'a Routing,
    memory: &'a MemoryMap,
    declare: bool,
    /// By tensor and stand-in: the last split that declared it as read, and as written.
    read_in: Vec<Option<SplitId>>,
    written_in: Vec<Option<SplitId>>,
    list: Steps<Region>,
}

fn region(address: Address, bytes: u64) -> Region {
    Region { base: address.base, start: address.offset, end: address.offset.saturating_add(bytes) }
}

impl Builder<'_> {
    fn push(&mut self, action: Action, queue: Option<QueueId>, reads: &[Region], writes: &[Region]) {
        // Sorting waits for `Steps::map`, when the addresses are known.
        let (reads, writes) = (self.list.append(reads.iter().copied()), self.list.append(writes.iter().copied()));
        self.list.steps.push(Step { action, queue, mark: Mark::No, reads, writes });
    }

    fn stage(&mut self, id: StageId) {
        let stage = self.routing.stages[id];
        let bytes = self.graph.shape(stage.root).bytes;
        if stage.needed && bytes > 0 {
            let (from, to) = (self.memory.addresses[stage.root], self.memory.staged(self.graph, id, stage.root));
            self.push(Action::Stage(id), None, &[region(from, bytes)], &[region(to, bytes)]);
        }
    }

    fn copies(&mut self, range: Range<usize>, select: impl Fn(&Transfer) -> bool) {
        for id in range.map(CopyId::new) {
            let copy = self.routing.copies[id];
            let bytes = self.graph.shape(self.routing.original(self.graph, copy.from)).bytes;
            if !copy.needed || bytes == 0 || !select(&copy) {
                continue;
            }
            let from = copy
                .stage
                .map_or(self.memory.addresses[copy.from], |stage| self.memory.staged(self.graph, stage, copy.from));
            // A copy between devices is only known to be over once the destination's queue has passed it.
            let queue = match copy.route {
                Route::Upload(queue) | Route::Download(queue) | Route::Peer { to: queue, .. } => Some(queue),
                Route::Blocking => None,
            };
            self.push(
                Action::Copy(id),
                queue,
                &[region(from, bytes)],
                &[region(self.memory.addresses[copy.to], bytes)],
            );
        }
    }

    fn compute(&mut self, split: SplitId, queue: Option<QueueId>) {
        let (graph, routing, memory) = (self.graph, self.routing, self.memory);
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        let region_of = |id: TensorId| region(memory.addresses[id], memory.footprint(graph, routing, id));
        // Layers reuse a few addresses, so most results lie in a region that is listed already.
        let mut longest_at: FxHashMap<Address, u64> = FxHashMap::default();
        for node in routing.splits[split].ids(graph).take(if self.declare { usize::MAX } else { 0 }) {
            let shape = graph.shape(node);
            if !shape.op.runs() || !shape.computed {
                continue;
            }
            for edge in graph.edges(node) {
                let operand = routing.operands[edge];
                // Bytes that the split writes anyway need not be listed as read too.
                let holder = graph.tensors.get(operand.index()).map_or(operand, |tensor| tensor.root);
                if shape.op.written_sources != 0 && graph.writes_source(node, edge) {
                    writes.push(region_of(operand));
                } else if self.written_in[holder] != Some(split) && self.read_in[operand].replace(split) != Some(split)
                {
                    reads.push(region_of(operand));
                }
            }
            let result = routing.traffic[split].runs(node);
            self.written_in[result] = Some(split);
            let longest = longest_at.entry(memory.addresses[result]).or_default();
            *longest = memory.footprint(graph, routing, result).max(*longest);
        }
        writes.extend(longest_at.into_iter().map(|(address, bytes)| region(address, bytes)));
        self.push(Action::Compute(split), queue, &reads, &writes);
    }
}
