//! What Ferry knows of llama.cpp's graphs and copy callback, as read in its source.

use super::raw::{FLAG_INPUT, TYPE_I32};
use super::{Tensor, process};
use std::ffi::{CStr, c_void};

const COPY_CALLBACK: &CStr =
    c"_ZN13llama_context18sched_copy_expertsEP12ggml_backendPK11ggml_tensorPS2_P11ggml_cgraphPv";

/// Whether a graph with these leafs chooses between tokens and embeddings, as llama.cpp's do.
pub fn is_graph(leafs: &[Tensor]) -> bool {
    let inputs = || leafs.iter().filter(|leaf| leaf.peek(|raw| raw.flags & FLAG_INPUT != 0));
    let has = |wanted: &str| inputs().any(|input| input.with_name(|name| name == wanted.as_bytes()));
    has("inp_tokens") && has("inp_embd")
}

/// False also where llama.cpp is linked into the program.
pub fn is_copy_callback(function: *const c_void) -> bool {
    let exported = process::hold(|process| {
        let library = &process.images()[process.holding(function.addr())?];
        library.find(COPY_CALLBACK).filter(|_| !library.is_program())
    });
    exported.is_some_and(|exported| std::ptr::eq(exported.as_ptr(), function))
}

/// Whether the callback leaves nothing in a copy of `weight` but bytes of it. It runs the expert cache when it is offered
/// one of that cache's tables.
pub fn only_copies(weight: Tensor) -> bool {
    weight.peek(|raw| raw.ty != TYPE_I32)
}
