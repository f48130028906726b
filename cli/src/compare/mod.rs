//! `ferry compare`: runs a command on stock and on Ferry in turn.

mod input;
mod report;
mod statistics;
mod text;

use crate::capture::Capture;
use crate::launch::{self, Launch, Simulation};
use crate::os;
use crate::os::listener::Listener;
use crate::os::running::Running;
use crate::watch::{EFFECT, Event, Watch};
use anyhow::{Context, Result};
use input::Input;
use report::{Report, Run};
use std::ffi::{OsString, c_int};
use std::process::Command;

#[derive(clap::Args)]
pub struct Options {
    /// How many runs of each side are measured, after one to warm up
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    simulation: Simulation,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy)]
enum Side {
    Stock,
    Ferry,
}

pub fn compare(options: Options) -> Result<c_int> {
    os::ignore_sigpipe();
    let launch = Launch::new(&options.command, &options.simulation)?;
    let input = Input::new().context("cannot make a temporary file for the standard input")?;
    // Only the warm-up is watched closely, since that takes a little time.
    let mut warm_up = launch.on_ferry()?;
    let mut watch = Watch::new(&mut warm_up, &launch)?;
    let mut watched = Some((warm_up, &mut watch));
    let mut runs: [Vec<Run>; 2] = Default::default();
    for round in 0..=options.runs {
        // Each side goes first as often, so that a drift in the machine's speed favours neither.
        for side in if round % 2 == 0 { [Side::Stock, Side::Ferry] } else { [Side::Ferry, Side::Stock] } {
            let (name, (command, watch)) = match side {
                Side::Stock => ("stock", (launch.on_stock()?, None)),
                Side::Ferry => match watched.take() {
                    Some((command, watch)) => ("Ferry", (command, Some(watch))),
                    None => ("Ferry", (launch.on_ferry()?, None)),
                },
            };
            let run = measure(&launch, command, &input, watch)?;
            let label = if round == 0 { "warm-up".to_owned() } else { format!("run {round} of {}", options.runs) };
            eprintln!("ferry: {label} on {name}: {}", text::seconds(run.usage.time.as_secs_f64()));
            runs[side as usize].push(run);
        }
    }
    let report = Report::new(&options.command, &runs, &mut watch);
    let text = if options.json { serde_json::to_string_pretty(&report)? } else { text::render(&report)? };
    crate::print(&text)?;
    Ok(c_int::from(!report.ok))
}

fn measure(launch: &Launch, mut command: Command, input: &Input, watch: Option<&mut Watch>) -> Result<Run> {
    let (listener, stdout, stderr) = (Listener::bind("ferry-compare-")?, Capture::new()?, Capture::new()?);
    launch::extend(&mut command, "FERRY_NOTIFY", listener.name.as_ref());
    command.stdin(input.for_a_run()?).stdout(stdout.stream()?).stderr(stderr.stream()?);
    let running = Running::start(&mut command).map_err(|error| launch.cannot_start(error))?;
    if let Some(watch) = watch {
        while !matches!(watch.next(running.id, &running.ended), Event::Ended) {}
    }
    let usage = running.wait()?;
    let had_effect = std::iter::from_fn(|| listener.receive()).any(|message| message.bytes == EFFECT);
    Ok(Run { usage, had_effect, stdout: stdout.digest()?, last_words: stderr.end()? })
}
