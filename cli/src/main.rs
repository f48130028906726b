//! The `ferry` command. It never links Ferry: it preloads the shared library, as it is installed, into other processes.
// Rust's own start-up ignores SIGPIPE and reopens closed streams, which the command that `run` becomes would inherit.
#![no_main]

mod doctor;
mod launch;
mod library;
mod os;
mod run;
mod watch;

use clap::Parser;
use std::ffi::c_int;

/// The status for a failure of `ferry` itself, as `env` and `timeout` use it.
const OWN_FAILURE: c_int = 125;

/// Runs a ggml engine on Ferry, and examines an engine and its devices.
#[derive(Parser)]
#[command(name = "ferry", version)]
enum Action {
    /// Run a command with Ferry preloaded
    Run(run::Options),
    /// Report an engine's layout, devices, transfer rates, routes and settings, and test each device
    Doctor(doctor::Options),
    /// One of the processes that `doctor` starts
    #[command(hide = true)]
    Probe(doctor::probe::Options),
}

#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    let status = match Action::parse() {
        Action::Run(options) => run::run(options),
        Action::Doctor(options) => doctor::doctor(options),
        Action::Probe(options) => doctor::probe::answer(options),
    };
    status.unwrap_or_else(|error| {
        eprintln!("ferry: {error:#}");
        OWN_FAILURE
    })
}
