//! The read threshold of each memory type, and the timed reads that find it.

use super::grid::Grid;
use super::{BufferId, Engine};
use crate::copy::threshold::{self, BUDGET, MAX_BYTES, Probe, Read};
use crate::driver::vulkan::{Allocation, Command, Result};
use ash::vk;
use std::time::{Duration, Instant};

const FALLBACK: usize = 16 << 10;
const SCRATCH_BYTES: usize = 2 * MAX_BYTES;

/// Where a threshold comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// The memory is cached, or not mapped.
    MemoryType,
    Setting,
    /// The fallback, until there has been a calibration.
    Pending,
    Calibrated,
    /// The fallback, since the calibration failed.
    Failed,
}

/// The largest read that goes direct.
#[derive(Clone, Copy)]
pub struct Threshold {
    pub bytes: usize,
    pub basis: Basis,
    /// How long the calibration took.
    pub took: Duration,
}

impl Threshold {
    pub fn initial(flags: vk::MemoryPropertyFlags, setting: Option<usize>) -> Self {
        let (bytes, basis) = match setting {
            _ if !flags.contains(vk::MemoryPropertyFlags::HOST_VISIBLE) => (0, Basis::MemoryType),
            _ if flags.contains(vk::MemoryPropertyFlags::HOST_CACHED) => (usize::MAX, Basis::MemoryType),
            Some(bytes) => (bytes, Basis::Setting),
            None => (FALLBACK, Basis::Pending),
        };
        Self { bytes, basis, took: Duration::ZERO }
    }
}

impl Engine {
    pub fn threshold(&self, id: BufferId) -> Result<Threshold> {
        Ok(self.thresholds[self.buffer(id)?.memory_type as usize])
    }

    /// Waits for the queue, and measures the threshold of the buffer's memory type anew, if that is ever measured.
    pub fn calibrate(&mut self, id: BufferId) -> Result<()> {
        let memory_type = self.buffer(id)?.memory_type;
        if !matches!(self.threshold(id)?.basis, Basis::MemoryType | Basis::Setting) {
            self.synchronize()?;
            self.measure(memory_type);
        }
        self.queue.check()
    }

    /// The threshold for a read that is about to be made. The first that finds the queue idle measures it.
    pub(super) fn read_limit(&mut self, memory_type: u32) -> usize {
        let (pending, end) = (self.thresholds[memory_type as usize].basis == Basis::Pending, self.queue.end().value);
        if pending && self.wait(end, Some(Instant::now())).is_ok() {
            self.measure(memory_type);
        }
        self.thresholds[memory_type as usize].bytes
    }

    /// The queue is idle as far as Ferry knows.
    fn measure(&mut self, memory_type: u32) {
        let started = Instant::now();
        let scratch = Allocation::new(&self.device, SCRATCH_BYTES, vk::BufferUsageFlags::empty(), &[memory_type]);
        let found = scratch.ok().and_then(|scratch| {
            let (before, target) = (self.queue.end().value, vec![0; MAX_BYTES]);
            let mut timer = Timer { engine: self, scratch, target, next: 0, deadline: started + BUDGET };
            let found = threshold::search(&mut timer).map(|found| found.bytes);
            let Timer { scratch, .. } = timer;
            self.staging.cancel_after(before);
            self.retired.push((self.queue.end().value, scratch));
            self.note_progress();
            found
        });
        let (bytes, basis) = found.map_or((FALLBACK, Basis::Failed), |bytes| (bytes, Basis::Calibrated));
        self.thresholds[memory_type as usize] = Threshold { bytes, basis, took: started.elapsed() };
    }
}

struct Timer<'a> {
    engine: &'a mut Engine,
    scratch: Allocation,
    target: Vec<u8>,
    /// Where the next read starts in `scratch`.
    next: usize,
    deadline: Instant,
}

impl Timer<'_> {
    fn read(&mut self, route: Read, bytes: usize) -> Result<Duration> {
        let Engine { queue, staging, .. } = &mut *self.engine;
        let (size, deadline) = (bytes.next_multiple_of(4096), Some(self.deadline));
        let offset = if self.next + size <= SCRATCH_BYTES { self.next } else { 0 };
        self.next = offset + size;
        let (from, to) = (Grid::row(offset, bytes), Grid::row(self.target.as_mut_ptr().expose_provenance(), bytes));
        // SAFETY: the rows lie inside both. `measure` keeps the scratch buffer until the queue is done with it, and
        // cancels the deliveries that are left.
        unsafe {
            // As in a real read, the device has just written the bytes, so no cache of the host's holds them.
            let filled = queue.submit(None, &[Command::Fill { to: self.scratch.handle, offset, size, value: 1 }])?;
            queue.wait(filled, deadline)?;
            let started = Instant::now();
            if route == Read::Direct {
                self.scratch.invalidate(from.hull())?;
                super::read(&self.scratch, from, to);
            } else {
                staging.download(queue, self.scratch.handle, from, to)?;
                staging.drain(queue, queue.end().value, deadline)?;
            }
            Ok(started.elapsed())
        }
    }
}

impl Probe for Timer<'_> {
    fn time(&mut self, route: Read, bytes: usize) -> Option<Duration> {
        self.read(route, bytes).ok()
    }

    fn left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}
