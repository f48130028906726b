//! A probe is this program again, with Ferry preloaded. It loads the engine, answers one question in JSON, and ends.

use super::engine::Engine;
use super::{checks, ggml, survey, vulkan};
use crate::capture::last_lines;
use crate::launch::Simulation;
use crate::os::{self, loader};
use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

/// Enough for a backend to compile its kernels first.
const PATIENCE_SECONDS: u32 = 120;
/// Starts the answer's line, since backends print too.
const MARK: &str = "ferry-probe-answer: ";

pub type Variable = (&'static str, &'static str);
/// What was found, or why nothing was.
pub type Answer<T> = Result<T, String>;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    ggml: Option<PathBuf>,
    #[arg(long)]
    backends: Option<PathBuf>,
    /// Asks for the Vulkan devices, instead of the survey.
    #[arg(long)]
    vulkan: bool,
    /// With a check, it asks for that check's finding.
    #[arg(long)]
    device: Option<String>,
    #[arg(long)]
    check: Option<String>,
}

/// The probe's side.
pub fn answer(options: Options) -> Result<c_int> {
    os::set_deadline(PATIENCE_SECONDS);
    let loaded = options.ggml.map(|library| ggml::load(&library, options.backends.as_deref())).transpose();
    match options.device.zip(options.check) {
        Some((device, check)) => reply(loaded.and_then(|_| checks::run(&check, &device))),
        None if options.vulkan => reply(vulkan::devices()),
        None => reply(loaded.and_then(|engine| survey::survey(engine.is_some()))),
    }
}

fn reply(answer: Result<impl Serialize>) -> Result<c_int> {
    println!("\n{MARK}{}", serde_json::to_string(&answer.map_err(|error| format!("{error:#}")))?);
    // Nothing was freed, which the destructors of some backends do not survive.
    os::exit_at_once()
}

/// The doctor's side.
pub struct Prober<'a> {
    library: &'a Path,
    pub engine: Option<&'a Engine>,
    simulation: &'a Simulation,
    /// What Ferry logged in any probe, each line once.
    pub messages: Vec<String>,
}

impl<'a> Prober<'a> {
    pub fn new(library: &'a Path, engine: Option<&'a Engine>, simulation: &'a Simulation) -> Self {
        Self { library, engine, simulation, messages: loader::LIMITS.iter().map(|&limit| limit.to_owned()).collect() }
    }

    /// An empty question asks for the survey.
    pub fn ask<T: DeserializeOwned>(&mut self, question: &[&str], settings: &[Variable]) -> Result<Answer<T>> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("probe").args(question).envs(settings.iter().copied());
        // A backtrace would push the cause of an abort out of the last lines.
        command.env("GGML_NO_BACKTRACE", "1");
        if !question.is_empty() {
            checks::EXCLUDED_SETTINGS.iter().for_each(|name| _ = command.env_remove(name));
            command.envs([checks::NO_MANAGED_MEMORY]);
        }
        loader::preload(&mut command, self.library)?;
        self.simulation.apply(&mut command, self.library)?;
        if let Some(Engine { ggml, backends }) = self.engine {
            command.arg("--ggml").arg(ggml).args(backends.iter().flat_map(|folder| ["--backends".as_ref(), &**folder]));
            // The engine's program may have found the rest of ggml by a run path of its own.
            loader::search_also(&mut command, &ggml.with_file_name(""));
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let output = loader::spawn(&mut command).and_then(Child::wait_with_output).context("cannot start a probe")?;
        if !question.is_empty() {
            self.keep_messages(&String::from_utf8_lossy(&output.stderr));
        }
        Ok(match String::from_utf8_lossy(&output.stdout).lines().find_map(|line| line.strip_prefix(MARK)) {
            Some(json) => serde_json::from_str(json)?,
            None => Err(cause_of_death(&output)),
        })
    }

    /// The greeting and the warnings about settings have places of their own in the report.
    fn keep_messages(&mut self, log: &str) {
        for message in log.lines().filter_map(|line| line.strip_prefix("ferry: ")) {
            let reported = message.starts_with("Ferry ") || message.starts_with("ignoring ");
            if !reported && !self.messages.iter().any(|kept| kept == message) {
                self.messages.push(message.to_owned());
            }
        }
    }
}

fn cause_of_death(output: &Output) -> String {
    if os::missed_deadline(output.status) {
        return format!("no answer in {PATIENCE_SECONDS} seconds");
    }
    format!("the process ended with {}{}", output.status, last_lines(&output.stderr))
}
