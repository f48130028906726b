//! The fuzz target for graph, plan and checker.

use super::rig::Rig;
use super::rng::Rng;
use super::runs::{assert_sound, random_run};

/// Reads `bytes` as hardware, graphs and submissions. Panics unless the checker proves the run right.
pub fn plan_and_check(bytes: &[u8]) {
    let rng = &mut Rng::with_tape(bytes);
    let rig = Rig::random(rng);
    assert_sound(&random_run(rng, &rig));
}

/// Small bytes make the rare choices common, as a fuzzer does.
#[test]
fn seeded_tapes_are_sound() {
    super::for_each_seed(500, |rng| {
        let largest = u8::MAX >> rng.u8(..8);
        plan_and_check(&(0..rng.usize(..2048)).map(|_| rng.u8(..=largest)).collect::<Vec<_>>());
    });
}
