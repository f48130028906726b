//! Windows on x86-64. It has no preloading, so Ferry waits for a ggml's [`arrival`] and puts a [`detour`] into each of
//! its functions that Ferry replaces.

#[cfg(not(target_arch = "x86_64"))]
compile_error!("on Windows, Ferry builds only for x86-64");

pub mod arrival;
pub mod channel;
pub mod detour;
pub mod image;
pub mod loader;
pub mod maps;
pub mod pages;
pub mod process;
pub mod ram;
pub mod trace_file;
