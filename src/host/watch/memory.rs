//! This process's memory, for the sanitizer to hash.

use crate::observe::sanitizer::HostMemory;
use crate::plan::ranges::Span;
use rustc_hash::FxHasher;
use std::hash::Hasher;
use std::ptr::with_exposed_provenance_mut as pointer;

pub struct Process;

impl HostMemory for Process {
    fn is_mapped(&self, span: Span) -> bool {
        // SAFETY: neither call touches memory. `MS_ASYNC` does nothing on Linux but fail where a page is not mapped.
        unsafe {
            let start = span.start - span.start % libc::sysconf(libc::_SC_PAGESIZE) as u64;
            libc::msync(pointer(start as usize), (span.end - start) as usize, libc::MS_ASYNC) == 0
        }
    }

    fn hash(&self, span: Span, hasher: &mut FxHasher) {
        // SAFETY: the span is one that a queue was just told to read, or was since found to be mapped. Only an engine
        // that already races with that queue writes it meanwhile, and any value of the bytes will do.
        hasher.write(unsafe {
            std::slice::from_raw_parts(pointer(span.start as usize), (span.end - span.start) as usize)
        })
    }
}
