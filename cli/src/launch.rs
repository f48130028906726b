//! The environment that puts Ferry, and its simulated devices, into a process.

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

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
                Path::new(&other).canonicalize().is_ok_and(|other| other == library),
                "--simulate needs GGML_BACKEND_PATH, which takes one backend and already names {}",
                other.display()
            );
        }
        let names = self.kinds.iter().filter_map(Kind::to_possible_value).map(|kind| kind.get_name().to_owned());
        command.env("GGML_BACKEND_PATH", library).env("FERRY_SIM", names.collect::<Vec<_>>().join(","));
        Ok(())
    }
}

/// An environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

pub fn preload(command: &mut Command, library: &Path) -> Result<()> {
    let (path, folder) = (library.to_string_lossy(), library.parent().unwrap_or(library));
    if path.contains([':', ';']) {
        bail!("the dynamic loader cannot preload {path}: move it to a path without ':' or ';'");
    }
    // The loader splits LD_PRELOAD at spaces, but not its search path.
    if let Some(name) = library.file_name().filter(|_| path.contains(' ')) {
        extend(command, "LD_LIBRARY_PATH", folder.as_os_str());
        extend(command, "LD_PRELOAD", name);
    } else {
        extend(command, "LD_PRELOAD", library.as_os_str());
    }
    Ok(())
}

/// Adds to a list with colons. It goes last, since a preloaded AddressSanitizer must stay first.
pub fn extend(command: &mut Command, name: &str, item: &OsStr) {
    let changed = command.get_envs().find(|&(key, _)| key == name).and_then(|(_, value)| value.map(OsStr::to_owned));
    let items: Vec<_> = changed.or_else(|| variable(name)).into_iter().chain([item.to_owned()]).collect();
    command.env(name, items.join(OsStr::new(":")));
}
