//! A loaded library, read where it lies in memory.
//!
//! `dlsym` and its kin wait for the lock under which constructors and destructors run, and one of those may be waiting
//! for this thread. Nor may its file be read, which can have gone or changed. So the loader's own tables are followed.

use super::pages;
use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{NonNull, with_exposed_provenance as at, with_exposed_provenance_mut as at_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

const DT_NEEDED: usize = 1;
const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_SONAME: usize = 14;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_RELACOUNT: usize = 0x6fff_fff9;

#[repr(C)]
struct Relocation {
    offset: usize,
    /// The upper half is the index of its symbol.
    info: usize,
    addend: usize,
}

/// A library or the program. It is only ever borrowed from something that keeps it mapped: a [list](crate::os::loaded) that
/// is being held, or a [`Kept`](crate::os::library::Kept).
pub struct Image {
    /// As the loader has it, which is empty for the program.
    path: PathBuf,
    base: usize,
    span: Range<usize>,
    /// The pages that the loader made read-only once it had written them.
    sealed: Range<usize>,
    /// The tags and values of its dynamic section.
    dynamic: Vec<[usize; 2]>,
    /// The name and the word of each.
    imports: OnceLock<Vec<(CString, usize)>>,
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        self.span == other.span && self.path == other.path
    }
}

impl Image {
    /// # Safety
    /// `loaded` must be an entry of the loader's list, which is being held.
    pub(super) unsafe fn read(loaded: &libc::dl_phdr_info) -> Self {
        // SAFETY: an entry has a name, and that many headers.
        let (name, headers) = unsafe {
            (CStr::from_ptr(loaded.dlpi_name), std::slice::from_raw_parts(loaded.dlpi_phdr, loaded.dlpi_phnum.into()))
        };
        let base = loaded.dlpi_addr as usize;
        let segments = |kind| {
            headers.iter().filter(move |header| header.p_type == kind).map(|header| {
                let start = base.wrapping_add(header.p_vaddr as usize);
                start..start + header.p_memsz as usize
            })
        };
        let entries = segments(libc::PT_DYNAMIC).flat_map(|section| section.step_by(size_of::<[usize; 2]>()));
        // SAFETY: the section is mapped, and is pairs of words.
        let entries = entries.map(|entry| unsafe { at::<[usize; 2]>(entry).read() });
        let sealed = segments(libc::PT_GNU_RELRO).next().unwrap_or_default();
        Self {
            path: OsStr::from_bytes(name.to_bytes()).into(),
            base,
            span: segments(libc::PT_LOAD).reduce(|first, last| first.start..last.end).unwrap_or_default(),
            sealed: sealed.start..sealed.end - sealed.end % pages::page_size(),
            dynamic: entries.take_while(|entry| entry[0] != 0).collect(),
            imports: OnceLock::new(),
        }
    }

    /// Whoever takes the copy must keep the library mapped before it is read.
    pub(in crate::os) fn duplicate(&self) -> Self {
        let (span, sealed) = (self.span.clone(), self.sealed.clone());
        Self {
            path: self.path.clone(),
            base: self.base,
            span,
            sealed,
            dynamic: self.dynamic.clone(),
            imports: OnceLock::new(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_program(&self) -> bool {
        self.path.as_os_str().is_empty()
    }

    pub fn contains(&self, address: usize) -> bool {
        self.span.contains(&address)
    }

    pub(in crate::os) fn soname(&self) -> Option<&OsStr> {
        self.names(DT_SONAME).next()
    }

    /// The names of the libraries that it was linked to.
    pub(in crate::os) fn needed(&self) -> impl Iterator<Item = &OsStr> {
        self.names(DT_NEEDED)
    }

    /// The address of `name`, if this library itself exports it.
    pub fn find(&self, name: &CStr) -> Option<NonNull<c_void>> {
        let hash = name.to_bytes().iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        let mut candidates = self.definitions(Some(hash));
        let symbol = candidates.find(|symbol| self.text(symbol.st_name as usize) == name)?;
        NonNull::new(at_mut(self.base.wrapping_add(symbol.st_value as usize)))
    }

    /// # Safety
    /// `F` must be the type of a pointer to that function.
    pub unsafe fn function<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the symbol has that type, by this function's contract.
        self.find(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }

    pub fn exports(&self) -> impl Iterator<Item = &CStr> {
        self.definitions(None).map(|symbol| self.text(symbol.st_name as usize))
    }

    /// What it refers to of ggml's and of Ferry's, which may be exports of its own.
    pub fn imports(&self) -> impl Iterator<Item = Import<'_>> {
        self.imports.get_or_init(|| self.read_imports().collect()).iter().map(|(name, word)| {
            // SAFETY: the word is mapped and aligned, and the loader writes it whole.
            Import { name, word: unsafe { AtomicUsize::from_ptr(at_mut(*word)) }, image: self }
        })
    }

    /// Whether the loader has bound any of its imports to `library`.
    pub fn is_bound_to(&self, library: &Self) -> bool {
        self.imports().any(|import| import.is_bound_to(library))
    }

    fn read_imports(&self) -> impl Iterator<Item = (CString, usize)> {
        let value = |tag| self.values(tag).next().unwrap_or(0);
        // The relative ones come first, and name nothing.
        let tables = [(DT_RELA, DT_RELASZ, value(DT_RELACOUNT)), (DT_JMPREL, DT_PLTRELSZ, 0)];
        let addresses = tables.into_iter().filter_map(move |(table, bytes, skipped)| {
            let table = self.table(table)?;
            Some((table..table + value(bytes)).step_by(size_of::<Relocation>()).skip(skipped))
        });
        addresses.flatten().filter_map(|address| {
            // SAFETY: the loader follows the same tables.
            let relocation = unsafe { &*at::<Relocation>(address) };
            let name = self.text(self.symbol(relocation.info >> 32)?.st_name as usize);
            let word = self.base.wrapping_add(relocation.offset);
            let is_ours = name.to_bytes().starts_with(b"ggml_") || name.to_bytes().starts_with(b"ferry_");
            (is_ours && word.is_multiple_of(size_of::<usize>())).then(|| (name.to_owned(), word))
        })
    }

    fn values(&self, tag: usize) -> impl Iterator<Item = usize> {
        self.dynamic.iter().filter(move |entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// glibc turns the offsets of most tables into addresses as it loads a library, and other loaders leave them.
    fn table(&self, tag: usize) -> Option<usize> {
        self.values(tag).next().map(|value| if self.contains(value) { value } else { self.base.wrapping_add(value) })
    }

    fn names(&self, tag: usize) -> impl Iterator<Item = &OsStr> {
        self.values(tag).map(|offset| OsStr::from_bytes(self.text(offset).to_bytes()))
    }

    fn text(&self, offset: usize) -> &CStr {
        // SAFETY: each offset comes from the library's own tables, and so starts a string.
        self.table(DT_STRTAB).map_or(c"", |strings| unsafe { CStr::from_ptr(at::<c_char>(strings + offset)) })
    }

    fn symbol(&self, index: usize) -> Option<&libc::Elf64_Sym> {
        // SAFETY: each index comes from the library's own tables.
        self.table(DT_SYMTAB).map(|symbols| unsafe { &*at::<libc::Elf64_Sym>(symbols).add(index) })
    }

    /// The symbols that it defines: all, or at least those whose names have that GNU hash.
    fn definitions(&self, hash: Option<u32>) -> impl Iterator<Item = &libc::Elf64_Sym> {
        // SAFETY: each word that is read lies in a hash table, going by that table's own counts.
        let word = |table: usize, index: usize| unsafe { at::<u32>(table).add(index).read() } as usize;
        let indices = match (self.table(DT_GNU_HASH), self.table(DT_HASH)) {
            (Some(table), _) => {
                // Four counts, a Bloom filter, the first symbol of each bucket, and a word for each symbol from
                // `first` on, whose lowest bit ends a bucket.
                let (count, first) = (word(table, 0), word(table, 1));
                let buckets = table + 16 + word(table, 2) * size_of::<usize>();
                let bucket = |at: usize| {
                    let start = Some(word(buckets, at)).filter(|&start| start != 0)?;
                    (start..).find(|index| word(buckets, count + index - first) & 1 == 1).map(|last| start..last + 1)
                };
                match hash {
                    Some(hash) => (hash as usize).checked_rem(count).and_then(bucket),
                    None => (0..count).rev().find_map(bucket).map(|last| first..last.end),
                }
            }
            (None, table) => table.map(|table| 1..word(table, 1)),
        };
        indices.into_iter().flatten().filter_map(|index| self.symbol(index)).filter(|symbol| symbol.st_shndx != 0)
    }
}

/// A word in which the loader keeps the address of something that a library refers to by name.
pub struct Import<'a> {
    pub name: &'a CStr,
    word: &'a AtomicUsize,
    image: &'a Image,
}

impl Import<'_> {
    /// False also while the loader has yet to look the name up.
    pub fn is_bound_to(&self, library: &Image) -> bool {
        let address = self.word.load(Ordering::Relaxed);
        library.contains(address) && library.find(self.name).is_some_and(|found| found.addr().get() == address)
    }

    /// Whether the loader makes it read-only once it has relocated the library.
    pub fn is_sealed(&self) -> bool {
        self.image.sealed.contains(&self.word.as_ptr().addr())
    }

    /// # Safety
    /// `function` must do what the library expects of that name, and no other thread may be binding. If the word is
    /// sealed, the loader must have finished relocating the library.
    pub unsafe fn bind(&self, function: usize) -> io::Result<()> {
        let word = self.word.as_ptr().addr();
        let page = at_mut(word - word % pages::page_size());
        // SAFETY: the page stays readable, and ends with the protection that it had.
        let protect = |protection| match unsafe { libc::mprotect(page, 1, libc::PROT_READ | protection) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        };
        let is_sealed = self.is_sealed();
        if is_sealed {
            protect(libc::PROT_WRITE)?;
        }
        self.word.store(function, Ordering::Release);
        if is_sealed { protect(0) } else { Ok(()) }
    }
}
