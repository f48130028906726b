//! Counts the runs that reached each feature, so that a change to the generator cannot quietly stop testing one.

use super::rig::{Member, Rig};
use crate::config::Choice;
use crate::plan::check::kernel::{Kernel, Part};
use crate::plan::check::trace::{Call, Case, Event, Trace};
use crate::plan::graph::{Storage, TensorId};
use crate::plan::memory::Base;
use crate::plan::place::Reason;
use crate::plan::routing::{Role, Route, Transfer};
use crate::plan::submit::Command;
use std::collections::BTreeMap;
use std::rc::Rc;

/// By feature: whether this run has it.
type Reached = BTreeMap<&'static str, bool>;

fn note<const N: usize>(reached: &mut Reached, features: [(&'static str, bool); N]) {
    features.into_iter().for_each(|(name, has)| *reached.entry(name).or_default() |= has);
}

#[derive(Default)]
pub struct Coverage(BTreeMap<&'static str, usize>);

impl Coverage {
    pub fn count(&mut self, rig: &Rig, trace: &Trace) {
        let mut reached = Reached::new();
        of_rig(&mut reached, rig);
        let (mut last, mut idle): (Option<&Call>, _) = (None, true);
        for event in &trace.events {
            match event {
                Event::Submit(call) => {
                    let changed = last.is_none_or(|last| !Rc::ptr_eq(&last.case, &call.case));
                    let other = last.is_some_and(|last| last.case.graph.sources != call.case.graph.sources);
                    note(&mut reached, [("adopted inputs", call.adopted), ("another graph in flight", other && !idle)]);
                    if changed {
                        of_case(&mut reached, trace, &call.case);
                    }
                    last = Some(call);
                }
                &Event::Command(command) => {
                    if let Some(Call { case, .. }) = last {
                        of_command(&mut reached, case, command);
                        idle = match command {
                            Command::Compute(split) => {
                                trace.devices.queue(case.routing.splits[split].backend).is_none()
                            }
                            _ => idle || matches!(command, Command::Await { .. }),
                        };
                    }
                }
                Event::CallbackCopied { part, .. } => note(&mut reached, [("partial upload", *part != Part::Whole)]),
                Event::Returned { complete } => note(&mut reached, [("stopped submission", !complete)]),
                Event::Planned(_)
                | Event::Hold { .. }
                | Event::HoldReturned
                | Event::Turn(_)
                | Event::Ended(_)
                | Event::WindowRan => {}
            }
        }
        reached.into_iter().for_each(|(name, has)| *self.0.entry(name).or_default() += usize::from(has));
    }

    pub fn assert_each_reached(&self, runs: usize) {
        eprintln!("runs by feature: {:?}", self.0);
        let rare: Vec<_> = self.0.iter().filter(|&(_, &count)| count < runs).collect();
        assert!(rare.is_empty(), "fewer than {runs} runs reached {rare:?}");
    }
}

fn of_rig(reached: &mut Reached, rig: &Rig) {
    let devices = &rig.members[..rig.members.len() - 1];
    let any = |wanted: &dyn Fn(&Member) -> bool| devices.iter().any(wanted);
    let on_host = |member: &Member| rig.is_host[usize::from(member.computes_in)];
    note(
        reached,
        [
            ("CPU only", devices.is_empty()),
            ("one device", devices.len() == 1),
            ("four devices", devices.len() == 4),
            ("discrete device", any(&|member| member.queued && !member.reads_pinned && !member.reads_all_host)),
            ("integrated device", any(&|member| member.queued && member.reads_pinned)),
            ("device on host memory", any(&|member| member.queued && on_host(member))),
            ("synchronous device", any(&|member| !member.queued && !on_host(member))),
            ("backend listed twice", devices.iter().enumerate().any(|(at, member)| member.identity != at)),
            ("no events", any(&|member| member.queued && !member.events)),
            ("no queue waits", any(&|member| member.queued && !member.waits)),
            ("no slots", rig.slots == 0),
            ("optional memory comes and goes", rig.slots > 0 && rig.starves > 0),
            ("one slot", rig.slots == 1),
            ("four slots", rig.slots == 4),
            ("in place: off", rig.in_place == Choice::Off),
        ],
    );
}

fn of_case(reached: &mut Reached, trace: &Trace, case: &Case) {
    let (graph, routing) = (&case.graph, &case.routing);
    let tensor = |wanted: &dyn Fn(TensorId) -> bool| case.tensors().any(wanted);
    let node = |wanted: &dyn Fn(TensorId) -> bool| case.nodes().any(|node| case.is_computed(node) && wanted(node));
    let copy = |wanted: &dyn Fn(&Transfer) -> bool| routing.copies.iter().any(|copy| copy.needed && wanted(copy));
    let reason = |reason| routing.placement.iter().any(|placed| placed.reason == reason);
    let on_host = |id| trace.devices.given_memory(graph.storage(id)).map(|memory| memory.host);
    let operands = |node| routing.operands[case.edges(node)].iter().copied();
    let takes_over = |node| {
        operands(node).any(|operand| case.owner(operand) != node && case.addresses[operand] == case.addresses[node])
    };
    let is_exposed = |id: TensorId| routing.homes[id].is_some_and(|arena| trace.devices.arenas[arena].exposed);
    let is_queued = |id: TensorId| trace.devices.queue(routing.placement[id].backend).is_some();
    let aliases = routing.stand_ins.iter().filter(|stand_in| matches!(stand_in.role, Role::Alias(_)));
    let accepted: Vec<_> = aliases.map(|alias| trace.devices.ring.accepted_by.has(alias.backend)).collect();
    note(
        reached,
        [
            ("view with an offset", tensor(&|id| graph.tensors[id].offset > 0)),
            ("stray", graph.tensors.len() > graph.n_leafs + graph.n_nodes),
            ("bare tensor", tensor(&|id| graph.storage(id) == Storage::Bare)),
            ("host weight", copy(&|copy| copy.host_weight)),
            ("device weight", tensor(&|id| graph.storage(id).is_weights() && on_host(id) == Some(false))),
            ("caller's host input", tensor(&|id| graph.shape(id).input && on_host(id) == Some(true))),
            ("caller's device input", tensor(&|id| graph.shape(id).input && on_host(id) == Some(false))),
            ("uncomputed branch", tensor(&|id| graph.shape(id).op.runs() && !graph.shape(id).computed)),
            ("empty result", node(&|id| graph.shape(id).bytes == 0)),
            ("result on its source", node(&|id| graph.needs_bytes(id) && graph.shape(id).bytes > 0 && takes_over(id))),
            ("partial write", node(&|id| Kernel::of(graph.shape(id)).writes != Part::Whole)),
            ("pre-allocated node", node(&|id| case.given[id].is_some())),
            ("device result in exposed memory", node(&|id| is_exposed(id) && is_queued(id))),
            ("twin", node(&|id| case.result(id) != id)),
            ("written source sent back", routing.traffic.iter().any(|traffic| traffic.outbound.len() > 1)),
            ("manual assignment", reason(Reason::Assigned)),
            ("refused by its neighbours", reason(Reason::MostSources)),
            ("moved to the owner", reason(Reason::Owner)),
            ("offloaded", reason(Reason::Offloaded)),
            ("read in the slot", accepted.contains(&true)),
            ("forced read in the slot", accepted.contains(&false)),
            ("part of a root staged", routing.stages.iter().any(|stage| stage.bytes < graph.shape(stage.root).bytes)),
            ("staged weight", copy(&|copy| copy.stage.is_some() && copy.host_weight)),
            ("staged upload", copy(&|copy| copy.stage.is_some())),
            (
                "streamed weights",
                copy(&|copy| matches!(copy.route, Route::Upload(queue) if queue > trace.devices.cpu())),
            ),
            ("early download", copy(&|copy| copy.early)),
            ("several chunks", case.addresses.iter().any(|address| matches!(address.base, Base::Chunk(_, 1..)))),
            ("reordered split", !case.schedule.order.is_sorted()),
            ("allocation dependency", !case.schedule.keep_until.is_empty()),
        ],
    );
}

fn of_command(reached: &mut Reached, case: &Case, command: Command) {
    let copies = &case.routing.copies;
    note(
        reached,
        [
            ("wait for another queue", matches!(command, Command::Wait { queue, on, .. } if queue != on)),
            ("wait for the own queue", matches!(command, Command::Wait { queue, on, .. } if queue == on)),
            ("host wait for an event", matches!(command, Command::Await { event: Some(_), .. })),
            ("download", matches!(command, Command::Copy(_, Route::Download(_)))),
            ("peer copy", matches!(command, Command::Copy(_, Route::Peer { .. }))),
            ("declined route", matches!(command, Command::Copy(copy, route) if route != copies[copy].route)),
            ("weight offered again", matches!(command, Command::Offer(copy, _) if copies[copy].repeat)),
        ],
    );
}
