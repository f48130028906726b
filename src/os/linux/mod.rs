//! Linux, with glibc's loader.

pub mod image;
pub mod loader;
pub mod maps;
pub mod notify;
pub mod pages;
pub mod process;
pub mod ram;

pub use super::unix::trace_file;
