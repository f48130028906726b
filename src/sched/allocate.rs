//! Giving a graph its plan and its memory: split, measure, reserve and allocate.

use super::allocated::Allocated;
use super::arranged::Arranged;
use super::loan::Loan;
use super::planner::{Cut, Request, Routed};
use super::sharing::Sharing;
use super::{Scheduler, explain};
use crate::alloc::{Error, limits, logged};
use crate::config::Choice;
use crate::copy::route;
use crate::ggml::Graph;
use crate::plan::memory::MemoryMap;
use crate::plan::outline::Kinds;
use crate::plan::reserve::Intent;
use crate::plan::routing::Transfer;
use crate::queue::Queue;
use crate::{ensure, fatal, optional};
use scopeguard::ScopeGuard;
use std::rc::Rc;

impl Scheduler {
    /// Kernels may not reach what a backend gave for want of pinned memory.
    fn in_place(&self) -> Choice {
        let is_unpinned = self.backends.exposed_arenas().any(|arena| self.workspace.has_substitute(arena));
        if is_unpinned { Choice::Off } else { self.settings.get().in_place }
    }

    /// Places and rewrites `graph`, in place of whatever graph there was.
    fn cut(&self, graph: Graph, allocates: bool) -> Result<Cut, Error> {
        self.unload();
        self.leave_loan(Loan::is_claimed);
        limits::check(graph)?;
        let mut planner = self.planner.borrow_mut();
        let (in_place, is_watched) = (self.in_place(), self.callbacks.eval.get().is_some());
        let assignments = self.assignments.borrow();
        let request = Request { in_place, assignments: &assignments, is_watched, allocates };
        let entry = planner.route(&self.backends, &self.workspace, graph, request)?;
        drop(assignments);
        self.last.replace(Some(entry.routed.clone()));
        // Backends optimize in here, so no other thread may give them the window's work meanwhile.
        let window = self.windowing.as_ref().map(|windowing| windowing.window.enter());
        let cut = planner.cut(&self.backends, graph, entry);
        drop((planner, window));
        self.is_placed.set(true);
        let tensors = &self.planner.borrow().numbering.tensors;
        explain::explain(self.settings.get().debug, cut.routed(), tensors, &self.backends);
        Ok(cut)
    }

    fn has_moved(&self, previous: Option<&Routed>, routed: &Routed) -> bool {
        routed.kinds.differ_from(previous.map_or(&Kinds::default(), |previous| &previous.kinds), &self.backends.devices)
    }

    /// Plans `graph` and makes the buffers that it needs.
    fn provide(&self, graph: Graph, intent: Intent) -> Result<(Cut, Rc<Arranged>), Error> {
        let previous = self.last.borrow().clone();
        let mut reported = intent == Intent::Reserve;
        let mut sharing = self.sharing.borrow().clone();
        loop {
            let in_place = self.in_place();
            let cut =
                scopeguard::guard(self.cut(graph, intent == Intent::Run)?, |cut| self.planner.borrow().revert(&cut));
            let (has_moved, allocates) = (self.has_moved(previous.as_deref(), cut.routed()), intent == Intent::Run);
            if self.planner.borrow_mut().stock_plans_anew(&self.backends, cut.routed(), has_moved, allocates) {
                self.workspace.forget_last_layout();
            }
            let devices = &self.backends.devices;
            let arranged = self.planner.borrow().arrange(devices, &self.workspace, &cut, sharing.shares(), intent);
            let MemoryMap { lifetimes, arrangement, .. } = &arranged.memory;
            if !self.workspace.fits(arrangement) {
                if !std::mem::replace(&mut reported, true) {
                    self.report_growth(graph, previous.as_deref(), &arranged);
                }
                self.backends.queues().for_each(Queue::drain);
            }
            let next = self.next_sharing(&sharing, &self.workspace, &cut, (lifetimes, arrangement));
            if next.shares() != sharing.shares() {
                next.shares().then(|| self.start_sharing(&sharing));
                sharing = next;
                continue;
            }
            match self.workspace.commit(arrangement, intent) {
                Ok(true) if in_place == Choice::Off || self.in_place() == in_place => {
                    self.settle_on(next, &arranged);
                    return Ok((ScopeGuard::into_inner(cut), arranged));
                }
                Ok(_) => {}
                Err(_) if next.is_apart() => {
                    self.start_sharing(&sharing);
                    sharing = Sharing::Shared { for_good: true };
                }
                Err(Error::OutOfMemory { buft, bytes }) if self.planner.borrow().recall_a_loan(buft, bytes) => {}
                Err(failure) => return Err(failure),
            }
        }
    }

    /// Tells the realloc callback that the buffers are too small for a graph, and `GGML_SCHED_DEBUG_REALLOC` if stock
    /// would plan it anew.
    fn report_growth(&self, graph: Graph, previous: Option<&Routed>, arranged: &Arranged) {
        let routed = &*arranged.routed;
        let size = |routed: &Routed| (routed.graph.n_nodes, routed.graph.n_leafs, routed.routing.stand_ins.len());
        let placement_changed = self.has_moved(previous, routed);
        let size_changed = previous.map(size) != Some(size(routed));
        if let Some(callback) = self.callbacks.realloc.get() {
            callback.call(self, graph, placement_changed, size_changed);
        }
        let level = self.settings.get().debug_realloc;
        ensure!(
            level == 0
                || (level == 1 && (placement_changed || size_changed))
                || self.workspace.stock_keeps_layout_for(&arranged.memory.lifetimes),
            "unexpected graph reallocation: the compute buffers are too small for a graph of {} nodes and {} leafs \
             (GGML_SCHED_DEBUG_REALLOC={level})",
            routed.graph.n_nodes,
            routed.graph.n_leafs
        );
    }

    pub fn split(&self, graph: Graph) {
        let _busy = self.exclusive("split a graph");
        let cut = self.cut(graph, false).unwrap_or_else(|failure| fatal!("cannot split the graph: {failure}"));
        self.planner.borrow().publish_order(&cut, graph);
        self.planner.borrow().give_back();
        self.mark_assignments_used();
    }

    /// By backend: the bytes that [`Self::reserve`] would allocate.
    pub fn measure(&self, graph: Graph) -> Vec<u64> {
        let _busy = self.exclusive("measure a graph");
        self.drop_used_assignments();
        let cut = self.cut(graph, false).unwrap_or_else(|failure| fatal!("cannot measure the graph: {failure}"));
        self.planner.borrow().publish_order(&cut, graph);
        let cut = scopeguard::guard(cut, |cut| self.planner.borrow().revert(&cut));
        self.mark_assignments_used();
        let arenas = self.measure_arenas(&cut);
        let total =
            |backend| self.backends.reported_arenas(backend).map(|arena| arenas[arena]).fold(0, u64::saturating_add);
        self.backends.devices.ids().map(total).collect()
    }

    /// Lets the weights that a reserved graph uploads be page-locked before it runs, if RAM can hold them all.
    fn expect_uploads(&self, Routed { graph, routing, .. }: &Routed) {
        let uploads = || routing.copies.iter().filter(|copy| copy.offer && copy.needed && !copy.repeat);
        let weight = |copy: &Transfer| self.planner.borrow().numbering.tensors[routing.original(graph, copy.from)];
        let bytes: usize = uploads().map(|copy| weight(copy).nbytes()).sum();
        if bytes == 0 || !optional::ram_is_spare(bytes) {
            return;
        }
        for copy in uploads().filter(|copy| !weight(copy).data().is_null()) {
            let chunk = routing.homes[copy.to].and_then(|arena| self.workspace.chunks(arena).first().copied());
            chunk.into_iter().for_each(|chunk| route::expect_later_upload(weight(copy), chunk.buffer));
        }
    }

    pub fn reserve(&self, graph: Graph) -> bool {
        let busy = self.exclusive("reserve a graph");
        self.synchronize();
        let Some((cut, _)) = logged(self.provide(graph, Intent::Reserve)) else { return false };
        self.planner.borrow().publish_order(&cut, graph);
        self.planner.borrow().revert(&cut);
        self.expect_uploads(cut.routed());
        drop(busy);
        self.reset();
        true
    }

    pub fn allocate(&self, graph: Graph) -> bool {
        let _busy = self.exclusive("allocate a graph");
        ensure!(
            self.allocated.borrow().is_none(),
            "a graph is already allocated: call ggml_backend_sched_reset before allocating another"
        );
        let load = |(cut, arranged): (Cut, Rc<Arranged>)| {
            let planner = self.planner.borrow();
            self.workspace.bind(&arranged.memory, &planner.numbering.tensors)?;
            planner.publish_order(&cut, graph);
            let fingerprint = self.backends.queues().next().map(|_| planner.fingerprint());
            planner.post_terms(&cut, &self.backends);
            Ok(Allocated::new(cut, arranged, self.settings.get(), fingerprint, planner.claim()))
        };
        let Some(allocated) = logged(self.provide(graph, Intent::Run).and_then(load)) else { return false };
        self.planner.borrow_mut().note_allocated(&allocated.cut);
        self.provide_stream_slots(&allocated);
        self.allocated.replace(Some(Rc::new(allocated)));
        self.mark_assignments_used();
        true
    }
}
