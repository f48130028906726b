//! What the command asks of the operating system beyond the standard library. No other module of it names `libc`,
//! the kernel's files or the format of a program.

pub mod code;
pub mod listener;
pub mod processes;
pub mod running;

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus};
use std::ptr::NonNull;
use std::time::Duration;

fn succeeded(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A descriptor that becomes readable when this process ends, whatever program it has become by then.
pub fn this_process() -> io::Result<OwnedFd> {
    // SAFETY: the call takes two numbers, and returns a new descriptor or -1.
    unsafe { Ok(OwnedFd::from_raw_fd(succeeded(libc::syscall(libc::SYS_pidfd_open, process::id(), 0) as RawFd)?)) }
}

/// Blocks until one of `sources` is readable or the time is up, and says which are.
pub fn wait_for_any<const N: usize>(sources: [BorrowedFd; N], time: Option<Duration>) -> [bool; N] {
    let mut sources = sources.map(|source| libc::pollfd { fd: source.as_raw_fd(), events: libc::POLLIN, revents: 0 });
    // SAFETY: the array has that many entries.
    unsafe {
        libc::poll(sources.as_mut_ptr(), N as libc::nfds_t, time.map_or(-1, |time| time.as_millis() as c_int + 1))
    };
    sources.map(|source| source.revents != 0)
}

/// The libraries in a value of `LD_PRELOAD`.
pub fn preloads(list: &OsStr) -> impl Iterator<Item = &OsStr> {
    list.as_bytes().split(|byte| b": ".contains(byte)).filter(|file| !file.is_empty()).map(OsStr::from_bytes)
}

/// Runs `work` in a process that the command cannot notice: it is not its child, gets none of its signals, and holds
/// only the descriptors in `kept`, so no other pipe stays open for its sake.
pub fn detach(kept: &[RawFd], work: impl FnOnce()) -> io::Result<()> {
    let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: this process has one thread. The grandchild never returns, so it uses no closed descriptor again.
    unsafe {
        let child = succeeded(libc::fork())?;
        if child == 0 {
            libc::setsid();
            if libc::fork() == 0 {
                for &fd in open.iter().filter(|fd| !kept.contains(fd)) {
                    libc::close(fd);
                }
                ignore_sigpipe();
                work();
            }
            libc::_exit(0);
        }
        libc::waitpid(child, std::ptr::null_mut(), 0);
    }
    Ok(())
}

/// `Command` resets SIGPIPE to its default, also where the caller had it ignored.
pub fn keep_sigpipe(command: &mut Command) {
    // SAFETY: this process installs no handlers, so the disposition is "default" or "ignore", and `signal` is
    // async-signal-safe.
    unsafe {
        let inherited = libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        command.pre_exec(move || {
            libc::signal(libc::SIGPIPE, inherited);
            Ok(())
        });
    }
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

/// The first definition of `name` in the process.
pub fn find_symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: `name` is a C string.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}
