//! What a program's or a library's file shows of ggml.

use memchr::memmem;
use object::elf::PT_INTERP;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// A message of every ggml's tensor core, which stays when symbols are stripped. It is in capitals here, or this program
/// would seem to hold a ggml.
const CORE_MESSAGE: &str = "NOT ENOUGH SPACE IN THE CONTEXT'S MEMORY POOL";
/// Functions that Ferry replaces in every ggml, and of which each engine or its backends call some.
const REPLACED: [&str; 5] = [
    "ggml_backend_buffer_init",
    "ggml_backend_buft_alloc_buffer",
    "ggml_backend_alloc_ctx_tensors",
    "ggml_backend_tensor_set",
    "ggml_backend_sched_new",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Core {
    Exported,
    Hidden,
    /// Ferry is built into it.
    WithFerry,
}

#[derive(Default)]
pub struct Code {
    /// Whether it holds a ggml's tensor core, and how.
    pub core: Option<Core>,
    /// It names a shared ggml that is to be loaded with it.
    pub needs_ggml: bool,
    /// It exports ggml's registry of backends.
    pub has_registry: bool,
    /// Where the loader puts the address of each replaced function that it calls by name, from the library's start.
    pub imports: Vec<u64>,
    /// As a program, it starts without the dynamic loader.
    pub is_static: bool,
    pub is_setuid: bool,
}

impl Code {
    /// `None` for a script, a file that is gone, or code that Ferry could not be loaded beside.
    pub fn read(path: &Path) -> Option<Self> {
        let file = path.is_file().then(|| File::open(path).ok())??;
        // SAFETY: the bytes are only read. A file that is rewritten meanwhile would break the process that runs it too.
        let bytes = unsafe { memmap2::Mmap::map(&file) }.ok()?;
        let elf = ElfFile64::<Endianness>::parse(&*bytes).ok()?;
        let exports = |name| elf.dynamic_symbols().any(|symbol| symbol.is_definition() && symbol.name() == Ok(name));
        let section = |name| elf.section_by_name(name)?.data().ok();
        // A GPU backend's kernels, which are most of its file, lie in other sections.
        let constants = section(".rodata").unwrap_or(&bytes);
        let holds = |text: &str| memmem::find(constants, text.as_bytes()).is_some();
        let core =
            holds(&CORE_MESSAGE.to_lowercase()).then(|| match (holds("FERRY_NOTIFY"), exports("ggml_op_name")) {
                (true, _) => Core::WithFerry,
                (false, true) => Core::Exported,
                (false, false) => Core::Hidden,
            });
        let is_replaced = |target| {
            let RelocationTarget::Symbol(index) = target else { return false };
            let name = elf.dynamic_symbol_table().and_then(|table| table.symbol_by_index(index).ok()?.name().ok());
            name.is_some_and(|name| REPLACED.contains(&name))
        };
        let relocations = elf.dynamic_relocations().into_iter().flatten();
        Some(Self {
            core,
            needs_ggml: section(".dynstr").is_some_and(|names| memmem::find(names, b"\0libggml").is_some()),
            has_registry: exports("ggml_backend_dev_count"),
            imports: relocations.filter(|(_, entry)| is_replaced(entry.target())).map(|(offset, _)| offset).collect(),
            is_static: !elf.elf_program_headers().iter().any(|header| header.p_type(elf.endian()) == PT_INTERP),
            is_setuid: file.metadata().ok()?.permissions().mode() & (libc::S_ISUID | libc::S_ISGID) != 0,
        })
    }
}
