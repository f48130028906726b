//! The one record of each buffer. All that Ferry knows about a buffer hangs from it, and ends when that is freed.

use super::page_locks::{self, Destination, PageLocked, When};
use crate::driver::sycl::Usm;
use crate::driver::{Pinned, SharedMemory};
use crate::ggml::tally::HeldBuffer;
use crate::ggml::{Buffer, Holder, Tensor, engine};
use crate::lockless::Stamp;
use crate::os::fork::Lock;
use crate::os::maps;
use crate::queue::conflicts;
use memmap2::MmapRaw;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, MutexGuard};

#[derive(Default)]
pub(super) struct Record {
    page_locks: Option<PageLocked>,
    pub backing: Backing,
    claim: Option<(Claim, HeldBuffer)>,
    /// The placement policy put a device's buffer in RAM.
    pub is_placed_in_ram: bool,
    /// The addresses of a scheduler's results in it that stock would have in host memory.
    moved_results: Vec<Range<usize>>,
    /// For a buffer over the caller's memory, once that has been asked.
    is_read_only: Option<bool>,
    /// For a device's buffer, once that has been tried.
    is_mapped: Option<bool>,
}

/// Whose memory a buffer lies in.
#[derive(Default)]
pub(super) enum Backing {
    #[default]
    Backend,
    /// The backend's, at these addresses, and known only to the backend as pinned.
    PinnedByBackend(Range<usize>),
    Pinned(#[expect(dead_code, reason = "it is kept to be dropped")] Pinned),
    Shared(SharedMemory),
    Imported(Arc<Import>),
    Usm(Arc<Redirected>),
}

/// Host memory that a backend has imported.
pub(super) struct Import {
    /// The backend's own buffer over `memory`.
    pub inner: Buffer,
    pub memory: MmapRaw,
    /// The value of `backend_calls` when the backend last made the device's writes visible to the host.
    pub visible_at: Stamp,
}

impl Drop for Import {
    fn drop(&mut self) {
        // SAFETY: nothing else holds the backend's buffer, and the memory is unmapped only after this.
        unsafe { self.inner.free() }
    }
}

/// A backend's own buffer, whose context points at `memory` instead of at the backend's.
pub(super) struct Redirected {
    pub inner: Buffer,
    /// The context's field for the base, and what the backend had put there.
    field: *mut *mut u8,
    own_base: *mut u8,
    pub memory: Usm,
}

// SAFETY: the field is written only as this is made and dropped.
unsafe impl Send for Redirected {}
// SAFETY: as for `Send`.
unsafe impl Sync for Redirected {}

impl Redirected {
    /// # Safety
    /// `field` must be where `inner` keeps its base, and nothing else may hold that buffer.
    pub unsafe fn new(inner: Buffer, field: *mut *mut u8, memory: Usm) -> Self {
        // SAFETY: the caller's promise.
        Self { inner, field, own_base: unsafe { field.replace(memory.data()) }, memory }
    }
}

impl Drop for Redirected {
    fn drop(&mut self) {
        // SAFETY: nothing else holds the backend's buffer, which frees its own memory once it points there again.
        unsafe {
            self.field.write(self.own_base);
            self.inner.free()
        }
    }
}

/// A record may call the driver and take this lock as it ends, so none is dropped under it.
#[derive(Default)]
struct Table {
    records: FxHashMap<Buffer, Record>,
    /// The sum of the claims on each device, and on the host.
    held: FxHashMap<Holder, usize>,
}

#[derive(Default)]
struct Buffers {
    table: Lock<Table>,
    /// Whether a device's buffer has ever lain in RAM. Until then, a transfer takes no lock to find that out.
    any_in_ram: AtomicBool,
}

fn table() -> MutexGuard<'static, Table> {
    engine().state::<Buffers>().table.lock()
}

pub(super) fn edit<T>(buffer: Buffer, edit: impl FnOnce(&mut Record) -> T) -> T {
    edit(table().records.entry(buffer).or_default())
}

/// Gives a new buffer its memory.
pub(super) fn back(buffer: Buffer, backing: Backing) -> Buffer {
    if matches!(backing, Backing::Shared(_) | Backing::Imported(_) | Backing::Usm(_)) {
        engine().state::<Buffers>().any_in_ram.store(true, Ordering::Release);
    }
    edit(buffer, |record| std::mem::replace(&mut record.backing, backing));
    buffer
}

/// Looks at the record of a buffer that may be a device's in RAM.
#[inline]
pub(super) fn if_in_ram<T>(buffer: Buffer, look: impl FnOnce(&Record) -> Option<T>) -> Option<T> {
    let buffers = engine().state::<Buffers>();
    buffers.any_in_ram.load(Ordering::Acquire).then(|| look(buffers.table.lock().records.get(&buffer)?))?
}

#[inline]
pub fn is_placed_in_ram(buffer: Buffer) -> bool {
    if_in_ram(buffer, |record| Some(record.is_placed_in_ram)) == Some(true)
}

pub fn is_moved_result(buffer: Buffer, address: usize) -> bool {
    let holds = |record: &Record| record.moved_results.iter().any(|result| result.contains(&address));
    table().records.get(&buffer).is_some_and(holds)
}

pub fn set_moved_results(buffer: Buffer, results: Vec<Range<usize>>) {
    edit(buffer, |record| record.moved_results = results);
}

pub fn is_pinned_by_backend(address: usize) -> bool {
    let holds =
        |record: &Record| matches!(&record.backing, Backing::PinnedByBackend(bytes) if bytes.contains(&address));
    table().records.values().any(holds)
}

/// Only memory that the buffer does not own can be. Asking the system takes a millisecond, so the answer is kept.
pub fn is_read_only(buffer: Buffer) -> bool {
    buffer.vtable().free_buffer.is_none()
        && remembered(buffer, |record| &mut record.is_read_only, || maps::is_read_only(buffer.range()))
}

/// Whether the backend has mapped a device's buffer, as the first `probe` found.
pub fn is_mapped(buffer: Buffer, probe: impl FnOnce() -> bool) -> bool {
    remembered(buffer, |record| &mut record.is_mapped, probe)
}

/// `ask` runs outside the lock.
fn remembered(buffer: Buffer, field: fn(&mut Record) -> &mut Option<bool>, ask: impl FnOnce() -> bool) -> bool {
    edit(buffer, |record| *field(record)).unwrap_or_else(|| {
        let answer = ask();
        edit(buffer, |record| *field(record).insert(answer))
    })
}

/// For a new scheduler, since the engine may have changed the protection of its pages.
pub fn ask_read_only_anew() {
    table().records.values_mut().for_each(|record| record.is_read_only = None);
}

/// [`page_locks::expect`], with the locks hung from the record of the weight's buffer.
pub fn expect_upload(from: Tensor, to: Destination, when: When) {
    let attach = |locks| drop(edit(from.required_storage(), |record| record.page_locks.replace(locks)));
    page_locks::expect(from, to, when, attach);
}

/// The bytes that live buffers take on a device, or on the host.
pub(super) fn held(holder: Holder) -> usize {
    table().held.get(&holder).copied().unwrap_or(0)
}

/// Bytes that count as held. A buffer claims them before it is allocated, so two threads cannot both take the last.
pub(super) struct Claim {
    holder: Holder,
    bytes: usize,
    /// What was held when it was made.
    pub before: usize,
}

impl Claim {
    pub fn new(holder: Holder, bytes: usize) -> Self {
        let mut table = table();
        let held = table.held.entry(holder).or_default();
        let claim = Self { holder, bytes: bytes.min(usize::MAX - *held), before: *held };
        *held += claim.bytes;
        claim
    }

    /// A buffer that a backend itself got from Ferry has its claim already, and keeps that.
    pub fn keep_for(self, buffer: Buffer) {
        let (holder, bytes, mut claim) = (self.holder, self.bytes, Some(self));
        let mut keep = || Some((claim.take()?, HeldBuffer::new(holder, bytes)));
        edit(buffer, |record| record.claim = record.claim.take().or_else(&mut keep));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        table().held.entry(self.holder).and_modify(|held| *held -= self.bytes);
    }
}

/// The `free_buffer` slot of a buffer whose memory belongs to its record. To have one tells it from a buffer over the
/// caller's memory. [`retire`] has taken the record before it calls this.
pub(super) unsafe extern "C-unwind" fn end(buffer: Buffer) {
    let _record = table().records.remove(&buffer);
}

/// Waits for the work that uses a buffer, and gives its memory back. The header stays, as an empty buffer.
///
/// # Safety
/// No tensor in the buffer may be accessed afterwards.
pub unsafe fn retire(buffer: Buffer) {
    conflicts::before_free(buffer);
    let mut record = table().records.remove(&buffer).unwrap_or_default();
    // Pages are unlocked while they are still mapped.
    record.page_locks = None;
    // SAFETY: the caller is done with the buffer, and so is every queue.
    unsafe { buffer.retire() };
    // Memory that is Ferry's goes here, and then the claim on the budget.
    drop(record);
}

/// # Safety
/// Neither the buffer nor a tensor in it may be accessed afterwards.
pub unsafe fn free(buffer: Buffer) {
    // SAFETY: the caller is done with both the bytes and the header.
    unsafe {
        retire(buffer);
        buffer.free()
    }
}
