//! The host weights that are page-locked in place, and the rule for locking more.
//!
//! A weight is locked when it is about to be uploaded again, if the limit has room and earlier uploads have paid for
//! it. Locks are whole pages inside the weight's buffer and never overlap, so a page that two weights share belongs to
//! the lock of the first. The driver refuses a copy that crosses the end of a lock: copies are cut into [`Zone`]s, and
//! nothing is locked while one is being issued.

use crate::driver::{Access, Context, Driver, Error, Memory, page_size};
use crate::memory::ram;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The bytes that may be locked for each byte uploaded. That takes less time than the fast routes save, so a prompt
/// that needs few of a model's experts is not held up by locking them all.
const CREDIT_PER_BYTE: usize = 2;

/// Host memory that one copy may span.
#[derive(Clone, Copy)]
pub struct Zone {
    pub end: usize,
    /// `None` unless it is locked here.
    pub access: Option<Access>,
}

/// A tensor in host memory.
#[derive(Clone)]
pub struct Weight {
    pub bytes: Range<usize>,
    /// Names its buffer.
    pub owner: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Expected,
    Uploaded,
    /// Locked, or not to be.
    Settled,
}

struct Lock {
    pages: Range<usize>,
    owner: usize,
    context: Context,
    access: Access,
}

#[derive(Default)]
struct Table {
    /// Both by address.
    weights: Vec<(Weight, Stage)>,
    locks: Vec<Lock>,
    locked: usize,
    limit: Option<usize>,
    credit: usize,
    largest: usize,
    copying: usize,
}

pub struct Locks(Mutex<Table>);

/// While it lives, no lock is added.
pub struct Copying<'a>(&'a Locks);

pub enum Refusal {
    Limit(usize),
    Driver(Error),
}

impl Locks {
    pub fn new(limit: Option<usize>) -> Self {
        Self(Mutex::new(Table { limit, ..Table::default() }))
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn bytes(&self) -> usize {
        self.table().locked
    }

    pub fn begin_copy(&self) -> Copying<'_> {
        self.table().copying += 1;
        Copying(self)
    }

    /// Notes that `weight` is about to be uploaded to the address `target`, and locks it if its time has come.
    ///
    /// # Safety
    /// `buffer` must give the bytes of the weight's buffer, which stay mapped until [`Self::release`].
    pub unsafe fn expect(
        &self,
        driver: &dyn Driver,
        weight: Weight,
        buffer: Range<usize>,
        target: usize,
    ) -> Result<(), Refusal> {
        let table = &mut *self.table();
        let (at, size) =
            (table.weights.partition_point(|known| known.0.bytes.start < weight.bytes.start), weight.bytes.len());
        let Some((_, stage)) = table.weights.get_mut(at).filter(|known| known.0.bytes.start == weight.bytes.start)
        else {
            table.largest = table.largest.max(size);
            table.weights.insert(at, (weight, Stage::Expected));
            // So that a graph allocates only on its first run.
            table.locks.reserve(table.weights.len().saturating_sub(table.locks.len()));
            return Ok(());
        };
        if *stage != Stage::Uploaded || table.copying > 0 || table.credit < size {
            return Ok(());
        }
        *stage = Stage::Settled;
        let pages = table.unlocked_pages(&weight.bytes, &buffer);
        let locate = |address| driver.locate(address).map_err(Refusal::Driver);
        let Memory::Device(context) = locate(target)? else { return Ok(()) };
        if pages.is_empty() || locate(pages.start)? != Memory::Pageable {
            return Ok(());
        }
        let limit = *table.limit.get_or_insert_with(ram::default_pin_limit);
        if table.locked + pages.len() > limit {
            return Err(Refusal::Limit(limit));
        }
        // SAFETY: the pages lie inside the buffer.
        let lock = |access| unsafe { driver.lock(context, pages.clone(), access) }.map(|()| access);
        // Memory that can be written is locked as such: under a read-only lock, a write to a copy-on-write page
        // would move it, and the device would go on reading the old one.
        let access = lock(Access::ReadWrite).or_else(|_| lock(Access::Read)).map_err(Refusal::Driver)?;
        table.credit = table.credit.min(2 * table.largest) - size;
        table.locked += pages.len();
        let at = table.first_lock_past(pages.start);
        table.locks.insert(at, Lock { pages, owner: weight.owner, context, access });
        Ok(())
    }

    /// Unlocks and forgets the weights of a buffer.
    ///
    /// # Safety
    /// No queued work may use the buffer.
    pub unsafe fn release(&self, driver: &dyn Driver, owner: usize) -> Result<(), Error> {
        let table = &mut *self.table();
        table.weights.retain(|(weight, _)| weight.owner != owner);
        let mut result = Ok(());
        for lock in table.locks.extract_if(.., |lock| lock.owner == owner) {
            table.locked -= lock.pages.len();
            // SAFETY: `expect` locked these pages, and the caller's promise.
            let unlock = || unsafe { driver.unlock(lock.context, lock.pages.start) };
            // A lock that outlives its memory would shadow whatever is mapped there next, so it gets a second try.
            result = result.and(unlock().or_else(|_| unlock()));
        }
        result
    }
}

impl Table {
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

impl Copying<'_> {
    pub fn zone(&self, address: usize) -> Zone {
        self.0.table().zone(address)
    }

    /// Counts an upload of `bytes` from `address`.
    pub fn note_upload(&self, address: usize, bytes: usize) {
        let table = &mut *self.0.table();
        let before = table.weights.partition_point(|(weight, _)| weight.bytes.start <= address);
        if let Some((_, stage)) = table.weights[..before].last_mut().filter(|known| address < known.0.bytes.end) {
            table.credit = table.credit.saturating_add(CREDIT_PER_BYTE * bytes);
            if *stage == Stage::Expected {
                *stage = Stage::Uploaded;
            }
        }
    }
}

impl Drop for Copying<'_> {
    fn drop(&mut self) {
        self.0.table().copying -= 1;
    }
}
