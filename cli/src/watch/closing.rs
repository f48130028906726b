//! The closing lines of `ferry run`.

use super::engine::{Counts, Engine, Identity};
use super::obstacle::{Absence, Cause};
use super::{Event, Watch};
use crate::os::Ended;
use bytesize::ByteSize;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;

/// The time of fewer bytes is mostly that of the calls.
const LEAST_TIMED: ByteSize = ByteSize::kib(64);

/// Follows the command, which is the process `root`, to its end. `simulated` names it if it was given simulated devices.
///
/// Some shells end without notice, so an engine's lines come as its own process ends. Those of one that is run again and
/// again are added up at the end.
pub fn follow(mut watch: Watch, root: u32, ended: &Ended, simulated: Option<&str>) {
    let (mut told, mut described) = (BTreeSet::new(), BTreeSet::new());
    let _last = loop {
        match watch.next(root, ended) {
            Event::Dismissed => return,
            Event::Progress(_) => {}
            Event::Ending(process, _reply) if process != root => {
                let own = served(&watch).filter(|(_, engine)| engine.process == process);
                for (at, engine) in own.filter(|(_, engine)| described.insert(engine.identity.clone())) {
                    say(&describe(&engine.identity, "", engine.counts()));
                    told.insert(at);
                }
            }
            last => break last,
        }
    };
    let mut left: BTreeMap<&Identity, Vec<&Engine>> = BTreeMap::new();
    for (_, engine) in served(&watch).filter(|(at, _)| !told.contains(at)) {
        left.entry(&engine.identity).or_default().push(engine);
    }
    for (identity, engines) in left {
        let times = match (engines.len(), described.contains(identity)) {
            (1, false) => String::new(),
            (1, true) => " once more".to_owned(),
            (count, is_known) => format!(" {count}{} times", if is_known { " more" } else { "" }),
        };
        let sum = engines.iter().try_fold(Counts::default(), |mut sum, engine| {
            sum.merge(engine.counts()?);
            Some(sum)
        });
        say(&describe(identity, &times, sum));
    }
    say(&warnings(&mut watch, simulated));
}

fn served(watch: &Watch) -> impl Iterator<Item = (usize, &Engine)> {
    watch.engines.iter().enumerate().filter(|(_, engine)| engine.obstacle().is_none())
}

fn warnings(watch: &mut Watch, simulated: Option<&str>) -> Vec<String> {
    let mut lines = Vec::new();
    for obstacle in watch.obstacles() {
        let lead = match obstacle.cause {
            Cause::Absent(Absence::Unheard, _) => "nothing was heard from",
            _ if watch.has_effect() => "Ferry did not serve a ggml of",
            _ => "Ferry never took effect in",
        };
        lines.push(format!("warning: {lead} {obstacle}"));
    }
    lines.extend(simulated.filter(|_| !watch.has_simulator).map(|program| {
        format!("warning: {program} never loaded the simulated device: it does not read GGML_BACKEND_PATH.")
    }));
    lines
}

/// In one write. The text comes from other processes, so it may not steer the terminal.
fn say(lines: &[String]) {
    let text: String = lines.iter().map(|line| format!("ferry: {}\n", line.replace(char::is_control, "?"))).collect();
    // Nobody may be left to read it.
    _ = io::stderr().write_all(text.as_bytes());
}

fn describe(Identity { program, verdict }: &Identity, times: &str, counts: Option<Counts>) -> Vec<String> {
    let name = Path::new(program).file_name().unwrap_or_default().display();
    let place = verdict.library.as_deref().unwrap_or("Ferry is built in");
    let heading = format!("{name} ran on Ferry{times}, with ggml {} ({place})", verdict.ggml_version);
    let details = counts.iter().flat_map(|counts| [moved(counts), saved(counts), held(counts)]);
    [heading].into_iter().chain(details.map(|detail| format!("  {detail}"))).collect()
}

fn list(parts: impl IntoIterator<Item = Option<String>>, if_none: &str) -> String {
    parts.into_iter().flatten().reduce(|all, part| format!("{all}; {part}")).unwrap_or(if_none.to_owned())
}

/// `None` for a count of 0.
fn size(counts: &Counts, name: &str) -> Option<ByteSize> {
    Some(ByteSize(counts.get(name))).filter(|size| size.0 > 0)
}

fn moved(counts: &Counts) -> String {
    let part = |(name, way)| {
        let (all, nanos) = (size(counts, name)?, counts.get(&format!("{name}Nanos")));
        let rate = size(counts, &format!("{name}Timed")).filter(|timed| *timed >= LEAST_TIMED).map(|timed| {
            let rate = ByteSize((timed.0 as f64 * 1e9 / nanos as f64) as u64).display().si();
            if timed == all { format!(" at {rate}/s") } else { format!(" ({timed} at {rate}/s, the rest untimed)") }
        });
        Some(format!("{all} {way}{}", rate.unwrap_or_default()))
    };
    let ways = [
        ("ToDevices", "to devices"),
        ("FromDevices", "from devices"),
        ("BetweenDevices", "between devices"),
        ("InHost", "within host memory"),
    ];
    format!("moved {}", list(ways.map(part), "no bytes"))
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn saved(counts: &Counts) -> String {
    let [graphs, uploads, copies, waits] =
        ["Graphs", "ReusedUploads", "QueuedCopies", "HostWaits"].map(|name| counts.get(name));
    let bytes = size(counts, "ReusedBytes").map(|bytes| format!(" ({bytes})")).unwrap_or_default();
    let (uploads, waits) = (counted(uploads, "upload"), counted(copies.saturating_sub(waits), "wait"));
    format!("saved {uploads}{bytes} and {waits} in {}", counted(graphs, "scheduled graph"))
}

fn held(counts: &Counts) -> String {
    let kinds = [
        ("DeviceBuffersPeak", "of buffers on devices"),
        ("HostBuffersPeak", "of buffers in host memory"),
        ("OptionalPeak", "of optional memory"),
        ("PageLockedPeak", "page-locked"),
    ];
    let parts = kinds.map(|(name, kind)| Some(format!("{} {kind}", size(counts, name)?)));
    format!("held at most {}", list(parts, "0 B"))
}
