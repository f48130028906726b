//! Everything that Ferry asks of the operating system. No other module names `libc`, Windows's API, the kernel's files
//! or the format of a library. What differs between systems lies in a folder for each, under the same names.

pub mod amdgpu;
pub mod catch;
pub mod fork;
pub mod library;
pub mod loaded;
pub mod notify;
pub mod ram;

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;
#[cfg(unix)]
mod unix;

#[cfg(windows)]
pub use system::{arrival, detour};
pub use system::{image, loader, maps, pages, process, trace_file};

use std::path::Path;

/// The bytes of some memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    pub free: usize,
    pub total: usize,
}

/// What kind of file's mapping some bytes lie in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux tells both kinds"))]
pub enum Mapped {
    /// Every page is the file's own, so unmapping one loses nothing.
    SharedFile,
    /// Pages may have been written that the file does not hold, or the file can no longer be inspected.
    OtherFile,
}

/// Has the function `$run` called as the library, or the program that holds it, is loaded.
macro_rules! at_load {
    ($run:path) => {
        #[used]
        #[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
        #[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
        #[cfg_attr(all(windows, target_env = "msvc"), unsafe(link_section = ".CRT$XCU"))]
        #[cfg_attr(all(windows, target_env = "gnu"), unsafe(link_section = ".ctors"))]
        static AT_LOAD: extern "C" fn() = $run;
    };
}
pub(crate) use at_load;

/// Names the calling thread; never 0.
pub fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

/// The error for a file that is another process's timeline.
pub fn timeline_is_taken() -> std::io::Error {
    std::io::Error::other("it is another process's timeline; %p in the name gives each process its own")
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
