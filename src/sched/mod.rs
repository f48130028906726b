//! ggml's `ggml_backend_sched`: computes one graph on several backends.
//!
//! A scheduler is *reset*, then has a graph *placed*, then has it *allocated*, and an allocated graph can be computed
//! any number of times. Callbacks re-enter it, so it is only ever shared, and no mutable borrow is held across one.
//! A backend may throw at any call; the scheduler is then still in one of those three states.
//!
//! On the way a graph becomes [`Routed`] (backends and copies; cached), `Cut` (rewritten, in splits), `Arranged`
//! (offsets in arenas) and [`Allocated`]. Each submit picks a `Variant` of its plan for the optional memory at hand,
//! locates that as a `Program` at real addresses, and keeps both as `Prepared`.

mod allocate;
mod allocated;
mod arranged;
mod backends;
pub mod callbacks;
mod carry;
mod edited_copies;
mod eval;
mod experts;
mod explain;
mod hold;
mod loan;
mod located;
mod pace;
mod planner;
mod prepared;
mod replicate;
mod rewrite;
mod ring;
mod run;
mod settings;
mod sharing;
mod slots;
mod streaming;
mod submit;
mod waiter;
mod window;
mod window_memory;

pub use submit::Wait;

use crate::alloc::workspace::{Chunk, Workspace};
use crate::config::{Choice, MAX_RING_DEPTH};
use crate::ggml::{Backend, BufferType, Tensor};
use crate::plan::devices::BackendId;
use crate::plan::submit::Ordered;
use crate::queue::{self, Queue};
use crate::{ensure, error};
use allocated::Allocated;
use backends::Backends;
use callbacks::Callbacks;
use loan::Loan;
use planner::{Assignment, Assignments, Planner, Routed};
use ring::InputRing;
use settings::Settings;
use sharing::Sharing;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use streaming::StreamMemory;
use waiter::Waiter;

pub struct Scheduler {
    pub callbacks: Callbacks,
    /// For testing the sanitizer: the wait that brings this down to 0 is left out.
    pub waits_until_skip: Cell<usize>,
    // The memory is declared before `backends`: freeing a buffer consults the queues. The workspace may have the
    // headers of the ring's slots.
    ring: InputRing,
    streaming: Vec<StreamMemory>,
    windowing: Option<hold::Windowing>,
    workspace: Workspace,
    planner: RefCell<Planner>,
    backends: Arc<Backends>,
    settings: Cell<Settings>,
    assignments: RefCell<Assignments>,
    /// The last graph that was placed, and whether there has been no reset since.
    last: RefCell<Option<Rc<Routed>>>,
    is_placed: Cell<bool>,
    allocated: RefCell<Option<Rc<Allocated>>>,
    ordered: Ordered,
    sharing: RefCell<Sharing>,
    pace: pace::Pace,
    /// That of the last graph which was over twice as large as all before it.
    largest_result: Cell<u64>,
    /// For copies between devices that cannot reach each other. It keeps the capacity of the largest.
    bounce: RefCell<Vec<u8>>,
    /// A call that may reach a callback is under way.
    busy: Cell<bool>,
}

impl Scheduler {
    pub fn new(choices: &[(Backend, Option<BufferType>)], parallel: bool, op_offload: bool) -> Self {
        let chosen = settings::from_environment();
        let backends = Arc::new(Backends::new(choices, parallel, op_offload, chosen.stream.unwrap_or_default()));
        let workspace = Workspace::new(backends.arena_types.iter().copied(), parallel);
        let windowing = hold::Windowing::new(&backends, chosen.window.unwrap_or_default());
        Self {
            callbacks: Callbacks::new(windowing.is_some()),
            ring: InputRing::new(backends.ring_type),
            streaming: backends
                .devices
                .upload_queues
                .iter()
                .map(|&upload| StreamMemory::new(&backends, upload))
                .collect(),
            windowing,
            planner: RefCell::new(Planner::new(&workspace)),
            sharing: RefCell::new(Sharing::new(workspace.tight)),
            workspace,
            settings: Cell::new(Settings::new(chosen, &backends.devices, parallel)),
            ordered: Ordered::new(&backends.devices),
            backends,
            assignments: RefCell::default(),
            last: RefCell::default(),
            is_placed: Cell::new(false),
            allocated: RefCell::default(),
            pace: pace::Pace::default(),
            largest_result: Cell::new(0),
            bounce: RefCell::default(),
            busy: Cell::new(false),
            waits_until_skip: Cell::new(0),
        }
    }

    fn waiter(&self) -> Waiter<'_> {
        Waiter {
            backends: &self.backends,
            blocked: &self.pace.blocked,
            waits_until_skip: &self.waits_until_skip,
            others_are_busy: false,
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
        self.windowing.iter().for_each(|windowing| windowing.window.finish());
        self.backends.queues().for_each(|queue| queue.drain_or_write_off());
        self.unload();
        self.leave_loan(|_| true);
    }

    /// Leaves the last graph's stand-ins and buffers to any scheduler that has borrowed it, if that `needs` them.
    fn leave_loan(&self, needs: fn(&Loan) -> bool) {
        let loan = self.planner.borrow().rewriter.lock().leave_loan(needs);
        loan.into_iter().for_each(|loan| loan.keep(self.workspace.surrender()));
    }

    /// Finishes the work behind a wait that threw. A download in it may land on inputs that the caller has written
    /// since, so their bytes are put back.
    fn recover(&self) {
        if self.backends.queues().any(Queue::wait_threw) && !self.busy.get() {
            let chunks = self.exposed_chunks().into_iter().filter(|chunk| chunk.size() > 0);
            let save = |chunk: Chunk| {
                let mut saved = Box::<[u8]>::new_uninit_slice(chunk.size() as usize);
                // SAFETY: an exposed chunk is host memory of this size.
                unsafe { chunk.base.copy_to(saved.as_mut_ptr().cast(), saved.len()) };
                // SAFETY: as above, and no graph is allocated before this function returns.
                scopeguard::guard(saved, move |saved| unsafe {
                    chunk.base.copy_from(saved.as_ptr().cast(), saved.len())
                })
            };
            let _restored: Vec<_> = chunks.map(save).collect();
            self.backends.members.iter().for_each(|member| queue::synchronize(member.backend));
        }
    }

    pub fn synchronize(&self) {
        self.recover();
        self.backends().for_each(queue::synchronize);
        let upload_queues = self.backends.devices.upload_queues.iter().filter(|upload| !upload.by_host);
        upload_queues.for_each(|upload| self.backends.queue(upload.queue).drain());
    }

    pub fn backends(&self) -> impl ExactSizeIterator<Item = Backend> {
        self.backends.members[..self.backends.n_given].iter().map(|member| member.backend)
    }

    pub fn n_splits(&self) -> usize {
        self.last.borrow().as_ref().map_or(0, |routed| routed.routing.splits.len())
    }

    /// How many submissions' inputs can be pending.
    pub fn n_copies(&self) -> usize {
        self.settings.get().slots().max(1)
    }

    pub fn buffer_type(&self, backend: Backend) -> BufferType {
        self.backends.members[self.backends.required_id(backend)].buft
    }

    pub fn buffer_size(&self, backend: Backend) -> u64 {
        let arenas = self.backends.reported_arenas(self.backends.required_id(backend));
        arenas.map(|arena| self.workspace.size(arena)).sum()
    }

    pub fn ring_size(&self) -> u64 {
        self.ring.slots.bytes() as u64
    }

    pub fn stream_size(&self, backend: Backend) -> u64 {
        let id = self.backends.required_id(backend);
        self.streaming
            .iter()
            .filter(|memory| memory.upload_queue.backend == id)
            .map(|memory| memory.slots.bytes() as u64)
            .sum()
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
        if self.allocated.take().is_some_and(|allocated| allocated.adoption.get().is_some()) {
            self.ring.slots.enter().in_use_by_caller = false;
        }
        self.planner.borrow().rewriter.lock().terms = None;
        self.streaming.iter().for_each(StreamMemory::unload);
        self.is_placed.set(false);
    }

    /// For the calls that imply a reset: assignments made for the graph to come still hold.
    fn drop_used_assignments(&self) {
        self.assignments.borrow_mut().retain(|_, assignment| !assignment.used);
    }

    fn mark_assignments_used(&self) {
        self.assignments.borrow_mut().values_mut().for_each(|assignment| assignment.used = true);
    }
}
