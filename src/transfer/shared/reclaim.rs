//! Filling a buffer in RAM from a mapped file, without holding both.

use crate::driver::page_size;
use crate::host::raw::USAGE_COMPUTE;
use crate::host::{Buffer, Rows, Tensor};
use crate::memory::mappings::{self, Mapped};
use crate::transfer::link;

/// Below this, finding the source's mapping costs more than its pages are worth.
const MIN_BYTES: usize = 256 << 10;
/// The most that exists twice at a time.
const PIECE: usize = 16 << 20;

/// [`link::set`], which lets the kernel have a mapped file's pages back as they are copied into such a buffer.
///
/// # Safety
/// As for [`link::set`].
#[inline]
pub unsafe fn set(buffer: Buffer, tensor: Tensor, data: *const u8, rows: Rows) {
    // What is copied into a compute buffer will be copied again.
    let is_load = rows.count == 1 && rows.size >= MIN_BYTES && buffer.usage() != USAGE_COMPUTE;
    let is_in_ram = is_load && super::inspect(buffer, |_| ()).is_some();
    let Some(mapped) = is_in_ram.then(|| mappings::of(data.addr()..data.addr() + rows.size)).flatten() else {
        // SAFETY: the caller's promise.
        return unsafe { link::set(buffer, tensor, data, rows) };
    };
    for done in (0..rows.size).step_by(PIECE) {
        let piece = Rows::one(rows.offset + done, PIECE.min(rows.size - done));
        // SAFETY: the piece lies inside the rows, whose source stays mapped during the call.
        unsafe {
            link::set(buffer, tensor, data.add(done), piece);
            reclaim(mapped, data.add(done), piece.size);
        }
    }
}

/// No advice here changes what the bytes read as, so a kernel that declines it does no harm.
///
/// # Safety
/// The bytes must lie in a mapping of that kind.
unsafe fn reclaim(mapped: Mapped, data: *const u8, bytes: usize) {
    let advice: &[_] = match mapped {
        // First in line for eviction, and then no longer held by this process. They stay cached while RAM is plenty.
        Mapped::SharedFile => &[libc::MADV_COLD, libc::MADV_DONTNEED],
        // `MADV_DONTNEED` would discard what was written to a private mapping.
        Mapped::OtherFile => &[libc::MADV_PAGEOUT],
    };
    // The last page may hold the start of the next piece, and goes with that one.
    let before = data.addr() % page_size();
    let length = (before + bytes) / page_size() * page_size();
    for &advice in advice {
        // SAFETY: whole pages of the mapping, whose contents the advice keeps.
        unsafe { libc::madvise(data.wrapping_sub(before).cast_mut().cast(), length, advice) };
    }
}
