//! The report for people to read, and to paste into a bug report.

use super::report::{Device, Report, Setting, Test, Verdict};
use anyhow::Result;
use bytesize::ByteSize;
use std::io::{self, Write};
use tabwriter::TabWriter;

pub fn render(report: &Report) -> Result<String> {
    let (mut out, survey) = (TabWriter::new(Vec::new()), &report.survey);
    let known = |text: &Option<String>| text.clone().unwrap_or("unknown".to_owned());
    writeln!(out, "{}\n", conclusion(report))?;
    writeln!(out, "Ferry\t{}, {}", known(&survey.version), report.library)?;
    report.program.iter().try_for_each(|program| writeln!(out, "program\t{program}"))?;
    if let Some(engine) = &report.engine {
        writeln!(out, "engine\tggml {}, {engine}", known(&survey.ggml_version))?;
        writeln!(out, "layout\t{}", survey.layout.as_deref().unwrap_or("none in use"))?;
    }
    survey.devices.iter().try_for_each(|device| write_device(&mut out, device))?;
    write_settings(&mut out, &survey.settings)?;
    if !report.messages.is_empty() {
        writeln!(out, "\nmessages\n  {}", report.messages.join("\n  "))?;
    }
    // The report is longer than a screen.
    write!(out, "\n{}", conclusion(report))?;
    Ok(String::from_utf8(out.into_inner()?)?)
}

fn write_device(out: &mut impl Write, device: &Device) -> io::Result<()> {
    writeln!(out, "\n{}: {} ({}, {})", device.name, device.description, device.kind, device.backend)?;
    match &device.budget {
        Some(budget) => {
            let [free, total, offered] = [budget.free, budget.total, budget.offered].map(ByteSize);
            write!(out, "  {} pool: {free} free of {total} ({})", budget.pool, budget.certainty)?;
            let limit = budget.limit.map(|limit| format!(", limited to {}", ByteSize(limit)));
            writeln!(out, ", {offered} offered to the engine{}", limit.unwrap_or_default())?;
        }
        None if device.backend == super::vulkan::BACKEND => {}
        None => writeln!(out, "  no budget is known")?,
    }
    match device.read_threshold {
        Some(u64::MAX) => writeln!(out, "  every read of mapped memory goes direct")?,
        Some(bytes) => writeln!(out, "  reads of mapped memory go direct up to {}", ByteSize(bytes))?,
        None => {}
    }
    if !device.tests.is_empty() {
        writeln!(out, "  route\tchosen\tself-test\tGB/s")?;
    }
    device.tests.iter().try_for_each(|test| write_test(out, test))?;
    for test in &device.tests {
        test.error.iter().try_for_each(|error| writeln!(out, "  {} failed: {error}", test.route))?;
    }
    Ok(())
}

fn write_test(out: &mut impl Write, test: &Test) -> io::Result<()> {
    let chosen = test.chosen.map_or("?", |chosen| if chosen { "yes" } else { "no" });
    let verdict = match test.verdict {
        Verdict::Passed => "passed",
        Verdict::Failed => "FAILED",
        Verdict::Unused => "unused",
    };
    let rates = test.bytes_per_second.iter().rev().map(|(what, &rate)| format!("{what} {:.2}", rate as f64 / 1e9));
    let rates = rates.reduce(|all, rate| format!("{all}, {rate}"));
    writeln!(out, "  {}\t{chosen}\t{verdict}\t{}", test.route, rates.as_deref().unwrap_or("-"))
}

fn write_settings(out: &mut impl Write, settings: &[Setting]) -> io::Result<()> {
    if !settings.is_empty() {
        writeln!(out, "\nsetting\tvalue\taccepts")?;
    }
    for Setting { name, value, accepts, .. } in settings {
        let value = value.as_deref().map_or("default".to_owned(), |value| format!("{value:?}"));
        accepts.iter().try_for_each(|accepts| writeln!(out, "{name}\t{value}\t{accepts}"))?;
    }
    let mut warnings = settings.iter().filter_map(|setting| setting.warning.as_ref());
    warnings.try_for_each(|warning| writeln!(out, "warning: {warning}"))
}

fn conclusion(report: &Report) -> String {
    let tests: Vec<_> = report.survey.devices.iter().flat_map(|device| &device.tests).collect();
    let count = |verdict| tests.iter().filter(|test| test.verdict == verdict).count();
    match (&report.problem, count(Verdict::Failed)) {
        (Some(problem), _) => format!("Ferry cannot take effect: {problem}"),
        _ if report.survey.devices.is_empty() => "Ferry can serve this engine. No device was examined.".to_owned(),
        _ if tests.is_empty() => "Ferry can serve this engine. It has no GPU to test.".to_owned(),
        (None, 0) => format!("Ferry can serve this engine. {} self-tests passed.", count(Verdict::Passed)),
        (None, failed) => format!("{failed} of {} self-tests FAILED.", tests.len()),
    }
}
