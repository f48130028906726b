//! Copying a graph to another backend, and comparing the two.

use super::types::*;
use super::{apply, entry, routed};
use crate::alloc::graph_copy::{self, GraphCopy};
use std::ffi::{c_int, c_void};

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_graph_copy(backend: ggml_backend_t, graph: GraphPtr) -> GraphCopyValue {
    entry(|| GraphCopy::new(arg!(backend), arg!(graph)).unwrap_or_default())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_graph_copy_free(copy: GraphCopyValue) {
    // SAFETY: the caller gives the copy up.
    entry(|| unsafe { copy.free() })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_compare_graph_backend(
    backend1: ggml_backend_t,
    backend2: ggml_backend_t,
    graph: GraphPtr,
    callback: ggml_backend_eval_callback,
    user_data: *mut c_void,
    test_nodes: ConstTensorList,
    num_test_nodes: usize,
) -> bool {
    // SAFETY: the array has that many entries, and the callback takes its own user data.
    entry(|| unsafe {
        let observe = |index, first, second| arg!(callback)(index as c_int, first, second, user_data);
        graph_copy::compare(arg!(backend1), arg!(backend2), arg!(graph), &handles!(test_nodes, num_test_nodes), observe)
    })
}
