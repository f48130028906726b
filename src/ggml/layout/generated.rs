//! Writes what Ferry assumes of a ggml in a form that a C compiler checks against an engine's headers. CMake does that at
//! configure time.

use super::super::raw::*;
use super::Group;
use std::mem::offset_of;

const WORD: usize = size_of::<Word>();

/// One assertion. `what` is the part of ggml that a user is told differs.
fn expect(left: &str, right: impl std::fmt::Display, what: &str) -> String {
    format!("EXPECT({left} == {right}, \"{what}\");\n")
}

/// The fields of a C structure, which begin `start` into it. `a as b` is a field that Rust calls `a`.
macro_rules! fields {
    ($what:literal, $c:literal, $start:expr, $rust:ty: $($field:ident $(as $c_field:literal)?),*) => {
        [$((offset_of!($rust, $field), [$($c_field,)? stringify!($field)][0])),*]
            .map(|(offset, field)| expect(&format!("offsetof(struct {}, {field})", $c), format!("{}{offset}", $start), $what))
            .concat()
    };
}

fn size(what: &str, c: &str, bytes: impl std::fmt::Display) -> String {
    expect(&format!("sizeof(struct {c})"), bytes, what)
}

/// Assertions on a part that an engine may lack.
fn only_with(part: &str, assertions: String) -> String {
    format!("#if HAS_{part}\n{assertions}#endif\n")
}

/// A vtable with exactly the slots of `V` that the engine has, in that order. `lists` names its part of that group.
fn vtable<V: Vtable>(c: &str, lists: &str) -> String {
    let what = &format!("the {}", V::TITLE);
    let (mut text, mut end) = (String::new(), "0".to_owned());
    for slot in V::SLOTS {
        let part = Group::of(slot).map(|group| if group == Group::Rows { "ROWS" } else { lists });
        let offset = format!("offsetof(struct {c}, {slot})");
        let assertion = expect(&offset, &end, what);
        (text, end) = match part {
            Some(part) => (text + &only_with(part, assertion), format!("{end} + {WORD} * HAS_{part}")),
            None => (text + &assertion, format!("{offset} + {WORD}")),
        };
    }
    text + &size(what, c, end)
}

fn constants() -> String {
    [
        ("GGML_MAX_SRC", MAX_SRC as i32),
        ("TENSOR_ALIGNMENT", TENSOR_ALIGNMENT as i32),
        ("GGML_TYPE_I32", TYPE_I32),
        ("GGML_STATUS_ALLOC_FAILED", STATUS_ALLOC_FAILED),
        ("GGML_STATUS_FAILED", STATUS_FAILED),
        ("GGML_STATUS_SUCCESS", STATUS_SUCCESS),
        ("GGML_BACKEND_BUFFER_USAGE_ANY", USAGE_ANY),
        ("GGML_BACKEND_BUFFER_USAGE_WEIGHTS", USAGE_WEIGHTS),
        ("GGML_BACKEND_BUFFER_USAGE_COMPUTE", USAGE_COMPUTE),
        ("GGML_BACKEND_DEVICE_TYPE_CPU", DEVICE_CPU),
        ("GGML_BACKEND_DEVICE_TYPE_GPU", DEVICE_GPU),
        ("GGML_BACKEND_DEVICE_TYPE_IGPU", DEVICE_IGPU),
        ("GGML_TENSOR_FLAG_INPUT", FLAG_INPUT),
        ("GGML_TENSOR_FLAG_OUTPUT", FLAG_OUTPUT),
    ]
    .map(|(name, value)| expect(name, value, name))
    .concat()
        + &[
            ("META", "GGML_BACKEND_DEVICE_TYPE_META", DEVICE_META),
            ("COMPUTE_FLAG", "GGML_TENSOR_FLAG_COMPUTE", FLAG_COMPUTE),
        ]
        .map(|(part, name, value)| only_with(part, expect(name, value, name)))
        .concat()
}

fn assertions() -> String {
    [
        expect("sizeof(void *)", WORD, "the size of a pointer"),
        constants(),
        fields!("the tensor", "ggml_tensor", "", RawTensor:
            ty as "type", buffer, ne, nb, op, op_params, flags, src, view_src, view_offs, data),
        expect("offsetof(struct ggml_tensor, name)", size_of::<RawTensor>(), "the tensor"),
        expect(
            "sizeof(struct ggml_tensor) - offsetof(struct ggml_tensor, extra)",
            super::EXTRA_AND_PADDING,
            "the tensor",
        ),
        size("the graph", "ggml_cgraph", format!("{} + {WORD} * HAS_GRAPH_UID", offset_of!(RawGraph, uid))),
        only_with("GRAPH_UID", fields!("the graph", "ggml_cgraph", "", RawGraph: uid)),
        fields!("the graph", "ggml_cgraph", "", RawGraph:
            size, n_nodes, n_leafs, nodes, grads, grad_accs, leafs, use_counts,
            visited as "visited_hash_set", order),
        fields!("the graph", "ggml_hash_set", "", HashSet: size, used, keys),
        size("the parameters of a context", "ggml_init_params", size_of::<InitParams>()),
        fields!("the parameters of a context", "ggml_init_params", "", InitParams:
            mem_size, mem_buffer, no_alloc),
        vtable::<BufferTypeVtable>("ggml_backend_buffer_type_i", "BUFFER_TYPE_LISTS"),
        fields!("the buffer type interface", "ggml_backend_buffer_type", "sizeof(struct ggml_backend_buffer_type_i) + ",
            BufferTypeFields: device, context),
        vtable::<BufferVtable>("ggml_backend_buffer_i", "BUFFER_LISTS"),
        fields!("the buffer interface", "ggml_backend_buffer", "sizeof(struct ggml_backend_buffer_i) + ", BufferFields:
            buft, context, size, usage),
        vtable::<BackendVtable>("ggml_backend_i", ""),
        expect("offsetof(struct ggml_backend, guid)", 0, "the backend interface"),
        fields!("the backend interface", "ggml_backend", format!("{WORD} + sizeof(struct ggml_backend_i) + "),
            BackendFields: device, context),
        fields!("the event", "ggml_backend_event", "", RawEvent: device, context),
        vtable::<DeviceVtable>("ggml_backend_device_i", ""),
        fields!("the device interface", "ggml_backend_device", "", RawDevice: iface, reg, context),
        size("the properties of a device", "ggml_backend_dev_props", size_of::<DeviceProps>()),
        fields!("the properties of a device", "ggml_backend_dev_props", "", DeviceProps:
            name, description, memory_free, memory_total, ty as "type", device_id, caps),
        // Where `mmap_support` is missing, its byte is padding.
        fields!("the properties of a device", "ggml_backend_dev_caps", "", DeviceCaps:
            is_async as "async", host_buffer, buffer_from_host_ptr, events),
        vtable::<RegistryVtable>("ggml_backend_reg_i", ""),
        fields!("the registry interface", "ggml_backend_reg", "", RawRegistry: api_version, iface, context),
    ]
    .concat()
}

const PREAMBLE: &str = r#"// Generated from src/ggml/raw.rs; do not edit.
//
// Compiles only if the engine is laid out as Ferry expects. recognise.cmake sets each HAS_ macro to whether the engine
// has that part. Ferry adapts at run time to GGML_MAX_NAME and to the numbering of ops, so neither is checked.

#include <stddef.h>

#include "ggml-backend-impl.h"
#include "ggml-impl.h"

// recognise.cmake finds these messages in the compiler's output.
#define EXPECT(condition, what) _Static_assert(condition, "differs: " what)

"#;

#[test]
fn the_file_for_cmake_is_current() {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("cmake/shim/layout.c");
    let text = PREAMBLE.to_owned() + &assertions();
    if std::env::var_os("FERRY_BLESS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == text;
    assert!(is_current, "cmake/shim/layout.c is stale: run `FERRY_BLESS=1 cargo test --lib layout`");
}
