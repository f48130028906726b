//! A simulated GPU: a ggml backend with asynchronous queues over ggml-cpu's kernels.
//!
//! It starts no thread. Queued work runs inside later calls into the simulator, at the moment that the schedule
//! picks, so a race gives the same wrong answer on every run.
//!
//! It also loads into an engine that runs on stock ggml. So it uses none of Ferry's upper layers: it calls vtables
//! through the handles, and the engine's backend layer, whoever supplies that, through [`engine`].

mod asserts;
mod backend;
mod buffer;
mod capture;
mod device;
mod driver;
mod engine;
mod failures;
mod group;
mod initialized;
mod kept;
mod memory;
mod operands;
mod padding;
mod queues;
mod registry;
mod replay;
mod work;

use crate::config::Source;
use crate::config::sim::{Call, SimSettings, read_failures};
use crate::ggml::{self, BufferType, Device, Registry};
use crate::os::notify;
use crate::warning;
use failures::Failures;
use initialized::Initialized;
use parking_lot::Mutex;
use queues::Queues;
use std::sync::OnceLock;
use work::Work;

/// What the simulated devices share. Like any ggml registry, it lives as long as the process.
struct Simulator {
    settings: SimSettings,
    op_names: Vec<String>,
    registry: Registry,
    devices: Vec<Device>,
    /// One type for all devices, as on CUDA.
    pinned: BufferType,
    queues: Queues<Work>,
    failures: Mutex<Failures>,
    /// Present under the `opencl` habit.
    initialized: Option<Mutex<Initialized>>,
}

impl Simulator {
    fn new(source: &mut Source) -> Self {
        let op_names = ggml::engine().ops.names.clone();
        let settings = SimSettings::read(source, &op_names);
        let registry = registry::leak();
        crate::driver::vendor::simulate(registry, &driver::SimDriver);
        let devices: Vec<_> =
            settings.devices.iter().enumerate().map(|(index, &kind)| device::leak(registry, index, kind)).collect();
        Self {
            pinned: buffer::pinned_type(devices.first().copied()),
            queues: Queues::new(settings.schedule, settings.seed),
            failures: Mutex::new(Failures::new(settings.failures.clone())),
            initialized: settings.habits.opencl.then(Mutex::default),
            settings,
            op_names,
            registry,
            devices,
        }
    }

    /// Counts a call, and says whether it is one that was told to fail.
    fn fails(&self, call: Call) -> bool {
        self.failures.lock().strikes(call)
    }

    fn with_initialized<T>(&self, work: impl FnOnce(&mut Initialized) -> T) -> Option<T> {
        self.initialized.as_ref().map(|initialized| work(&mut initialized.lock()))
    }
}

fn simulator() -> &'static Simulator {
    let cell = ggml::engine().state::<OnceLock<Simulator>>();
    cell.get().unwrap_or_else(|| {
        let simulator = ggml::settings::read_once(cell, Simulator::new);
        notify::send(notify::SIMULATOR);
        simulator
    })
}

/// The registry of the simulated devices.
pub fn registry() -> Registry {
    simulator().registry
}

/// Replaces the failures to come with those that `text` lists. Warns and returns false if it cannot be read.
pub fn inject(text: &str) -> bool {
    let mut source = Source::new(|_| Some(text.to_owned()));
    let failures = read_failures(&mut source, "ferry_sim_fail's failures");
    source.warnings.iter().for_each(|line| warning!("{line}"));
    let understood = source.warnings.is_empty();
    if understood {
        *simulator().failures.lock() = Failures::new(failures.unwrap_or_default());
    }
    understood
}

/// How many graphs and copies have not finished.
pub fn pending() -> usize {
    simulator().queues.pending()
}
