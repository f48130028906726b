//! One scheduler's settings: from the environment when it is made, and from the `ferry_sched_set_*` calls.

use crate::config::{Choice, DEFAULT_RING_DEPTH, MAX_RING_DEPTH, SchedSettings, Source};
use crate::ggml::engine;
use crate::plan::devices::Devices;
use crate::plan::stream::Limits;
use crate::warning;

/// A layer's three feed-forward weights can be uploaded during its attention, with one slot to spare.
const STREAM_SLOTS: u8 = 4;
/// Four of the largest weights of most models. More would not be faster.
const STREAM_MEMORY: u64 = 512 << 20;
const MIN_STREAMED_WEIGHT: u64 = 16 << 10;

pub fn from_environment() -> SchedSettings {
    let mut source = Source::environment();
    let chosen = SchedSettings::read(&mut source);
    crate::ggml::settings::warn(&source.warnings);
    chosen
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub debug: u8,
    pub debug_realloc: u8,
    pub in_place: Choice,
    pub streaming: Limits,
    ring_depth: u8,
    has_queues: bool,
}

impl Settings {
    pub fn new(chosen: SchedSettings, devices: &Devices, parallel: bool) -> Self {
        let queues = devices.queues().iter().filter(|&queue| queue <= devices.cpu()).count() as u8;
        // A pipeline is only full with one submission on each device.
        let depth = if parallel { queues.clamp(DEFAULT_RING_DEPTH, MAX_RING_DEPTH) } else { DEFAULT_RING_DEPTH };
        Self {
            debug: chosen.debug.unwrap_or(0),
            debug_realloc: chosen.debug_realloc.unwrap_or(engine().no_realloc.into()),
            in_place: chosen.in_place.unwrap_or_default(),
            streaming: Limits {
                slots: chosen.stream_slots.unwrap_or(STREAM_SLOTS),
                memory: chosen.stream_memory.map_or(STREAM_MEMORY, |bytes| bytes as u64),
                min_weight: MIN_STREAMED_WEIGHT,
            },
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
