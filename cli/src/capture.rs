//! A command's output, kept in a file: a pipe would have to be drained, and any child could hold it open.

use anyhow::{Context, Result};
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read, Seek, SeekFrom};
use std::process::Stdio;

pub struct Capture(File);

impl Capture {
    pub fn new() -> Result<Self> {
        tempfile::tempfile().map(Self).context("cannot make a temporary file for the command's output")
    }

    pub fn stream(&self) -> io::Result<Stdio> {
        self.0.try_clone().map(Stdio::from)
    }

    /// Its length and its hash.
    pub fn digest(mut self) -> io::Result<(u64, u64)> {
        let (mut hasher, mut piece, mut length) = (DefaultHasher::new(), Vec::new(), 0);
        self.0.rewind()?;
        while (&self.0).take(1 << 16).read_to_end(&mut piece)? > 0 {
            hasher.write(&piece);
            length += piece.len() as u64;
            piece.clear();
        }
        Ok((length, hasher.finish()))
    }

    /// Its [`last_lines`].
    pub fn end(mut self) -> io::Result<String> {
        let (length, mut bytes) = (self.0.metadata()?.len(), Vec::new());
        self.0.seek(SeekFrom::Start(length.saturating_sub(4096)))?;
        self.0.read_to_end(&mut bytes)?;
        Ok(last_lines(&bytes))
    }
}

/// The end of a log, indented, with a line break ahead of each line.
pub fn last_lines(log: &[u8]) -> String {
    let log = String::from_utf8_lossy(log);
    let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(6)..].iter().flat_map(|line| ["\n    ", line]).collect()
}
