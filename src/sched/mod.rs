//! ggml's `ggml_backend_sched`: computes one graph on several backends.
//!
//! A scheduler is *reset*, then has a graph *placed*, then has it *allocated*, and an allocated graph can be computed
//! any number of times. Callbacks re-enter it, so it is only ever shared, and no mutable borrow is held across one.
//! A backend may throw at any call; the scheduler is then still in one of those three states.

mod backends;
pub mod callbacks;
mod experts;
mod explain;
mod loaded;
mod located;
mod planner;
mod provide;
mod rewrite;
mod ring;
mod run;
mod settings;

use crate::alloc::workspace::Chunk;
use crate::config::{Choice, MAX_RING_DEPTH};
use crate::host::raw::{STATUS_ALLOC_FAILED, STATUS_FAILED, STATUS_SUCCESS, Status};
use crate::host::{Backend, BufferType, Graph, Tensor, watch};
use crate::plan::devices::{ArenaId, BackendId};
use crate::plan::submit::{Ordered, Queues, Submission};
use crate::transfer::flight::{self, catch};
use crate::{ensure, error, fatal};
use backends::Backends;
use callbacks::Callbacks;
use loaded::Loaded;
use planner::{Assignment, Assignments, Planner, Routed};
use run::Runner;
use scopeguard::ScopeGuard;
use settings::Settings;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub struct Scheduler {
    pub callbacks: Callbacks,
    /// For testing the sanitizer: the wait that brings this down to 0 is left out.
    pub waits_until_skip: Cell<usize>,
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
            callbacks: Callbacks::new(),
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
            waits_until_skip: Cell::new(0),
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
        self.backends.queues().for_each(flight::Queue::drain_or_write_off);
    }

    /// Whether another scheduler has been given the allocated graph since.
    fn graph_has_moved(&self) -> bool {
        let first_edit = self.loaded.borrow().as_ref().and_then(|(loaded, _)| loaded.cut.routed.edits.first().copied());
        first_edit.is_some_and(|edit| !edit.stands(&self.planner.borrow().numbering.tensors))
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

    pub fn set_in_place(&self, in_place: Choice) {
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
            waits_until_skip: &self.waits_until_skip,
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
                watch::because("the input ring is full", || queues.settle(&[], &[ring.span(slot)]));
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
        if self.graph_has_moved() {
            error!("the allocated graph has since gone to another scheduler: reset this one, and allocate it again");
            return STATUS_FAILED;
        }
        self.recover();
        let _busy = self.exclusive("compute a graph");
        self.callbacks.begin_submission();
        self.with_runner(|runner, queues, ring, protect| {
            let loaded = runner.loaded;
            watch::calls::inputs(runner.inputs());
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
                // The first exception is the one that the caller gets.
                catch::succeeds(|| submission.abandon(!self.backends.queues().any(flight::Queue::wait_threw)));
            });
            watch::because("the caller may rewrite its inputs", || submission.run());
            ScopeGuard::into_inner(submission);
        })
    }
}
