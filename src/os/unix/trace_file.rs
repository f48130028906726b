//! The file of `FERRY_TRACE`. No use of it waits for another process or raises a signal, so the engine's handlers and
//! masks are left alone.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::Path;

pub struct TraceFile {
    file: File,
    /// A device such as `/dev/null` has no size and no owner.
    is_regular: bool,
}

impl TraceFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        if path.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo()) {
            return Err(io::Error::other("it is a pipe, and the timeline needs a file that it can seek in"));
        }
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = File::options().write(true).create(true).truncate(false).custom_flags(flags).open(path)?;
        let is_regular = file.metadata()?.is_file();
        if is_regular {
            // SAFETY: the call takes an open descriptor and a number.
            let is_ours = unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } == 0;
            if !is_ours && io::Error::last_os_error().kind() == ErrorKind::WouldBlock {
                return Err(crate::os::timeline_is_taken());
            }
            file.set_len(0)?;
        }
        Ok(Self { file, is_regular })
    }
}

/// The engine may change the limit at any time.
fn size_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the call fills in the structure that it is given.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur
}

impl TraceFile {
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        // The kernel would answer with SIGXFSZ, which ends the process.
        if self.is_regular && offset + bytes.len() as u64 > size_limit() {
            return Err(io::Error::other("it would pass the file size limit (ulimit -f)"));
        }
        self.file.write_all_at(bytes, offset)
    }

    pub fn shorten(&self, bytes: u64) -> io::Result<()> {
        self.file.set_len(bytes)
    }
}
