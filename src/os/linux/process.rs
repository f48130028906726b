//! This process.

pub use crate::os::unix::process::*;
use std::fs::File;
use std::os::unix::fs::FileExt;

/// This process's memory, read through the kernel, which answers with an error where a load would fault.
pub struct OwnMemory(File);

impl OwnMemory {
    pub fn open() -> Result<Self, String> {
        File::open("/proc/self/mem").map(Self).map_err(|why| format!("cannot open /proc/self/mem: {why}"))
    }

    pub fn word(&self, address: usize) -> Option<usize> {
        let mut bytes = [0; size_of::<usize>()];
        self.0.read_exact_at(&mut bytes, address as u64).ok().map(|()| usize::from_ne_bytes(bytes))
    }
}
