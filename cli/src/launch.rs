//! The environment that puts Ferry, and its simulated devices, into a process.

use crate::os::loader;
use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use std::env;
use std::ffi::{OsStr, OsString, c_int};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, io};

pub use crate::library::library;

#[derive(Clone, Copy, ValueEnum)]
pub enum Kind {
    Integrated,
    Discrete,
}

#[derive(Args)]
pub struct Simulation {
    /// Add simulated GPUs, one for each item of a comma list
    #[arg(long = "simulate", value_name = "KIND", value_delimiter = ',', ignore_case = true)]
    pub kinds: Vec<Kind>,
}

impl Simulation {
    pub fn apply(&self, command: &mut Command, library: &Path) -> Result<()> {
        if self.kinds.is_empty() {
            return Ok(());
        }
        if let Some(other) = variable("GGML_BACKEND_PATH") {
            ensure!(
                dunce::canonicalize(&other).is_ok_and(|other| other == library),
                "--simulate needs GGML_BACKEND_PATH, which takes one backend and already names {}",
                other.display()
            );
        }
        let names = self.kinds.iter().filter_map(Kind::to_possible_value).map(|kind| kind.get_name().to_owned());
        command.env("GGML_BACKEND_PATH", library).env("FERRY_SIM", names.collect::<Vec<_>>().join(","));
        Ok(())
    }
}

/// A user's command, and what it is to be run with.
pub struct Launch<'a> {
    /// The program and its arguments.
    pub words: &'a [OsString],
    pub simulation: &'a Simulation,
    pub library: PathBuf,
}

impl<'a> Launch<'a> {
    pub fn new(words: &'a [OsString], simulation: &'a Simulation) -> Result<Self> {
        Ok(Self { words, simulation, library: library()? })
    }

    pub fn on_ferry(&self) -> Result<Command> {
        let mut command = self.command()?;
        loader::preload(&mut command, &self.library)?;
        Ok(command)
    }

    /// No Ferry is preloaded. One that comes in another way, as by an import, hands over to stock.
    pub fn on_stock(&self) -> Result<Command> {
        let mut command = self.command()?;
        loader::unload(command.env("FERRY_DISABLE", "1"), |file| is_ferry(file, &self.library));
        Ok(command)
    }

    fn command(&self) -> Result<Command> {
        let mut command = loader::command(&self.words[0]);
        command.args(&self.words[1..]);
        self.simulation.apply(&mut command, &self.library)?;
        // llama.cpp's tools, with the CPU backend linked in, load other backends only once they are told to use one.
        if !self.simulation.kinds.is_empty() && variable("LLAMA_ARG_DEVICE").is_none() {
            let names: Vec<_> = (0..self.simulation.kinds.len()).map(|index| format!("SIM{index}")).collect();
            command.env("LLAMA_ARG_DEVICE", names.join(","));
        }
        Ok(command)
    }

    pub fn cannot_start(&self, error: io::Error) -> CannotStart {
        CannotStart(self.words[0].clone(), error)
    }
}

#[derive(Debug)]
pub struct CannotStart(OsString, io::Error);

impl CannotStart {
    /// A shell's.
    pub fn status(&self) -> c_int {
        if self.1.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl fmt::Display for CannotStart {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "cannot run {}: {}", self.0.display(), self.1)
    }
}

impl std::error::Error for CannotStart {}

/// Whether `file` is `library`, or by its name another Ferry.
pub fn is_ferry(file: &Path, library: &Path) -> bool {
    file == library
        || file
            .file_name()
            .is_some_and(|name| name.to_string_lossy().contains(loader::FERRY.split('.').next().unwrap_or_default()))
}

/// An environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// Adds to a list with colons. It goes last, since a preloaded AddressSanitizer must stay first.
pub fn extend(command: &mut Command, name: &str, item: &OsStr) {
    let changed = command.get_envs().find(|&(key, _)| key == name).map(|(_, value)| value.map(OsStr::to_owned));
    let items: Vec<_> = changed.unwrap_or_else(|| variable(name)).into_iter().chain([item.to_owned()]).collect();
    command.env(name, items.join(OsStr::new(":")));
}
