//! A command that runs as this process's child.

use super::Ended;
use crate::os::Usage;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::thread::{self, JoinHandle};
use std::time::Instant;

pub struct Running {
    pub id: u32,
    pub ended: Ended,
    waiter: JoinHandle<io::Result<Usage>>,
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
        Ok(Self { id, ended: ended.into(), waiter })
    }

    pub fn wait(self) -> io::Result<Usage> {
        self.waiter.join().expect("waiting does not panic")
    }
}
