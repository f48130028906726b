//! Loading a library, and keeping one loaded. Either waits for any constructor that is running, so no lock of Ferry's may
//! be held.

use super::image::Image;
use super::loader;
use std::ffi::OsStr;
use std::ops::Deref;

/// A library that stays loaded while this lives.
pub struct Library(libloading::Library);

impl Library {
    /// `None` unless it is loaded already.
    pub fn open(name: impl AsRef<OsStr>) -> Option<Self> {
        loader::open_loaded(name.as_ref()).map(Self)
    }

    /// Loads a library of the system's, for good.
    pub fn load(name: &str) -> Result<&'static Self, libloading::Error> {
        // SAFETY: only drivers and Ferry itself are loaded, whose initialisers may run at any time.
        Ok(Box::leak(Box::new(Self(unsafe { libloading::Library::new(name) }?))))
    }

    /// # Safety
    /// `F` must be the type of a pointer to that function.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, libloading::Error> {
        // SAFETY: the symbol has that type, by this function's contract.
        unsafe { self.0.get(name) }.map(|symbol| *symbol)
    }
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
    pub fn keep(self) -> Option<Kept> {
        // `RTLD_NODELETE` would abort the loader in a destructor, if the library is among those being unloaded.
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
