//! What only the loader can do: load a library, keep one loaded, and search the global scope. Each of these waits for
//! any constructor that is running, so no lock of Ferry's may be held.

use super::image::Image;
use libloading::os::unix;
use std::ffi::{CStr, OsStr, c_void};
use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::path::Path;

/// A library that stays loaded while this lives.
pub struct Library(unix::Library);

impl Library {
    /// `None` unless it is loaded already.
    pub fn open(name: impl AsRef<OsStr>) -> Option<Self> {
        // SAFETY: with `RTLD_NOLOAD` nothing new is loaded.
        unsafe { unix::Library::open(Some(name.as_ref()), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok().map(Self)
    }

    /// Loads a library of the system's, for good.
    pub fn load(name: &str) -> Result<&'static Self, libloading::Error> {
        // SAFETY: only drivers and Ferry itself are loaded, whose initialisers may run at any time.
        Ok(Box::leak(Box::new(Self(unsafe { unix::Library::new(name) }?))))
    }

    /// Loads the file at `path` again, for good and with statics of its own. The loader takes one file only once, so
    /// this is a copy of it in memory.
    pub fn load_copy(path: &Path) -> io::Result<&'static Self> {
        // SAFETY: the call takes a C string, and returns a new descriptor or -1.
        let mut copy = match unsafe { libc::memfd_create(c"libggml_ferry".as_ptr(), libc::MFD_CLOEXEC) } {
            -1 => return Err(io::Error::last_os_error()),
            // SAFETY: nothing else owns it.
            descriptor => unsafe { File::from_raw_fd(descriptor) },
        };
        io::copy(&mut File::open(path)?, &mut copy)?;
        // The loader also goes by this name, which is the copy's alone while the descriptor stays open.
        let path = format!("/proc/self/fd/{}", copy.into_raw_fd());
        if Self::open(&path).is_some() {
            return Err(io::Error::other("the program has closed a descriptor of Ferry's"));
        }
        Self::load(&path).map_err(io::Error::other)
    }

    /// # Safety
    /// `F` must be the type of a pointer to that function.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, libloading::Error> {
        // SAFETY: the symbol has that type, by this function's contract.
        unsafe { self.0.get(name) }.map(|symbol| *symbol)
    }
}

/// The address of `name` in the process's global scope. `RTLD_DEFAULT` would also search the caller's own group, and so
/// find Ferry's exports in a Ferry that stock loaded as a backend.
pub fn find_global(name: &CStr) -> Option<usize> {
    // SAFETY: any symbol has an address, and this one is not followed here.
    unsafe { unix::Library::this().get::<*mut c_void>(name) }.ok().map(|symbol| symbol.addr())
}

/// Where a library was when the [list](super::loaded) was held. It may have gone since.
pub struct Place {
    image: Image,
    is_permanent: bool,
}

impl Place {
    pub(super) fn new(image: Image, is_permanent: bool) -> Self {
        Self { image, is_permanent }
    }

    pub fn is(&self, image: &Image) -> bool {
        self.image == *image
    }

    /// Has it stay loaded for as long as the process lives. `None` if it has gone.
    ///
    /// `RTLD_NODELETE` would abort the loader in a destructor, if the library is among those being unloaded.
    pub fn keep(self) -> Option<Kept> {
        let is_kept = self.is_permanent || Library::open(self.image.path()).map(std::mem::forget).is_some();
        is_kept.then_some(Kept(self.image))
    }
}

/// A library that stays loaded.
#[derive(PartialEq)]
pub struct Kept(Image);

impl Deref for Kept {
    type Target = Image;

    fn deref(&self) -> &Image {
        &self.0
    }
}
