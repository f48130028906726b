//! Carries out a submission's commands on the engine's backends. Nothing here allocates.

use super::backends::Backends;
use super::callbacks::Callbacks;
use super::loaded::Loaded;
use crate::alloc::workspace::Chunk;
use crate::host::raw::{STATUS_SUCCESS, Status};
use crate::host::watch::{self, Purpose, calls};
use crate::host::{Backend, Rows, Tensor};
use crate::plan::devices::QueueId;
use crate::plan::ledger::Ledger;
use crate::plan::routing::{CopyId, Route, StageId};
use crate::plan::split::SplitId;
use crate::plan::steps::Action;
use crate::plan::submit::{Command, Machine, Outcome};
use crate::transfer::detour::{self, Detour};
use crate::transfer::{self, flight, link, parallel};
use std::cell::{Cell, RefCell};
use std::ops::DerefMut;

pub struct Runner<'a> {
    pub backends: &'a Backends,
    pub callbacks: &'a Callbacks,
    pub loaded: &'a Loaded,
    /// By id.
    pub tensors: &'a [Tensor],
    pub bounce: &'a RefCell<Vec<u8>>,
    pub slots: &'a [Chunk],
    /// Which of them this submission uses.
    pub slot: Cell<usize>,
    pub status: Cell<Status>,
    pub waits_until_skip: &'a Cell<usize>,
}

impl Machine for Runner<'_> {
    fn ledger(&self, queue: QueueId) -> impl DerefMut<Target = Ledger> {
        self.backends.queue(queue).ledger()
    }

    fn takes_offers(&self) -> bool {
        self.callbacks.takes_offers()
    }

    fn step(&self, action: Action, split: SplitId, commands: impl FnOnce() -> Outcome) -> Outcome {
        watch::for_purpose(|_| self.purpose(action, split), commands)
    }

    fn execute(&self, command: Command) -> Outcome {
        let done_if = |done| if done { Outcome::Done } else { Outcome::Declined };
        match command {
            Command::Record { queue: id, event } => {
                let (member, queue) = (&self.backends.members[id], self.backends.queue(id));
                if member.quirks.events_pile_up && queue.ledger().has_passed(event) {
                    queue.block(Some(event));
                }
                member.backend.record(queue.event(event));
            }
            Command::Wait { .. } | Command::Await { .. } if self.skips_wait() => {}
            Command::Wait { queue, on, event } => self.backend(queue).wait(self.backends.queue(on).event(event)),
            Command::Await { queue, event } => self.backends.queue(queue).block(event),
            Command::Stage(stage) => self.stage(stage),
            Command::Offer(copy, split) => return done_if(self.offer(copy, split)),
            Command::Copy(copy, route) => return done_if(self.copy(copy, route)),
            Command::Compute(split) => return self.compute(split),
        }
        Outcome::Done
    }
}

impl Runner<'_> {
    fn backend(&self, id: QueueId) -> Backend {
        self.backends.members[id].backend
    }

    /// The graph's inputs that no node computes.
    pub fn inputs(&self) -> impl Iterator<Item = Tensor> {
        let graph = &self.loaded.cut.routed.graph;
        graph.ids().filter(|&id| graph.shape(id).input && graph.shape(id).op.none).map(|id| self.tensors[id.index()])
    }

    fn skips_wait(&self) -> bool {
        self.waits_until_skip.replace(self.waits_until_skip.get().saturating_sub(1)) == 1
    }

    /// What the sanitizer and the timeline are told of a step. `split` is the next to be computed.
    fn purpose(&self, action: Action, split: SplitId) -> Purpose {
        let routing = &self.loaded.cut.routed.routing;
        let (reason, tensor, split) = match action {
            Action::Stage(id) => ("to put in the input ring", Some(routing.stages[id].root), split.0),
            Action::Copy(id) => {
                let is_inbound =
                    routing.traffic.get(split.index()).is_some_and(|next| next.inbound.start <= id.index());
                ("to copy", Some(routing.copies[id].from), if is_inbound { split.0 } else { split.0.saturating_sub(1) })
            }
            Action::Compute(_) => ("to compute the next split", None, split.0),
        };
        let tensor = tensor.map(|id| self.tensors[id.index()]);
        Purpose { split: Some(split), reason: Some((reason, tensor)), host_tensor: tensor }
    }

    fn split_backend(&self, split: SplitId) -> Backend {
        self.backend(self.loaded.cut.routed.routing.splits[split].backend)
    }

    fn stage(&self, id: StageId) {
        let routed = &self.loaded.cut.routed;
        let (root, slot) = (routed.routing.stages[id].root, self.slots[self.slot.get()]);
        let (from, bytes) = (self.tensors[root.index()], routed.graph.shape(root).bytes as usize);
        let to = slot.at(self.loaded.located.plan.memory.stage_offsets[id]);
        // SAFETY: only host memory is staged, and the plan gave the root this many bytes of its own in the slot.
        calls::stage(from, slot.buffer, to, || unsafe { parallel::copy(from.data(), to, bytes) })
    }

    /// The two ends of a copy.
    fn ends(&self, id: CopyId) -> (Tensor, Tensor) {
        let routed = &self.loaded.cut.routed;
        let copy = &routed.routing.copies[id];
        let (from, to) = (self.tensors[copy.from.index()], self.tensors[copy.to.index()]);
        let Some(stage) = copy.stage else { return (from, to) };
        let (courier, slot) = (self.loaded.courier, self.slots[self.slot.get()]);
        courier.copy_layout(from);
        watch::is_on().then(|| from.with_name(|name| courier.set_name(&[name])));
        courier.point_at(
            Some(slot.buffer),
            slot.at(self.loaded.located.plan.memory.staged(&routed.graph, stage, copy.from).offset),
        );
        (courier, to)
    }

    fn copy(&self, id: CopyId, route: Route) -> bool {
        let (from, to) = self.ends(id);
        if self.loaded.cut.routed.routing.copies[id].host_weight {
            link::expect_upload(from, to);
        }
        let on_host = if matches!(route, Route::Download(_)) { to } else { from };
        watch::for_purpose(|step| Purpose { host_tensor: Some(on_host), ..step }, || self.carry(from, to, route))
    }

    fn carry(&self, from: Tensor, to: Tensor, route: Route) -> bool {
        let whole = Rows::one(0, from.nbytes());
        match route {
            Route::Upload(queue) => {
                let (device, cpu) = (self.backend(queue), self.backend(self.backends.devices.cpu()));
                calls::upload_source(from);
                // SAFETY: both tensors have these bytes, and the ledger keeps the source intact until they are read.
                let queued = unsafe { link::upload(device, to, from.data(), whole) };
                queued || (from.buffer().is_some() && device.try_copy_async(cpu, from, to))
            }
            // SAFETY: both tensors have these bytes, and the ledger keeps others off the target until they are written.
            Route::Download(queue) => unsafe { link::download(self.backend(queue), from, to.data(), whole) },
            Route::Peer { from: source, to: target } => {
                transfer::shared::peer::try_copy_async(self.backend(source), self.backend(target), from, to)
            }
            Route::Blocking => {
                transfer::copy_now(from, to, &mut self.bounce.borrow_mut());
                true
            }
        }
    }

    fn offer(&self, id: CopyId, split: SplitId) -> bool {
        let (from, to) = self.ends(id);
        link::expect_upload(from, to);
        let offer = |graph| self.callbacks.offer(self.split_backend(split), from, to, graph);
        let backend = self.split_backend(split);
        let lane = match self.loaded.cut.routed.routing.copies[id].route {
            Route::Upload(queue) => Some(self.backend(queue)).filter(|_| queue.index() >= self.backends.n_given),
            _ => None,
        };
        let since = || self.ledger(self.loaded.cut.routed.routing.splits[split].backend).issued();
        let detour = lane.map(|lane| Detour { from: backend, to: lane, since: since(), weight: from, copy: to });
        let run = || detour::during(detour, || self.loaded.with_nodes(split, offer));
        watch::for_purpose(|step| Purpose { reason: Some(("the copy callback, for", Some(from))), ..step }, run)
    }

    fn compute(&self, split: SplitId) -> Outcome {
        let backend = self.split_backend(split);
        if self.callbacks.eval.get().is_some() {
            return self.compute_observed(split, backend);
        }
        self.check(self.loaded.with_graph(split, self.slot.get(), backend.is_async(), |graph| backend.compute(graph)))
    }

    fn check(&self, status: Status) -> Outcome {
        self.status.set(status);
        if status == STATUS_SUCCESS { Outcome::Done } else { Outcome::Stop }
    }

    /// Computes up to each node that the eval callback asks to see, and shows it.
    fn compute_observed(&self, split: SplitId, backend: Backend) -> Outcome {
        // The callback may replace or remove itself.
        let eval = |node: &Cell<Tensor>, ask| self.callbacks.eval.get().map(|callback| callback.call(node.get(), ask));
        let mut rest = self.loaded.cut.nodes(split);
        while !rest.is_empty() {
            let wanted = rest.iter().position(|node| eval(node, true) == Some(true));
            let (batch, later) = rest.split_at(wanted.map_or(rest.len(), |position| position + 1));
            if self.check(self.loaded.cut.header.with_slice(batch, 0, |graph| backend.compute(graph))) == Outcome::Stop
            {
                return Outcome::Stop;
            }
            watch::because("the eval callback looks at a node", || flight::synchronize(backend));
            if wanted.is_some_and(|position| eval(&batch[position], false) == Some(false)) {
                return Outcome::Stop;
            }
            rest = later;
        }
        Outcome::Done
    }
}
