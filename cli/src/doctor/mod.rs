//! `ferry doctor`: what Ferry makes of an engine and its devices.
//!
//! This process loads neither. Each question goes to a [`probe`] process with Ferry preloaded, so a driver that crashes
//! or hangs costs one line of the report.

mod checks;
mod engine;
mod ggml;
pub mod probe;
mod report;
mod survey;
mod text;
mod vulkan;
mod workbench;

use crate::launch::{self, Simulation};
use anyhow::Result;
use checks::{CHECKS, Check, Finding};
use engine::Engine;
use probe::{Answer, Prober};
use report::{Device, Report, Survey, Test, Verdict};
use std::ffi::c_int;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// A program, its libggml.so, or a folder with that library [default: a llama.cpp or whisper.cpp tool on PATH]
    engine: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Also test Ferry's own Vulkan transfers [default: if the engine has a Vulkan device]
    #[arg(long)]
    vulkan: bool,
    #[command(flatten)]
    simulation: Simulation,
}

/// The status is 0 if Ferry serves the engine and every test passed, and otherwise 1.
pub fn doctor(options: Options) -> Result<c_int> {
    let library = launch::library()?;
    let engine = Engine::find(options.engine.as_deref());
    let mut prober = Prober::new(&library, engine.as_ref().ok(), &options.simulation);
    let (mut survey, mut problem) = match (&engine, prober.ask::<Survey>(&[], &[])?) {
        (Err(reason), survey) => (survey.unwrap_or_default(), Some(format!("{reason:#}"))),
        (Ok(_), Err(reason)) => (Survey::default(), Some(format!("the engine does not load: {reason}"))),
        (Ok(_), Ok(survey)) => {
            let problem = survey.hand_over_reason.as_ref().map(|reason| format!("every call goes to stock: {reason}"));
            (survey, problem)
        }
    };
    for device in survey.devices.iter_mut().filter(|device| problem.is_none() && device.is_gpu()) {
        CHECKS.iter().try_for_each(|check| examine(&mut prober, device, check))?;
    }
    if options.vulkan || survey.devices.iter().any(|device| device.backend == "Vulkan") {
        match examine_vulkan(&mut prober)? {
            Ok(devices) => survey.devices.extend(devices),
            Err(reason) => problem = problem.or(Some(format!("the Vulkan devices do not open: {reason}"))),
        }
    }

    let mut tests = survey.devices.iter().flat_map(|device| &device.tests);
    let ok = problem.is_none() && tests.all(|test| test.verdict != Verdict::Failed);
    let report = Report {
        ok,
        problem,
        library: library.display().to_string(),
        engine: engine.as_ref().ok().map(|engine| engine.ggml.display().to_string()),
        survey,
        messages: prober.messages,
    };
    println!("{}", if options.json { serde_json::to_string_pretty(&report)? } else { text::render(&report)? });
    Ok(c_int::from(!ok))
}

fn examine_vulkan(prober: &mut Prober) -> Result<Answer<Vec<Device>>> {
    prober.engine = None;
    let mut answer = prober.ask::<Vec<Device>>(&["--vulkan"], &[])?;
    if answer.as_ref().is_ok_and(Vec::is_empty) {
        prober.messages.push("there is no Vulkan device to test".to_owned());
    }
    for device in answer.iter_mut().flatten() {
        vulkan::CHECKS.iter().try_for_each(|check| examine(prober, device, check))?;
    }
    Ok(answer)
}

/// Runs a check under the user's settings and, if those leave its route unused, with the route switched on.
fn examine<Subject>(prober: &mut Prober, device: &mut Device, check: &Check<Subject>) -> Result<()> {
    let question = ["--device", &device.name, "--check", check.name];
    let mut answer = prober.ask::<Finding>(&question, check.settings)?;
    let chosen = answer.as_ref().ok().map(|finding| finding.took_route && !finding.forced);
    if let (Some(false), Some(switch)) = (chosen, check.switch) {
        // What Ferry logs under settings that the user did not make would only mislead.
        let messages = prober.messages.len();
        answer = prober.ask(&question, &[check.settings, &[switch]].concat())?;
        prober.messages.truncate(messages);
    }
    let (verdict, error, rates) = match answer {
        Ok(Finding { took_route: true, rates, .. }) => (Verdict::Passed, None, rates),
        Ok(Finding { took_route: false, rates, .. }) => (Verdict::Unused, None, rates),
        Err(error) => (Verdict::Failed, Some(error), Default::default()),
    };
    device.tests.push(Test { route: check.name.to_owned(), chosen, verdict, error, bytes_per_second: rates });
    Ok(())
}
