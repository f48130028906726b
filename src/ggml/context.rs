//! A handle on a `ggml_context`.

use super::raw::InitParams;
use super::{Buffer, BufferType, Graph, Tensor, engine};
use std::ffi::c_void;

handle!(Context, c_void);

impl Context {
    /// A context with room for `tensors` tensors without data, and for a graph of `graph_size` nodes.
    pub fn with_room(tensors: usize, graph_size: usize) -> Option<Self> {
        let symbols = &engine().symbols;
        let mem_size =
            tensors * (symbols.ggml_tensor_overhead)() + (symbols.ggml_graph_overhead_custom)(graph_size, false);
        // SAFETY: with no `mem_buffer`, ggml allocates its own.
        unsafe { (symbols.ggml_init)(InitParams { mem_size, mem_buffer: std::ptr::null_mut(), no_alloc: true }) }
    }

    /// # Safety
    /// Neither the context nor anything in it may be used afterwards.
    pub unsafe fn free(self) {
        // SAFETY: the context is live, and this is its last use.
        unsafe { (engine().symbols.ggml_free)(self) }
    }

    pub fn is_no_alloc(self) -> bool {
        (engine().symbols.ggml_get_no_alloc)(self)
    }

    pub fn tensors(self) -> impl Iterator<Item = Tensor> {
        let symbols = &engine().symbols;
        // SAFETY: each tensor that is asked about came from this context.
        let next = move |&tensor: &Tensor| unsafe { (symbols.ggml_get_next_tensor)(self, tensor) };
        std::iter::successors((symbols.ggml_get_first_tensor)(self), next)
    }

    /// The meta backend's own way to allocate a context's tensors, in an engine whose buffer types have no slot for it.
    pub fn allocate_on_meta(self, buft: BufferType) -> Option<Option<Buffer>> {
        let symbols = &engine().symbols;
        let allocate = symbols.ggml_backend_meta_alloc_ctx_tensors_from_buft?;
        // SAFETY: the function gets a live context and a meta buffer type.
        symbols.ggml_backend_buft_is_meta?(buft).then(|| unsafe { allocate(self, buft) })
    }

    /// A new tensor with the type and the element counts of `like`.
    pub fn new_tensor(self, like: Tensor) -> Tensor {
        (engine().symbols.ggml_dup_tensor)(self, like)
    }

    /// A graph of exactly `nodes`, with room for `size`.
    pub fn new_graph(self, size: usize, nodes: impl Iterator<Item = Tensor>) -> Graph {
        let symbols = &engine().symbols;
        let graph = (symbols.ggml_new_graph_custom)(self, size, false);
        nodes.for_each(|node| (symbols.ggml_graph_add_node)(graph, node));
        graph
    }
}
