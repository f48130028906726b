//! The one table of backend families: how each departs from what ggml's interface suggests, as read in its source.
//!
//! No other file tells families apart by name. A family that is not listed gets the plain treatment everywhere.

use crate::config::Source;
use crate::config::sim::Habits;
use std::sync::LazyLock;

/// The drivers that Ferry can call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DriverKind {
    Cuda,
    Hip,
    Simulated,
}

/// Who pins the host memory that a family's transfers pass through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pinning {
    /// Nobody: every transfer takes the plain route.
    None,
    /// Its driver, which can also lock weights in place.
    Driver,
    /// Its backend, as a buffer of the device's host type.
    Backend,
}

/// Whether a backend's figure of free bytes falls as memory is used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TracksUse {
    Yes,
    No,
    /// Without the budget extension, ggml-vulkan calls every heap free. So does ggml-sycl if it cannot ask.
    UnlessAllIsFree,
}

#[derive(Clone, Copy)]
pub struct Family {
    pub driver: Option<DriverKind>,
    pub pinning: Pinning,

    /// `event_wait` orders nothing, or is invalid, for an event of another backend.
    pub local_events: bool,
    /// Uploads may run on a transfer queue, which only an `event_wait` orders after the compute queue.
    pub uploads_overtake: bool,
    /// A queued copy between two backends runs on the target's queue, not on the source's.
    pub target_copies: bool,
    /// Each recording of an event holds a driver object until the host waits for that event.
    pub events_pile_up: bool,
    /// It holds on to what it was given until it is synchronized, which no event does for it. ggml-vulkan even follows
    /// the last graph's tensors when it computes the next.
    pub holds_until_synchronized: bool,
    /// It reads every node at each compute, so a uid saves it nothing.
    pub ignores_uids: bool,
    /// Its queued copies are no stand-in for its blocking ones, for a caller's tensor or a quantized one. SYCL's lack a
    /// workaround for mapped files, CANN's do not convert the layout, and the others hold a second copy of the bytes.
    pub queues_only_activations: bool,
    /// Streaming and windows have been shown to be right and faster on its cards.
    pub streams_well: bool,
    /// A second backend shares the device's queue with the first, but a blocking set runs beside both.
    pub streams_by_host: bool,

    /// Kernels follow any pointer into pinned host memory.
    pub reads_pinned: bool,
    /// It may compute several nodes in one kernel, depending on their addresses.
    pub fuses: bool,
    /// A layout that is tighter than stock's has been shown to give the same results as fast.
    pub packs_tightly: bool,

    pub tracks_use: TracksUse,
    pub is_npu: bool,
    /// Whatever RAM its devices share is another machine's.
    pub is_remote: bool,
    /// Its integrated GPUs may have RAM that the firmware set aside.
    pub has_carve_outs: bool,
    /// Host memory that it imports serves as a buffer of the device's own type.
    pub imports_host_memory: bool,
    /// Its buffers are ggml-sycl's, whose kernels may reach RAM as unified shared memory.
    pub has_usm: bool,
    /// `GGML_CUDA_ENABLE_UNIFIED_MEMORY` makes all its buffers managed, and its free bytes those of RAM.
    pub can_be_all_managed: bool,
    /// Some of its GPUs give wrong results with caches and compute buffers in managed memory.
    pub managed_is_unreliable: bool,
    /// A word in the description of the devices that do not cache managed memory. No attribute tells them.
    pub managed_is_uncached_on: Option<&'static str>,
}

const PLAIN: Family = Family {
    driver: None,
    pinning: Pinning::None,
    local_events: false,
    uploads_overtake: false,
    target_copies: false,
    events_pile_up: false,
    holds_until_synchronized: false,
    ignores_uids: false,
    queues_only_activations: false,
    streams_well: false,
    streams_by_host: false,
    reads_pinned: false,
    fuses: true,
    packs_tightly: false,
    tracks_use: TracksUse::Yes,
    is_npu: false,
    is_remote: false,
    has_carve_outs: false,
    imports_host_memory: false,
    has_usm: false,
    can_be_all_managed: false,
    managed_is_unreliable: false,
    managed_is_uncached_on: None,
};

/// Windows's drivers page a card's memory and batch its queues, and nothing has been measured under them.
const IS_MEASURED: bool = cfg!(target_os = "linux");

/// ggml builds ROCm's backend from CUDA's source.
const LIKE_CUDA: Family = Family { pinning: Pinning::Driver, reads_pinned: true, can_be_all_managed: true, ..PLAIN };
const CUDA: Family = Family {
    driver: Some(DriverKind::Cuda),
    streams_well: IS_MEASURED,
    packs_tightly: true,
    managed_is_uncached_on: Some("Thor"),
    ..LIKE_CUDA
};
const ROCM: Family =
    Family { driver: Some(DriverKind::Hip), has_carve_outs: true, managed_is_unreliable: true, ..LIKE_CUDA };
const VULKAN: Family = Family {
    pinning: Pinning::Backend,
    local_events: true,
    uploads_overtake: true,
    target_copies: true,
    events_pile_up: true,
    holds_until_synchronized: true,
    ignores_uids: true,
    streams_well: IS_MEASURED,
    streams_by_host: true,
    tracks_use: TracksUse::UnlessAllIsFree,
    has_carve_outs: true,
    imports_host_memory: true,
    ..PLAIN
};
const SYCL: Family =
    Family { queues_only_activations: true, tracks_use: TracksUse::UnlessAllIsFree, has_usm: true, ..PLAIN };
const CANN: Family = Family { local_events: true, queues_only_activations: true, ..PLAIN };

/// The simulated device takes on the habits that it is told to.
static SIMULATED: LazyLock<Family> = LazyLock::new(|| {
    let habits = Habits::read(&mut Source::environment());
    Family {
        driver: Some(DriverKind::Simulated),
        streams_well: true,
        fuses: habits.cuda || habits.vulkan,
        packs_tightly: true,
        holds_until_synchronized: habits.vulkan,
        ignores_uids: habits.vulkan && !habits.cuda && !habits.rpc,
        queues_only_activations: habits.sycl || habits.cann,
        ..PLAIN
    }
});

impl Family {
    /// The family of the registry called `name`. `is_meta` is a question to the device, which on CUDA is a slow one.
    pub(super) fn named(name: &[u8], is_meta: impl FnOnce() -> bool) -> &'static Self {
        match name {
            b"CUDA" => &CUDA,
            b"ROCm" => &ROCM,
            b"MUSA" => &Self { can_be_all_managed: true, ..PLAIN },
            b"Vulkan" => &VULKAN,
            b"SIM" => &SIMULATED,
            b"SYCL" => &SYCL,
            b"HTP" => &Self { queues_only_activations: true, is_npu: true, ..PLAIN },
            b"CANN" => &CANN,
            b"MTL" => &Self { holds_until_synchronized: true, ..CANN },
            b"WebGPU" => &Self { local_events: true, ..PLAIN },
            b"OpenCL" => &Self { tracks_use: TracksUse::No, ..PLAIN },
            [b'R', b'P', b'C', ..] => &Self { is_remote: true, ..CANN },
            // The meta backend may stand for any devices.
            _ if is_meta() => &Self { holds_until_synchronized: true, ..PLAIN },
            _ => &PLAIN,
        }
    }
}
