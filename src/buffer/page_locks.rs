//! The host weights that are page-locked in place, and the rule for locking more.
//!
//! The weights that a reserved graph uploads are locked while the engine is quiet. If it never is, a weight is locked
//! when it is about to be uploaded again, once earlier uploads have paid for that. Locks are whole pages inside the weight's buffer and never overlap, so a page that two weights share belongs to
//! the lock of the first. The driver refuses a copy that crosses the end of a lock: copies are cut into [`Zone`]s, and
//! nothing is locked or unlocked while one is being issued.
//!
//! A lock is optional memory: the driver keeps its page tables on the device.

use crate::driver::{Access, Context, Memory, Vendor};
use crate::ggml::once::warn_once;
use crate::ggml::tally::{self, Count};
use crate::ggml::{Buffer, Device, Holder, Tensor, engine};
use crate::optional::{self, Cause, Optional};
use crate::os::fork::Lock;
use crate::os::pages::page_size;
use crate::os::ram;
use crate::plan::ranges::{Space, Span};
use crate::queue::conflicts;
use crate::{config, driver};
use std::ops::Range;
use std::sync::{Arc, MutexGuard};

/// The bytes that may be locked for each byte uploaded. That takes less time than the fast routes save, so a prompt
/// that needs few of a model's experts is not held up by locking them all.
const CREDIT_PER_BYTE: usize = 2;
/// A device maps each page of 4 KiB with an entry of 8 bytes.
const BYTES_PER_TABLE_BYTE: usize = 512;

/// Host memory that one copy may span.
#[derive(Clone, Copy)]
pub struct Zone {
    pub end: usize,
    /// `None` unless it is locked here.
    pub access: Option<Access>,
}

/// A tensor in host memory.
struct Weight {
    bytes: Range<usize>,
    buffer: Buffer,
    progress: Progress,
    /// Set while it waits for the engine to be quiet.
    destination: Option<Destination>,
}

#[derive(Clone, Copy)]
pub struct Destination {
    pub device: Device,
    pub vendor: &'static Vendor,
    /// In the device's memory.
    pub address: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Expected,
    Uploaded,
    /// Locked, or not to be.
    Settled,
}

struct PageLock {
    pages: Range<usize>,
    buffer: Buffer,
    vendor: &'static Vendor,
    context: Context,
    access: Access,
}

#[derive(Default)]
struct Table {
    /// Both by address, which is all that a transfer knows of its host bytes.
    weights: Vec<Weight>,
    locks: Vec<PageLock>,
    locked: usize,
    limit: Option<usize>,
    credit: usize,
    largest: usize,
    copying: usize,
    /// How many copies have ever begun.
    copies: u64,
    /// The device that the last lock was taken for.
    device: Holder,
}

struct PageLocks {
    table: Lock<Table>,
    _registered: Arc<AllLocks>,
}

/// The locks, as optional memory.
struct AllLocks;

impl Default for PageLocks {
    fn default() -> Self {
        let all = Arc::new(AllLocks);
        optional::register(Arc::<AllLocks>::downgrade(&all));
        Self { table: Lock::default(), _registered: all }
    }
}

fn table() -> MutexGuard<'static, Table> {
    engine().state::<PageLocks>().table.lock()
}

pub fn locked_bytes() -> usize {
    table().locked
}

/// The weights of one buffer. Its record drops this, and so unlocks them, once no queue uses the buffer.
pub(super) struct PageLocked(Buffer);

impl Drop for PageLocked {
    fn drop(&mut self) {
        let mut table = table();
        table.weights.retain(|weight| weight.buffer != self.0);
        // SAFETY: a record ends only after the work that uses its buffer.
        let failure = unsafe { table.unlock(|lock| lock.buffer == self.0) };
        drop(table);
        failure.into_iter().for_each(|(vendor, error)| stop_locking(vendor, error));
    }
}

fn stop_locking(vendor: &Vendor, error: driver::Error) {
    vendor.locking.fail(format_args!("no more weights are page-locked: {error}"));
}

enum Refusal {
    Limit(usize),
    Driver(driver::Error),
}

/// When a weight is to be uploaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    Now,
    /// A graph that uploads it has been reserved.
    Later,
}

/// Notes that the host weight `from` is to be uploaded, and locks it if its time has come. `attach` is called once for
/// each buffer, and must keep what it gets until that buffer's memory is to be freed.
pub(super) fn expect(from: Tensor, to: Destination, when: When, attach: impl FnOnce(PageLocked)) {
    let (start, buffer) = (from.data().expose_provenance(), from.required_storage());
    let bytes = start..start + from.nbytes();
    let found = table().enter(&bytes, buffer, (when == When::Later).then_some(to));
    match found {
        Found::FirstOfBuffer => attach(PageLocked(buffer)),
        Found::Due if when == When::Now => lock(&bytes, to),
        Found::Due | Found::NotDue => {}
    }
    if when == When::Later {
        optional::watch();
    }
}

fn lock(bytes: &Range<usize>, to: Destination) {
    // The backend is asked with the table unlocked, since it may log.
    if optional::spare(to.device.figures(), 0) < (bytes.len() / BYTES_PER_TABLE_BYTE) as isize {
        return table().credit = 0;
    }
    let locked = table().lock(bytes, to);
    match locked {
        Ok(()) => {}
        Err(Refusal::Driver(error)) => stop_locking(to.vendor, error),
        Err(Refusal::Limit(limit)) => {
            warn_once(&format!("weights past the first {} MiB are not page-locked; see FERRY_PIN_LIMIT", limit >> 20))
        }
    }
}

enum Found {
    FirstOfBuffer,
    NotDue,
    Due,
}

impl Optional for AllLocks {
    fn holder(&self) -> Holder {
        table().device
    }

    fn bytes(&self) -> usize {
        locked_bytes() / BYTES_PER_TABLE_BYTE
    }

    /// Locking a model again takes seconds, and what a lock holds on the device is little.
    fn can_expire(&self) -> bool {
        false
    }

    fn wants_more(&self) -> bool {
        table().weights.iter().any(|weight| weight.destination.is_some())
    }

    fn take_more(&self) {
        let next =
            table().weights.iter_mut().find_map(|weight| Some((weight.bytes.clone(), weight.destination.take()?)));
        if let Some((bytes, to)) = next.filter(|(_, to)| !to.vendor.locking.has_failed()) {
            lock(&bytes, to);
        }
    }

    fn give_back(&self, _: Cause) {
        let (copies, pages): (_, Vec<_>) = {
            let table = table();
            (table.copies, table.locks.iter().map(|lock| lock.pages.clone()).collect())
        };
        for pages in pages {
            conflicts::before_write(|| Span::new(Space::HOST, pages.start as u64, pages.len() as u64));
        }
        let mut table = table();
        if table.copying == 0 && table.copies == copies {
            table
                .weights
                .iter_mut()
                .for_each(|weight| (weight.progress, weight.destination) = (Progress::Expected, None));
            // SAFETY: the uploads from these pages were waited for, and none has begun since. A lock that cannot be
            // undone only keeps its memory.
            unsafe { table.unlock(|_| true) };
        }
    }
}

impl Table {
    /// Enters a weight that is new, and says whether one that is not should be locked now.
    fn enter(&mut self, bytes: &Range<usize>, buffer: Buffer, destination: Option<Destination>) -> Found {
        let at = self.position(bytes);
        if let Some(known) = self.weights.get_mut(at).filter(|known| known.bytes.start == bytes.start) {
            known.destination = destination.or(known.destination).filter(|_| known.progress != Progress::Settled);
            let is_due = known.progress == Progress::Uploaded && self.credit >= bytes.len();
            return if is_due { Found::Due } else { Found::NotDue };
        }
        let is_first = self.weights.iter().all(|known| known.buffer != buffer);
        self.largest = self.largest.max(bytes.len());
        self.weights.insert(at, Weight { bytes: bytes.clone(), buffer, progress: Progress::Expected, destination });
        // So that a graph allocates only on its first run.
        self.locks.reserve(self.weights.len().saturating_sub(self.locks.len()));
        if is_first { Found::FirstOfBuffer } else { Found::NotDue }
    }

    fn lock(
        &mut self,
        bytes: &Range<usize>,
        Destination { device, vendor, address }: Destination,
    ) -> Result<(), Refusal> {
        let (at, driver) = (self.position(bytes), vendor.driver);
        let is_due = |known: &&mut Weight| known.bytes == *bytes && known.progress != Progress::Settled;
        let Some(weight) = self.weights.get_mut(at).filter(is_due).filter(|_| self.copying == 0) else { return Ok(()) };
        let locate = |address| driver.locate(address).map_err(Refusal::Driver);
        let target = locate(address)?;
        // The compute buffer that it was reserved in may be gone.
        if target == Memory::Pageable {
            return Ok(());
        }
        (weight.progress, weight.destination) = (Progress::Settled, None);
        // A weight leaves the table before its buffer is freed.
        let buffer = weight.buffer;
        let pages = self.unlocked_pages(bytes, &buffer.range());
        let Memory::Device(context) = target else { return Ok(()) };
        if pages.is_empty() || locate(pages.start)? != Memory::Pageable {
            return Ok(());
        }
        let chosen = config::transfer::from_environment().0.pin_limit;
        let limit = *self.limit.get_or_insert_with(|| chosen.unwrap_or_else(ram::default_pin_limit));
        if self.locked + pages.len() > limit {
            return Err(Refusal::Limit(limit));
        }
        // SAFETY: the pages lie inside the buffer, whose record unlocks them before they are unmapped.
        let lock = |access| unsafe { driver.lock(context, pages.clone(), access) }.map(|()| access);
        // Memory that can be written is locked as such: under a read-only lock, a write to a copy-on-write page
        // would move it, and the device would go on reading the old one.
        let access = lock(Access::ReadWrite).or_else(|_| lock(Access::Read)).map_err(Refusal::Driver)?;
        self.credit = self.credit.min(2 * self.largest).saturating_sub(bytes.len());
        self.device = Some(device);
        self.locked += pages.len();
        tally::raise(Count::PageLockedPeak, self.locked as u64);
        let at = self.first_lock_past(pages.start);
        self.locks.insert(at, PageLock { pages, buffer, vendor, context, access });
        Ok(())
    }

    /// Returns the first failure.
    ///
    /// # Safety
    /// No pending work may use the chosen locks.
    unsafe fn unlock(&mut self, chosen: impl Fn(&PageLock) -> bool) -> Option<(&'static Vendor, driver::Error)> {
        let mut failure = None;
        for lock in self.locks.extract_if(.., |lock| chosen(lock)) {
            self.locked -= lock.pages.len();
            // SAFETY: `lock` locked these pages in this context, and the caller has waited for their uploads.
            let unlock = || unsafe { lock.vendor.driver.unlock(lock.context, lock.pages.start) };
            // A lock that outlives its memory would shadow whatever is mapped there next, so it gets a second try.
            failure = failure.or(unlock().or_else(|_| unlock()).err().map(|error| (lock.vendor, error)));
        }
        failure
    }

    fn position(&self, bytes: &Range<usize>) -> usize {
        self.weights.partition_point(|known| known.bytes.start < bytes.start)
    }

    fn first_lock_past(&self, address: usize) -> usize {
        self.locks.partition_point(|lock| lock.pages.end <= address)
    }

    fn zone(&self, address: usize) -> Zone {
        match self.locks.get(self.first_lock_past(address)) {
            Some(lock) if lock.pages.start <= address => Zone { end: lock.pages.end, access: Some(lock.access) },
            next => Zone { end: next.map_or(usize::MAX, |lock| lock.pages.start), access: None },
        }
    }

    /// The first run of pages that hold some of `bytes`, lie inside `buffer`, and have no lock.
    fn unlocked_pages(&self, bytes: &Range<usize>, buffer: &Range<usize>) -> Range<usize> {
        let page = page_size();
        let mut start = (bytes.start / page * page).max(buffer.start.next_multiple_of(page));
        while let Zone { end, access: Some(_) } = self.zone(start) {
            start = end;
        }
        start..bytes.end.next_multiple_of(page).min(buffer.end / page * page).min(self.zone(start).end)
    }
}

/// While it lives, no lock is added or given back.
pub struct Copying(&'static Vendor);

impl Copying {
    pub fn begin(vendor: &'static Vendor) -> Self {
        let mut table = table();
        table.copying += 1;
        table.copies += 1;
        Self(vendor)
    }

    pub fn zone(&self, address: usize) -> Zone {
        let table = table();
        // Another driver's lock means nothing to this one.
        let is_own = |_: &Access| std::ptr::eq(table.locks[table.first_lock_past(address)].vendor, self.0);
        let zone = table.zone(address);
        Zone { access: zone.access.filter(is_own), ..zone }
    }

    /// Counts an upload of `bytes` from `address`.
    pub fn note_upload(&self, address: usize, bytes: usize) {
        let table = &mut *table();
        let before = table.weights.partition_point(|weight| weight.bytes.start <= address);
        if let Some(weight) = table.weights[..before].last_mut().filter(|known| address < known.bytes.end) {
            table.credit = table.credit.saturating_add(CREDIT_PER_BYTE * bytes);
            if weight.progress == Progress::Expected {
                weight.progress = Progress::Uploaded;
            }
        }
    }
}

impl Drop for Copying {
    fn drop(&mut self) {
        table().copying -= 1;
    }
}
