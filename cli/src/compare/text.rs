//! The comparison for people to read. It leads with the verdict.

use super::report::{Outputs, Report};
use super::statistics::{Change, Direction};
use anyhow::Result;
use bytesize::ByteSize;
use std::io::Write;
use std::time::Duration;
use tabwriter::TabWriter;

pub fn seconds(value: f64) -> String {
    format!("{:.2?}", Duration::from_secs_f64(value))
}

pub fn render(report: &Report) -> Result<String> {
    let mut out = TabWriter::new(Vec::new());
    writeln!(out, "{}\n{}\n", verdict(report), outputs(report))?;
    writeln!(out, "\tmean time\tdeviation\tfastest\tslowest\tpeak memory")?;
    for (name, side) in [("stock", &report.stock), ("Ferry", &report.ferry)] {
        let [mean, min, max] = [side.seconds.mean, side.seconds.min, side.seconds.max].map(seconds);
        let deviation = side.seconds.standard_deviation.map_or("-".to_owned(), seconds);
        let memory = ByteSize(side.peak_memory_bytes.mean as u64);
        writeln!(out, "{name}\t{mean}\t{deviation}\t{min}\t{max}\t{memory}")?;
    }
    writeln!(out)?;
    for (name, change) in [("time", &report.time), ("peak memory", &report.peak_memory)] {
        change.iter().try_for_each(|change| writeln!(out, "{name}\t{}", describe(change)))?;
    }
    for engine in &report.engines {
        let state = if engine.verdict.hand_over_reason.is_some() { ", left on stock" } else { "" };
        writeln!(out, "engine\t{}, with ggml {}{state}", engine.program, engine.verdict.ggml_version)?;
    }
    write!(out, "runs\t{} of each side, after a warm-up", report.runs)?;
    Ok(String::from_utf8(out.into_inner()?)?)
}

fn verdict(report: &Report) -> String {
    let (Some(time), stock, ferry) = (&report.time, report.stock.seconds.mean, report.ferry.seconds.mean) else {
        return format!("Nothing can be claimed. {}", report.problem.as_deref().unwrap_or_default());
    };
    match (time.direction, time.margin) {
        (Direction::Lower, _) => format!("Ferry is faster: {:.2}x stock's speed.", stock / ferry),
        (Direction::Higher, _) => format!("Ferry is slower: {:.2}x stock's speed.", stock / ferry),
        (Direction::WithinNoise, Some(_)) => "No difference in time beyond the noise.".to_owned(),
        (Direction::WithinNoise, None) => "One run cannot tell a difference from noise: use more --runs.".to_owned(),
    }
}

fn outputs(report: &Report) -> String {
    let is_silent = report.stock.stdout_bytes.iter().all(|&bytes| bytes == 0);
    let part = match (report.stdout == report.outputs, report.exit_status == report.outputs) {
        (true, true) => "standard output and exit status",
        (true, false) => "standard output",
        (false, _) => "exit status",
    };
    match report.outputs {
        Outputs::Same if is_silent => "The outputs are the same: the exit status, and no standard output.".to_owned(),
        Outputs::Same => format!("The outputs are the same: {part}."),
        Outputs::Different => format!("The outputs DIFFER: {part}. Stock's did not vary between runs."),
        Outputs::StockVaries => format!(
            "The outputs cannot be compared: stock's own {part} varies between runs. Fix the seed, and print no timings."
        ),
    }
}

fn describe(change: &Change) -> String {
    let margin = change.margin.map(|margin| format!(" ± {:.1}% (99% interval)", 100.0 * margin)).unwrap_or_default();
    let meaning = match change.direction {
        Direction::WithinNoise if change.margin.is_some_and(|margin| margin < change.relative.abs()) => {
            ": too small to count"
        }
        Direction::WithinNoise => ": within the noise",
        Direction::Lower | Direction::Higher => "",
    };
    format!("{:+.1}%{margin}{meaning}", 100.0 * change.relative)
}
