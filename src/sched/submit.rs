//! Submitting the allocated graph: which optional memory it gets this time, and running it with that.
//!
//! Unless it is [held](super::hold), a submission computes the caller's own tensors, and holds its leases for
//! the length of the call.

use super::Scheduler;
use super::allocated::Allocated;
use super::arranged::{LocatedFor, Variant};
use super::edited_copies::EditedCopies;
use super::prepared::{Circumstances, Prepared};
use super::ring::{self, Need};
use super::run::Runner;
use super::slots::Slots;
use super::streaming::StreamMemory;
use super::waiter::Waiter;
use crate::buffer::spare;
use crate::ggml::raw::{STATUS_ALLOC_FAILED, STATUS_FAILED, STATUS_SUCCESS, Status};
use crate::ggml::tally::{self, Count};
use crate::ggml::{Graph, fresh_uids, watch};
use crate::optional::Use;
use crate::os::catch;
use crate::plan::devices::{BackendSet, MAX_BACKENDS};
use crate::plan::memory::Base;
use crate::plan::stage::{Manner, Staging};
use crate::plan::stream::Stream;
use crate::plan::submit::{Queues, Submission};
use crate::queue::{self, Queue};
use crate::{error, fatal, memcpy};
use scopeguard::ScopeGuard;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// Each upload queue and the backend that it serves take two of the backends.
const MAX_UPLOAD_QUEUES: usize = MAX_BACKENDS / 2;

/// The scheduler's optional memory, which cannot be given back while this lives.
struct Held<'a> {
    ring: Use<'a, Slots>,
    streams: [Option<Use<'a, Slots>>; MAX_UPLOAD_QUEUES],
}

/// When the caller waits for a submission.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    AtOnce,
    Later,
}

impl Scheduler {
    fn manner(&self, allocated: &Allocated, adopting: bool) -> Manner {
        Manner { adopting, offering: self.callbacks.takes_offers() && allocated.arranged.routed.has_offers }
    }

    /// How often the host has waited for the scheduler's queues.
    pub(super) fn waits(&self) -> u64 {
        self.backends.queues().map(Queue::waits).sum()
    }

    /// Whether a slot is worth filling. Without one, the host waits for an upload only until the submission before has
    /// run, which keeps one device busy. A pipeline needs the host further ahead, where it can get there.
    fn pays(&self, staging: &Staging) -> bool {
        staging.slot_bytes <= ring::SMALL
            || staging.is_read_in_place()
            || (self.backends.devices.pipelined && self.pace.is_ahead(staging.slot_bytes))
    }

    /// Whether the ring has a slot for `staging`.
    fn provide_slot(&self, slots: &mut Use<Slots>, allocated: &Allocated, staging: &Staging, overlaps: bool) -> bool {
        if allocated.settings.slots() == 0 || staging.slot_bytes == 0 {
            return false;
        }
        let graph = &allocated.arranged.routed.graph;
        let in_arenas = self.backends.exposed_arenas().map(|arena| self.workspace.stock_size(arena));
        let given = staging.stages().filter(|stage| !graph.needs_bytes(stage.root)).map(|stage| stage.bytes);
        // Stages are padded in a slot, and not in the caller's own memory.
        let limit = in_arenas.chain(given).fold(0, u64::saturating_add).max(staging.slot_bytes);
        self.ring.provide(slots, Need { bytes: staging.slot_bytes, depth: allocated.settings.slots(), limit, overlaps })
    }

    /// Takes the slots that the graph's weights will be streamed into, so that its first submission need not.
    pub(super) fn provide_stream_slots(&self, allocated: &Allocated) {
        let is_streamed = self.callbacks.eval.get().is_none() && !self.expects_window(allocated);
        for memory in self.streaming.iter().filter(|_| is_streamed) {
            memory.provide(&mut memory.slots.enter(), allocated, &self.backends, &self.workspace);
        }
    }

    /// Moves the allocated graph's inputs into a slot that no device is using, for the caller to write.
    pub fn prepare_inputs(&self) {
        let _busy = self.exclusive("prepare inputs");
        // A borrower could not keep the slots.
        let is_own = |_: &_| !self.planner.borrow().rewriter.lock().is_lent();
        let Some(allocated) = self.allocated.borrow().clone().filter(is_own) else { return };
        let mut slots = self.ring.slots.enter();
        let staging = allocated.adoption.get().map(|adoption| adoption.staging.clone()).or_else(|| {
            let staging = allocated.arranged.staging(self.manner(&allocated, true), self.ring.alignment());
            let adopts = staging.stages().any(|stage| stage.adoptable);
            (adopts && self.provide_slot(&mut slots, &allocated, &staging, true)).then_some(staging)
        });
        let Some(staging) = staging else { return };
        slots.lend(&self.workspace.owned);
        let waiter = self.waiter();
        let queues = Queues { machine: &waiter, devices: &self.backends.devices, ordered: &self.ordered };
        let slot = self.ring.choose(&slots, &queues);
        watch::because("the input ring is full", || queues.settle(&[], &[ring::span(&slots, slot)]));
        allocated.adopt(staging, &self.planner.borrow().numbering.tensors, slot, slots.chunks[slot]);
    }

    /// Queues the allocated graph, after allocating `graph` if there is none.
    pub fn submit(&self, graph: Option<Graph>, wait: Wait) -> Status {
        if self.allocated.borrow().is_none() {
            self.drop_used_assignments();
            if !self.allocate(
                graph.unwrap_or_else(|| fatal!("cannot compute: no graph is allocated, and the graph is NULL")),
            ) {
                return STATUS_ALLOC_FAILED;
            }
        }
        let Some(allocated) = self.allocated.borrow().clone() else { return STATUS_SUCCESS };
        let loan = self.planner.borrow().loan.clone();
        let lent = loan.as_ref().map(|loan| loan.enter());
        if matches!(lent, Some(None)) || self.planner.borrow().has_lost(&allocated.arranged.routed) {
            error!(
                "the allocated graph or its memory has gone to another scheduler: reset this one, and allocate it again"
            );
            return STATUS_FAILED;
        }
        self.recover();
        let _busy = self.exclusive("compute a graph");
        tally::add(Count::Graphs, 1);
        // Stock's submit displaces the capture of a graph that has gone straight to a backend. One with other first nodes,
        // as in a window, does not, so the graph needs a new uid for an edit to be seen there.
        if let Some(graph) = graph.filter(|&graph| graph == allocated.cut.graph) {
            graph.set_uid(fresh_uids(1));
        }
        self.pace.begin(self.waits());
        queue::held::run_others(self.windowing.as_ref().map(|windowing| &*windowing.window as _));
        let is_new_size = self.make_room_for_scratch(&allocated);
        let hold = |windowing| self.hold(windowing, &allocated, wait, is_new_size);
        if let Some(status) = self.windowing.as_ref().and_then(hold) {
            self.pace.end((wait == Wait::Later).then(|| self.waits()));
            return status;
        }
        self.callbacks.begin_submission();
        let streams = std::array::from_fn(|at| self.streaming.get(at).map(|memory| memory.slots.enter()));
        let mut held = Held { ring: self.ring.slots.enter(), streams };
        let others_are_busy = self.backends.others_are_busy();
        let is_late = self.may_search_late(&allocated, others_are_busy);
        let searches = !is_late && (allocated.fingerprint.is_some() || others_are_busy);
        let present = searches.then(|| self.planner.borrow().fingerprint());
        let (variant, circumstances) = self.choose(&allocated, &mut held, wait, present);
        let prepared = self.prepare(&allocated, &held, variant, circumstances);
        let status = self.run(&allocated, &prepared, &held.ring, others_are_busy, is_late);
        is_late.then(|| self.search_late(&allocated));
        self.pace.end((wait == Wait::Later).then(|| self.waits()));
        status
    }

    /// A backend takes scratch of its own when it first computes a batch of some size, up to about what its compute buffer
    /// has. Returns whether this graph is such a batch.
    fn make_room_for_scratch(&self, allocated: &Allocated) -> bool {
        let largest = allocated.arranged.largest_result;
        let is_new_size = largest / 2 > self.largest_result.get();
        if is_new_size {
            self.largest_result.set(largest);
            let devices = &self.backends.devices;
            for arena in devices.ids().filter_map(|id| Some(devices.backends[devices.queue(id)?].arena)) {
                spare::make_room_for_scratch(self.backends.arena_types[arena], self.workspace.size(arena) as usize);
            }
        }
        is_new_size
    }

    /// Chooses the variant to submit, and takes the memory for it. `present` is the graph's fingerprint, if that was taken.
    fn choose(
        &self,
        allocated: &Allocated,
        held: &mut Held,
        wait: Wait,
        present: Option<u64>,
    ) -> (Rc<Variant>, Circumstances) {
        // An eval callback may edit any tensor, and each split is waited for anyway.
        let has_eval_callback = self.callbacks.eval.get().is_some();
        let adoption = allocated.adoption.get();
        let manner = self.manner(allocated, adoption.is_some());
        let is_disowned = adoption.is_some_and(|adoption| has_eval_callback || adoption.staging.manner != manner);
        let edited = present.filter(|&present| is_disowned || !allocated.is_unedited(present));
        let is_plain = has_eval_callback || edited.is_some();

        let staging = match adoption {
            _ if is_plain => None,
            Some(adoption) => Some(adoption.staging.clone()),
            None if wait == Wait::AtOnce || allocated.settings.slots() == 0 => None,
            None => {
                let staging = allocated.arranged.staging(manner, self.ring.alignment());
                let overlaps = self.pace.overlaps(self.waits());
                (self.pays(&staging) && self.provide_slot(&mut held.ring, allocated, &staging, overlaps))
                    .then_some(staging)
            }
        };
        let mut streams: [Option<Rc<Stream>>; MAX_UPLOAD_QUEUES] = Default::default();
        let mut circumstances =
            Circumstances { ring: staging.as_ref().map_or(0, |_| held.ring.generation), streams: 0, edited };
        let memories = self.streaming.iter().zip(held.streams.iter_mut().flatten()).filter(|_| !is_plain);
        for ((memory, slots), stream) in memories.zip(&mut streams) {
            *stream = memory.provide(slots, allocated, &self.backends, &self.workspace);
            circumstances.streams = circumstances.streams.max(stream.as_ref().map_or(0, |_| slots.generation));
        }
        let streams = &streams[..self.streaming.len()];
        (allocated.arranged.variant(&self.backends.devices, staging, streams, !is_plain), circumstances)
    }

    /// Gives the variant's steps and tensors their real addresses, unless they still have those.
    fn prepare(
        &self,
        allocated: &Allocated,
        held: &Held,
        variant: Rc<Variant>,
        circumstances: Circumstances,
    ) -> Rc<Prepared> {
        let still_holds =
            |known: &Rc<Prepared>| Rc::ptr_eq(&known.variant, &variant) && known.circumstances == circumstances;
        if let Some(known) = allocated.prepared.borrow().clone().filter(still_holds) {
            return known;
        }

        let chunk_of = |base| {
            let streamed = |(memory, slots): (&StreamMemory, &Use<Slots>)| match base {
                Base::Chunk(arena, chunk) if arena == memory.upload_queue.arena => {
                    Some(slots.chunks[usize::from(chunk)])
                }
                _ => None,
            };
            let found = self.streaming.iter().zip(held.streams.iter().flatten()).find_map(streamed);
            found.unwrap_or_else(|| self.workspace.chunk_of(base))
        };
        let program = if circumstances.edited.is_some() {
            Rc::new(self.locate_as_edited(allocated, &variant.plan))
        } else {
            let (fingerprint, streams) = (allocated.fingerprint.unwrap_or(0), circumstances.streams);
            let located_for = LocatedFor { fingerprint, workspace: self.workspace.generation(), streams };
            let known = variant.located.take().filter(|(known, _)| *known == located_for).map(|(_, program)| program);
            let program = known.unwrap_or_else(|| Rc::new(self.locate(allocated, &variant.plan, chunk_of)));
            variant.located.replace(Some((located_for, program.clone())));
            program
        };
        let stages = &variant.plan.routing.stages;
        let spans = program.n_spans() + stages.len() * held.ring.chunks.len();
        self.backends.queues().for_each(|queue| queue.ledger().make_room(spans));
        stages.iter().for_each(|stage| memcpy::prepare(stage.bytes as usize));
        // The last one's tensors are about to be used again.
        allocated.prepared.take();
        let (planner, parts) = (self.planner.borrow(), (variant, circumstances, program));
        let prepared = Prepared::new(&planner, &self.backends, allocated, parts, &held.ring.chunks, chunk_of);
        allocated.prepared.borrow_mut().insert(Rc::new(prepared)).clone()
    }

    fn run(
        &self,
        allocated: &Allocated,
        prepared: &Prepared,
        slots: &Slots,
        others_are_busy: bool,
        may_be_edited: bool,
    ) -> Status {
        let (devices, protect) = (&self.backends.devices, allocated.settings.protects());
        self.backends.queues().for_each(|queue| queue.begin_submission(protect));
        if protect {
            self.finish_engines_work(prepared.synchronized_by_stock);
        }

        let waiter = Waiter { others_are_busy, ..self.waiter() };
        let choose = || self.ring.choose(slots, &Queues { machine: &waiter, devices, ordered: &self.ordered });
        let index = match allocated.adoption.get() {
            Some(adoption) => adoption.slot.get(),
            None => prepared.variant.staging.as_ref().map_or(0, |_| choose()),
        };
        let slot = prepared.variant.staging.as_ref().map(|_| slots.chunks[index]);
        let runner = Runner {
            waiter,
            callbacks: &self.callbacks,
            allocated,
            prepared,
            bounce: &self.bounce,
            slot,
            slot_index: index,
            may_be_edited,
            edited_copies: EditedCopies::default(),
            prefetches: RefCell::default(),
            status: Cell::new(STATUS_SUCCESS),
        };
        watch::calls::inputs(runner.graph().inputs().map(|id| prepared.tensors[id]));
        let _streamed = prepared.begin(slot);
        let submission = Submission {
            queues: Queues { machine: &runner.waiter, devices, ordered: &self.ordered },
            performer: &runner,
            routing: &prepared.variant.plan.routing,
            program: &prepared.program,
            slot: ring::span(slots, index).start,
            adopted: allocated.adoption.get().is_some(),
            protect,
        };
        let submission = scopeguard::guard(submission, |submission| {
            // The first exception is the one that the caller gets.
            catch::succeeds(|| submission.abandon(!self.backends.queues().any(Queue::wait_threw)));
        });
        watch::because("the caller may rewrite its inputs", || submission.run());
        ScopeGuard::into_inner(submission);
        // What a callback queued was part of the submission.
        self.backends.queues().for_each(|queue| _ = queue.ledger().take_engine_work());
        runner.status.get()
    }

    /// Stock synchronizes a backend for each copy to or from it, so an engine can get away with not waiting for the
    /// uploads and graphs that it queued there itself.
    pub(super) fn finish_engines_work(&self, queues: BackendSet) {
        for queue in queues.iter().map(|id| self.backends.queue(id)) {
            let unfinished = queue.ledger().take_engine_work();
            let wait = |tick| watch::because("the engine has queued work of its own", || queue.wait_for(tick));
            unfinished.into_iter().for_each(wait);
        }
    }
}
