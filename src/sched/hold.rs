//! Putting the allocated graph in the window instead of running it: whether it may be, and whether that pays.

use super::Scheduler;
use super::allocated::Allocated;
use super::backends::Backends;
use super::planner::Routed;
use super::submit::Wait;
use super::window::{Contents, SharedWindow};
use super::window_memory::{InUse, WindowMemory};
use crate::alloc::workspace::{Chunk, rules_of};
use crate::config::Choice;
use crate::ggml::Backend;
use crate::ggml::raw::{STATUS_SUCCESS, Status};
use crate::plan::devices::ArenaId;
use crate::plan::hold::{Holdable, Holding, Pattern};
use crate::plan::routing::Transfer;
use crate::plan::window::LONGEST;
use crate::queue::held::Reason;
use std::sync::Arc;

/// What a scheduler that may hold graphs has for that.
pub struct Windowing {
    pub window: Arc<SharedWindow>,
    memory: WindowMemory,
    /// It holds every graph that it can, and not only where that pays.
    always: bool,
}

impl Windowing {
    pub fn new(backends: &Arc<Backends>, choice: Choice) -> Option<Self> {
        let is_wanted = match choice {
            Choice::Auto => backends.members.iter().any(|member| member.holds_well),
            _ => choice == Choice::On,
        };
        // The meta backend knows a tensor by its address.
        let is_able = || !backends.members.iter().any(|member| member.backend.required_device().is_meta());
        (is_wanted && is_able() && backends.queues().next().is_some()).then(|| Self {
            window: SharedWindow::new(backends.clone()),
            memory: WindowMemory::new(backends),
            always: choice == Choice::On,
        })
    }
}

/// A graph's plan, and the memory that it has been given.
type Seat = (Arc<Holding>, Vec<Chunk>);

impl Scheduler {
    pub fn window_size(&self, backend: Backend) -> usize {
        let arenas = self.backends.reported_arenas(self.backends.required_id(backend));
        arenas.filter_map(|arena| Some(self.windowing.as_ref()?.memory.bytes(arena))).sum()
    }

    /// Whether the window has memory or is about to, which it never has beside stream slots.
    pub(super) fn expects_window(&self, allocated: &Allocated) -> bool {
        self.windowing.as_ref().is_some_and(|it| !it.memory.is_empty() || self.wants_held(it, allocated))
    }

    fn wants_held(&self, windowing: &Windowing, allocated: &Allocated) -> bool {
        let routed = &*allocated.arranged.routed;
        // A micro-batch with no outputs is never a prompt's last. Only of llama.cpp is it known that it touches nothing
        // through a pointer while graphs are pending, and its prompts are all that shows this.
        let has_no_outputs =
            || routed.graph.nodes().next_back().is_some_and(|last| routed.graph.shape(last).bytes == 0);
        // A busy server starts each part of a prompt with the tokens of its other requests, which have outputs.
        let goes_on = || {
            let is_full = allocated.arranged.largest_result > self.largest_result.get() / 2;
            is_full && !windowing.memory.is_empty() && windowing.window.last_length() > 1
        };
        let is_unawaited = || self.callbacks.is_llamas() && self.pace.overlaps(self.waits());
        let is_in_prompt = || has_no_outputs() || is_unawaited() || goes_on();
        windowing.always
            || (routed.has_offers
                && self.uploads(routed).is_some_and(|bytes| bytes > allocated.settings.streaming.memory)
                && (windowing.window.is_open() || is_in_prompt())
                // A held graph could not be aborted in time.
                && !self.backends().any(Backend::has_abort_callback))
    }

    /// The bytes of host weights that a graph uploads, unless some go to a device on which windows are unproven.
    fn uploads(&self, Routed { graph, routing, .. }: &Routed) -> Option<u64> {
        let bytes = |copy: &Transfer| {
            let stand_in = routing.stand_in(graph, copy.to)?;
            self.backends.members[stand_in.backend].holds_well.then(|| graph.shape(stand_in.of).bytes)
        };
        routing.copies.iter().filter(|copy| copy.needed && copy.host_weight && !copy.repeat).map(bytes).sum()
    }

    /// Holds the graph, or else runs the window. `None` if the graph is then still to be run.
    pub(super) fn hold(
        &self,
        windowing: &Windowing,
        allocated: &Allocated,
        wait: Wait,
        is_new_size: bool,
    ) -> Option<Status> {
        let (arranged, is_wanted) = (&allocated.arranged, wait == Wait::Later && self.wants_held(windowing, allocated));
        let must_make_way = arranged.routed.has_offers && !windowing.memory.is_empty();
        if !is_wanted && !must_make_way && !windowing.window.is_open() {
            return None;
        }
        let Routed { graph, routing, .. } = &*arranged.routed;
        let holdable = (is_wanted && self.may_run_late(allocated))
            .then(|| Holdable::new(graph, &self.backends.devices, routing, &arranged.memory))
            .flatten();
        let mut memory = windowing.memory.enter(&self.streaming);
        let (mut contents, _entered) = windowing.window.enter();
        // The head of a graph of a new size shows what scratch its layers need, and this leaves room for its last kernels.
        let reserve = if is_new_size { arranged.largest_result.saturating_mul(2) } else { 0 };
        memory.reserve(reserve, contents.pattern.is_some());
        let mut seat = None;
        if contents.pattern.is_some() {
            match self.join(&contents, &mut memory, allocated, holdable.as_ref()) {
                Ok(joined) => seat = Some(joined),
                Err(reason) => contents.run(&self.backends, reason),
            }
        }
        if let Some(status) = contents.report_failure() {
            return Some(status);
        }
        let open = || self.open(windowing, &mut contents, &mut memory, allocated, holdable.as_ref()?, is_new_size);
        let Some((holding, chunks)) = seat.or_else(open) else {
            if must_make_way {
                memory.release();
            }
            return None;
        };
        self.replicate(&mut contents, allocated, holding, &chunks);
        if contents.graphs.len() == LONGEST {
            contents.run(&self.backends, Reason::Full);
        }
        Some(contents.report_failure().unwrap_or(STATUS_SUCCESS))
    }

    /// False if something has to see the graph run now, or in the caller's own tensors.
    fn may_run_late(&self, allocated: &Allocated) -> bool {
        let (planner, routed) = (self.planner.borrow(), &allocated.arranged.routed);
        let tensors = &planner.numbering.tensors;
        let mut offers = routed.routing.copies.iter().filter(|copy| copy.offer && copy.needed);
        let must_offer = |copy: &Transfer| {
            !self.callbacks.may_skip_offer(tensors[routed.routing.original(&routed.graph, copy.from)])
        };
        let is_watched = self.callbacks.eval.get().is_some() || offers.any(must_offer);
        !is_watched
            && allocated.claim.is_none()
            && allocated.adoption.get().is_none()
            && allocated.settings.protects()
            && allocated.is_unedited(planner.fingerprint())
            && !routed.graph.shapes.iter().any(|shape| shape.op.is_custom)
            && !tensors.iter().any(|tensor| tensor.has_extra())
    }

    fn holding(&self, allocated: &Allocated, holdable: &Holdable, pattern: &Pattern) -> Option<Arc<Holding>> {
        let rules = |arena| rules_of(self.backends.arena_types[arena], Choice::Off);
        allocated.arranged.holding(pattern, || Holding::new(holdable, pattern, rules))
    }

    /// Finds the graph a seat in the open window, or says why that has to run first.
    fn join(
        &self,
        contents: &Contents,
        memory: &mut InUse,
        allocated: &Allocated,
        holdable: Option<&Holdable>,
    ) -> Result<Seat, Reason> {
        let plan = |(holdable, pattern)| self.holding(allocated, holdable, pattern);
        let holding = holdable.zip(contents.pattern.as_ref()).and_then(plan).ok_or(Reason::OtherGraph)?;
        if contents.window.delays(&holding, |region| self.held_span(region, &[])) && !Reason::Conflict.is_omitted() {
            return Err(Reason::Conflict);
        }
        let chunks = memory.take(&holding.chunks).ok_or(Reason::NoMemory)?;
        Ok((holding, chunks))
    }

    /// Starts a window with this graph, if there is room for one.
    fn open(
        &self,
        windowing: &Windowing,
        contents: &mut Contents,
        memory: &mut InUse,
        allocated: &Allocated,
        holdable: &Holdable,
        is_new_size: bool,
    ) -> Option<Seat> {
        let scratch = |arena| if is_new_size { self.workspace.size(arena) } else { 0 };
        let plan = |lodging| {
            let pattern = Pattern::choose(holdable, lodging)?;
            let holding = self.holding(allocated, holdable, &pattern)?;
            Some((memory.room_for(&holding.chunks, scratch), pattern, holding))
        };
        let first_chunk = |arena| self.workspace.chunks(ArenaId::new(arena)).first().map_or(0, |chunk| chunk.size());
        let lodged = || plan(Some((0..self.backends.arena_types.len()).map(first_chunk).collect()));
        // Uploading ahead at most doubles the speed, and half a window is enough for that.
        let ahead = plan(None)?;
        let lodged = (ahead.0 < LONGEST as u64 / 2).then(lodged).flatten().filter(|lodged| lodged.0 >= 2 * ahead.0);
        let (graphs, pattern, holding) = lodged.unwrap_or(ahead);
        if graphs < if windowing.always { 1 } else { 2 } {
            return None;
        }
        memory.start_window(allocated.arranged.routed.has_offers);
        let chunks = memory.take(&holding.chunks)?;
        contents.open(&self.backends, pattern);
        Some((holding, chunks))
    }
}
