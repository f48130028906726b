//! The functions that Ferry calls in the engine's tensor core.
//!
//! None is an ordinary import: a preloaded library with an unresolved one stops every process that has no ggml.
//! They are looked up on first use or, in an engine built through CMake, handed over by its shim.

use super::raw::{InitParams, Op, Usage};
use super::{Buffer, BufferType, Context, Graph, Tensor, attached, process, stock};
use crate::os::library::Library;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::transmute;
use std::ptr::NonNull;

macro_rules! symbols {
    (required { $($name:ident: $ty:ty,)* } optional { $($optional:ident: $optional_ty:ty,)* }) => {
        pub struct Symbols {
            $(pub $name: $ty,)*
            $(pub $optional: Option<$optional_ty>,)*
        }

        impl Symbols {
            /// Fails with the name of the first symbol that the engine lacks.
            pub(super) fn resolve() -> Result<Self, &'static str> {
                let find = |name| CString::new(name).ok().and_then(|name| find(&name));
                // SAFETY: each type is that of ggml's declaration of its name.
                Ok(unsafe {
                    Self {
                        $($name: transmute::<NonNull<c_void>, $ty>(find(stringify!($name)).ok_or(stringify!($name))?),)*
                        $($optional: find(stringify!($optional))
                            .map(|address| transmute::<NonNull<c_void>, $optional_ty>(address)),)*
                    }
                })
            }
        }
    };
}

symbols! {
    required {
        ggml_abort: unsafe extern "C-unwind" fn(*const c_char, c_int, *const c_char, ...) -> !,
        ggml_log_internal: unsafe extern "C-unwind" fn(c_int, *const c_char, ...),
        ggml_tensor_overhead: extern "C" fn() -> usize,
        ggml_op_name: unsafe extern "C" fn(Op) -> *const c_char,
        ggml_op_desc: extern "C-unwind" fn(Tensor) -> *const c_char,
        ggml_nbytes: extern "C-unwind" fn(Tensor) -> usize,
        ggml_is_quantized: unsafe extern "C-unwind" fn(c_int) -> bool,
        ggml_aligned_malloc: extern "C-unwind" fn(usize) -> *mut c_void,
        ggml_aligned_free: unsafe extern "C" fn(*mut c_void, usize),
        ggml_init: unsafe extern "C-unwind" fn(InitParams) -> Option<Context>,
        ggml_free: unsafe extern "C" fn(Context),
        ggml_get_no_alloc: extern "C" fn(Context) -> bool,
        ggml_get_first_tensor: extern "C" fn(Context) -> Option<Tensor>,
        ggml_get_next_tensor: unsafe extern "C" fn(Context, Tensor) -> Option<Tensor>,
        ggml_dup_tensor: extern "C-unwind" fn(Context, Tensor) -> Tensor,
        ggml_graph_overhead_custom: extern "C" fn(usize, bool) -> usize,
        ggml_new_graph_custom: extern "C-unwind" fn(Context, usize, bool) -> Graph,
        ggml_graph_add_node: extern "C-unwind" fn(Graph, Tensor),
        ggml_new_tensor_1d: extern "C-unwind" fn(Context, c_int, i64) -> Tensor,
        ggml_build_forward_expand: extern "C-unwind" fn(Graph, Tensor),
    }
    optional {
        ggml_backend_buffer_is_meta: extern "C" fn(Buffer) -> bool,
        ggml_backend_buft_is_meta: extern "C" fn(BufferType) -> bool,
        ggml_backend_meta_buffer_set_usage: unsafe extern "C-unwind" fn(Buffer, Usage),
        ggml_backend_meta_alloc_ctx_tensors_from_buft:
            unsafe extern "C-unwind" fn(Context, BufferType) -> Option<Buffer>,
    }
}

/// The address of one of the engine's functions, as the engine's own backends would bind it.
pub fn find(name: &CStr) -> Option<NonNull<c_void>> {
    // An engine that was opened privately, as ctypes does, is outside the global scope, and another may be in it.
    let in_engine = || {
        let stock = stock::library()?;
        let (function, holder) = process::hold(|process| {
            let mut exporters =
                process.images().iter().enumerate().filter_map(|(at, each)| Some((each.find(name)?, at)));
            let is_ours = |library: usize| process.images()[library] == **stock;
            let (function, holder) =
                exporters.find(|&(_, at)| is_ours(at) || process.ggml_of(at).is_none_or(is_ours))?;
            Some((function, process.place(holder)))
        })?;
        (holder.is(stock) || holder.keep().is_some()).then_some(function)
    };
    attached::symbol(name).or_else(in_engine)
}

/// The library that `address` lies in, or the program, in which to look up what it and its dependencies export.
pub fn library_holding(address: usize) -> Option<Library> {
    Library::open(process::hold(|process| Some(process.images()[process.holding(address)?].path().to_owned()))?)
}

/// A ggml's own word for its version, given the way to find its functions.
pub(super) fn version(find: impl Fn(&CStr) -> Option<NonNull<c_void>>) -> String {
    // SAFETY: the type is that of ggml's declaration, and the text is a literal.
    find(c"ggml_version").map_or("of unknown version".into(), |version| unsafe {
        super::text(transmute::<NonNull<c_void>, extern "C" fn() -> *const c_char>(version)()).into_owned()
    })
}
