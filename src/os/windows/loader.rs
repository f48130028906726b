//! The loader's list of modules.

use super::image::Image;
use crate::os::loaded::Loaded;
use libloading::os::windows;
use std::ffi::{OsStr, OsString};
use std::os::windows::ffi::OsStringExt;
use std::path::PathBuf;
use std::ptr::null_mut;
use windows_sys::Win32::Foundation::{FreeLibrary, HMODULE};
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GetModuleFileNameW, GetModuleHandleExW, GetModuleHandleW,
};
use windows_sys::Win32::System::ProcessStatus::K32EnumProcessModules;
use windows_sys::Win32::System::Threading::GetCurrentProcess;

pub const CUDA: &str = "nvcuda.dll";
pub const HIP: &[&str] = &["amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"];
pub const VULKAN: &str = "vulkan-1.dll";

/// The list has no lock to take and no count of changes, so it is read each time.
pub struct List;

impl List {
    pub const UNREAD: Self = Self;

    /// Runs `look` while none of the libraries can go, and tells it that they may have changed.
    pub fn hold<T>(&mut self, look: impl FnOnce(&Loaded, bool) -> T) -> T {
        let held: Vec<_> = modules().into_iter().filter_map(Held::at).collect();
        // SAFETY: each is held until the list is gone.
        let images = held.iter().map(|module| unsafe { Image::read(module.0.expose_provenance(), module.path()) });
        look(&Loaded::new(images.collect()), true)
    }
}

/// The program, and then the libraries in load order.
fn modules() -> Vec<HMODULE> {
    let (mut modules, mut needed) = (Vec::new(), 0);
    loop {
        let room = size_of_val(&*modules) as u32;
        // SAFETY: the call writes at most that many bytes. It fails if the list changes under it, and is then repeated.
        let is_read =
            unsafe { K32EnumProcessModules(GetCurrentProcess(), modules.as_mut_ptr(), room, &mut needed) } != 0;
        modules.resize(needed as usize / size_of::<HMODULE>(), null_mut());
        if is_read && needed <= room {
            return modules;
        }
    }
}

/// One count on a module.
struct Held(HMODULE);

impl Held {
    fn at(module: HMODULE) -> Option<Self> {
        let mut held = null_mut();
        // SAFETY: with that flag the address is only looked up.
        let is_held = unsafe { GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, module.cast(), &mut held) };
        (is_held != 0).then(|| Self(held))
    }

    fn path(&self) -> PathBuf {
        // SAFETY: NULL asks for the program.
        if self.0 == unsafe { GetModuleHandleW(null_mut()) } {
            return PathBuf::new();
        }
        let mut letters = vec![0; 1 << 15];
        // SAFETY: the call writes at most that many letters.
        let length = unsafe { GetModuleFileNameW(self.0, letters.as_mut_ptr(), letters.len() as u32) };
        OsString::from_wide(&letters[..length as usize]).into()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // SAFETY: `at` took this count.
        unsafe { FreeLibrary(self.0) };
    }
}

/// An empty name is the program's.
pub(in crate::os) fn open_loaded(name: &OsStr) -> Option<libloading::Library> {
    let library = if name.is_empty() { windows::Library::this() } else { windows::Library::open_already_loaded(name) };
    library.ok().map(Into::into)
}
