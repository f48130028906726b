//! Measures ggml's structures without its headers.
//!
//! ggml has accessors that do nothing but return a field. Given a ruler, an object in which each word holds its own
//! position, they tell where that field lies, and so how long the vtable ahead of it is.

use crate::ggml::layout::Slots;
use crate::ggml::raw::*;
use crate::ggml::stock;
use crate::ggml::symbols::Symbols;
use std::ffi::CStr;
use std::mem::offset_of;

const WORD: usize = size_of::<Word>();

/// Longer than any structure that is measured.
static RULER: [usize; 256] = {
    let (mut ruler, mut word) = ([0; 256], 0);
    while word < ruler.len() {
        ruler[word] = word * WORD;
        word += 1;
    }
    ruler
};

/// What `accessor` returns for the ruler, to 32 bits: the offset of its field.
fn offset(accessor: &CStr) -> Result<usize, String> {
    // SAFETY: every name that is asked for takes an object and returns one field of it, or that field's address.
    let accessor = unsafe { stock::function::<extern "C" fn(*const usize) -> u32>(accessor) }?;
    Ok(accessor(RULER.as_ptr()) as usize)
}

pub fn expect(holds: bool, what: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("its {what} is laid out differently")) }
}

type Vtables = (Slots<BufferTypeVtable>, Slots<BufferVtable>, Slots<BackendVtable>);

/// Measures the vtables that differ between layouts. Fails if something differs that all of them share.
pub fn of_vtables() -> Result<Vtables, String> {
    expect(offset(c"ggml_backend_dev_backend_reg")? == offset_of!(RawDevice, reg), DeviceVtable::TITLE)?;
    expect(offset(c"ggml_get_data")? == offset_of!(RawTensor, data), "tensor")?;
    let name = RULER.as_ptr().addr() + size_of::<RawTensor>();
    expect(offset(c"ggml_get_name")? == name as u32 as usize, "tensor")?;

    let fields = offset(c"ggml_backend_buffer_get_type")?;
    expect(offset(c"ggml_backend_buffer_get_size")? == fields + offset_of!(BufferFields, size), "buffer")?;
    expect(offset(c"ggml_backend_buffer_get_usage")? == fields + offset_of!(BufferFields, usage), "buffer")?;
    Ok((
        Slots::counting(offset(c"ggml_backend_buft_get_device")? / WORD)?,
        Slots::counting(fields / WORD)?,
        // A backend starts with its guid.
        Slots::counting((offset(c"ggml_backend_get_device")? / WORD).saturating_sub(1))?,
    ))
}

pub fn has_graph_uid(symbols: &Symbols) -> Result<bool, String> {
    // Each figure is rounded up to 16 bytes, but from 8 bytes apart, so together they fix the header's size.
    match [0, 2].map(|nodes| (symbols.ggml_graph_overhead_custom)(nodes, false)) {
        [160, 240] => Ok(true),
        sizes => expect(sizes == [160, 224], "graph").map(|()| false),
    }
}
