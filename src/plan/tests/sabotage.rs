//! The checker can fail: each test breaks sound runs in one way, and counts how often that is found.

use super::for_each_seed;
use super::rig::Rig;
use super::rng::Rng;
use super::runs::random_run;
use crate::plan::check::trace::{Case, Event, Trace};
use crate::plan::check::{Kind, check};
use crate::plan::graph::TensorId;
use crate::plan::memory::Base;
use crate::plan::submit::Command;
use std::rc::Rc;

/// At least `percent` of the traces that `broken` makes must have one of these kinds of fault.
fn assert_caught(percent: usize, kinds: &[Kind], broken: impl Fn(&mut Rng, Rig) -> Option<Trace>) {
    let (mut tried, mut caught) = (0, 0);
    let enough = for_each_seed(800, |rng| {
        let rig = Rig::random(rng);
        if let Some(trace) = broken(rng, rig) {
            tried += 1;
            caught += usize::from(check(&trace).is_err_and(|fault| kinds.contains(&fault.kind)));
        }
    });
    eprintln!("caught {caught} of {tried}");
    assert!(!enough || (tried >= 50 && caught * 100 >= tried * percent), "caught only {caught} of {tried}");
}

/// A run without one of the commands that `wanted` selects. Only those inside a submission are the planner's.
fn without(rng: &mut Rng, rig: &Rig, wanted: fn(Command) -> bool) -> Option<Trace> {
    let mut trace = random_run(rng, rig);
    let mut inside = false;
    let candidates = (0..trace.events.len()).filter(|&index| {
        let event = &trace.events[index];
        inside = matches!(event, Event::Submit(_)) || (inside && !matches!(event, Event::Returned { .. }));
        inside && matches!(event, &Event::Command(command) if wanted(command))
    });
    let index = rng.choice(candidates.collect::<Vec<_>>())?;
    trace.events.remove(index);
    Some(trace)
}

/// A run in whose first submission `corrupt` has changed something about one computed node.
fn corrupted(rng: &mut Rng, rig: &Rig, corrupt: fn(&mut Rng, &mut Case, TensorId) -> Option<()>) -> Option<Trace> {
    let mut trace = random_run(rng, rig);
    let Event::Submit(call) = trace.events.iter_mut().find(|event| matches!(event, Event::Submit(_)))? else {
        return None;
    };
    let case = Rc::make_mut(&mut call.case);
    let nodes: Vec<_> = case.nodes().filter(|&node| case.is_computed(node) && case.shape(node).bytes > 0).collect();
    let node = rng.choice(nodes)?;
    corrupt(rng, case, node)?;
    Some(trace)
}

/// Moves a root, and its views with it.
fn relocate(case: &mut Case, root: TensorId, base: Base, offset: u64) {
    for id in case.tensors().filter(|&id| case.graph.root(id) == root) {
        (case.addresses[id].base, case.addresses[id].offset) = (base, offset + case.graph.tensors[id].offset);
    }
}

#[test]
fn races_appear_with_protection_off() {
    assert_caught(30, &[Kind::Race], |rng, rig| {
        let rig = Rig { protect: false, slots: 0, ..rig };
        rig.members.iter().any(|member| member.queued).then(|| random_run(rng, &rig))
    });
}

// Not every dropped wait is a race: a later wait may cover for it, or a chain of others that the planner cannot see.
#[test]
fn a_dropped_queue_wait_is_caught() {
    assert_caught(60, &[Kind::Race], |rng, rig| without(rng, &rig, |command| matches!(command, Command::Wait { .. })));
}

#[test]
fn a_dropped_host_wait_is_caught() {
    assert_caught(90, &[Kind::Race], |rng, rig| without(rng, &rig, |command| matches!(command, Command::Await { .. })));
}

#[test]
fn a_dropped_copy_is_caught() {
    let moves_bytes = |command| matches!(command, Command::Copy(..) | Command::Stage(_));
    assert_caught(85, &[Kind::Value], |rng, rig| without(rng, &rig, moves_bytes));
}

#[test]
fn a_wait_that_the_backend_lacks_is_caught() {
    assert_caught(100, &[Kind::Protocol], |rng, rig| {
        let mut trace = random_run(rng, &rig);
        trace.devices.backends.iter_mut().for_each(|backend| backend.waits_on = Default::default());
        trace.events.iter().any(|event| matches!(event, Event::Command(Command::Wait { .. }))).then_some(trace)
    });
}

#[test]
fn memory_that_a_backend_does_not_accept_is_caught() {
    assert_caught(95, &[Kind::Reach], |rng, rig| {
        let mut trace = random_run(rng, &rig);
        trace.buffers.iter_mut().for_each(|buffer| buffer.memory.accepted_by = Default::default());
        Some(trace)
    });
}

#[test]
fn a_result_on_another_tensor_is_caught() {
    assert_caught(80, &[Kind::Value, Kind::Layout, Kind::Race], |rng, rig| {
        corrupted(rng, &rig, |rng, case, node| {
            let own = case.addresses[node];
            let others = case.addresses.iter().filter(|other| other.base == own.base && other.offset != own.offset);
            let other = *rng.choice(others.collect::<Vec<_>>()).filter(|_| case.graph.needs_bytes(node))?;
            relocate(case, node, other.base, other.offset);
            Some(())
        })
    });
}

#[test]
fn a_result_outside_its_chunk_is_caught() {
    assert_caught(100, &[Kind::Layout], |rng, rig| {
        corrupted(rng, &rig, |_, case, node| {
            case.graph.needs_bytes(node).then(|| relocate(case, node, case.addresses[node].base, 1 << 16))
        })
    });
}

#[test]
fn a_wrong_operand_is_caught() {
    assert_caught(90, &[Kind::Value, Kind::Reach, Kind::Layout, Kind::Race], |rng, rig| {
        corrupted(rng, &rig, |rng, case, node| {
            let edge = rng.choice(case.edges(node))?;
            let (right, bytes) = (case.routing.operands[edge], case.shape(case.routing.operands[edge]).bytes);
            let unrelated = |id| case.owner(id) != case.owner(case.graph.sources[edge].tensor) && id != right;
            let others: Vec<_> = case.tensors().filter(|&id| unrelated(id) && case.shape(id).bytes == bytes).collect();
            case.routing.operands[edge] = rng.choice(others).filter(|_| bytes > 0)?;
            Some(())
        })
    });
}

#[test]
fn an_ignored_allocation_dependency_is_caught() {
    assert_caught(100, &[Kind::Layout], |rng, rig| {
        corrupted(rng, &Rig { optimizes: false, ..rig }, |_, case, _| {
            let has_bytes = |&id: &TensorId| case.is_computed(id) && case.owner(id) == id && case.shape(id).bytes > 0;
            let results: Vec<_> = case.nodes().filter(has_bytes).collect();
            let mut pairs = results.iter().flat_map(|&kept| results.iter().map(move |&heir| (kept, heir)));
            let reuse = pairs.find(|&(kept, heir)| kept < heir && case.addresses[kept] == case.addresses[heir])?;
            case.schedule.keep_until.push(reuse);
            Some(())
        })
    });
}
