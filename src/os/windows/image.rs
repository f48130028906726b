//! A loaded DLL or the program, read where it lies in memory.

use std::ffi::{CStr, OsStr, OsString, c_char, c_void};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::ptr::{NonNull, with_exposed_provenance as at, with_exposed_provenance_mut as at_mut};

/// Positions in the optional header's list of tables.
const EXPORTS: usize = 0;
const IMPORTS: usize = 1;
const FUNCTIONS: usize = 3;

/// It is only ever borrowed from something that keeps it mapped: a [list](crate::os::loaded) that is being held, a
/// [`Kept`](crate::os::library::Kept), or the loader as it loads it.
#[derive(Clone, PartialEq)]
pub struct Image {
    /// Empty for the program.
    path: PathBuf,
    base: usize,
    bytes: usize,
    /// Both in lower case, since the loader ignores case.
    name: OsString,
    needed: Vec<OsString>,
}

impl Image {
    /// # Safety
    /// A module must be mapped at `base`, for as long as the result is read.
    pub(super) unsafe fn read(base: usize, path: PathBuf) -> Self {
        let name = path.file_name().unwrap_or_default().to_ascii_lowercase();
        let mut image = Self { path, base, bytes: 0, name, needed: Vec::new() };
        image.bytes = image.optional_header(56);
        // An entry is five words, of which the fourth leads to the library's name.
        let names = image.table(IMPORTS).step_by(20).map(|entry| image.word(entry + 12)).take_while(|&name| name != 0);
        image.needed = names.map(|name| image.text(name).to_string_lossy().to_ascii_lowercase().into()).collect();
        image
    }

    /// Whoever takes the copy must keep the library mapped before it is read.
    pub(in crate::os) fn duplicate(&self) -> Self {
        self.clone()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_program(&self) -> bool {
        self.path.as_os_str().is_empty()
    }

    pub fn contains(&self, address: usize) -> bool {
        (self.base..self.base + self.bytes).contains(&address)
    }

    pub(in crate::os) fn soname(&self) -> Option<&OsStr> {
        Some(&self.name)
    }

    /// The names of the libraries that it was linked to.
    pub(in crate::os) fn needed(&self) -> impl Iterator<Item = &OsStr> {
        self.needed.iter().map(OsString::as_os_str)
    }

    pub fn is_bound_to(&self, library: &Self) -> bool {
        self.needed.contains(&library.name)
    }

    /// Fails if it throws exceptions in another way than the one that this Ferry cleans up after.
    pub fn check_runtime(&self) -> Result<(), &'static str> {
        let uses = |runtimes: &[&str]| {
            self.needed.iter().any(|name| runtimes.iter().any(|runtime| name.to_string_lossy().starts_with(runtime)))
        };
        match cfg!(target_env = "msvc") {
            true if uses(&["libstdc++", "libc++", "libgcc", "msvcrt."]) => {
                Err("the engine was built with MinGW: use a Ferry for x86_64-pc-windows-gnu")
            }
            false if uses(&["vcruntime", "msvcp"]) => {
                Err("the engine was built with MSVC: use a Ferry for x86_64-pc-windows-msvc")
            }
            _ => Ok(()),
        }
    }

    /// The address of `name`, if this library itself exports it.
    pub fn find(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // The loader too relies on the names being sorted.
        let position = self.names().binary_search_by_key(&name, |&offset| self.name(offset)).ok()?;
        NonNull::new(at_mut(self.address(position)?))
    }

    pub fn exports(&self) -> impl Iterator<Item = &CStr> {
        self.definitions().map(|export| export.0)
    }

    /// The name and address of each export, but for those that it forwards to another library.
    pub(super) fn definitions(&self) -> impl Iterator<Item = (&CStr, usize)> {
        let names = self.names().iter().enumerate();
        names.filter_map(|(position, &offset)| Some((self.name(offset), self.address(position)?)))
    }

    /// The offset of each export's name.
    fn names(&self) -> &[[u8; 4]] {
        let table = self.table(EXPORTS);
        let [count, names] = [24, 32].map(|field| if table.is_empty() { 0 } else { self.word(table.start + field) });
        // SAFETY: the table lists that many names there.
        unsafe { std::slice::from_raw_parts(at(self.base + names), count) }
    }

    fn name(&self, offset: [u8; 4]) -> &CStr {
        self.text(u32::from_le_bytes(offset) as usize)
    }

    /// Of the export at that `position` among the names. `None` if it is forwarded.
    fn address(&self, position: usize) -> Option<usize> {
        let table = self.table(EXPORTS);
        let [addresses, ordinals] = [28, 36].map(|field| self.word(table.start + field));
        // SAFETY: the table has an ordinal of two bytes for each name.
        let ordinal = unsafe { at::<u16>(self.base + ordinals).add(position).read_unaligned() };
        let address = self.word(addresses + 4 * usize::from(ordinal));
        (!table.contains(&address)).then_some(self.base + address)
    }

    /// The code of each function that the unwinder knows. Those that call nothing and keep no frame may be missing.
    pub(super) fn functions(&self) -> impl Iterator<Item = Range<usize>> {
        self.table(FUNCTIONS).step_by(12).map(|entry| self.base + self.word(entry)..self.base + self.word(entry + 4))
    }

    /// The function that the loader calls to initialise it.
    pub(super) fn entry_point(&self) -> Option<usize> {
        Some(self.optional_header(16)).filter(|&offset| offset != 0).map(|offset| self.base + offset)
    }

    fn optional_header(&self, field: usize) -> usize {
        // It follows a signature and the file header.
        self.word(self.word(0x3c) + 24 + field)
    }

    fn table(&self, position: usize) -> Range<usize> {
        // A managed library may have the 32-bit header, in which the list starts earlier.
        let list = if self.optional_header(0) & 0xffff == 0x20b { 112 } else { 96 };
        if position >= self.optional_header(list - 4) {
            return 0..0;
        }
        let [start, bytes] = [0, 4].map(|field| self.optional_header(list + 8 * position + field));
        start..start + bytes
    }

    fn word(&self, offset: usize) -> usize {
        // SAFETY: each offset comes from the library's own headers, which the loader has followed.
        unsafe { at::<u32>(self.base + offset).read_unaligned() as usize }
    }

    fn text(&self, offset: usize) -> &CStr {
        // SAFETY: as for `word`, and that offset starts a string.
        unsafe { CStr::from_ptr(at::<c_char>(self.base + offset)) }
    }
}
