//! Transfers on a Vulkan device that the caller owns or that Ferry opens. Nothing here needs ggml.
//!
//! All work has a place on one timeline: Ferry's submissions, and the caller's, for each of which Ferry queues a wait.
//! A ledger holds the bytes that unfinished work reads and writes. The host touches a buffer only where the ledger
//! shows no conflict, so a direct transfer has the effect that it would have had at its place in the queue.

mod calibration;
mod copies;
mod grid;
mod host;
mod placement;
mod route;
mod slots;
mod staging;

pub use calibration::Basis;
pub use grid::Grid;
pub use placement::Place;
pub use route::{Mode, Route};

use crate::driver::vulkan::{Allocation, Cause, Device, Point, Queue, Result};
use crate::plan::ledger::Ledger;
use crate::plan::ranges::{Space, Span, Tick};
use ash::vk;
use calibration::Threshold;
use rustc_hash::FxHashMap;
use staging::Staging;
use std::ops::RangeInclusive;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

const STAGING_SIZES: RangeInclusive<usize> = 64 << 10..=1 << 30;
const DEFAULT_STAGING_SIZE: usize = 32 << 20;

/// Never 0, and never used twice in a process, so that a freed or foreign buffer is refused.
pub type BufferId = u64;

/// Bytes that some work of the caller's uses.
#[derive(Clone, Copy)]
pub struct Access {
    pub buffer: BufferId,
    pub offset: usize,
    pub size: usize,
    pub writes: bool,
}

pub struct Engine {
    /// First, since dropping it waits for the work that uses the memory below.
    queue: Queue,
    staging: Staging,
    buffers: FxHashMap<BufferId, Allocation>,
    /// Buffers of Ferry's own that go once the queue has reached their tick.
    retired: Vec<(Tick, Allocation)>,
    /// Its ticks are the queue's.
    ledger: Ledger,
    /// By memory type.
    thresholds: Vec<Threshold>,
    pub device: Rc<Device>,
    pub forced: Option<Route>,
    /// How many transfers took each [`Route`].
    pub taken: [u64; 2],
}

/// Where rows of a mapped buffer lie in the host's address space.
fn addresses(buffer: &Allocation, rows: Grid) -> Grid {
    rows.shifted(buffer.mapping.expect("the buffer is mapped").as_ptr().expose_provenance())
}

/// # Safety
/// `from` must lie inside the mapped `buffer`. `to` is addresses: writable, of the same shape, and apart.
unsafe fn read(buffer: &Allocation, from: Grid, to: Grid) {
    let (from, cached) = (addresses(buffer, from), buffer.flags.contains(vk::MemoryPropertyFlags::HOST_CACHED));
    // SAFETY: `from` now names mapped bytes of the buffer, and `to` is writable and lies apart.
    unsafe { host::copy(from, to, !cached) }
}

fn span(buffer: BufferId, bytes: std::ops::Range<usize>) -> Span {
    Span::new(Space(buffer as usize), bytes.start as u64, bytes.len() as u64)
}

fn memory_types(device: &Device, place: Place) -> Vec<u32> {
    placement::memory_types(device.memory.memory_types_as_slice(), place, device.shares_memory())
}

impl Engine {
    pub fn new(device: Device, staging_size: Option<usize>, read_threshold: Option<usize>) -> Result<Self> {
        let (device, size) = (Rc::new(device), staging_size.unwrap_or(DEFAULT_STAGING_SIZE));
        if !STAGING_SIZES.contains(&size) {
            return Err(Cause::Argument.because(format!("the staging size is {size}, outside 64 KiB to 1 GiB")));
        }
        let ring = Allocation::new(&device, size, vk::BufferUsageFlags::empty(), &memory_types(&device, Place::Host))?;
        let types = device.memory.memory_types_as_slice().iter();
        Ok(Self {
            queue: Queue::new(&device)?,
            staging: Staging::new(ring, device.atom()),
            buffers: FxHashMap::default(),
            retired: Vec::new(),
            ledger: Ledger::default(),
            thresholds: types.map(|kind| Threshold::initial(kind.property_flags, read_threshold)).collect(),
            device,
            forced: None,
            taken: [0; 2],
        })
    }

    pub fn staging_size(&self) -> usize {
        self.staging.size()
    }

    pub fn buffer(&self, id: BufferId) -> Result<&Allocation> {
        self.buffers.get(&id).ok_or_else(|| Cause::Argument.because(format!("this context has no buffer {id}")))
    }

    pub fn allocate(&mut self, size: usize, place: Place, usage: vk::BufferUsageFlags) -> Result<BufferId> {
        self.add(|device| Allocation::new(device, size, usage, &memory_types(device, place)))
    }

    /// # Safety
    /// `size` bytes at `data` must stay mapped and writable until the buffer is freed.
    pub unsafe fn import(&mut self, data: NonNull<u8>, size: usize, usage: vk::BufferUsageFlags) -> Result<BufferId> {
        // SAFETY: the memory stays mapped until `free` has destroyed the allocation.
        self.add(|device| unsafe {
            Allocation::import(device, data, size, usage, &memory_types(device, Place::Imported))
        })
    }

    fn add(&mut self, make: impl FnOnce(&Rc<Device>) -> Result<Allocation>) -> Result<BufferId> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        self.queue.check()?;
        let buffer = make(&self.device).map_err(|error| self.queue.note(error))?;
        let id = NEXT.fetch_add(1, Relaxed);
        self.buffers.insert(id, buffer);
        Ok(id)
    }

    /// Waits for the work that uses the buffer. On a lost device too, the buffer is then gone.
    pub fn free(&mut self, id: BufferId) -> Result<()> {
        let whole = span(id, 0..self.buffer(id)?.size);
        if self.ledger.conflict(None, [whole]).is_some_and(|tick| self.queue.wait(tick, None).is_err()) {
            self.queue.finish();
        }
        self.buffers.remove(&id);
        Ok(())
    }

    /// The point that is reached when all work so far is complete.
    pub fn mark(&self) -> Result<Point> {
        self.queue.check().map(|()| self.queue.end())
    }

    /// Gives work of the caller's, which signals `point`, its place. With no `accesses` it may write every buffer.
    ///
    /// # Safety
    /// The semaphore must be a timeline of this device, and live until a wait has covered this call.
    pub unsafe fn order_after(&mut self, point: Point, accesses: Option<&[Access]>) -> Result<()> {
        if point.semaphore == self.queue.end().semaphore {
            return Err(Cause::Argument.because("the semaphore is Ferry's own, which only Ferry may signal"));
        }
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        for &Access { buffer, offset, size, writes: is_write } in accesses.unwrap_or_default() {
            Grid::row(offset, size).check(self.buffer(buffer)?.size, "the buffer")?;
            if is_write { &mut writes } else { &mut reads }.push(span(buffer, offset..offset + size));
        }
        if accesses.is_none() {
            writes.extend(self.buffers.iter().map(|(&id, buffer)| span(id, 0..buffer.size)));
        }
        // SAFETY: the caller's semaphore is of this device, and outlives the wait for it.
        self.enqueue(&reads, &writes, |queue, _| unsafe { queue.submit(Some(point), &[]) }.map(drop))
    }

    /// Enters what `submit` queues in the ledger, also if it fails half way.
    fn enqueue(
        &mut self,
        reads: &[Span],
        writes: &[Span],
        submit: impl FnOnce(&mut Queue, &mut Staging) -> Result<()>,
    ) -> Result<()> {
        let outcome = submit(&mut self.queue, &mut self.staging);
        let end = self.queue.end().value;
        if self.ledger.issued() < end {
            (self.ledger.issued() + 1..end).for_each(|_| self.ledger.issue(None, None));
            self.ledger.issue(reads.iter().copied(), writes.iter().copied());
        }
        self.note_progress();
        outcome
    }

    fn note_progress(&mut self) {
        let done = self.queue.done();
        self.ledger.complete(done);
        self.retired.retain(|&(tick, _)| tick > done);
    }

    /// Blocks until the work up to `tick` is complete, and what it has read for the host has been delivered.
    pub fn wait(&mut self, tick: Tick, deadline: Option<Instant>) -> Result<()> {
        let end = self.mark()?.value;
        if tick > end {
            return Err(Cause::Argument.because(format!("cannot wait for {tick}: the timeline ends at {end}")));
        }
        self.staging.drain(&mut self.queue, tick, deadline)?;
        self.queue.wait(tick, deadline)?;
        self.note_progress();
        Ok(())
    }

    pub fn synchronize(&mut self) -> Result<()> {
        self.wait(self.queue.end().value, None)
    }
}
