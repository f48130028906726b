//! Runs a plan's steps, and derives every wait.
//!
//! There is one rule. Before a step, whoever does it waits for the unfinished work of any other queue that writes
//! bytes the step touches, or reads bytes the step writes. A queue waits by itself where it can, and the host waits
//! for it where it cannot. At the end the host makes the same check for the memory that the caller may now rewrite;
//! the ring exists so that this last check finds nothing.
//!
//! The result is a stream of [`Command`]s for a [`Machine`], which orders work, and a [`Performer`], which does it: the
//! engine's backends, or a model of them in tests.

use super::devices::{BackendId, Devices, QueueId};
use super::graph::{Graph, TensorId};
use super::ledger::{EventId, Ledger};
use super::ranges::{Space, Span, Tick};
use super::routing::{CopyId, Route, Routing, StageId};
use super::split::SplitId;
use super::steps::{Action, Mark, Step, Steps};
use std::cell::Cell;
use std::ops::DerefMut;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// The queue records one of its events.
    Record {
        queue: QueueId,
        event: EventId,
    },
    /// `queue` waits for an event of `on`.
    Wait {
        queue: QueueId,
        on: QueueId,
        event: EventId,
    },
    /// The host waits for an event, or for the whole queue.
    Await {
        queue: QueueId,
        event: Option<EventId>,
    },
    Stage(StageId),
    /// Offer a weight of the split to the copy callback.
    Offer(CopyId, SplitId),
    Copy(CopyId, Route),
    Compute(SplitId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// Nothing was done: the backend lacks the route, or the callback passed.
    Declined,
    /// The submission ends here.
    Stop,
}

pub trait Machine {
    /// The guard is dropped before the next command, which may re-enter Ferry.
    fn ledger(&self, queue: QueueId) -> impl DerefMut<Target = Ledger>;
    /// Records an event, or waits.
    fn execute(&self, command: Command) -> Outcome;
    /// Orders `waiter`, or the host, after whatever conflicts with these accesses on the queues of other schedulers.
    fn order_after_others(
        &self,
        _waiter: Option<QueueId>,
        _reads: impl Iterator<Item = Span> + Clone,
        _writes: impl Iterator<Item = Span> + Clone,
    ) {
    }
    /// Says that the later work of `queue` comes after `tick` of `on`.
    fn note_order(&self, _queue: QueueId, _on: QueueId, _tick: Tick) {}
}

/// Does the steps of one graph.
pub trait Performer {
    /// Stages, offers, copies or computes.
    fn perform(&self, command: Command) -> Outcome;
    /// Whether there is a copy callback to offer weights to.
    fn takes_offers(&self) -> bool {
        false
    }
    /// Hears of an upload that is skipped, since another graph's has left the weight in place.
    fn reuse(&self, _bytes: u64) {}
    /// Runs `commands`, which are those of one step for `split`.
    fn step(&self, _action: Action, _split: SplitId, commands: impl FnOnce() -> Outcome) -> Outcome {
        commands()
    }
}

/// For each pair of queues, how far the first is known to be ordered after the second. It outlives submissions.
pub struct Ordered(Vec<Vec<Cell<Tick>>>);

impl Ordered {
    pub fn new(devices: &Devices) -> Self {
        Self(vec![vec![Cell::new(0); devices.backends.len()]; devices.backends.len()])
    }

    fn get(&self, queue: QueueId, after: QueueId) -> Tick {
        self.0[queue][after].get()
    }
}

/// A plan's steps at real addresses.
pub struct Program {
    steps: Steps<Span>,
    /// Host memory that the caller may rewrite once submit has returned: that of weights, and all other.
    weights: Vec<Span>,
    exposed: Vec<Span>,
    /// By tensor and stand-in: whether this submission has copied all of it.
    whole: Vec<Cell<bool>>,
}

impl Program {
    /// `arenas` are the exposed chunks, and `span_of` finds the routing's volatile tensors.
    pub fn new(
        steps: Steps<Span>,
        graph: &Graph,
        routing: &Routing,
        arenas: Vec<Span>,
        span_of: impl Fn(TensorId) -> Span,
    ) -> Self {
        let (mut weights, mut exposed) = (Vec::new(), arenas);
        for &id in &routing.volatile {
            if graph.storage(id).is_weights() { &mut weights } else { &mut exposed }.push(span_of(id));
        }
        for spans in [&mut weights, &mut exposed] {
            let kept = super::ranges::coalesce(spans);
            spans.truncate(kept);
        }
        let repeats = routing.copies.iter().any(|copy| copy.repeat);
        Self { steps, weights, exposed, whole: vec![Cell::new(false); if repeats { routing.homes.len() } else { 0 }] }
    }

    pub(super) fn steps(&self) -> &Steps<Span> {
        &self.steps
    }

    pub fn n_spans(&self) -> usize {
        self.steps.n_extents()
    }
}

/// The queues of one scheduler.
pub struct Queues<'a, M> {
    pub machine: &'a M,
    pub devices: &'a Devices,
    pub ordered: &'a Ordered,
}

impl<M: Machine> Queues<'_, M> {
    fn host_wait(&self, queue: QueueId, tick: Tick) {
        let wait = self.machine.ledger(queue).host_wait(tick, true);
        self.machine.execute(Command::Await { queue, event: wait.event });
        self.machine.ledger(queue).complete(wait.reaches);
    }

    fn record(&self, queue: QueueId, ends_submission: bool) -> (EventId, Tick) {
        let event = self.machine.ledger(queue).spare_event();
        self.machine.execute(Command::Record { queue, event });
        let mut ledger = self.machine.ledger(queue);
        ledger.recorded(event, ends_submission);
        (event, ledger.issued())
    }

    fn raise(&self, queue: QueueId, after: QueueId, tick: Tick) {
        if tick > self.ordered.get(queue, after) {
            self.ordered.0[queue][after].set(tick);
            self.machine.note_order(queue, after, tick);
        }
    }

    /// Orders the later work of `waiter`, or of the host, after `tick` of `on`.
    fn wait(&self, waiter: Option<QueueId>, on: QueueId, tick: Tick) {
        match waiter {
            Some(queue) if self.ordered.get(queue, on) >= tick => {}
            Some(queue) if self.devices.backends[queue].waits_on.has(on) => {
                let recorded = self.machine.ledger(on).event_after(tick);
                let (event, reaches) = recorded.unwrap_or_else(|| self.record(on, false));
                self.machine.execute(Command::Wait { queue, on, event });
                self.raise(queue, on, reaches);
            }
            _ => self.host_wait(on, tick),
        }
    }

    /// Makes the host wait until it may read `reads` and write `writes`.
    pub fn settle(&self, reads: &[Span], writes: &[Span]) {
        for queue in self.devices.queues().iter() {
            let conflict = self.machine.ledger(queue).conflict(reads.iter().copied(), writes.iter().copied());
            conflict.into_iter().for_each(|tick| self.host_wait(queue, tick));
        }
    }

    /// The first slot that nothing uses, so that decoding token by token keeps one set of addresses. If the ring is
    /// full, the slot that will be free first.
    pub fn choose_slot(&self, slots: &[Span], last_used: impl Fn(usize) -> u64) -> usize {
        let busy =
            |slot| self.devices.queues().iter().any(|queue| self.machine.ledger(queue).conflict([], [slot]).is_some());
        let oldest = || (0..slots.len()).min_by_key(|&slot| last_used(slot));
        slots.iter().position(|&slot| !busy(slot)).or_else(oldest).unwrap_or(0)
    }
}

pub struct Submission<'a, M, P> {
    pub queues: Queues<'a, M>,
    pub performer: &'a P,
    pub routing: &'a Routing,
    pub program: &'a Program,
    /// The host address of this submission's slot.
    pub slot: u64,
    /// The caller wrote its inputs into the slot itself.
    pub adopted: bool,
    /// Off only as a control: submit then returns while devices may still use the caller's memory.
    pub protect: bool,
}

impl<M: Machine, P: Performer> Submission<'_, M, P> {
    pub fn run(&self) {
        self.program.whole.iter().for_each(|whole| whole.set(false));
        for step in &self.program.steps.steps {
            if self.run_step(step) == Outcome::Stop {
                break;
            }
        }
        self.finish();
    }

    /// Waits until the caller may rewrite its host memory.
    pub fn finish(&self) {
        if self.protect {
            self.queues.settle(&[], &self.program.exposed);
            self.queues.settle(&[], &self.program.weights);
        }
    }

    pub(super) fn run_step(&self, step: &Step) -> Outcome {
        self.performer.step(step.action, step.split, || match step.action {
            Action::Stage(stage) if self.adopted && self.routing.stages[stage].adoptable => Outcome::Done,
            Action::Stage(stage) => self.perform(step, None, Command::Stage(stage)),
            Action::Copy(copy) => self.copy(step, copy),
            Action::Compute(id) => self.perform(step, step.queue, Command::Compute(id)),
        })
    }

    /// For a submission that an exception cut short: what the backend had queued by then is unknown, and a download
    /// that is still to land could overwrite the caller's next inputs.
    ///
    /// A wait that throws now ends the process, so `can_wait` must be false if one is likely to.
    pub fn abandon(&self, can_wait: bool) {
        self.queues.devices.queues().iter().for_each(|queue| self.queues.machine.ledger(queue).issue_undeclared());
        if can_wait {
            self.queues.settle(&self.program.exposed, &[]);
        }
    }

    fn located<'s>(&self, spans: &'s [Span]) -> impl Iterator<Item = Span> + Clone + use<'s, M, P> {
        let slot = self.slot;
        spans.iter().map(move |&span| match span.base {
            Space::SLOT => Span { base: Space::HOST, start: slot + span.start, end: slot + span.end },
            _ => span,
        })
    }

    /// Orders `waiter`, or the host, after whatever conflicts with these accesses on other queues, and on `also`.
    fn order(&self, waiter: Option<QueueId>, reads: &[Span], writes: &[Span], also: Option<QueueId>) {
        if self.protect {
            self.queues.machine.order_after_others(waiter, self.located(reads), self.located(writes));
        }
        for queue in self.queues.devices.queues().iter().filter(|&queue| Some(queue) != waiter || Some(queue) == also) {
            let ledger = self.queues.machine.ledger(queue);
            let conflict = ledger.conflict(self.located(reads), self.located(writes)).max(ledger.undeclared());
            drop(ledger);
            conflict.into_iter().for_each(|tick| self.queues.wait(waiter, queue, tick));
        }
    }

    /// Enters a step that `queue` has accepted in its ledger.
    fn enter(&self, step: &Step, queue: Option<QueueId>) {
        let Some(queue) = queue else { return };
        let steps = &self.program.steps;
        self.queues.machine.ledger(queue).issue(self.located(steps.reads(step)), self.located(steps.writes(step)));
        if step.mark != Mark::No && step.queue == Some(queue) {
            self.queues.record(queue, step.mark == Mark::Last);
        }
    }

    /// Has `actor` do a step, after what it must wait for.
    fn perform(&self, step: &Step, actor: Option<QueueId>, command: Command) -> Outcome {
        self.order(actor, self.program.steps.reads(step), self.program.steps.writes(step), None);
        self.attempt(step, actor, command)
    }

    fn attempt(&self, step: &Step, actor: Option<QueueId>, command: Command) -> Outcome {
        let outcome = self.performer.perform(command);
        if outcome != Outcome::Declined {
            self.enter(step, actor);
        }
        outcome
    }

    /// Orders an upload on `queue`.
    fn order_upload(&self, step: &Step, queue: QueueId) {
        let steps = &self.program.steps;
        // A driver may read pageable memory during the call, so the host itself must see the source complete.
        self.order(None, steps.reads(step), &[], None);
        let overtakes = self.queues.devices.backends[queue].uploads_overtake;
        self.order(Some(queue), &[], steps.writes(step), overtakes.then_some(queue));
    }

    fn copy(&self, step: &Step, id: CopyId) -> Outcome {
        let copy = &self.routing.copies[id];
        let whole = self.program.whole.get(copy.to.index());
        if copy.repeat && !copy.refresh && whole.is_some_and(Cell::get) {
            return Outcome::Done;
        }
        if copy.offer && self.performer.takes_offers() && self.offer(step, id) != Outcome::Declined {
            return Outcome::Done;
        }
        let command = Command::Copy(id, copy.route);
        let outcome = match copy.route {
            Route::Upload(queue) => {
                self.order_upload(step, queue);
                self.attempt(step, Some(queue), command)
            }
            Route::Download(queue) => self.perform(step, Some(queue), command),
            Route::Peer { from, to } => self.peer(step, from, to, command),
            Route::Blocking => Outcome::Declined,
        };
        if outcome == Outcome::Declined {
            self.perform(step, None, Command::Copy(id, Route::Blocking));
        }
        whole.into_iter().for_each(|whole| whole.set(true));
        Outcome::Done
    }

    fn offer(&self, step: &Step, id: CopyId) -> Outcome {
        let (devices, split) = (self.queues.devices, step.split);
        let backend: BackendId = self.routing.splits[split].backend;
        let queue = devices.queue(backend);
        // The callback may rewrite the inputs that stock would have copied by now.
        if self.protect {
            self.queues.settle(&[], &self.program.exposed);
        }
        // The callback may write the copy in any way. Queued writes are ordered like an upload, and blocking calls
        // wait by themselves while protection is on. Only a raw write needs the host to wait here.
        let upload_queue =
            step.queue.filter(|&upload_queue| devices.upload_queues.iter().any(|known| known.queue == upload_queue));
        match queue.filter(|_| self.protect && !devices.memory(backend).host) {
            Some(queue) => upload_queue.into_iter().chain([queue]).for_each(|queue| self.order_upload(step, queue)),
            None => devices.queues().iter().for_each(|queue| {
                let unfinished = self.queues.machine.ledger(queue).last_unfinished();
                unfinished.into_iter().for_each(|tick| self.queues.host_wait(queue, tick));
            }),
        }
        let outcome = self.attempt(step, queue, Command::Offer(id, split));
        // The callback's uploads went to the upload queue, to the backend, or to both.
        self.enter(step, upload_queue.filter(|_| outcome != Outcome::Declined));
        outcome
    }

    /// ggml promises that the copy follows the source's work and precedes the destination's later work, but not
    /// which queue carries it. So the source waits for everything, and the destination's ledger takes the entry.
    fn peer(&self, step: &Step, from: QueueId, to: QueueId, command: Command) -> Outcome {
        self.order(Some(from), self.program.steps.reads(step), self.program.steps.writes(step), None);
        let outcome = self.attempt(step, Some(to), command);
        // An upload that overtakes passes this copy too, so only a wait of its own orders it after the source.
        if outcome != Outcome::Declined && from != to && !self.queues.devices.backends[to].uploads_overtake {
            let others = self.queues.devices.queues().iter().filter(|&other| other != to);
            others.for_each(|other| self.queues.raise(to, other, self.queues.ordered.get(from, other)));
            let issued = self.queues.machine.ledger(from).issued();
            self.queues.raise(to, from, issued);
        }
        outcome
    }
}
