//! ggml's `ggml_backend_sched`: computes one graph on several backends.
//!
//! A scheduler is *reset*, then has a graph *placed*, then has it *allocated*, and an allocated graph can be computed
//! any number of times. Callbacks re-enter it, so it is only ever shared, and no mutable borrow is held across one.
//! A backend may throw at any call; the scheduler is then still in one of those three states.

mod backends;
pub mod callbacks;
mod explain;
mod loaded;
mod located;
mod planner;
mod rewrite;
mod ring;
mod run;
mod settings;

use crate::alloc::workspace::Chunk;
use crate::alloc::{Error, logged, mebibytes};
use crate::config::{InPlace, MAX_RING_DEPTH};
use crate::host::raw::{STATUS_ALLOC_FAILED, STATUS_SUCCESS, Status};
use crate::host::{Backend, BufferType, Graph, Tensor};
use crate::plan::Plan;
use crate::plan::devices::{ArenaId, BackendId, Policy};
use crate::plan::memory::slot_layout;
use crate::plan::reserve::Intent;
use crate::plan::submit::{Ordered, Queues, Submission};
use crate::transfer::flight;
use crate::{ensure, error, fatal, info, warning};
use backends::Backends;
use callbacks::Callbacks;
use loaded::Loaded;
use planner::{Assignment, Assignments, Cut, Planner, Routed};
use rewrite::Rewriter;
use run::Runner;
use scopeguard::ScopeGuard;
use settings::Settings;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub struct Scheduler {
    pub callbacks: Callbacks,
    // Declared before `backends`: freeing its buffers consults the queues.
    planner: RefCell<Planner>,
    backends: Backends,
    settings: Cell<Settings>,
    assignments: RefCell<Assignments>,
    /// The last graph that was placed, and whether there has been no reset since.
    last: RefCell<Option<Rc<Routed>>>,
    is_placed: Cell<bool>,
    /// The allocated graph, and whether it was planned with protection.
    loaded: RefCell<Option<(Loaded, bool)>>,
    ordered: Ordered,
    /// For copies between devices that cannot reach each other. It keeps the capacity of the largest.
    bounce: RefCell<Vec<u8>>,
    /// A call that may reach a callback is under way.
    busy: Cell<bool>,
}

impl Scheduler {
    pub fn new(choices: &[(Backend, Option<BufferType>)], parallel: bool, op_offload: bool) -> Self {
        let chosen = settings::from_environment();
        let backends = Backends::new(choices, parallel, op_offload, chosen.stream.unwrap_or_default());
        Self {
            callbacks: Callbacks::default(),
            planner: RefCell::new(Planner::new(&backends)),
            settings: Cell::new(Settings::new(chosen, &backends.devices, parallel)),
            backends,
            assignments: RefCell::default(),
            last: RefCell::default(),
            is_placed: Cell::new(false),
            loaded: RefCell::default(),
            ordered: Ordered::default(),
            bounce: RefCell::default(),
            busy: Cell::new(false),
        }
    }

    /// Marks the scheduler busy until the result is dropped.
    fn exclusive(&self, action: &str) -> impl Drop {
        ensure!(!self.busy.replace(true), "cannot {action} from inside one of the same scheduler's callbacks");
        scopeguard::guard(&self.busy, |busy| busy.set(false))
    }

    /// Waits for what the scheduler queued, ahead of dropping it. Its backends may be gone already.
    pub fn finish(&self) {
        let _busy = self.exclusive("free a scheduler");
        self.backends.queues().for_each(flight::Queue::drain);
    }

    /// Finishes the work behind a wait that threw. A download in it may land on inputs that the caller has written
    /// since, so their bytes are put back.
    fn recover(&self) {
        if self.backends.queues().any(flight::Queue::wait_threw) && !self.busy.get() {
            let planner = self.planner.borrow();
            let arenas = (0..).map(ArenaId::new).zip(&self.backends.devices.arenas).filter(|(_, arena)| arena.exposed);
            let chunks = arenas.flat_map(|(id, _)| planner.workspace.chunks(id)).filter(|chunk| chunk.size() > 0);
            let save = |&chunk: &Chunk| {
                let mut saved = Box::<[u8]>::new_uninit_slice(chunk.size() as usize);
                // SAFETY: an exposed chunk is host memory of this size.
                unsafe { chunk.base.copy_to(saved.as_mut_ptr().cast(), saved.len()) };
                // SAFETY: as above, and the borrow of the planner keeps the chunk alive.
                scopeguard::guard(saved, move |saved| unsafe {
                    chunk.base.copy_from(saved.as_ptr().cast(), saved.len())
                })
            };
            let _restored: Vec<_> = chunks.map(save).collect();
            self.backends.members.iter().for_each(|member| flight::synchronize(member.backend));
        }
    }

    pub fn synchronize(&self) {
        self.recover();
        self.backends().for_each(flight::synchronize);
        self.backends.devices.lanes.iter().for_each(|lane| self.backends.queue(lane.queue).drain());
    }

    pub fn backends(&self) -> impl ExactSizeIterator<Item = Backend> {
        self.backends.members[..self.backends.n_given].iter().map(|member| member.backend)
    }

    pub fn n_splits(&self) -> usize {
        self.last.borrow().as_ref().map_or(0, |routed| routed.routing.splits.len())
    }

    /// How many submissions' inputs can be in flight.
    pub fn n_copies(&self) -> usize {
        self.settings.get().slots().max(1)
    }

    pub fn buffer_type(&self, backend: Backend) -> BufferType {
        self.backends.members[self.backends.required_id(backend)].buft
    }

    pub fn buffer_size(&self, backend: Backend) -> u64 {
        let arenas = self.backends.reported_arenas(self.backends.required_id(backend));
        arenas.map(|arena| self.planner.borrow().workspace.size(arena)).sum()
    }

    pub fn ring_size(&self) -> u64 {
        self.planner.borrow().ring.size()
    }

    pub fn stream_size(&self, backend: Backend) -> u64 {
        let arena = self.backends.lane_arena(self.backends.required_id(backend));
        arena.map_or(0, |arena| self.planner.borrow().workspace.size(arena))
    }

    pub fn set_ring_depth(&self, depth: i32) -> bool {
        match u8::try_from(depth) {
            Ok(depth @ ..=MAX_RING_DEPTH) => self.settings.set(self.settings.get().with_ring_depth(depth)),
            _ => {
                error!("the ring's depth must be 0 to {MAX_RING_DEPTH}, not {depth}");
                return false;
            }
        }
        true
    }

    pub fn set_in_place(&self, in_place: InPlace) {
        let mut settings = self.settings.get();
        settings.in_place = in_place;
        self.settings.set(settings);
    }

    pub fn assign(&self, tensor: Tensor, backend: Backend) {
        let assignment = Assignment { backend: self.backends.required_id(backend), used: false };
        self.assignments.borrow_mut().insert(tensor, assignment);
    }

    pub fn backend_of(&self, tensor: Tensor) -> Option<Backend> {
        let assigned = self.assignments.borrow().get(&tensor).copied();
        let placed = || {
            let last = self.last.borrow();
            let Routed { graph, routing, .. } = &**last.as_ref().filter(|_| self.is_placed.get())?;
            let id = self.planner.borrow().numbering.id(tensor)?;
            Some(routing.stand_in(graph, id).map_or_else(|| routing.placement[id].backend, |stand_in| stand_in.backend))
        };
        let id: BackendId = assigned
            .filter(|wish| !wish.used)
            .map(|wish| wish.backend)
            .or_else(placed)
            .or(assigned.map(|wish| wish.backend))?;
        Some(self.backends.members[id].backend)
    }

    pub fn reset(&self) {
        let _busy = self.exclusive("reset a scheduler");
        self.unload();
        self.assignments.borrow_mut().clear();
    }

    fn unload(&self) {
        self.loaded.take();
        self.is_placed.set(false);
    }

    /// For the calls that imply a reset: assignments made for the graph to come still hold.
    fn drop_used_assignments(&self) {
        self.assignments.borrow_mut().retain(|_, assignment| !assignment.used);
    }

    fn mark_assignments_used(&self) {
        self.assignments.borrow_mut().values_mut().for_each(|assignment| assignment.used = true);
    }

    /// Places and rewrites `graph`, in place of whatever graph there was.
    fn cut(&self, graph: Graph) -> Result<Cut, Error> {
        self.unload();
        let (mut planner, settings) = (self.planner.borrow_mut(), self.settings.get());
        let policy = Policy {
            slots: settings.slots() > 0 && !planner.ring.starved,
            in_place: settings.in_place,
            streaming: Some(settings.streaming).filter(|_| !planner.lanes_starved),
        };
        let routed = planner.route(&self.backends, graph, policy, &self.assignments.borrow())?;
        explain::explain(settings.debug, &routed, &planner.numbering.tensors, &self.backends);
        self.last.replace(Some(routed.clone()));
        let cut = planner.cut(&self.backends, graph, routed);
        self.is_placed.set(true);
        Ok(cut)
    }

    /// Gives the caller its graph back as it was built.
    fn revert(&self, cut: &Cut) {
        Rewriter::revert(&self.planner.borrow().numbering, &cut.routed.edits);
    }

    /// Plans `graph` and makes the buffers that it needs.
    fn provide(&self, graph: Graph, intent: Intent) -> Result<(Cut, Rc<Plan>), Error> {
        let previous = self.last.borrow().clone();
        let mut reported = intent == Intent::Reserve;
        loop {
            let cut = scopeguard::guard(self.cut(graph)?, |cut| self.revert(&cut));
            let planner = self.planner.borrow();
            let plan = planner.plan(&self.backends, &cut, intent);
            let slots = if planner.ring.starved { 0 } else { self.settings.get().slots() };
            let fits =
                planner.workspace.fits(&plan.memory.packings) && planner.ring.fits(plan.memory.slot_bytes, slots);
            drop(planner);
            if !fits {
                if !std::mem::replace(&mut reported, true) {
                    self.report_growth(graph, previous.as_deref(), &cut.routed);
                }
                self.backends.queues().for_each(flight::Queue::drain);
            }
            let Planner { workspace, ring, lanes_starved, .. } = &mut *self.planner.borrow_mut();
            if let Err(failure) = workspace.commit(&plan.memory.packings, intent) {
                // Streaming is a luxury: the graph is planned again without it, and its memory is given back.
                let lanes = self.backends.devices.lanes.iter().map(|lane| lane.arena);
                if cut.routed.routing.streamed.is_empty() && lanes.clone().all(|arena| workspace.size(arena) == 0) {
                    return Err(failure);
                }
                warning!("{failure}: weights will not be streamed, to save the memory of their slots");
                lanes.for_each(|arena| workspace.discard(arena));
                *lanes_starved = true;
                continue;
            }
            // With no slot at all the graph is planned again, to be read where the caller has it.
            if ring.provide(&mut workspace.owned, plan.memory.slot_bytes, slots) {
                return Ok((ScopeGuard::into_inner(cut), plan));
            }
        }
    }

    /// Tells the realloc callback and `GGML_SCHED_DEBUG_REALLOC` that the buffers are too small for a graph.
    fn report_growth(&self, graph: Graph, previous: Option<&Routed>, routed: &Routed) {
        let kinds = |routed: &Routed| -> Vec<_> {
            routed.routing.placement.iter().map(|placed| self.backends.devices.memory(placed.backend).kind).collect()
        };
        let size = |routed: &Routed| (routed.graph.n_nodes, routed.graph.n_leafs, routed.routing.stand_ins.len());
        // Before the first graph, every tensor counts as being on the first backend.
        let before = previous
            .map(kinds)
            .unwrap_or_default()
            .into_iter()
            .chain(std::iter::repeat(self.backends.devices.memory(BackendId(0)).kind));
        let placement_changed = kinds(routed).into_iter().zip(before).any(|(now, before)| now != before);
        let size_changed = previous.map(size) != Some(size(routed));
        if let Some(callback) = self.callbacks.realloc.get() {
            callback.call(self, graph, placement_changed, size_changed);
        }
        let level = self.settings.get().debug_realloc;
        ensure!(
            level == 0 || (level == 1 && (placement_changed || size_changed)),
            "unexpected graph reallocation: the compute buffers are too small for a graph of {} nodes and {} leafs \
             (GGML_SCHED_DEBUG_REALLOC={level})",
            routed.graph.n_nodes,
            routed.graph.n_leafs
        );
    }

    pub fn split(&self, graph: Graph) {
        let _busy = self.exclusive("split a graph");
        self.cut(graph).unwrap_or_else(|failure| fatal!("cannot split the graph: {failure}"));
        self.mark_assignments_used();
    }

    /// By backend: the bytes that [`Self::reserve`] would allocate. The ring's are the last backend's.
    pub fn measure(&self, graph: Graph) -> Vec<u64> {
        let _busy = self.exclusive("measure a graph");
        self.drop_used_assignments();
        self.planner.borrow_mut().retry();
        let cut = self.cut(graph).unwrap_or_else(|failure| fatal!("cannot measure the graph: {failure}"));
        let cut = scopeguard::guard(cut, |cut| self.revert(&cut));
        self.mark_assignments_used();
        let planner = self.planner.borrow();
        let arenas = planner.workspace.measure(&planner.lifetimes(&self.backends, &cut));
        let (_, slot_bytes) = slot_layout(&cut.routed.graph, &cut.routed.routing, planner.ring.alignment());
        let ring = |backend| {
            if backend == self.backends.devices.cpu() { slot_bytes * self.settings.get().slots() as u64 } else { 0 }
        };
        self.backends
            .devices
            .ids()
            .map(|backend| {
                self.backends
                    .reported_arenas(backend)
                    .chain(self.backends.lane_arena(backend))
                    .map(|arena| arenas[arena])
                    .sum::<u64>()
                    + ring(backend)
            })
            .collect()
    }

    pub fn reserve(&self, graph: Graph) -> bool {
        let busy = self.exclusive("reserve a graph");
        self.synchronize();
        self.planner.borrow_mut().retry();
        let (ring_before, streams_before): (_, Vec<_>) =
            (self.ring_size(), self.backends().map(|backend| self.stream_size(backend)).collect());
        let Some((cut, _)) = logged(self.provide(graph, Intent::Reserve)) else { return false };
        self.revert(&cut);
        if self.ring_size() > ring_before {
            let slots = self.planner.borrow().ring.slots.len();
            info!(
                "input ring: {slots} {} slots, {:.2} MiB in all",
                self.backends.ring_type,
                mebibytes(self.ring_size())
            );
        }
        for (backend, _) in
            self.backends().zip(streams_before).filter(|&(backend, before)| self.stream_size(backend) > before)
        {
            info!("{backend} slots for streamed weights: {:.2} MiB", mebibytes(self.stream_size(backend)));
        }
        drop(busy);
        self.reset();
        true
    }

    pub fn allocate(&self, graph: Graph) -> bool {
        let _busy = self.exclusive("allocate a graph");
        ensure!(
            self.loaded.borrow().is_none(),
            "a graph is already allocated: call ggml_backend_sched_reset before allocating another"
        );
        let loaded = self
            .provide(graph, Intent::Run)
            .and_then(|(cut, plan)| Loaded::new(&mut self.planner.borrow_mut(), &self.backends, cut, plan));
        let Some(loaded) = logged(loaded) else { return false };
        self.loaded.replace(Some((loaded, self.settings.get().protects())));
        self.mark_assignments_used();
        true
    }

    /// Calls `work` with the allocated graph on its backends, if there is one.
    fn with_runner(&self, work: impl FnOnce(&Runner, Queues<Runner>, &ring::Ring, bool)) -> Status {
        let (loaded, planner) = (self.loaded.borrow(), self.planner.borrow());
        let Some((loaded, protect)) = &*loaded else { return STATUS_SUCCESS };
        let runner = Runner {
            backends: &self.backends,
            callbacks: &self.callbacks,
            loaded,
            tensors: &planner.numbering.tensors,
            bounce: &self.bounce,
            slots: &planner.ring.slots,
            slot: Cell::new(0),
            status: Cell::new(STATUS_SUCCESS),
        };
        work(
            &runner,
            Queues { machine: &runner, devices: &self.backends.devices, ordered: &self.ordered },
            &planner.ring,
            *protect,
        );
        runner.status.get()
    }

    /// Moves the allocated graph's inputs into a slot that no device is using, for the caller to write.
    pub fn prepare_inputs(&self) {
        let _busy = self.exclusive("prepare inputs");
        self.with_runner(|runner, queues, ring, _| {
            if runner.loaded.can_adopt() {
                let slot = ring.choose(&queues);
                queues.settle(&[], &[ring.span(slot)]);
                runner.loaded.adopt(slot, ring.slots[slot]);
            }
        });
    }

    /// Queues the allocated graph, after allocating `graph` if there is none.
    pub fn submit(&self, graph: Option<Graph>) -> Status {
        if self.loaded.borrow().is_none() {
            self.drop_used_assignments();
            if !self.allocate(
                graph.unwrap_or_else(|| fatal!("cannot compute: no graph is allocated, and the graph is NULL")),
            ) {
                return STATUS_ALLOC_FAILED;
            }
        }
        self.recover();
        let _busy = self.exclusive("compute a graph");
        self.with_runner(|runner, queues, ring, protect| {
            let loaded = runner.loaded;
            self.backends.queues().for_each(|queue| queue.set_protected(protect));
            let slot = loaded.adopted.get().unwrap_or_else(|| ring.choose(&queues));
            runner.slot.set(slot);
            ring.slots.get(slot).into_iter().for_each(|&slot| loaded.open_windows(slot));
            let submission = Submission {
                queues,
                routing: &loaded.cut.routed.routing,
                program: &loaded.located.program,
                slot: ring.span(slot).start,
                adopted: loaded.adopted.get().is_some(),
                protect,
            };
            let submission = scopeguard::guard(submission, |submission| {
                submission.abandon(!self.backends.queues().any(flight::Queue::wait_threw))
            });
            submission.run();
            ScopeGuard::into_inner(submission);
        })
    }
}
