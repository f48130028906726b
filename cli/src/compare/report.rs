//! The comparison as data. Its JSON form is an interface: fields may be added, and none changes its meaning.

use super::statistics::{Change, Direction, Sample};
use crate::os::Usage;
use crate::watch::Watch;
use crate::watch::engine::Identity;
use serde::Serialize;
use std::collections::BTreeSet;
use std::ffi::OsString;

pub struct Run {
    pub usage: Usage,
    pub had_effect: bool,
    /// Its length and its hash.
    pub stdout: (u64, u64),
    /// The end of its standard error.
    pub last_words: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Faster,
    Slower,
    WithinNoise,
    /// There is a problem, so the figures say nothing of Ferry.
    NotCompared,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outputs {
    Same,
    StockVaries,
    Different,
}

impl Outputs {
    fn of<T: PartialEq>([stock, ferry]: [&[Run]; 2], part: impl Fn(&Run) -> T) -> Self {
        let agree = |runs: &[Run]| runs.iter().all(|run| part(run) == part(&stock[0]));
        match (agree(stock), agree(ferry)) {
            (false, _) => Self::StockVaries,
            (true, true) => Self::Same,
            (true, false) => Self::Different,
        }
    }
}

#[derive(Serialize)]
pub struct Measurements {
    pub seconds: Sample,
    pub peak_memory_bytes: Sample,
    /// `None` for a run that a signal ended.
    pub exit_codes: Vec<Option<i32>>,
    pub stdout_bytes: Vec<u64>,
}

impl Measurements {
    fn of(runs: &[Run]) -> Self {
        Self {
            seconds: Sample::new(runs.iter().map(|run| run.usage.time.as_secs_f64()).collect()),
            peak_memory_bytes: Sample::new(runs.iter().map(|run| run.usage.peak_bytes as f64).collect()),
            exit_codes: runs.iter().map(|run| run.usage.status.code()).collect(),
            stdout_bytes: runs.iter().map(|run| run.stdout.0).collect(),
        }
    }
}

#[derive(Serialize)]
pub struct Report {
    /// There is no problem, and the outputs are not known to differ.
    pub ok: bool,
    pub verdict: Verdict,
    /// Why nothing is claimed.
    pub problem: Option<String>,
    pub in_effect: bool,
    /// The worse of the next two.
    pub outputs: Outputs,
    pub stdout: Outputs,
    pub exit_status: Outputs,
    /// `None` if there is a problem.
    pub time: Option<Change>,
    pub peak_memory: Option<Change>,
    pub command: Vec<String>,
    pub runs: usize,
    pub engines: BTreeSet<Identity>,
    pub stock: Measurements,
    pub ferry: Measurements,
}

impl Report {
    /// `all` has stock's runs and Ferry's, each with its warm-up first. `watch` has followed Ferry's warm-up.
    pub fn new(command: &[OsString], all: &[Vec<Run>; 2], watch: &mut Watch) -> Self {
        let measured = all.each_ref().map(|runs| &runs[1..]);
        let runs = measured[0].len();
        // A first run may fill a cache and say so. With a single run, though, only the warm-up can show that stock varies.
        let compared = if runs > 1 { measured } else { all.each_ref().map(Vec::as_slice) };
        let stdout = Outputs::of(compared, |run| run.stdout);
        let exit_status = Outputs::of(compared, |run| run.usage.status);
        let (outputs, problem) = (stdout.max(exit_status), problem(measured, watch));
        let [stock, ferry] = measured.map(Measurements::of);
        let change = |stock, ferry| problem.is_none().then(|| Change::between(stock, ferry));
        let time = change(&stock.seconds, &ferry.seconds);
        Self {
            ok: problem.is_none() && outputs != Outputs::Different,
            verdict: time.as_ref().map_or(Verdict::NotCompared, |time| match time.direction {
                Direction::Lower => Verdict::Faster,
                Direction::Higher => Verdict::Slower,
                Direction::WithinNoise => Verdict::WithinNoise,
            }),
            peak_memory: change(&stock.peak_memory_bytes, &ferry.peak_memory_bytes),
            in_effect: measured[1].iter().all(|run| run.had_effect),
            command: command.iter().map(|word| word.display().to_string()).collect(),
            engines: watch.engines.iter().map(|engine| engine.identity.clone()).collect(),
            problem,
            outputs,
            stdout,
            exit_status,
            time,
            runs,
            stock,
            ferry,
        }
    }
}

fn problem([stock, ferry]: [&[Run]; 2], watch: &mut Watch) -> Option<String> {
    let mut problems = Vec::new();
    let missed = ferry.iter().filter(|run| !run.had_effect).count();
    if missed > 0 && watch.has_effect() {
        problems.push(format!("Ferry was in effect in the warm-up, but not in {missed} of {} runs.", ferry.len()));
    } else if missed > 0 {
        problems.extend(watch.obstacles().iter().map(|obstacle| format!("Ferry was not in effect in {obstacle}")));
    }
    if stock.iter().any(|run| run.had_effect) {
        let cause = "the engine has it built in, or the command turns it back on. Compare with a stock build.";
        problems.push(format!("Ferry was in effect in stock's runs too: {cause}"));
    }
    let failures = [stock, ferry].map(|runs| runs.iter().find(|run| !run.usage.status.success()));
    let failure = match failures {
        [Some(_), Some(run)] => Some(("both sides", run)),
        [Some(run), None] => Some(("stock only", run)),
        [None, run] => run.map(|run| ("Ferry only", run)),
    };
    problems.extend(failure.map(|(side, Run { usage, last_words, .. })| {
        format!("The command failed on {side}, with {}{last_words}", usage.status)
    }));
    (!problems.is_empty()).then(|| problems.join("\n"))
}
