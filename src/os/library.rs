//! The shared libraries of this process, and what each exports itself, whatever is preloaded.

use libloading::os::unix;
use object::read::elf::ElfFile64;
use object::{Object, ObjectSymbol};
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;

/// A library that was loaded already, or the program. It stays loaded while this lives.
#[derive(Clone)]
pub struct Library {
    handle: Arc<unix::Library>,
    /// As the loader has it, which is empty for the program.
    path: PathBuf,
}

impl PartialEq for Library {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

/// Where the loader has put a library.
#[derive(Default)]
pub(super) struct Image {
    pub base: usize,
    pub dynamic: Option<usize>,
    pub code: Range<usize>,
    /// The pages that it made read-only once it had written them.
    pub sealed: Range<usize>,
}

impl Library {
    /// `None` unless it is loaded already.
    pub fn open(path: PathBuf) -> Option<Self> {
        // SAFETY: with `RTLD_NOLOAD` nothing is loaded, so no constructor runs.
        let handle = unsafe { unix::Library::open(Some(&path), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()?;
        Some(Self { handle: handle.into(), path })
    }

    /// Its names are those of the process's global scope. `RTLD_DEFAULT` would also search the caller's own group, and so
    /// find Ferry's exports in a Ferry that stock loaded as a backend.
    pub fn program() -> Self {
        Self { handle: unix::Library::this().into(), path: PathBuf::new() }
    }

    /// The library that this code is in. `None` if that is the program.
    pub fn ferry() -> Option<Self> {
        Self::holding(Self::ferry as *const c_void)
    }

    /// The program, and then the libraries in load order. They may be outside the global scope, as with ctypes, and may
    /// have any file name, as in a repaired wheel.
    pub fn all() -> impl Iterator<Item = Self> {
        // The loader holds a lock while it lists them, so they are opened only afterwards.
        let mut paths = Vec::new();
        visit_loaded(&mut |_, path| paths.extend(Some(path.to_owned()).filter(|path| path != Path::new(""))));
        [Self::program()].into_iter().chain(paths.into_iter().filter_map(Self::open))
    }

    /// Loads the library's file again, for good and with statics of its own. The loader takes one file only once, so
    /// this is a copy of it in memory.
    pub fn load_copy(&self) -> io::Result<Self> {
        // SAFETY: the call takes a C string, and returns a new descriptor or -1.
        let mut copy = match unsafe { libc::memfd_create(c"libggml_ferry".as_ptr(), libc::MFD_CLOEXEC) } {
            -1 => return Err(io::Error::last_os_error()),
            // SAFETY: nothing else owns it.
            descriptor => unsafe { File::from_raw_fd(descriptor) },
        };
        io::copy(&mut File::open(&self.path)?, &mut copy)?;
        // The loader also goes by this name, which is the copy's alone while the descriptor stays open.
        let path = format!("/proc/self/fd/{}", copy.into_raw_fd());
        if Self::open(path.clone().into()).is_some() {
            return Err(io::Error::other("the program has closed a descriptor of Ferry's"));
        }
        Self::load(&path).cloned().map_err(io::Error::other)
    }

    /// Loads a library of the system's, for good.
    pub fn load(name: &str) -> Result<&'static Self, libloading::Error> {
        // SAFETY: only drivers and Ferry itself are loaded, whose initialisers may run at any time.
        let handle = unsafe { unix::Library::new(name) }?;
        Ok(Box::leak(Box::new(Self { handle: handle.into(), path: name.into() })))
    }

    /// The library that `address` lies in. `None` for the program itself.
    pub fn holding(address: *const c_void) -> Option<Self> {
        let mut info = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: `dladdr` fills `info` when it succeeds, with a file name that lives as long as the library.
        let path = unsafe {
            (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| path_at(info.assume_init().dli_fname).into())
        };
        Self::open(path?)
    }

    /// Has it stay loaded for as long as the process lives.
    pub fn keep(&self) {
        // SAFETY: as in `open`.
        _ = unsafe { unix::Library::open(Some(&self.path), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }

    /// The address of `name` in this library or in one that it depends on.
    pub fn find(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: any symbol has an address, and this one is not followed here.
        NonNull::new(*unsafe { self.handle.get::<*mut c_void>(name) }.ok()?)
    }

    /// # Safety
    /// `F` must be the type of a pointer to that function.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, libloading::Error> {
        // SAFETY: the symbol has that type, by this function's contract.
        unsafe { self.handle.get(name) }.map(|symbol| *symbol)
    }

    /// The names that the library's file exports. `None` if the file has gone since it was loaded.
    pub fn exports(&self) -> Option<Vec<String>> {
        let bytes = std::fs::read(&self.path).ok()?;
        let file = ElfFile64::<object::Endianness>::parse(&*bytes).ok()?;
        let defined = file.dynamic_symbols().filter(ObjectSymbol::is_definition);
        Some(defined.filter_map(|symbol| symbol.name().ok().map(str::to_owned)).collect())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The addresses of its instructions.
    pub fn code(&self) -> Range<usize> {
        self.image().code
    }

    pub(super) fn image(&self) -> Image {
        let mut found = None;
        visit_loaded(&mut |loaded, path| {
            if path != self.path || found.is_some() {
                return;
            }
            let image = found.insert(Image { base: loaded.dlpi_addr as usize, ..Image::default() });
            // SAFETY: the loader has that many headers there.
            for header in unsafe { std::slice::from_raw_parts(loaded.dlpi_phdr, loaded.dlpi_phnum.into()) } {
                let start = image.base + header.p_vaddr as usize;
                let end = start + header.p_memsz as usize;
                match header.p_type {
                    libc::PT_DYNAMIC => image.dynamic = Some(start),
                    libc::PT_GNU_RELRO => image.sealed = start..end - end % super::pages::page_size(),
                    libc::PT_LOAD if header.p_flags & libc::PF_X != 0 => {
                        image.code = if image.code.is_empty() { start } else { image.code.start }..end
                    }
                    _ => {}
                }
            }
        });
        found.unwrap_or_default()
    }
}

/// How often a library has been loaded or unloaded.
pub fn loads() -> u64 {
    unsafe extern "C" fn read(first: *mut libc::dl_phdr_info, _: usize, count: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and `count` is the variable below.
        unsafe { count.cast::<u64>().write((*first).dlpi_adds + (*first).dlpi_subs) };
        1
    }
    let mut count = 0u64;
    // SAFETY: `read` takes this variable, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(read), (&raw mut count).cast()) };
    count
}

/// # Safety
/// `path` must be a C string that outlives `'a`.
unsafe fn path_at<'a>(path: *const libc::c_char) -> &'a Path {
    // SAFETY: `path` is such a string.
    OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()).as_ref()
}

type Visit<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info, &Path);

/// In load order, and under a lock of the loader's.
fn visit_loaded(mut visit: Visit) {
    unsafe extern "C" fn call(loaded: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and `visit` is the argument below.
        unsafe { (*visit.cast::<Visit>())(&*loaded, path_at((*loaded).dlpi_name)) };
        0
    }
    // SAFETY: `call` takes this argument, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
}
