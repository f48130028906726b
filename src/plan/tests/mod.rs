//! Property tests of the planner. Each case follows from its seed.
//!
//! `FERRY_TEST_SEEDS=a..b` replaces every test's range of seeds, to replay a failure or to search further.
#![cfg_attr(not(test), allow(dead_code, unused_imports, reason = "the fuzzer takes the generators without the tests"))]

mod builder;
mod coverage;
mod fusions;
pub mod fuzz;
mod graphs;
mod machine;
mod model;
mod packing;
mod resized;
mod rig;
mod rng;
mod runs;
mod sabotage;
mod waits;
mod windows;

use rng::Rng;
use std::ops::Range;

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("FERRY_TEST_SEEDS").ok()?;
    let range = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    Some(
        range
            .filter(|range| !range.is_empty())
            .unwrap_or_else(|| panic!("FERRY_TEST_SEEDS is {text:?}, not a range such as 7..8")),
    )
}

/// Runs `test` for `count` seeds, or for the chosen ones, and names the seed that fails. Returns whether there were
/// at least `count`, which is what it takes to judge how often something happened.
fn for_each_seed(count: u64, mut test: impl FnMut(&mut Rng)) -> bool {
    let seeds = chosen_seeds().unwrap_or(0..count);
    for seed in seeds.clone() {
        scopeguard::defer_on_unwind!(eprintln!("replay this failure with FERRY_TEST_SEEDS={seed}..{}", seed + 1));
        test(&mut Rng::with_seed(seed));
    }
    seeds.end - seeds.start >= count
}
