//! Mapping pages, and giving them back.

use super::maps;
use crate::os::Mapped;
use memmap2::MmapMut;
use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::ptr::{null, without_provenance};
use windows_sys::Win32::System::Memory::{
    MEM_FREE, MEM_RELEASE, MEM_RESERVE, PAGE_NOACCESS, VirtualAlloc, VirtualFree, VirtualUnlock,
};

/// On x86-64.
pub fn page_size() -> usize {
    4096
}

/// Fresh, zeroed pages.
pub fn map(bytes: usize) -> io::Result<MmapMut> {
    MmapMut::map_anon(bytes)
}

pub use map as map_for_device;

pub fn is_mapped(bytes: Range<usize>) -> bool {
    maps::all(bytes, |region| region.State != MEM_FREE)
}

/// Lets the kernel have the pages of a mapped file back. What the bytes read as does not change.
///
/// # Safety
/// `bytes` must lie in a mapping of that kind.
pub unsafe fn evict(_mapped: Mapped, bytes: Range<usize>) {
    // The last page may hold bytes that are still to be read, and stays.
    let [start, end] = [bytes.start, bytes.end].map(|at| at - at % page_size());
    // SAFETY: on pages that are not locked, the call only takes them out of the working set.
    unsafe { VirtualUnlock(without_provenance(start), end - start) };
}

/// Addresses that nothing else gets, and that fault when they are followed.
pub struct Inaccessible(*mut c_void);

impl Inaccessible {
    pub fn new(bytes: usize) -> Option<Self> {
        // SAFETY: a new reservation, at an address of the kernel's choice.
        let start = unsafe { VirtualAlloc(null(), bytes, MEM_RESERVE, PAGE_NOACCESS) };
        (!start.is_null()).then(|| Self(start))
    }

    pub fn start(&self) -> *mut u8 {
        self.0.cast()
    }
}

impl Drop for Inaccessible {
    fn drop(&mut self) {
        // SAFETY: `new` made this reservation, and nothing can have referred into it.
        unsafe { VirtualFree(self.0, 0, MEM_RELEASE) };
    }
}

#[cfg(test)]
pub fn is_readable(byte: *const u8) -> bool {
    super::process::OwnMemory.word(byte.addr()).is_some()
}
