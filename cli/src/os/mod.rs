//! What the command asks of the operating system beyond the standard library. No other module of it names `libc`,
//! Windows's API, the kernel's files or the format of a program. Each system has a folder, with the same names in it.

pub mod code;
pub mod processes;

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

use listener::Reply;
use std::fs::File;
use std::process::ExitStatus;
use std::time::Duration;
pub use system::{Ended, exit_at_once, ignore_sigpipe, missed_deadline, set_deadline};
pub use system::{hand_over, listener, loader, running, store};

/// What a [`listener::Listener`] has received.
pub struct Message {
    /// The sender's process id.
    pub sender: u32,
    pub bytes: Vec<u8>,
    pub reply: Reply,
    pub attachment: Option<File>,
}

/// What a command that has ended has used.
pub struct Usage {
    pub status: ExitStatus,
    pub time: Duration,
    /// The most RAM that the command, or any one of the processes that it waited for, had resident.
    pub peak_bytes: u64,
}
