//! Giving a graph its plan and its memory: split, measure, reserve and allocate.

use super::loaded::Loaded;
use super::planner::{Cut, Planner, Routed};
use super::rewrite::Rewriter;
use super::{Scheduler, explain};
use crate::alloc::{Error, limits, logged, mebibytes};
use crate::host::Graph;
use crate::plan::Plan;
use crate::plan::devices::{BackendId, Policy};
use crate::plan::memory::slot_layout;
use crate::plan::reserve::Intent;
use crate::transfer::flight;
use crate::{ensure, fatal, info, warning};
use scopeguard::ScopeGuard;
use std::rc::Rc;

impl Scheduler {
    /// Places and rewrites `graph`, in place of whatever graph there was.
    fn cut(&self, graph: Graph) -> Result<Cut, Error> {
        self.unload();
        limits::check(graph)?;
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
        let ring_bytes = slot_bytes.saturating_mul(self.settings.get().slots() as u64);
        let total = |backend| {
            let own = self.backends.reported_arenas(backend).chain(self.backends.lane_arena(backend));
            let ring = if backend == self.backends.devices.cpu() { ring_bytes } else { 0 };
            own.map(|arena| arenas[arena]).fold(ring, u64::saturating_add)
        };
        self.backends.devices.ids().map(total).collect()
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
}
