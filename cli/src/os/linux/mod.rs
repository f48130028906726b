//! Linux.

pub mod code;
pub mod hand_over;
pub mod listener;
pub mod loader;
pub mod processes;
pub mod running;
pub mod store;

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

/// It becomes readable when a command ends.
pub type Ended = OwnedFd;

fn succeeded(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Blocks until one of `sources` is readable or the time is up, and says which are.
fn wait_for_any<const N: usize>(sources: [BorrowedFd; N], time: Option<Duration>) -> [bool; N] {
    let mut sources = sources.map(|source| libc::pollfd { fd: source.as_raw_fd(), events: libc::POLLIN, revents: 0 });
    // SAFETY: the array has that many entries.
    unsafe {
        libc::poll(sources.as_mut_ptr(), N as libc::nfds_t, time.map_or(-1, |time| time.as_millis() as c_int + 1))
    };
    sources.map(|source| source.revents != 0)
}

/// Makes a write to a closed pipe an error. `Command` undoes that for a child.
pub fn ignore_sigpipe() {
    // SAFETY: the call takes only numbers.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
}

/// Has this process ended after `seconds`, even if it hangs.
pub fn set_deadline(seconds: u32) {
    // SAFETY: both calls take only numbers.
    unsafe {
        libc::signal(libc::SIGALRM, libc::SIG_DFL);
        libc::alarm(seconds);
    }
}

pub fn missed_deadline(status: ExitStatus) -> bool {
    status.signal() == Some(libc::SIGALRM)
}

/// Ends the process successfully, and runs no destructor.
pub fn exit_at_once() -> ! {
    // SAFETY: the call has no preconditions.
    unsafe { libc::_exit(0) }
}
