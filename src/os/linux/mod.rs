//! Linux, with glibc's loader.

pub mod channel;
pub mod image;
pub mod loader;
pub mod maps;
pub mod pages;
pub mod process;
pub mod ram;

pub use super::unix::trace_file;
