//! A routing is kept for another graph only where routing that anew gives the same.

use super::builder::Builder;
use super::for_each_seed;
use super::model::Backends;
use super::rig::Rig;
use super::rng::Rng;
use super::runs::{MAX_SCALE, random_setup};
use crate::plan::check::kernel::Kernel;
use crate::plan::devices::BackendId;
use crate::plan::resize::Recorder;
use crate::plan::route;

/// Changes one tensor in more than its size.
fn edit(rng: &mut Rng, builder: &mut Builder, backends: usize) {
    let at = rng.usize(..builder.drafts.len());
    let draft = &mut builder.drafts[at];
    match rng.u8(..6) {
        0 => draft.shape.input ^= true,
        1 => draft.shape.computed ^= true,
        2 => draft.assigned = Some(BackendId::new(rng.usize(..backends))),
        3 => draft.sources.reverse(),
        4 => draft.offset += 1,
        _ => Kernel { refused_by: rng.i32(..), wanted_by: rng.i32(..), ..Kernel::default() }.store(&mut draft.shape),
    }
}

#[test]
fn kept_routing_is_the_one_that_would_be_made() {
    let (mut kept, mut different) = (0, 0);
    let enough = for_each_seed(6000, |rng| {
        let rig = Rig::random(rng);
        let (model, mut builders) = random_setup(rng, &rig, 1);
        let (devices, earlier) = (&model.machine.devices, builders[0].build(1).graph);
        let backends = Backends(&rig, &earlier);
        let recorder = Recorder::new(&backends);
        let routing = route(&earlier, devices, rig.in_place, &recorder).unwrap();

        let is_edited = rng.u8(..4) > 0;
        is_edited.then(|| edit(rng, &mut builders[0], rig.members.len()));
        let graph = builders[0].build(rng.u64(2..=MAX_SCALE)).graph;
        let holds = recorder.finish().hold_for(&graph, (&earlier, &routing), &Backends(&rig, &graph));
        let is_same = route(&graph, devices, rig.in_place, &Backends(&rig, &graph)).unwrap() == routing;
        assert!(is_same || !holds);
        assert!(holds || is_edited || routing.traffic.iter().any(|traffic| !traffic.twins.is_empty()));
        (kept, different) = (kept + u32::from(holds), different + u32::from(!is_same));
    });
    assert!(!enough || (kept > 500 && different > 500), "{kept} routings were kept, and {different} differed");
}
