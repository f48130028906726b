//! Windows.

pub mod code;
pub mod hand_over;
pub mod listener;
pub mod loader;
pub mod processes;
pub mod running;
pub mod store;

use std::io;
use std::os::windows::io::{FromRawHandle, OwnedHandle};
use std::process::ExitStatus;
use std::time::Duration;
use windows_sys::Win32::Foundation::{ERROR_TIMEOUT, HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, TerminateProcess};

/// A command's process, which is signalled when it ends.
pub type Ended = OwnedHandle;

fn succeeded(result: i32) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// # Safety
/// `handle` must be what a call has just returned: a new handle, or a sign of failure.
unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    succeeded((!handle.is_null() && handle != INVALID_HANDLE_VALUE).into())?;
    // SAFETY: nothing else owns it.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

/// A write to a closed pipe is an error already.
pub fn ignore_sigpipe() {}

/// Has this process ended after `seconds`, even if it hangs.
pub fn set_deadline(seconds: u32) {
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_secs(seconds.into()));
        end_with(ERROR_TIMEOUT)
    });
}

pub fn missed_deadline(status: ExitStatus) -> bool {
    status.code() == Some(ERROR_TIMEOUT as i32)
}

/// Ends the process successfully, and runs no destructor.
pub fn exit_at_once() -> ! {
    end_with(0)
}

fn end_with(status: u32) -> ! {
    // SAFETY: the call has no preconditions.
    unsafe { TerminateProcess(GetCurrentProcess(), status) };
    unreachable!("a process may always end itself")
}
