//! The words in which the loader keeps the addresses of the functions that a library calls by name.

use super::library::Library;
use super::pages;
use object::elf::{DT_JMPREL, DT_NULL, DT_PLTRELSZ, DT_RELA, DT_RELACOUNT, DT_RELASZ, DT_STRTAB, DT_SYMTAB};
use std::ffi::{CStr, c_char, c_void};
use std::io;
use std::ops::Range;
use std::ptr::{NonNull, with_exposed_provenance as at, with_exposed_provenance_mut as at_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

#[repr(C)]
struct Relocation {
    offset: usize,
    /// The upper half is the index of its symbol.
    info: usize,
    addend: usize,
}

pub struct Import<'a> {
    pub name: &'a CStr,
    word: &'a AtomicPtr<c_void>,
    library: &'a Library,
    /// Where the word points until its first use, if it is one that the loader may leave until then.
    stubs: Range<usize>,
    sealed: Range<usize>,
}

impl Library {
    pub fn imports(&self) -> impl Iterator<Item = Import<'_>> {
        let image = self.image();
        let (base, code, sealed) = (image.base, image.code, image.sealed);
        let entry = |wanted| {
            // SAFETY: a dynamic section is pairs of a tag and a value up to `DT_NULL`, and the library is held.
            let entries = (0..).map(|index| unsafe { at::<[usize; 2]>(image.dynamic?).add(index).as_ref() });
            let mut entries = entries.map_while(|entry| entry.filter(|entry| entry[0] != DT_NULL.0 as usize));
            entries.find(|entry| entry[0] == wanted as usize).map_or(0, |entry| entry[1])
        };
        // glibc turns these into addresses as it loads the library, and others leave them.
        let address = |tag| if entry(tag) < base { base + entry(tag) } else { entry(tag) };
        let (symbols, names) = (address(DT_SYMTAB.0), address(DT_STRTAB.0));
        // The relative ones come first, and name nothing.
        let tables = [(DT_RELA, DT_RELASZ, entry(DT_RELACOUNT.0), 0..0), (DT_JMPREL, DT_PLTRELSZ, 0, code)];
        let tables = tables.map(|(table, bytes, first, stubs)| {
            (address(table.0), first..entry(bytes.0) / size_of::<Relocation>(), stubs)
        });
        tables.into_iter().flat_map(move |(table, indices, stubs)| {
            let sealed = sealed.clone();
            // SAFETY: the loader has followed the same tables, which stay mapped, and has written each of these words.
            indices.filter_map(move |index| unsafe {
                let relocation = &*at::<Relocation>(table).add(index);
                let symbol = &*at::<libc::Elf64_Sym>(symbols).add(relocation.info >> 32);
                let word = at_mut::<*mut c_void>(base + relocation.offset);
                (symbol.st_name != 0 && word.is_aligned()).then(|| Import {
                    name: CStr::from_ptr(at::<c_char>(names).add(symbol.st_name as usize)),
                    word: AtomicPtr::from_ptr(word),
                    library: self,
                    stubs: stubs.clone(),
                    sealed: sealed.clone(),
                })
            })
        })
    }
}

impl Import<'_> {
    pub fn is_bound_to(&self, library: &Library) -> bool {
        library.find(self.name).is_some_and(|function| function.as_ptr() == self.word.load(Ordering::Relaxed))
    }

    /// Whether the loader has yet to look the name up.
    pub fn is_unbound(&self) -> bool {
        self.stubs.contains(&self.word.load(Ordering::Relaxed).addr()) && !self.is_bound_to(self.library)
    }

    /// # Safety
    /// `function` must do what the library expects of that name, and no other thread may be binding.
    pub unsafe fn bind(&self, function: NonNull<c_void>) -> io::Result<()> {
        let word = self.word.as_ptr().addr();
        let page = at_mut(word - word % pages::page_size());
        // SAFETY: the page stays readable, and ends with the protection that it had.
        let protect = |protection| match unsafe { libc::mprotect(page, 1, libc::PROT_READ | protection) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        };
        let is_sealed = self.sealed.contains(&word);
        if is_sealed {
            protect(libc::PROT_WRITE)?;
        }
        self.word.store(function.as_ptr(), Ordering::Release);
        if is_sealed { protect(0) } else { Ok(()) }
    }
}
