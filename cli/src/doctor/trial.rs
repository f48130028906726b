//! Runs a command until it is known whether Ferry serves it, and no further.

use super::engine::Engine;
use crate::capture::Capture;
use crate::launch::Launch;
use crate::os::processes::{self, Offspring, Process};
use crate::os::running::Running;
use crate::watch::engine::{Identity, Verdict};
use crate::watch::obstacle::{Cause, Obstacle};
use crate::watch::{Event, Watch};
use anyhow::{Context, Result};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Trial {
    /// The program that has the ggml.
    pub program: Option<String>,
    /// Its libraries, if a probe can load them.
    pub engine: Option<Engine>,
    /// What Ferry said of that ggml in the command itself.
    pub verdict: Option<Verdict>,
    pub problem: Option<String>,
}

/// Seconds, or a number with a unit.
pub fn parse_timeout(text: &str) -> Result<Duration> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [("", 1.0), ("ms", 0.001), ("s", 1.0), ("sec", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0)];
    let scale = units.into_iter().find(|&(name, _)| name == unit).map(|(_, scale)| scale);
    let seconds = number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).context("it takes a time above 0, such as 90, 1.5s or 2m")
}

pub fn run(launch: &Launch, timeout: Duration) -> Result<Trial> {
    let (mut command, stderr) = (launch.on_ferry()?, Capture::new()?);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(stderr.stream()?);
    let (mut watch, offspring, start) = (Watch::new(&mut command, launch)?, Offspring::adopt()?, Instant::now());
    let running = match Running::start(&mut command) {
        Ok(running) => running,
        Err(error) => return Ok(Trial { problem: Some(launch.cannot_start(error).to_string()), ..Trial::default() }),
    };
    let last = loop {
        let event = watch.next(running.id, &running.ended);
        if matches!(event, Event::Ended) || start.elapsed() > timeout || is_decided(&mut watch, running.id) {
            break event;
        }
    };
    // The process that gave the verdict is still waiting, so it gets no further.
    drop(offspring);
    if let Some(Identity { program, verdict }) = watch.engines.first().map(|engine| engine.identity.clone()) {
        let engine = verdict.library.as_ref().map(|core| engine_of(&mut watch, core.as_ref(), &program)).transpose();
        let refusal = watch.engines[0].obstacle().filter(|obstacle| obstacle.cause.is_final());
        let problem = refusal.map(|obstacle| obstacle.to_string());
        return Ok(Trial { program: Some(program), engine: engine.ok().flatten(), verdict: Some(verdict), problem });
    }
    let obstacle = watch.obstacles().into_iter().next().context("the command's Ferry is too old to report")?;
    let problem = match &obstacle {
        Obstacle { cause: Cause::Uncalled(core), program } => {
            let engine = Some(engine_of(&mut watch, core, program)?);
            return Ok(Trial { program: Some(obstacle.program), engine, ..Trial::default() });
        }
        Obstacle { cause, program } if cause.is_by_default() && !matches!(last, Event::Ended) => {
            format!("{program}: no ggml was seen in it within {timeout:?}. If it loads one later, raise --timeout.")
        }
        Obstacle { cause, .. } if cause.is_by_default() => match running.wait()?.status {
            status if status.success() => obstacle.to_string(),
            status => format!("{obstacle}\nIt ended with {status}{}", stderr.end()?),
        },
        _ => obstacle.to_string(),
    };
    let program = (!obstacle.cause.is_by_default()).then_some(obstacle.program);
    Ok(Trial { program, problem: Some(problem), ..Trial::default() })
}

fn is_decided(watch: &mut Watch, root: u32) -> bool {
    if !watch.engines.is_empty() || watch.has_effect() {
        return true;
    }
    if watch.obstacles().iter().any(|obstacle| matches!(obstacle.cause, Cause::Uncalled(_))) {
        let family = [root].into_iter().chain(processes::descendants(root, &[]));
        family.filter_map(Process::look).for_each(|process| watch.sightings.trace_calls(&process));
    }
    watch.obstacles().iter().any(|obstacle| obstacle.cause.is_final())
}

fn engine_of(watch: &mut Watch, core: &Path, program: &str) -> Result<Engine> {
    Engine::used_by(program.as_ref(), &watch.sightings.registry_of(core).unwrap_or(core.to_owned()))
}
