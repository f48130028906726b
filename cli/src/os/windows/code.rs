//! What a PE file shows of ggml.

use crate::os::code::{Code, Core};
use object::read::pe::PeFile64;
use object::{Object, ObjectSection};
use std::fs::File;

pub fn parse(_file: &File, bytes: &[u8]) -> Option<Code> {
    let image = PeFile64::parse(bytes).ok()?;
    let names = image.export_table().ok().flatten();
    let exports = |wanted: &[u8]| {
        names.iter().any(|table| table.name_iter().any(|(name, _)| table.name_from_pointer(name) == Ok(wanted)))
    };
    let constants = image.section_by_name(".rdata").and_then(|section| section.data().ok());
    let libraries = image.import_table().ok().flatten().into_iter().flat_map(|table| {
        let mut entries = table.descriptors().ok();
        std::iter::from_fn(move || table.name(entries.as_mut()?.next().ok()??.name.get(object::LittleEndian)).ok())
    });
    Some(Code {
        core: Core::among(constants.unwrap_or(bytes), exports(b"ggml_op_name")),
        needs_ggml: libraries.into_iter().any(|name| memchr::memmem::find(name, b"ggml").is_some()),
        has_registry: exports(b"ggml_backend_dev_count"),
        ..Code::default()
    })
}
