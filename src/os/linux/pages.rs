//! Mapping pages, and advising the kernel about them.

use crate::os::Mapped;
pub use crate::os::unix::pages::*;
use memmap2::{Advice, MmapMut};
use std::io;
use std::ops::Range;
use std::ptr::without_provenance_mut as address;

/// Fresh, zeroed pages.
pub fn map(bytes: usize) -> io::Result<MmapMut> {
    // Huge pages only make it faster.
    MmapMut::map_anon(bytes).inspect(|map| _ = map.advise(Advice::HugePage))
}

/// Fresh pages that a device is to hold on to. A fork must not part this process from them, as older kernels let it.
pub fn map_for_device(bytes: usize) -> io::Result<MmapMut> {
    map(bytes).and_then(|map| map.advise(Advice::DontFork).map(|()| map))
}

/// Lets the kernel have the pages of a mapped file back. No advice here changes what the bytes read as, so a kernel
/// that declines it does no harm.
///
/// # Safety
/// `bytes` must lie in a mapping of that kind.
pub unsafe fn evict(mapped: Mapped, bytes: Range<usize>) {
    let advice: &[_] = match mapped {
        // First in line for eviction, and then no longer held by this process. They stay cached while RAM is plenty.
        Mapped::SharedFile => &[libc::MADV_COLD, libc::MADV_DONTNEED],
        // `MADV_DONTNEED` would discard what was written to a private mapping.
        Mapped::OtherFile => &[libc::MADV_PAGEOUT],
    };
    // The last page may hold bytes that are still to be read, and stays.
    let [start, end] = [bytes.start, bytes.end].map(|at| at - at % page_size());
    for &advice in advice {
        // SAFETY: whole pages of the mapping, whose contents the advice keeps.
        unsafe { libc::madvise(address(start), end - start, advice) };
    }
}
