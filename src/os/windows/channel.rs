//! A listener of the `ferry` command's, as a folder among the temporary files. A message is a file in it, which the
//! listener deletes once it has dealt with it. The other end is cli/src/os/windows/listener.rs.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

/// This process's file of that kind.
fn file(listener: &str, extension: &str) -> PathBuf {
    std::env::temp_dir().join(listener).join(format!("{}.{extension}", std::process::id()))
}

fn post(listener: &str, text: &str) -> io::Result<PathBuf> {
    static POSTED: AtomicU32 = AtomicU32::new(0);
    let partial = file(listener, &format!("{:08}.partial", POSTED.fetch_add(1, Ordering::Relaxed)));
    let message = partial.with_extension("message");
    fs::write(&partial, text)?;
    fs::rename(partial, &message).map(|()| message)
}

pub fn tell(listener: &str, notice: &str) -> io::Result<()> {
    post(listener, notice).map(drop)
}

/// Every watcher wants to hear of the end of a process that has reported, and finds the attachment by its name.
pub fn ask(watcher: &str, text: &str, _attachment: Option<&File>, patience: Duration) -> io::Result<Vec<u8>> {
    let (message, start) = (post(watcher, text)?, Instant::now());
    while message.exists() && start.elapsed() < patience {
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(b"follow".into())
}

/// An empty file for the watcher that has started this process, which is the last.
pub fn attachment(watchers: &[String]) -> io::Result<File> {
    let path = file(watchers.last().ok_or(io::ErrorKind::NotFound)?, "attachment");
    File::options().read(true).write(true).create_new(true).open(path)
}
