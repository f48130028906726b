//! macOS, where Ferry compiles and has never run.

pub mod image;
pub mod ram;

pub use super::unix::trace_file;

/// The `ferry` command does not run here, so nothing listens.
pub mod channel {
    use std::fs::File;
    use std::io::{ErrorKind::Unsupported, Result};

    pub fn tell(_listener: &str, _notice: &str) -> Result<()> {
        Err(Unsupported.into())
    }

    pub fn ask(
        watcher: &str,
        text: &str,
        _attachment: Option<&File>,
        _patience: std::time::Duration,
    ) -> Result<Vec<u8>> {
        tell(watcher, text).map(|()| Vec::new())
    }

    pub fn attachment(_watchers: &[String]) -> Result<File> {
        Err(Unsupported.into())
    }
}

/// Each library is bound to the one that it was linked to, so only a Ferry that is built in could take effect.
pub mod loader {
    use super::image::Image;
    use crate::os::loaded::Loaded;
    use libloading::os::unix;

    pub const CUDA: &str = "libcuda.dylib";
    pub const HIP: &[&str] = &[];
    pub const VULKAN: &str = "libvulkan.1.dylib";

    pub struct List;

    impl List {
        pub const UNREAD: Self = Self;

        pub fn hold<T>(&mut self, look: impl FnOnce(&Loaded, bool) -> T) -> T {
            look(&Loaded::new(vec![Image]), true)
        }
    }

    pub(in crate::os) fn open_loaded(name: &std::ffi::OsStr) -> Option<libloading::Library> {
        // SAFETY: with `RTLD_NOLOAD` nothing new is loaded.
        unsafe { unix::Library::open(Some(name), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok().map(Into::into)
    }
}

/// No mapping is looked into, so none is evicted or taken for constant.
pub mod maps {
    use std::ops::Range;

    pub fn of(_bytes: Range<usize>) -> Option<crate::os::Mapped> {
        None
    }

    pub fn is_read_only(_bytes: Range<usize>) -> bool {
        false
    }
}

pub mod pages {
    pub use crate::os::unix::pages::*;
    pub use map as map_for_device;

    /// Fresh, zeroed pages.
    pub fn map(bytes: usize) -> std::io::Result<memmap2::MmapMut> {
        memmap2::MmapMut::map_anon(bytes)
    }

    /// # Safety
    /// None: [`maps`](super::maps) finds no mapping to call it for.
    pub unsafe fn evict(_mapped: crate::os::Mapped, _bytes: std::ops::Range<usize>) {}
}

pub mod process {
    pub use crate::os::unix::process::*;

    /// This process's memory, read where a load might fault.
    pub struct OwnMemory;

    impl OwnMemory {
        pub fn open() -> Result<Self, String> {
            Err("Ferry cannot probe addresses on macOS".into())
        }

        pub fn word(&self, _address: usize) -> Option<usize> {
            None
        }
    }
}
