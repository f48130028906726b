//! The file of `FERRY_TRACE`, which others may read and only this process may write.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;
use windows_sys::Win32::Foundation::ERROR_SHARING_VIOLATION;
use windows_sys::Win32::Storage::FileSystem::FILE_SHARE_READ;

pub struct TraceFile(File);

impl TraceFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        match File::options().write(true).create(true).truncate(true).share_mode(FILE_SHARE_READ).open(path) {
            Err(why) if why.raw_os_error() == Some(ERROR_SHARING_VIOLATION as i32) => {
                Err(crate::os::timeline_is_taken())
            }
            opened => opened.map(Self),
        }
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        (&self.0).seek(SeekFrom::Start(offset))?;
        (&self.0).write_all(bytes)
    }

    pub fn shorten(&self, bytes: u64) -> io::Result<()> {
        self.0.set_len(bytes)
    }
}
