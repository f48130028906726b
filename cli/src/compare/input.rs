//! Gives every run the same standard input.
//!
//! This process's own is recorded as the runs take it, since it may never end and the command may never read it.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::thread;

/// `None` for a terminal, where nobody would type the same each time.
pub struct Input(Option<Arc<Mutex<File>>>);

impl Input {
    pub fn new() -> io::Result<Self> {
        let recording = (!io::stdin().is_terminal()).then(tempfile::tempfile).transpose()?;
        Ok(Self(recording.map(|file| Mutex::new(file).into())))
    }

    pub fn for_a_run(&self) -> io::Result<Stdio> {
        let Some(recording) = self.0.clone() else { return Ok(Stdio::null()) };
        let (reader, mut writer) = io::pipe()?;
        // It ends with the input, or with an error once the run has ended.
        thread::spawn(move || io::copy(&mut Replay { recording, position: 0 }, &mut writer));
        Ok(reader.into())
    }
}

struct Replay {
    recording: Arc<Mutex<File>>,
    position: u64,
}

impl Replay {
    fn recorded(&self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut file = self.recording.lock().expect("no holder panics");
        file.seek(SeekFrom::Start(self.position))?;
        file.read(bytes)
    }

    fn fresh(&self, bytes: &mut [u8]) -> io::Result<usize> {
        // The replay of an earlier run may still be waiting for input, and records that before it lets go.
        let mut source = io::stdin().lock();
        let mut length = self.recorded(bytes)?;
        if length == 0 {
            length = source.read(bytes)?;
            let mut file = self.recording.lock().expect("no holder panics");
            file.seek(SeekFrom::End(0))?;
            file.write_all(&bytes[..length])?;
        }
        Ok(length)
    }
}

impl Read for Replay {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let length = match self.recorded(bytes)? {
            0 => self.fresh(bytes)?,
            length => length,
        };
        self.position += length as u64;
        Ok(length)
    }
}
