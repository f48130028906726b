//! `notify`, on a system where the `ferry` command has no way to listen.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;

pub const EFFECT: &str = "effect";
pub const SIMULATOR: &str = "simulator";

pub fn send(_notice: &str) {}

pub fn is_watched() -> bool {
    false
}

pub fn report(_text: &str, _attachment: Option<&File>) {}

pub fn shared_counters<const N: usize>() -> io::Result<(&'static [AtomicU64; N], File)> {
    Err(io::ErrorKind::Unsupported.into())
}
