//! The folder that Ferry's notices and reports come to, each as a file. The other end is src/os/windows/channel.rs.

use super::Ended;
use crate::os::Message;
use std::fs::{self, File};
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::AsRawHandle;
use std::path::PathBuf;
use std::time::Duration;
use tempfile::TempDir;
use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE, WAIT_OBJECT_0};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_NOTIFY_CHANGE_FILE_NAME, FindCloseChangeNotification, FindFirstChangeNotificationW, FindNextChangeNotification,
};
use windows_sys::Win32::System::Threading::{INFINITE, WaitForMultipleObjects};

pub struct Listener {
    folder: TempDir,
    /// It is signalled when a file comes or goes.
    change: HANDLE,
    /// For `FERRY_NOTIFY`.
    pub name: String,
}

/// The sender of a report waits until this is dropped.
#[derive(Default)]
pub struct Reply(Option<PathBuf>);

impl Reply {
    /// The sender needs no answer: it reports its end in any case.
    pub fn write(&mut self, _answer: &[u8]) {}
}

impl Drop for Reply {
    fn drop(&mut self) {
        _ = self.0.as_ref().map(fs::remove_file);
    }
}

impl Listener {
    pub fn bind(prefix: &str) -> io::Result<Self> {
        let folder = TempDir::with_prefix(prefix)?;
        let path: Vec<_> = folder.path().as_os_str().encode_wide().chain([0]).collect();
        // SAFETY: the path ends in a NUL.
        let change = unsafe { FindFirstChangeNotificationW(path.as_ptr(), 0, FILE_NOTIFY_CHANGE_FILE_NAME) };
        super::succeeded((change != INVALID_HANDLE_VALUE).into())?;
        Ok(Self { name: folder.path().file_name().unwrap_or_default().to_string_lossy().into(), folder, change })
    }

    /// Blocks until there is a message, the command has ended or the time is up. Says whether it has ended.
    pub fn wait(&self, ended: &Ended, time: Option<Duration>) -> bool {
        let time = if self.next().is_some() { 0 } else { time.map_or(INFINITE, |time| time.as_millis() as u32 + 1) };
        // SAFETY: both handles are open.
        unsafe {
            let woken = WaitForMultipleObjects(2, [ended.as_raw_handle(), self.change].as_ptr(), 0, time);
            FindNextChangeNotification(self.change);
            woken == WAIT_OBJECT_0
        }
    }

    /// The next message, if there is one already.
    pub fn receive(&self) -> Option<Message> {
        let path = self.next()?;
        let sender: u32 = path.file_name()?.to_str()?.split('.').next()?.parse().ok()?;
        let attachment = File::open(path.with_file_name(format!("{sender}.attachment"))).ok();
        Some(Message { sender, bytes: fs::read(&path).ok()?, reply: Reply(Some(path)), attachment })
    }

    fn next(&self) -> Option<PathBuf> {
        let files = fs::read_dir(&self.folder).ok()?.flatten().map(|entry| entry.path());
        files.filter(|file| file.extension().is_some_and(|kind| kind == "message")).min()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // SAFETY: `bind` opened it.
        unsafe { FindCloseChangeNotification(self.change) };
    }
}
