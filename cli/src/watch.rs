//! Warns when a command ends and Ferry has not taken effect in it.
//!
//! `ferry run` is gone once the command starts, so a detached process listens for the notices that the library sends
//! (src/host/notify.rs). It ends as soon as it has them all, and otherwise with the command.

use crate::launch;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::{self, Command};
use std::time::UNIX_EPOCH;

pub struct Expectation {
    pub notice: &'static str,
    /// The warning if that notice never comes.
    pub otherwise: String,
}

pub struct Watcher(SocketAddr);

impl Watcher {
    /// Watches this process, which is about to become `command`.
    pub fn start(command: &mut Command, expectations: &[Expectation]) -> io::Result<Self> {
        // Containers that share a network also share these names, and may repeat a process id.
        let name = format!("ferry-run-{}-{}", process::id(), UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos());
        let address = SocketAddr::from_abstract_name(&name)?;
        let socket = UnixDatagram::bind_addr(&address)?;
        socket.set_nonblocking(true)?;
        // SAFETY: the call takes two numbers, and returns a new descriptor or -1.
        let process =
            unsafe { OwnedFd::from_raw_fd(succeeded(libc::syscall(libc::SYS_pidfd_open, process::id(), 0) as RawFd)?) };
        detach(&[libc::STDERR_FILENO, socket.as_raw_fd(), process.as_raw_fd()], || {
            for missed in listen(&socket, &process, expectations) {
                // Nobody may be left to read it.
                let _ = io::stderr().write_all(format!("ferry: warning: {}\n", missed.otherwise).as_bytes());
            }
        })?;
        launch::extend(command, "FERRY_NOTIFY", name.as_ref());
        Ok(Self(address))
    }

    /// Ends the watch without a warning.
    pub fn dismiss(&self, expectations: &[Expectation]) {
        for expected in expectations {
            // At worst a needless warning follows the error that led here.
            let _ = UnixDatagram::unbound().and_then(|socket| socket.send_to_addr(expected.notice.as_bytes(), &self.0));
        }
    }
}

fn succeeded(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The expectations that are still open when `process` ends.
fn listen<'a>(socket: &UnixDatagram, process: &OwnedFd, expectations: &'a [Expectation]) -> Vec<&'a Expectation> {
    let mut open: Vec<_> = expectations.iter().collect();
    let mut sources =
        [socket.as_raw_fd(), process.as_raw_fd()].map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    while !open.is_empty() && sources[1].revents == 0 {
        // SAFETY: the array has that many entries.
        unsafe { libc::poll(sources.as_mut_ptr(), sources.len() as libc::nfds_t, -1) };
        let mut notice = [0; 32];
        while let Ok(length) = socket.recv(&mut notice) {
            open.retain(|expected| expected.notice.as_bytes() != &notice[..length]);
        }
    }
    open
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
                work();
            }
            libc::_exit(0);
        }
        libc::waitpid(child, std::ptr::null_mut(), 0);
    }
    Ok(())
}
