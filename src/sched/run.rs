//! Carries out a submission's commands on the engine's backends. After a graph's first run, nothing here allocates.

use super::allocated::Allocated;
use super::callbacks::Callbacks;
use super::edited_copies::EditedCopies;
use super::prepared::Prepared;
use super::waiter::Waiter;
use crate::alloc::workspace::Chunk;
use crate::copy::prefetch::Prefetch;
use crate::copy::{mapped, route};
use crate::ggml::family::Pinning;
use crate::ggml::raw::{STATUS_SUCCESS, Status};
use crate::ggml::watch::{self, Purpose, calls};
use crate::ggml::{self, Backend, Direction, Rows, Tensor};
use crate::memcpy;
use crate::plan::devices::QueueId;
use crate::plan::graph::{Graph, Storage};
use crate::plan::routing::{CopyId, Route, Routing, StageId};
use crate::plan::split::SplitId;
use crate::plan::steps::Action;
use crate::plan::submit::{Command, Outcome, Performer};
use std::cell::{Cell, RefCell};

pub struct Runner<'a> {
    pub waiter: Waiter<'a>,
    pub callbacks: &'a Callbacks,
    pub allocated: &'a Allocated,
    pub prepared: &'a Prepared,
    pub bounce: &'a RefCell<Vec<u8>>,
    /// The slot of the ring that this submission uses, and its position there.
    pub slot: Option<Chunk>,
    pub slot_index: usize,
    /// The graph has not been searched for edits, so its backends get no uid to trust.
    pub may_be_edited: bool,
    pub edited_copies: EditedCopies,
    /// Those of the last split, if it ran under the eval callback.
    pub prefetches: RefCell<Vec<Prefetch>>,
    pub status: Cell<Status>,
}

impl Performer for Runner<'_> {
    fn takes_offers(&self) -> bool {
        self.callbacks.takes_offers()
    }

    fn step(&self, action: Action, split: SplitId, commands: impl FnOnce() -> Outcome) -> Outcome {
        watch::for_purpose(|_| self.purpose(action, split), commands)
    }

    fn perform(&self, command: Command) -> Outcome {
        match command {
            Command::Record { .. } | Command::Wait { .. } | Command::Await { .. } => {
                unreachable!("{command:?} is no step")
            }
            Command::Stage(stage) => self.stage(stage),
            Command::Offer(copy, split) => self.unless_edited(copy, true, || self.offer(copy, split)),
            Command::Copy(copy, route) => self.unless_edited(copy, false, || self.copy(copy, route)),
            Command::Compute(split) => self.compute(split),
        }
    }
}

impl Runner<'_> {
    pub fn graph(&self) -> &Graph {
        &self.allocated.arranged.routed.graph
    }

    pub fn routing(&self) -> &Routing {
        &self.prepared.variant.plan.routing
    }

    fn backend(&self, id: QueueId) -> Backend {
        self.waiter.backends.members[id].backend
    }

    /// What the sanitizer and the timeline are told of a step. `split` is the next to be computed.
    fn purpose(&self, action: Action, split: SplitId) -> Purpose {
        let routing = self.routing();
        let (reason, tensor, split) = match action {
            Action::Stage(id) => ("to put in the input ring", Some(routing.stages[id].root), split.0),
            Action::Copy(id) => {
                let is_inbound =
                    routing.traffic.get(split.index()).is_some_and(|next| next.inbound.start <= id.index());
                ("to copy", Some(routing.copies[id].from), if is_inbound { split.0 } else { split.0.saturating_sub(1) })
            }
            Action::Compute(_) => ("to compute the next split", None, split.0),
        };
        let tensor = tensor.map(|id| self.prepared.tensors[id]);
        Purpose { split: Some(split), held_graph: None, reason: Some((reason, tensor)), host_tensor: tensor }
    }

    fn split_backend(&self, split: SplitId) -> Backend {
        self.backend(self.routing().splits[split].backend)
    }

    fn slot(&self) -> Chunk {
        self.slot.expect("a plan that stages has a slot")
    }

    fn stage(&self, id: StageId) -> Outcome {
        let (stage, slot) = (self.routing().stages[id], self.slot());
        let (root, to) = (self.prepared.tensors[stage.root], slot.at(stage.to));
        let bytes = Rows::one(stage.from as usize, stage.bytes as usize);
        // SAFETY: only host memory is staged, these bytes lie in the root, and they have their own place in the slot.
        calls::stage(root, bytes, slot.buffer, to, || unsafe {
            memcpy::copy(root.data().add(bytes.offset), to, bytes.size)
        });
        Outcome::Done
    }

    /// The two ends of a copy.
    fn ends(&self, id: CopyId) -> (Tensor, Tensor) {
        let copy = &self.routing().copies[id];
        let (from, to) = (self.prepared.tensors[copy.from], self.prepared.tensors[copy.to]);
        let Some(stage) = copy.stage else { return (from, to) };
        let (in_slot, staged) =
            (self.prepared.in_slot, self.routing().stages[stage].address_of(self.graph(), copy.from));
        in_slot.copy_layout(from);
        watch::is_on().then(|| from.with_name(|name| in_slot.set_name(&[name])));
        in_slot.point_at(Some(self.slot().buffer), self.slot().at(staged.offset));
        (in_slot, to)
    }

    /// `make` makes a copy, which it has `offered` to the copy callback or not, or declines.
    fn unless_edited(&self, id: CopyId, offered: bool, make: impl FnOnce() -> bool) -> Outcome {
        if self.edited_copies.contains(self.routing().copies[id].to, &self.prepared.tensors) {
            return Outcome::Done;
        }
        if !make() {
            return Outcome::Declined;
        }
        if self.callbacks.eval.get().is_some() {
            self.edited_copies.note(self.routing(), id, offered);
        }
        Outcome::Done
    }

    fn copy(&self, id: CopyId, route: Route) -> bool {
        let ((from, to), copy) = (self.ends(id), &self.routing().copies[id]);
        if self.copy_prefetched(from, to) {
            return true;
        }
        if let Route::Upload(queue) | Route::Download(queue) = route
            && self.waiter.backends.members[queue].family.queues_only_activations
        {
            let source = self.routing().original(self.graph(), copy.from);
            let is_callers = self.graph().storage(source) != Storage::Unallocated && matches!(route, Route::Upload(_));
            if self.graph().shape(source).quantized || copy.host_weight || (is_callers && copy.stage.is_none()) {
                return false;
            }
        }
        if matches!(route, Route::Upload(queue) if self.stores_sooner(queue, from, to)) {
            return false;
        }
        if copy.host_weight && copy.stage.is_none() {
            route::expect_upload(from, to);
        }
        self.waiter.backends.carry(from, to, route, self.bounce)
    }

    /// While nothing runs, as when a token is decoded, a queued upload overlaps nothing. It still costs ggml-vulkan a
    /// submission, which a store to mapped memory does not.
    fn stores_sooner(&self, queue: QueueId, from: Tensor, to: Tensor) -> bool {
        let Waiter { backends, others_are_busy, .. } = self.waiter;
        backends.members[queue].family.pinning == Pinning::Backend
            && !others_are_busy
            && backends.are_idle()
            && route::as_transfer(Direction::Set, from, to).is_some_and(mapped::is_a_small_store)
    }

    fn offer(&self, id: CopyId, split: SplitId) -> bool {
        let (from, to) = self.ends(id);
        let (backend, route) = (self.routing().splits[split].backend, self.routing().copies[id].route);
        let offer = |graph| self.callbacks.offer(self.split_backend(split), from, to, graph);
        let offer = || self.allocated.cut.header.with_slice(self.allocated.cut.nodes(split), 0, offer);
        let run = || self.waiter.backends.offer(backend, from, to, route, offer);
        watch::for_purpose(|step| Purpose { reason: Some(("the copy callback, for", Some(from))), ..step }, run)
    }

    fn compute(&self, split: SplitId) -> Outcome {
        let backend = self.split_backend(split);
        let addresses = || self.prepared.addresses_in(self.allocated, self.slot_index);
        self.waiter.before_compute(self.routing().splits[split].backend, addresses);
        if self.callbacks.eval.get().is_some() {
            return self.compute_under_callback(split, backend);
        }
        self.prefetches.borrow_mut().clear();
        let compute = |graph: ggml::Graph| {
            self.may_be_edited.then(|| graph.set_uid(0));
            backend.compute(graph)
        };
        self.check(self.prepared.with_graph(self.allocated, split, self.slot_index, backend.is_async(), compute))
    }

    pub fn check(&self, status: Status) -> Outcome {
        self.status.set(status);
        if status == STATUS_SUCCESS { Outcome::Done } else { Outcome::Stop }
    }
}
