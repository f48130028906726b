//! Policy about memory: how much there is, how much is held, how much Ferry may take, and which kind a buffer gets.
#![forbid(unsafe_code)]

pub mod account;
pub mod budget;
pub mod carve_out;
pub mod mappings;
pub mod policy;
pub mod ram;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::Path;

/// The bytes of some memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    pub free: usize,
    pub total: usize,
}

/// A size, for a message.
pub struct Mebibytes(pub usize);

impl fmt::Display for Mebibytes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.2} MiB", self.0 as f64 / f64::from(1 << 20))
    }
}

/// Gives the text of one of the kernel's files, which is empty if there is no such file.
type Read<'a> = &'a dyn Fn(&Path) -> String;

fn read_file(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

fn share(bytes: usize, fraction: f64) -> usize {
    (bytes as f64 * fraction) as usize
}
