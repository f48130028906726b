//! The `ferry` command. It never links Ferry: it preloads the shared library, as it is installed, into other processes.
#![cfg(not(target_os = "macos"))]

mod capture;
mod compare;
mod doctor;
mod launch;
mod library;
mod os;
mod run;
mod watch;

use clap::Parser;
use launch::CannotStart;
use std::ffi::c_int;
use std::io::{self, Write};

/// The status for a failure of `ferry` itself, as `env` and `timeout` use it.
const OWN_FAILURE: c_int = 125;

/// Runs a ggml engine on Ferry, compares that with stock, and examines an engine and its devices.
#[derive(Parser)]
#[command(name = "ferry", version)]
enum Action {
    /// Run a command with Ferry preloaded, and say what Ferry did
    Run(run::Options),
    /// Run a command on stock and on Ferry in turn, and compare time, memory and output
    Compare(compare::Options),
    /// Say whether Ferry serves an engine or a command, report its devices and settings, and test each device
    Doctor(doctor::Options),
    /// One of the processes that `doctor` starts
    #[command(hide = true)]
    Probe(doctor::probe::Options),
}

pub fn main() -> c_int {
    let status = match Action::parse() {
        Action::Run(options) => run::run(options),
        Action::Compare(options) => compare::compare(options),
        Action::Doctor(options) => doctor::doctor(options),
        Action::Probe(options) => doctor::probe::answer(options),
    };
    status.unwrap_or_else(|error| {
        eprintln!("ferry: {error:#}");
        error.downcast_ref().map_or(OWN_FAILURE, CannotStart::status)
    })
}

/// Writes a report. Its reader may stop at the verdict.
fn print(report: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{report}")
        .or_else(|error| (error.kind() == io::ErrorKind::BrokenPipe).then_some(()).ok_or(error))
}
