//! What the routes keep for each device. Like the device, it lives as long as the process.

use super::calibration::Routes;
use super::staging::Staging;
use crate::ggml::{Device, engine};
use crate::optional::{Cause, Lease, Reclaim};
use crate::os::{catch, process};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

pub struct Record {
    pub device: Device,
    pub staging: Lease<Staging>,
    /// Only on hardware that the fast routes have not been measured on.
    pub calibrated: OnceLock<Routes>,
    /// Only on an integrated device whose backend pins memory.
    pub reads: Reads,
    /// The process that frees the ring as it exits, or 0. A forked child has no use of its parent's devices.
    freed_by: AtomicU32,
}

#[derive(Default)]
pub struct Reads {
    pub rule: OnceLock<ReadRule>,
    /// The bytes that were read while there was no rule, from buffers that might gain by one.
    pub unmeasured: AtomicUsize,
    /// The address of the last buffer that was found to gain nothing.
    pub no_gain: AtomicUsize,
}

/// Which blocking reads are staged.
#[derive(Clone, Copy)]
pub struct ReadRule {
    /// The largest that is not.
    pub threshold: usize,
    /// The bytes of larger ones that make up for getting a ring.
    pub ring_pays_after: usize,
}

/// It only grows, so reading it takes no lock.
#[derive(Default)]
struct List(OnceLock<Box<(Record, List)>>);

impl Record {
    pub fn of(device: Device) -> &'static Self {
        let new = || {
            let (calibrated, reads, freed_by) = Default::default();
            Self { device, staging: Staging::lease(device, None), calibrated, reads, freed_by }
        };
        let mut list = engine().state::<List>();
        loop {
            let (record, rest) = &**list.0.get_or_init(|| Box::new((new(), List::default())));
            if record.device == device {
                return record;
            }
            list = rest;
        }
    }

    /// For a ring that the backend has pinned. ggml-vulkan would free it in a static destructor, which runs after those
    /// of the driver and the layers. The backend's library stays loaded from now on, since the ring outlives its users.
    pub fn free_ring_at_exit(&self) {
        if self.freed_by.compare_exchange(0, std::process::id(), Relaxed, Relaxed).is_ok() {
            self.device.keep_library();
            process::at_exit(free_rings);
        }
    }
}

extern "C" fn free_rings() {
    let lists = std::iter::successors(engine().state::<List>().0.get(), |list| list.1.0.get());
    for record in lists.map(|list| &list.0).filter(|record| record.freed_by.load(Relaxed) == std::process::id()) {
        catch::succeeds(|| record.staging.try_enter().iter_mut().for_each(|staging| staging.reclaim(Cause::Shortage)));
    }
}
