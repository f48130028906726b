//! Everything that Ferry asks of the operating system, which is Linux. No other module names `libc`, the kernel's files
//! or the format of a library.

pub mod amdgpu;
pub mod catch;
pub mod fork;
pub mod image;
pub mod library;
pub mod loaded;
pub mod maps;
pub mod notify;
pub mod pages;
pub mod process;
pub mod ram;
pub mod trace_file;

use std::path::Path;

/// The bytes of some memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    pub free: usize,
    pub total: usize,
}

/// Gives the text of one of the kernel's files, which is empty if there is no such file.
type Read<'a> = &'a dyn Fn(&Path) -> String;

fn read_file(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

#[cfg(test)]
fn reader<'a>(files: &'a [(&str, &str)]) -> impl Fn(&Path) -> String + 'a {
    move |path| files.iter().filter(|file| Path::new(file.0) == path).map(|file| file.1).collect()
}
