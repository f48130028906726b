//! From a cut graph to its addresses.

use super::{Cut, Planner, Routed};
use crate::alloc::workspace::Workspace;
use crate::plan::devices::Devices;
use crate::plan::lifetimes::Lifetimes;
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
        let lifetimes = of(routing);
        if !share::makes_a_difference(devices, &lifetimes) {
            return (cut.routed().clone(), Rc::new(lifetimes));
        }
        let shared = || share::shared(graph, devices, routing, schedule);
        if shares {
            let routed = Routed { routing: shared(), ..Routed::clone(cut.routed()) };
            let lifetimes = of(&routed.routing);
            return (Rc::new(routed), Rc::new(lifetimes));
        }
        (cut.routed().clone(), Rc::new(share::kept_apart(devices, lifetimes, || of(&shared()))))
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
        shares.then(|| self.arrange_in_inherited_arenas(devices, workspace, cut, &own, intent)).flatten().unwrap_or(own)
    }

    fn arrange_in_inherited_arenas(
        &self,
        devices: &Devices,
        workspace: &Workspace,
        cut: &Cut,
        own: &Arranged,
        intent: Intent,
    ) -> Option<Rc<Arranged>> {
        let Routed { graph, routing, .. } = &**cut.routed();
        let routing = share::inherited(graph, devices, routing, workspace.inherited_homes(&own.memory, intent)?)?;
        let lifetimes = Rc::new(workspace.lifetimes(graph, &routing, &cut.schedule(), &self.numbering.tensors));
        let arrangement = workspace.arrange(&lifetimes, None, intent)?;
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
