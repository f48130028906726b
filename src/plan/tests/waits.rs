//! Waits that must not be there. The checker only shows that there are enough.

use super::builder::{Builder, Built};
use super::model::Model;
use super::rig::{Member, PLAIN, Rig};
use super::rng::Rng;
use super::runs::assert_sound;
use crate::config::MAX_RING_DEPTH;
use crate::plan::check::trace::Event;
use crate::plan::devices::BackendId;
use crate::plan::graph::{OpTraits, Storage};
use crate::plan::stream::Limits;
use crate::plan::submit::Command;

/// A node on each of these backends in turn, which reads the one before it and an input of its own.
fn pipeline(backends: &[u8]) -> Built {
    let (mut builder, mut previous) = (Builder::default(), None);
    for &backend in backends {
        let input = builder.leaf(8, None);
        builder.drafts[input].shape.input = true;
        let sources: Vec<_> = previous.into_iter().chain([input]).collect();
        let node = builder.node(OpTraits::default(), 8, &sources);
        builder.drafts[node].assigned = Some(BackendId(backend));
        previous = Some(node);
    }
    builder.build(1)
}

fn allocated(rig: Rig, backends: &[u8]) -> Model {
    let mut model = Model::new(rig, Rng::with_seed(0));
    model.allocate(&pipeline(backends));
    model
}

/// The waits of one more submission: those of the host, and those of queues.
fn waits_of_submit(model: &mut Model, prepare: bool) -> (usize, usize) {
    let before = model.machine.events.borrow().len();
    model.submit(prepare, None);
    let trace = model.trace();
    assert_sound(&trace);
    let count = |wanted: fn(&Event) -> bool| trace.events[before..].iter().filter(|event| wanted(event)).count();
    (
        count(|event| matches!(event, Event::Command(Command::Await { .. }))),
        count(|event| matches!(event, Event::Command(Command::Wait { .. }))),
    )
}

#[test]
fn the_host_waits_only_when_the_ring_is_full() {
    for device in [Member::discrete(0), Member::integrated(0)] {
        for (slots, prepare) in (1..=usize::from(MAX_RING_DEPTH)).flat_map(|slots| [(slots, false), (slots, true)]) {
            let mut model = allocated(Rig { slots, ..Rig::with(&[device]) }, &[0, 0]);
            for turn in 0..3 * slots {
                let waits = waits_of_submit(&mut model, prepare);
                assert_eq!(waits, (usize::from(turn >= slots), 0), "turn {turn} of {device:?} with {slots} slots");
                assert_eq!(model.chosen[turn], turn % slots);
            }
        }
    }
}

#[test]
fn the_host_does_not_wait_at_a_device_boundary() {
    for device in [Member::discrete, Member::integrated] {
        let mut model = allocated(Rig { slots: 4, ..Rig::with(&[device(0), device(1), device(2)]) }, &[0, 1, 2, 0]);
        for turn in 0..4 {
            assert_eq!(waits_of_submit(&mut model, false).0, 0, "turn {turn}");
        }
    }
}

#[test]
fn a_device_does_not_hold_up_the_next_cpu_split() {
    let mut model = allocated(Rig::with(&[Member::integrated(0)]), &[1, 0]);
    assert_eq!([waits_of_submit(&mut model, false), waits_of_submit(&mut model, false)], [(0, 0); 2]);
}

#[test]
fn an_idle_ring_uses_its_first_slot() {
    let mut model = allocated(Rig { slots: 4, ..Rig::with(&[Member::integrated(0)]) }, &[0]);
    for burst in [1, 3, 1, 1] {
        (0..burst).for_each(|_| assert_eq!(waits_of_submit(&mut model, false), (0, 0)));
        model.machine.synchronize();
    }
    assert_eq!(model.chosen, [0, 0, 1, 2, 0, 0]);
}

#[test]
fn a_split_that_the_host_awaits_anyway_needs_no_slot() {
    let mut model = allocated(Rig::with(&[Member::integrated(0)]), &[0, 1]);
    assert_eq!(waits_of_submit(&mut model, false), (1, 0));
    assert_eq!(model.machine.bound().case.routing.stages, []);
}

#[test]
fn streamed_uploads_run_ahead_by_the_number_of_slots() {
    const WEIGHTS: usize = 12;
    for slots in 2..6 {
        let streaming = Some(Limits { slots, memory: u64::MAX, min_weight: 1 });
        let mut model = Model::new(Rig { streaming, ..Rig::with(&[Member::discrete(0)]) }, Rng::with_seed(0));
        let storage = Storage::Buffer {
            memory: model.machine.rig.memory(PLAIN),
            weights: true,
            read_only: true,
            borrowed: false,
            moved: false,
        };
        let (mut builder, mut previous) = (Builder::default(), None);
        for _ in 0..WEIGHTS {
            let weight = builder.leaf(64, Some(model.give(storage, 64)));
            let sources: Vec<_> = [weight].into_iter().chain(previous).collect();
            let node = builder.node(OpTraits::default(), 8, &sources);
            builder.drafts[node].assigned = Some(BackendId(0));
            previous = Some(node);
        }
        model.allocate(&builder.build(1));
        // Each split waits for its weight. An upload waits for a split only once the slots have all been used.
        assert_eq!(waits_of_submit(&mut model, false), (0, 2 * WEIGHTS - usize::from(slots)));
        assert_eq!(waits_of_submit(&mut model, false).0, 0);
        let sizes = model.buffers.iter().filter(|buffer| buffer.owned).map(|buffer| buffer.size);
        assert_eq!(sizes.max(), Some(64 * u64::from(slots)));
    }
}
