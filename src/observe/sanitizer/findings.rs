//! What the sanitizer has found and not yet told, and the tally that keeps it from telling anything twice.

use super::race::{Party, Race};
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::fmt;
use std::hash::BuildHasher;

/// Later races count as repeats.
const MAX_DISTINCT: usize = 1000;

#[derive(Default)]
pub struct Findings {
    pub races: Vec<Race>,
    pub edges: Vec<String>,
    pub accesses: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub races: u64,
    pub repeats: u64,
    pub accesses: u64,
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} race(s) reported, {} accesses checked", self.races, self.accesses)?;
        if self.repeats > 0 { write!(out, ", {} repeat(s) not printed", self.repeats) } else { Ok(()) }
    }
}

#[derive(Default)]
pub struct Tally {
    pub whole_run: Counts,
    pub since_reset: Counts,
    told: FxHashSet<u64>,
}

impl Tally {
    /// Counts `findings`, and takes the repeats out of them.
    pub fn count(&mut self, findings: &mut Findings) {
        let found = findings.races.len() as u64;
        findings.races.retain(|race| self.told.len() < MAX_DISTINCT && self.told.insert(identity(race)));
        for counts in [&mut self.whole_run, &mut self.since_reset] {
            counts.races += findings.races.len() as u64;
            counts.repeats += found - findings.races.len() as u64;
            counts.accesses += findings.accesses;
        }
    }

    pub fn reset(&mut self) {
        *self = Self { whole_run: self.whole_run, ..Self::default() };
    }
}

/// The same mistake recurs at other clocks and addresses, and on other threads. Only a tensor with no name is known by
/// its offset.
fn identity(race: &Race) -> u64 {
    fn of(party: &Party) -> (&str, &str, &Option<String>) {
        (&party.op, &party.tensor, &party.root)
    }
    let offset = (race.first.tensor.is_empty() && race.buffer.is_some()).then_some(race.begin);
    FxBuildHasher.hash_one((race.kind, &race.buffer, offset, of(&race.first), of(&race.second)))
}
