//! A graph that is allocated again with the addresses that it has. Stock takes its tensors for the caller's, and so places
//! them by where they lie. Ferry places the graph as it was built, and makes up for the difference here.

use super::{Cut, Entry, Planner, Routed};
use crate::alloc::workspace::Owned;
use crate::ggml::{self, Tensor};
use crate::plan::devices::BackendId;
use crate::plan::graph::TensorId;
use crate::plan::place;
use crate::sched::backends::Backends;
use std::rc::{Rc, Weak};

type Assigned = Vec<(TensorId, BackendId)>;

#[derive(Default)]
pub struct Again {
    /// The last graph to be allocated, which is only compared, and its plan.
    last: Option<(ggml::Graph, Weak<Entry>)>,
    /// The last graph to be placed came with addresses in the scheduler's buffers.
    pub had_addresses: bool,
    /// Stock would have planned anew for such a graph. Its tensors need no bytes, so that leaves no layout for a fresh one.
    stock_lacks_a_layout: bool,
}

impl Again {
    /// Assignments that keep the last graph where it lies, if the caller has changed its own and those agree with that.
    /// A graph with copies has none: stock would take those for its sources.
    pub fn assignments(
        &self,
        graph: ggml::Graph,
        tensors: &[Tensor],
        assigned: &Assigned,
        owned: &Owned,
    ) -> Option<Assigned> {
        let entry = self.last.as_ref().filter(|(last, _)| *last == graph)?.1.upgrade()?;
        let Routed { graph: known, routing, edits, .. } = &*entry.routed;
        let placed = |id: TensorId| (id, routing.placement[id].backend);
        let lies_here = |id: TensorId| tensors[id.index()].buffer().is_some_and(|buffer| owned.contains(buffer));
        let own = || known.ids().filter(|&id| known.needs_bytes(id));
        let stays = known.wishes.assigned != *assigned
            && edits.is_empty()
            && known.tensors.len() == tensors.len()
            && assigned.iter().all(|&wish| wish == placed(wish.0))
            && own().next().is_some()
            && own().all(lies_here);
        let is_fixed = |id: &TensorId| known.needs_bytes(*id) || assigned.binary_search(&placed(*id)).is_ok();
        stays.then(|| known.ids().filter(is_fixed).map(placed).collect())
    }
}

impl Planner {
    pub fn note_allocated(&mut self, cut: &Cut) {
        self.again.last = Some((cut.graph, Rc::downgrade(&cut.entry)));
    }

    /// Whether stock would give up its last layout for the graph that has just been placed, even if that fits.
    pub fn stock_plans_anew(&mut self, backends: &Backends, routed: &Routed, has_moved: bool, allocates: bool) -> bool {
        if !self.again.had_addresses || !allocates {
            return std::mem::take(&mut self.again.stock_lacks_a_layout) || has_moved;
        }
        let (placement, oracle) = (&routed.routing.placement, backends.oracle(&self.numbering.tensors));
        self.again.stock_lacks_a_layout |=
            has_moved || place::changes_once_allocated(&routed.graph, &backends.devices, placement, &oracle);
        has_moved
    }
}
