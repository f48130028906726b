//! Random runs: several graphs on one set of arenas, with hardly any synchronizing. The checker must pass them all.

use super::builder::Builder;
use super::coverage::Coverage;
use super::for_each_seed;
use super::graphs::{MAX_BYTES, random_graph};
use super::model::Model;
use super::rig::{Member, PLAIN, Rig};
use super::rng::Rng;
use crate::plan::check::check;
use crate::plan::check::trace::{Event, Trace};
use crate::plan::graph::Storage;
use crate::plan::split::SplitId;
use std::rc::Rc;

pub const MAX_SCALE: u64 = 4;

/// A model on `rig`, and some graphs that share the caller's tensors.
pub fn random_setup(rng: &mut Rng, rig: &Rig, graphs: usize) -> (Model, Vec<Builder>) {
    let mut model = Model::new(rig.clone(), rng.fork());
    let give = |_| {
        let kind = if rng.u8(..3) == 0 { PLAIN } else { rng.u16(..rig.types.len() as u16) };
        let weights = rng.bool();
        let (read_only, borrowed) = (weights && rng.bool(), !weights && rng.u8(..4) == 0);
        let moved = borrowed && !rig.memory(kind).host && rng.bool();
        let buffer = Storage::Buffer { memory: rig.memory(kind), weights, read_only, borrowed, moved };
        model.give(if rng.u8(..10) == 0 { Storage::Bare } else { buffer }, MAX_BYTES * MAX_SCALE)
    };
    let given: Vec<_> = (0..8).map(give).collect();
    (model, (0..graphs).map(|_| random_graph(rng, &given, rig.members.len())).collect())
}

pub fn random_run(rng: &mut Rng, rig: &Rig) -> Trace {
    let count = rng.usize(1..=3);
    let (mut model, graphs) = random_setup(rng, rig, count);
    // Growing a buffer drains the queues, so it is reserved graphs that follow each other most closely.
    graphs.iter().filter(|_| rng.u8(..4) > 0).for_each(|graph| model.reserve(&graph.build(MAX_SCALE)));
    for _ in 0..rng.usize(1..=5) {
        model.allocate(&graphs[rng.usize(..count)].build(rng.u64(1..=MAX_SCALE)));
        let prepare = rng.u8(..4) == 0;
        for _ in 0..[1, 1, 2, 3, 6][rng.usize(..5)] {
            model.submit(prepare, (rng.u8(..24) == 0).then(|| SplitId(rng.u32(..4))));
            if rng.u8(..12) == 0 {
                model.machine.synchronize();
            }
        }
    }
    model.trace()
}

/// Panics with the fault, and with all that it takes to understand it.
pub fn assert_sound(trace: &Trace) {
    if let Err(fault) = check(trace) {
        eprintln!("{:?}", trace.devices);
        let mut shown = None;
        for (index, event) in trace.events.iter().enumerate() {
            eprintln!("{index}: {event}");
            if let Event::Submit(call) | Event::Hold { held: call, .. } = event
                && shown.replace(Rc::as_ptr(&call.case)) != Some(Rc::as_ptr(&call.case))
            {
                eprintln!("{:?}", call.case);
            }
        }
        panic!("{:?}: {}", fault.kind, fault.message);
    }
}

#[test]
fn every_run_is_sound() {
    let mut coverage = Coverage::default();
    let enough = for_each_seed(6000, |rng| {
        let rig = Rig::random(rng);
        let trace = random_run(rng, &rig);
        assert_sound(&trace);
        coverage.count(&rig, &trace);
    });
    if enough {
        coverage.assert_each_reached(20);
    }
}

/// An input that such a backend reads must stay in its memory, even if the caller offers to write it into a slot.
#[test]
fn every_run_beside_a_backend_that_cannot_read_slots_is_sound() {
    for_each_seed(2000, |rng| {
        let aloof = Member { queued: false, ..Member::discrete(1) };
        let mut rig = Rig::with(&[Member::discrete(0), aloof]);
        rig.is_host[usize::from(aloof.computes_in)] = true;
        assert_sound(&random_run(rng, &rig));
    });
}

/// Random rigs seldom have several queues that wait for each other and never decline, which is where the planner
/// leaves out the most waits.
#[test]
fn every_run_on_cooperating_queues_is_sound() {
    for_each_seed(3000, |rng| {
        let device =
            |identity| Member { reads_pinned: rng.bool(), uploads_overtake: rng.bool(), ..Member::discrete(identity) };
        let devices: Vec<_> = (0..3).map(device).collect();
        let rig = Rig { slots: 4, copy_callback: rng.bool(), optimizes: rng.bool(), ..Rig::with(&devices) };
        assert_sound(&random_run(rng, &rig));
    });
}
