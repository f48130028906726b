//! Becomes a command, so that its process id, signals, streams and exit status are its own.

use super::listener::Listener;
use super::{Ended, ignore_sigpipe, succeeded};
use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};

/// What a watcher gets when the command cannot be started.
pub const DISMISSAL: &[u8] = b"dismissal";

/// Returns only if the command cannot be started. A detached process runs `follow` on the watch, with the command's id.
pub fn hand_over<Watch: AsRef<Listener>>(
    mut command: Command,
    watch: Option<Watch>,
    follow: impl FnOnce(Watch, u32, &Ended),
    cannot_watch: impl FnOnce(io::Error),
) -> io::Result<c_int> {
    let start_watcher = |watch: Watch| {
        let (ended, root, name) = (this_process()?, process::id(), watch.as_ref().name.clone());
        let kept = [io::stderr().as_fd(), watch.as_ref().as_fd(), ended.as_fd()].map(|source| source.as_raw_fd());
        detach(&kept, || follow(watch, root, &ended)).map(|()| name)
    };
    let watcher = watch.and_then(|watch| start_watcher(watch).map_err(cannot_watch).ok());
    keep_sigpipe(&mut command);
    let error = command.exec();
    // At worst a needless warning follows the error.
    _ = watcher.map(|name| Listener::tell(&name, DISMISSAL));
    Err(error)
}

/// A descriptor that becomes readable when this process ends, whatever program it has become by then.
fn this_process() -> io::Result<OwnedFd> {
    // SAFETY: the call takes two numbers, and returns a new descriptor or -1.
    unsafe { Ok(OwnedFd::from_raw_fd(succeeded(libc::syscall(libc::SYS_pidfd_open, process::id(), 0) as RawFd)?)) }
}

/// Runs `work` in a process that the command cannot notice: it is not its child, gets none of its signals, and holds
/// only the descriptors in `kept`, so no other pipe stays open for its sake.
fn detach(kept: &[RawFd], work: impl FnOnce()) -> io::Result<()> {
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
fn keep_sigpipe(command: &mut Command) {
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
