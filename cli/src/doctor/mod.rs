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
mod trial;
mod vulkan;
mod workbench;

use crate::launch::{Launch, Simulation};
use anyhow::Result;
use checks::{CHECKS, Check, Finding};
use engine::Engine;
use probe::{Answer, Prober};
use report::{Device, Report, Survey, Test, Verdict};
use std::ffi::{OsString, c_int};
use std::path::PathBuf;
use std::time::Duration;
use trial::Trial;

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
    /// How long CMD may run before a ggml is seen in it, such as 90 or 2m
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = trial::parse_timeout)]
    timeout: Duration,
    /// A command of any kind. It is run until its first call to ggml, and then killed
    #[arg(value_name = "CMD", last = true, conflicts_with = "engine")]
    command: Vec<OsString>,
}

/// The status is 0 if Ferry serves the engine and every test passed, and otherwise 1.
pub fn doctor(options: Options) -> Result<c_int> {
    let launch = Launch::new(&options.command, &options.simulation)?;
    let examined = |engine| match Engine::find(engine) {
        Ok(engine) => Trial { engine: Some(engine), ..Trial::default() },
        Err(reason) => Trial { problem: Some(format!("{reason:#}")), ..Trial::default() },
    };
    let trial = match &options.command[..] {
        [] => examined(options.engine.as_deref()),
        [path] if engine::cannot_be_run(path.as_ref()) => examined(Some(path.as_ref())),
        _ => trial::run(&launch, options.timeout)?,
    };
    let mut prober = Prober::new(&launch.library, trial.engine.as_ref(), &options.simulation);
    let (mut survey, mut problem) = survey_engine(&mut prober, &trial)?;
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
        library: launch.library.display().to_string(),
        program: trial.program.clone(),
        engine: trial.engine.as_ref().map(|engine| engine.ggml.display().to_string()),
        survey,
        messages: prober.messages,
    };
    crate::print(&if options.json { serde_json::to_string_pretty(&report)? } else { text::render(&report)? })?;
    Ok(c_int::from(!ok))
}

/// What a probe finds, and why Ferry cannot serve the engine. What Ferry said in the command itself overrules the probe,
/// which lacks the command's environment and its other libraries.
fn survey_engine(prober: &mut Prober, trial: &Trial) -> Result<(Survey, Option<String>)> {
    let answer = prober.ask::<Survey>(&[], &[])?;
    let found = match &answer {
        Ok(survey) => survey.hand_over_reason.as_ref().map(|reason| format!("every call goes to stock: {reason}")),
        Err(reason) => Some(format!("the engine does not load: {reason}")),
    };
    let mut survey = answer.unwrap_or_default();
    let Some(verdict) = trial.verdict.clone() else {
        if trial.program.is_some() && trial.engine.is_some() {
            prober
                .messages
                .push("the command made no call to its ggml, which was therefore judged by itself".to_owned());
        }
        return Ok((survey, trial.problem.clone().or(found)));
    };
    if let Some(found) = found.filter(|_| trial.problem.is_none()) {
        prober.messages.push(format!("no device was examined, since outside the command {found}"));
        survey.devices.clear();
    }
    (survey.ggml_version, survey.hand_over_reason) = (Some(verdict.ggml_version), verdict.hand_over_reason);
    survey.layout = verdict.layout.or(survey.layout);
    Ok((survey, trial.problem.clone()))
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
