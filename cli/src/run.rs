//! `ferry run`: becomes the command, so that its process id, signals, streams and exit status are its own.

use crate::launch::{Launch, Simulation};
use crate::os;
use crate::watch::{Watch, closing};
use anyhow::{Context, Result, ensure};
use std::ffi::{OsString, c_int};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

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

/// Returns only if the command cannot be started.
pub fn run(options: Options) -> Result<c_int> {
    let launch = Launch::new(&options.command, &options.simulation)?;
    let mut command = launch.on_ferry()?;
    if options.sanitize {
        command.env("GGML_SCHED_SANITIZE", "1");
    }
    if let Some(file) = &options.trace {
        command.env("FERRY_TRACE", trace_path(file)?);
    }
    let watcher = (!options.quiet).then(|| start_watcher(&mut command, &launch));
    if let Some(Err(error)) = &watcher {
        eprintln!("ferry: warning: cannot watch whether Ferry takes effect: {error}");
    }

    os::keep_sigpipe(&mut command);
    let error = command.exec();
    watcher.iter().flatten().for_each(|name| Watch::dismiss(name));
    Err(launch.cannot_start(error).into())
}

/// This process is about to become `command`, so a detached one watches it. Gives the name of its listener.
fn start_watcher(command: &mut Command, launch: &Launch) -> io::Result<String> {
    let (ended, root) = (os::this_process()?, process::id());
    let watch = Watch::new(command, launch)?;
    let (name, program) = (watch.listener.name.clone(), launch.words[0].to_string_lossy());
    let simulated = (!launch.simulation.kinds.is_empty()).then_some(&*program);
    let kept = [io::stderr().as_fd(), watch.listener.as_fd(), ended.as_fd()].map(|source| source.as_raw_fd());
    os::detach(&kept, || closing::follow(watch, root, ended.as_fd(), simulated))?;
    Ok(name)
}

/// Absolute, since the command may change its directory.
fn trace_path(file: &Path) -> Result<PathBuf> {
    let problem = || format!("cannot write the timeline to {}", file.display());
    let path = std::path::absolute(file).with_context(problem)?;
    ensure!(!path.is_dir(), "{}: it is a directory", problem());
    ensure!(path.parent().is_some_and(Path::is_dir), "{}: its directory does not exist", problem());
    Ok(path)
}
