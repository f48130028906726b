//! Stands in for a command, since no process can become another.

use super::listener::Listener;
use super::running::Running;
use super::{Ended, owned, succeeded};
use std::ffi::c_int;
use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::process::Command;
use std::ptr::null;
use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK, JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject,
};

/// Nothing sends it: the watcher is the process that starts the command.
pub const DISMISSAL: &[u8] = b"dismissal";

/// Runs the command, and meanwhile `follow` on the watch, with the command's id. Returns its exit status.
pub fn hand_over<Watch: AsRef<Listener>>(
    mut command: Command,
    watch: Option<Watch>,
    follow: impl FnOnce(Watch, u32, &Ended),
    _cannot_watch: impl FnOnce(io::Error),
) -> io::Result<c_int> {
    /// The command gets Ctrl+C too, and decides what comes of it.
    extern "system" fn ignore(_event: u32) -> i32 {
        1
    }
    // SAFETY: the handler does nothing.
    unsafe { SetConsoleCtrlHandler(Some(ignore), 1) };
    let running = Running::start(&mut command)?;
    let _tie = tie(&running.ended);
    if let Some(watch) = watch {
        follow(watch, running.id, &running.ended);
    }
    Ok(running.wait()?.status.code().expect("every status is a code"))
}

/// Has `process` killed if this one is, while the result lives. Its children are left alone.
fn tie(process: &OwnedHandle) -> io::Result<OwnedHandle> {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK;
    let (kind, bytes) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
    // SAFETY: the handles are open, and the structure has that size.
    unsafe {
        let job = owned(CreateJobObjectW(null(), null()))?;
        succeeded(SetInformationJobObject(job.as_raw_handle(), kind, (&raw const limits).cast(), bytes))?;
        succeeded(AssignProcessToJobObject(job.as_raw_handle(), process.as_raw_handle())).map(|()| job)
    }
}
