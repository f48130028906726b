//! One scheduler's settings: from the environment when it is made, and from the `ferry_sched_set_*` calls.

use crate::config::{DEFAULT_RING_DEPTH, InPlace, MAX_RING_DEPTH, SchedSettings, Source};
use crate::host::engine;
use crate::plan::devices::Devices;
use crate::warning;

#[derive(Clone, Copy)]
pub struct Settings {
    pub debug: u8,
    pub debug_realloc: u8,
    pub in_place: InPlace,
    ring_depth: u8,
    has_queues: bool,
}

impl Settings {
    pub fn from_environment(devices: &Devices, parallel: bool) -> Self {
        let mut source = Source::environment();
        let chosen = SchedSettings::read(&mut source);
        source.warnings.iter().for_each(|message| warning!("{message}"));
        let queues = devices.queues().iter().count() as u8;
        // A pipeline is only full with one submission on each device.
        let depth = if parallel { queues.clamp(DEFAULT_RING_DEPTH, MAX_RING_DEPTH) } else { DEFAULT_RING_DEPTH };
        Self {
            debug: chosen.debug.unwrap_or(0),
            debug_realloc: chosen.debug_realloc.unwrap_or(engine().no_realloc.into()),
            in_place: chosen.in_place.unwrap_or_default(),
            ring_depth: depth,
            has_queues: queues > 0,
        }
        .with_ring_depth(chosen.ring_depth.unwrap_or(depth))
    }

    pub fn with_ring_depth(self, ring_depth: u8) -> Self {
        let settings = Self { ring_depth, ..self };
        if self.has_queues && !settings.protects() {
            warning!(
                "WARNING: input protection is OFF (ring depth {ring_depth}, see GGML_SCHED_UMA_RING). Devices may read inputs \
                 while they are rewritten, and results may be WRONG. Use this only as a control."
            );
        }
        settings
    }

    pub fn protects(self) -> bool {
        self.ring_depth >= 2
    }

    /// How many slots the ring should have.
    pub fn slots(self) -> usize {
        if self.has_queues && self.protects() { self.ring_depth.into() } else { 0 }
    }
}
