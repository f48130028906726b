//! A command that runs as this process's child.

use super::processes;
use rustix::process::{Pid, Signal, getpid, kill_process, set_child_subreaper};
use std::io::{self, PipeReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command, ExitStatus};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub struct Running {
    pub id: u32,
    /// It becomes readable when the command ends.
    pub ended: PipeReader,
    waiter: JoinHandle<io::Result<Usage>>,
}

pub struct Usage {
    pub status: ExitStatus,
    pub time: Duration,
    /// The most RAM that the command, or any one of the processes that it waited for, had resident.
    pub peak_bytes: u64,
}

impl Running {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        // SAFETY: the call takes only numbers. Where the signal is ignored, the kernel keeps no child's status.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        let ((ended, until_ended), start) = (io::pipe()?, Instant::now());
        let id = command.spawn()?.id();
        let waiter = thread::spawn(move || {
            let _until_ended = until_ended;
            // SAFETY: the structure holds only numbers.
            let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
            // SAFETY: both variables outlive the call.
            super::succeeded(unsafe { libc::wait4(id as libc::pid_t, &mut status, 0, &mut usage) })?;
            let peak_bytes = (usage.ru_maxrss as u64) << 10;
            Ok(Usage { status: ExitStatus::from_raw(status), time: start.elapsed(), peak_bytes })
        });
        Ok(Self { id, ended, waiter })
    }

    pub fn wait(self) -> io::Result<Usage> {
        self.waiter.join().expect("waiting does not panic")
    }
}

/// Kills, when it is dropped, every process that has been started from this one since it was made.
pub struct Offspring {
    /// A shell that becomes this program leaves it its own children.
    earlier: Vec<u32>,
}

impl Offspring {
    pub fn adopt() -> io::Result<Self> {
        // Orphans then stay among the descendants.
        set_child_subreaper(Some(getpid()))?;
        Ok(Self { earlier: processes::descendants(process::id(), &[]) })
    }
}

impl Drop for Offspring {
    fn drop(&mut self) {
        let mut killed = Vec::new();
        // One may have started another in the meantime.
        loop {
            let mut left = processes::descendants(process::id(), &self.earlier);
            left.retain(|id| !killed.contains(id));
            if left.is_empty() {
                return;
            }
            for &id in &left {
                // It may have ended, or be another user's.
                _ = Pid::from_raw(id as i32).map(|id| kill_process(id, Signal::KILL));
            }
            killed.extend(left);
        }
    }
}
