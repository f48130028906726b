//! Pages, as POSIX has them.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{null_mut, without_provenance_mut as address};

pub fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn is_mapped(bytes: Range<usize>) -> bool {
    let start = bytes.start - bytes.start % page_size();
    // SAFETY: with `MS_ASYNC` the call touches no memory. It only fails where a page is not mapped.
    unsafe { libc::msync(address(start), bytes.end - start, libc::MS_ASYNC) == 0 }
}

/// Addresses that nothing else gets, and that fault when they are followed.
pub struct Inaccessible {
    start: *mut c_void,
    bytes: usize,
}

impl Inaccessible {
    pub fn new(bytes: usize) -> Option<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping, at an address of the kernel's choice.
        let start = unsafe { libc::mmap(null_mut(), bytes, libc::PROT_NONE, flags, -1, 0) };
        (start != libc::MAP_FAILED).then(|| Self { start, bytes })
    }

    pub fn start(&self) -> *mut u8 {
        self.start.cast()
    }
}

impl Drop for Inaccessible {
    fn drop(&mut self) {
        // SAFETY: `new` made this mapping, and nothing can have referred into it.
        unsafe { libc::munmap(self.start, self.bytes) };
    }
}

#[cfg(test)]
pub fn is_readable(byte: *const u8) -> bool {
    let (_reader, writer) = std::io::pipe().unwrap();
    // SAFETY: the kernel checks the address, and answers with an error where a load would fault.
    unsafe { libc::write(std::os::fd::AsRawFd::as_raw_fd(&writer), byte.cast(), 1) == 1 }
}
