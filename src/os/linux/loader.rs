//! The dynamic loader.

use super::image::Image;
use crate::os::library::Library;
use crate::os::loaded::Loaded;
use libloading::os::unix;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::path::Path;

pub const CUDA: &str = "libcuda.so.1";
pub const HIP: &[&str] = &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"];
pub const VULKAN: &str = "libvulkan.so.1";

/// The list of libraries as it was last read. Its owner holds a [`Lock`](crate::os::fork::Lock) around [`Self::hold`],
/// since a fork would strand the loader's.
pub struct List {
    /// How often a library had been loaded or unloaded by then.
    changes: u64,
    loaded: Loaded,
}

impl List {
    pub const UNREAD: Self = Self { changes: 0, loaded: Loaded::NONE };

    /// Runs `look` while no library can come or go, and tells it whether one has since the last time. It may not load
    /// one, and may not call the engine.
    pub fn hold<T>(&mut self, look: impl FnOnce(&Loaded, bool) -> T) -> T {
        let (mut look, mut result) = (Some(look), None);
        visit(&mut |first| {
            let changes = first.dlpi_adds + first.dlpi_subs;
            let is_news = std::mem::replace(&mut self.changes, changes) != changes;
            if is_news {
                self.loaded = Loaded::new(images());
            }
            result = look.take().map(|look| look(&self.loaded, is_news));
            ControlFlow::Break(())
        });
        result.expect("the program is on the list")
    }
}

fn images() -> Vec<Image> {
    let mut images = Vec::new();
    visit(&mut |entry| {
        // SAFETY: the list is held during a visit.
        images.push(unsafe { Image::read(entry) });
        ControlFlow::Continue(())
    });
    images
}

type Visit<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> ControlFlow<()>;

/// Under the lock that guards the list alone, which is recursive, and under which no library's code runs.
fn visit(mut each: Visit) {
    unsafe extern "C" fn call(entry: *mut libc::dl_phdr_info, _: usize, each: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and `each` is the argument below.
        unsafe { (*each.cast::<Visit>())(&*entry) }.is_break().into()
    }
    // SAFETY: `call` takes this argument, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut each).cast()) };
}

pub(in crate::os) fn open_loaded(name: &OsStr) -> Option<libloading::Library> {
    // SAFETY: with `RTLD_NOLOAD` nothing new is loaded.
    unsafe { unix::Library::open(Some(name), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok().map(Into::into)
}

/// Loads the file at `path` again, for good and with statics of its own. The loader takes one file only once, so
/// this is a copy of it in memory.
pub fn load_copy(path: &Path) -> io::Result<&'static Library> {
    // SAFETY: the call takes a C string, and returns a new descriptor or -1.
    let mut copy = match unsafe { libc::memfd_create(c"libggml_ferry".as_ptr(), libc::MFD_CLOEXEC) } {
        -1 => return Err(io::Error::last_os_error()),
        // SAFETY: nothing else owns it.
        descriptor => unsafe { File::from_raw_fd(descriptor) },
    };
    io::copy(&mut File::open(path)?, &mut copy)?;
    // The loader also goes by this name, which is the copy's alone while the descriptor stays open.
    let path = format!("/proc/self/fd/{}", copy.into_raw_fd());
    if Library::open(&path).is_some() {
        return Err(io::Error::other("the program has closed a descriptor of Ferry's"));
    }
    Library::load(&path).map_err(io::Error::other)
}

/// The address of `name` in the process's global scope. `RTLD_DEFAULT` would also search the caller's own group, and so
/// find Ferry's exports in a Ferry that stock loaded as a backend.
pub fn find_global(name: &CStr) -> Option<usize> {
    // SAFETY: any symbol has an address, and this one is not followed here.
    unsafe { unix::Library::this().get::<*mut c_void>(name) }.ok().map(|symbol| symbol.addr())
}
