//! `ferry run`: puts Ferry into a command, and says what it did there.

use crate::launch::{Launch, Simulation};
use crate::os::hand_over::hand_over;
use crate::watch::{Watch, closing};
use anyhow::{Context, Result, ensure};
use std::ffi::{OsString, c_int};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Options {
    /// Leave out the closing lines, which say what Ferry did or why it did nothing
    #[arg(long, short)]
    quiet: bool,
    /// Check every access for races
    #[arg(long)]
    sanitize: bool,
    /// Write a timeline of the run to FILE
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    simulation: Simulation,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(options: Options) -> Result<c_int> {
    let launch = Launch::new(&options.command, &options.simulation)?;
    let mut command = launch.on_ferry()?;
    if options.sanitize {
        command.env("GGML_SCHED_SANITIZE", "1");
    }
    if let Some(file) = &options.trace {
        command.env("FERRY_TRACE", trace_path(file)?);
    }
    let cannot_watch = |error| eprintln!("ferry: warning: cannot watch whether Ferry takes effect: {error}");
    let watch = (!options.quiet).then(|| Watch::new(&mut command, &launch).map_err(cannot_watch).ok()).flatten();
    let program = launch.words[0].to_string_lossy();
    let simulated = (!launch.simulation.kinds.is_empty()).then_some(&*program);
    let follow = |watch, root, ended: &_| closing::follow(watch, root, ended, simulated);
    Ok(hand_over(command, watch, follow, cannot_watch).map_err(|error| launch.cannot_start(error))?)
}

/// Absolute, since the command may change its directory.
fn trace_path(file: &Path) -> Result<PathBuf> {
    let problem = || format!("cannot write the timeline to {}", file.display());
    let path = std::path::absolute(file).with_context(problem)?;
    ensure!(!path.is_dir(), "{}: it is a directory", problem());
    ensure!(path.parent().is_some_and(Path::is_dir), "{}: its directory does not exist", problem());
    Ok(path)
}
