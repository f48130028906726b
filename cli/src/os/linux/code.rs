//! What an ELF file shows of ggml.

use crate::os::code::{Code, Core};
use memchr::memmem;
use object::elf::PT_INTERP;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use std::fs::File;
use std::os::unix::fs::PermissionsExt;

/// Functions that Ferry replaces in every ggml, and of which each engine or its backends call some.
const REPLACED: [&str; 5] = [
    "ggml_backend_buffer_init",
    "ggml_backend_buft_alloc_buffer",
    "ggml_backend_alloc_ctx_tensors",
    "ggml_backend_tensor_set",
    "ggml_backend_sched_new",
];

pub fn parse(file: &File, bytes: &[u8]) -> Option<Code> {
    let elf = ElfFile64::<Endianness>::parse(bytes).ok()?;
    let exports = |name| elf.dynamic_symbols().any(|symbol| symbol.is_definition() && symbol.name() == Ok(name));
    let section = |name| elf.section_by_name(name)?.data().ok();
    // A GPU backend's kernels, which are most of its file, lie in other sections.
    let core = Core::among(section(".rodata").unwrap_or(bytes), exports("ggml_op_name"));
    let is_replaced = |target| {
        let RelocationTarget::Symbol(index) = target else { return false };
        let name = elf.dynamic_symbol_table().and_then(|table| table.symbol_by_index(index).ok()?.name().ok());
        name.is_some_and(|name| REPLACED.contains(&name))
    };
    let relocations = elf.dynamic_relocations().into_iter().flatten();
    Some(Code {
        core,
        needs_ggml: section(".dynstr").is_some_and(|names| memmem::find(names, b"\0libggml").is_some()),
        has_registry: exports("ggml_backend_dev_count"),
        imports: relocations.filter(|(_, entry)| is_replaced(entry.target())).map(|(offset, _)| offset).collect(),
        is_static: !elf.elf_program_headers().iter().any(|header| header.p_type(elf.endian()) == PT_INTERP),
        is_setuid: file.metadata().ok()?.permissions().mode() & (libc::S_ISUID | libc::S_ISGID) != 0,
    })
}
