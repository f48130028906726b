//! How an address of this process is mapped.

use crate::os::Mapped;
use std::ops::Range;
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_MAPPED, MEMORY_BASIC_INFORMATION as Region, PAGE_READONLY, VirtualQuery,
};

/// `None` unless all of `bytes` lie in a view that cannot be written. The answer is never kept: mappings change.
pub fn of(bytes: Range<usize>) -> Option<Mapped> {
    all(bytes, |region| region.Type == MEM_MAPPED && region.Protect == PAGE_READONLY).then_some(Mapped::SharedFile)
}

/// Whether all of `bytes` are mapped, and none of them can be written.
pub fn is_read_only(bytes: Range<usize>) -> bool {
    all(bytes, |region| region.State == MEM_COMMIT && region.Protect == PAGE_READONLY)
}

/// Whether each run of like pages that `bytes` touch passes `test`.
pub(super) fn all(mut bytes: Range<usize>, test: impl Fn(&Region) -> bool) -> bool {
    while !bytes.is_empty() {
        let mut region = Region::default();
        // SAFETY: the call looks the address up, and fills in the structure.
        let filled =
            unsafe { VirtualQuery(std::ptr::without_provenance(bytes.start), &mut region, size_of::<Region>()) };
        if filled == 0 || !test(&region) {
            return false;
        }
        bytes.start = region.BaseAddress.addr() + region.RegionSize;
    }
    true
}
