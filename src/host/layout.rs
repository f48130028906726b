//! What differs between versions of ggml, as run-time data: one row per layout.
//!
//! A version string does not identify a layout, since ggml changes layouts without raising it. A row is
//! recognised by the symbols that the stock library exports or, under CMake, by the engine's own headers.

use super::raw::{BufferTypeVtable, BufferVtable, RawTensor};
use std::ffi::{CStr, c_int};

const WORD: usize = size_of::<usize>();
/// How many slots [`BufferTypeVtable`] has.
pub const BUFFER_TYPE_SLOTS: usize = size_of::<BufferTypeVtable>() / WORD;
/// How many slots [`BufferVtable`] has.
pub const BUFFER_SLOTS: usize = size_of::<BufferVtable>() / WORD;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub name: &'static str,
    /// `GGML_BACKEND_API_VERSION`.
    pub api_version: c_int,
    /// Symbols that the stock library of this layout exports and that older ones lack.
    pub markers: &'static [&'static CStr],
    /// Where the engine keeps each slot of [`BufferTypeVtable`], if it has the slot.
    pub buffer_type_positions: [Option<u8>; BUFFER_TYPE_SLOTS],
    pub buffer_type_slots: usize,
    /// The engine's buffer vtable is this many leading slots of [`BufferVtable`].
    pub buffer_slots: usize,
    /// The ops that follow `GLU`. `ggml_op_name` has no bounds check, so the table must know where to stop.
    pub ops_after_glu: &'static [&'static str],
}

/// Newest first.
const LAYOUTS: &[Layout] = &[Layout {
    name: "1.0.0",
    api_version: 3,
    markers: &[c"ggml_backend_tensor_set_n", c"ggml_backend_buft_alloc_buffer_n", c"ggml_sleep"],
    buffer_type_positions: [Some(0), Some(1), Some(2), Some(3), Some(4), Some(5), Some(6), Some(7)],
    buffer_type_slots: 8,
    buffer_slots: 14,
    ops_after_glu: &["SLEEP", "SIGMOID_BACK"],
}];

impl Layout {
    /// The layout of a stock library that exports the symbols for which `exports` holds.
    pub fn by_markers(exports: impl Fn(&CStr) -> bool) -> Option<Self> {
        LAYOUTS.iter().copied().find(|layout| layout.markers.iter().all(|marker| exports(marker)))
    }

    /// The layout that an engine's headers describe, from its API version and the bytes of its two vtables.
    pub fn by_headers(api_version: c_int, buffer_type_vtable: usize, buffer_vtable: usize) -> Option<Self> {
        LAYOUTS.iter().copied().find(|layout| {
            (layout.api_version, layout.buffer_type_slots * WORD, layout.buffer_slots * WORD)
                == (api_version, buffer_type_vtable, buffer_vtable)
        })
    }

    pub fn known() -> String {
        LAYOUTS.iter().map(|layout| layout.name).collect::<Vec<_>>().join(", ")
    }
}

/// The size of a tensor and of its name, which a build may change through `GGML_MAX_NAME`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorLayout {
    pub size: usize,
    /// Bytes from the start of the name to the `extra` pointer.
    pub name_bytes: usize,
}

impl TensorLayout {
    /// From `ggml_tensor_overhead()`: a context's object header, then the tensor.
    pub fn from_overhead(overhead: usize) -> Option<Self> {
        const OBJECT_HEADER: usize = 32;
        const EXTRA_AND_PADDING: usize = 16;
        let size = overhead.checked_sub(OBJECT_HEADER)?;
        let name_bytes = size.checked_sub(size_of::<RawTensor>() + EXTRA_AND_PADDING).filter(|&bytes| bytes > 0)?;
        Some(Self { size, name_bytes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tensor_follows_the_length_of_its_name() {
        assert_eq!(TensorLayout::from_overhead(368), Some(TensorLayout { size: 336, name_bytes: 64 }));
        assert_eq!(TensorLayout::from_overhead(432), Some(TensorLayout { size: 400, name_bytes: 128 }));
        assert_eq!(TensorLayout::from_overhead(200), None);
    }

    #[test]
    fn only_a_known_layout_is_recognised() {
        assert_eq!(Layout::by_headers(3, 64, 112).map(|layout| layout.name), Some("1.0.0"));
        assert!(Layout::by_headers(3, 64, 88).is_none());
        assert!(Layout::by_markers(|name| name != c"ggml_backend_tensor_set_n").is_none());
    }
}
