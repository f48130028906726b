//! The kernel's figures of RAM.

use crate::os::Figures;
use crate::os::ram::Ram;
use std::ffi::CStr;
use std::ptr::null_mut;

/// `None` if the system does not say. An `assumed` size is one more limit.
pub fn measure(assumed: Option<usize>) -> Option<Ram> {
    // The level is the percentage that is free or can be reclaimed.
    let (total, level) = (number(c"hw.memsize")?, number(c"kern.memorystatus_level")?);
    Some(Ram::within(Figures { free: total / 100 * level, total }, assumed.map(|total| (total, 0)), []))
}

fn number(name: &CStr) -> Option<usize> {
    let (mut value, mut bytes) = (0usize, size_of::<usize>());
    // SAFETY: the call writes at most `bytes` bytes, which are the low ones of the value.
    let status = unsafe { libc::sysctlbyname(name.as_ptr(), (&raw mut value).cast(), &mut bytes, null_mut(), 0) };
    (status == 0).then_some(value)
}
