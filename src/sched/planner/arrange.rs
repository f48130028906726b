//! From a cut graph to its addresses.

use super::{Cut, Planner, Routed};
use crate::alloc::workspace::Workspace;
use crate::plan::devices::Devices;
use crate::plan::lifetimes::{Lifetimes, sparing_inputs};
use crate::plan::memory::MemoryMap;
use crate::plan::reserve::Intent;
use crate::plan::routing::Routing;
use crate::plan::share;
use crate::sched::arranged::Arranged;
use std::rc::Rc;

impl Planner {
    /// The lifetimes of a cut graph, and the routing that they are for: one in which backends `share` bytes, or not.
    pub fn lifetimes(
        &self,
        devices: &Devices,
        workspace: &Workspace,
        cut: &Cut,
        shares: bool,
    ) -> (Rc<Routed>, Rc<Lifetimes>) {
        let Routed { graph, routing, .. } = &**cut.routed();
        let schedule = &cut.schedule();
        let of = |routing: &Routing| workspace.lifetimes(graph, routing, schedule, &self.numbering.tensors);
        let mut lifetimes = of(routing);
        if !share::makes_a_difference(devices, &lifetimes) {
            return (cut.routed().clone(), Rc::new(lifetimes));
        }
        let as_on_stock = || {
            let routing = share::shared(graph, devices, routing, schedule);
            (Rc::new(of(&routing)), routing)
        };
        if shares {
            let (lifetimes, routing) = as_on_stock();
            return (Rc::new(Routed { routing, ..Routed::clone(cut.routed()) }), lifetimes);
        }
        if lifetimes.spares_results {
            let (shared, _) = as_on_stock();
            share::note_lucky_results(&mut lifetimes, &shared, &workspace.lasting_results(&shared));
        }
        lifetimes.items.iter_mut().for_each(|items| *items = sparing_inputs(items));
        (cut.routed().clone(), Rc::new(lifetimes))
    }

    /// The addresses for a cut graph. They are inside the present buffers if they can be.
    pub fn arrange(
        &self,
        devices: &Devices,
        workspace: &Workspace,
        cut: &Cut,
        shares: bool,
        intent: Intent,
    ) -> Rc<Arranged> {
        let own = self.arrange_in_own_arenas(devices, workspace, cut, shares, intent);
        let differs =
            |last: &Rc<Routed>| shares && intent == Intent::Run && last.routing.homes != own.routed.routing.homes;
        let inherit = |last: Rc<Routed>| self.arrange_like(devices, workspace, cut, &last.routing);
        let arranged = self.last_arranged.take().filter(differs).and_then(inherit).unwrap_or(own);
        self.last_arranged.replace(Some(arranged.routed.clone()));
        arranged
    }

    /// Where backends share bytes, a result's arena depends on the source that it takes over. If stock keeps the last
    /// graph's layout, it also keeps that graph's choices, and so may spare an input that this graph would overwrite.
    fn arrange_like(
        &self,
        devices: &Devices,
        workspace: &Workspace,
        cut: &Cut,
        last: &Routing,
    ) -> Option<Rc<Arranged>> {
        let Routed { graph, routing, .. } = &**cut.routed();
        let routing = share::inherited(graph, devices, routing, last)?;
        let lifetimes = Rc::new(workspace.lifetimes(graph, &routing, &cut.schedule(), &self.numbering.tensors));
        let arrangement =
            workspace.keeps_layout_for(&lifetimes).then(|| workspace.arrange(&lifetimes, None, Intent::Run))??;
        let memory = MemoryMap::new(graph, &routing, lifetimes, arrangement);
        Some(Rc::new(Arranged::new(Rc::new(Routed { routing, ..Routed::clone(cut.routed()) }), memory)))
    }

    fn arrange_in_own_arenas(
        &self,
        devices: &Devices,
        workspace: &Workspace,
        cut: &Cut,
        shares: bool,
        intent: Intent,
    ) -> Rc<Arranged> {
        let cached = &cut.entry.arranged;
        let known = cached
            .borrow()
            .as_ref()
            .filter(|known| known.0 == cut.schedule && known.1 == shares)
            .map(|known| known.2.clone());
        let (routed, lifetimes) = match &known {
            Some(known) => (known.routed.clone(), known.memory.lifetimes.clone()),
            None => self.lifetimes(devices, workspace, cut, shares),
        };
        let Some(arrangement) = workspace.arrange(&lifetimes, known.as_ref().map(|known| &known.memory), intent) else {
            return known.expect("only known addresses can be right still");
        };
        let memory = MemoryMap::new(&routed.graph, &routed.routing, lifetimes, arrangement);
        let arranged = Rc::new(Arranged::new(routed, memory));
        cached.replace(Some((cut.schedule.clone(), shares, arranged.clone())));
        arranged
    }
}
