//! A command that runs as this process's child.

use super::{Ended, loader, succeeded};
use crate::os::Usage;
use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::process::{Child, Command};
use std::time::Instant;
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};

pub struct Running {
    pub id: u32,
    pub ended: Ended,
    child: Child,
    start: Instant,
}

impl Running {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let (start, child) = (Instant::now(), loader::spawn(command)?);
        Ok(Self { id: child.id(), ended: child.as_handle().try_clone_to_owned()?, child, start })
    }

    /// The peak is that of the command's own process.
    pub fn wait(mut self) -> io::Result<Usage> {
        let (status, time, mut memory) = (self.child.wait()?, self.start.elapsed(), PROCESS_MEMORY_COUNTERS::default());
        let bytes = size_of_val(&memory) as u32;
        // SAFETY: the handle is open, and the structure has that size.
        let peak = succeeded(unsafe { K32GetProcessMemoryInfo(self.child.as_raw_handle(), &mut memory, bytes) });
        Ok(Usage { status, time, peak_bytes: peak.map_or(0, |()| memory.PeakWorkingSetSize as u64) })
    }
}
