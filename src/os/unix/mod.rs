//! What Linux and macOS have in common.

mod forking;
pub mod pages;
pub mod process;
pub mod trace_file;
