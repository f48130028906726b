//! The tensor allocator and the graph allocator.

use super::types::*;
use super::{apply, count, entry, routed};
use crate::alloc::graph_allocator::{BufferIds, GraphAllocator};
use crate::alloc::linear::{self, Linear};
use crate::alloc::logged;
use crate::ensure;
use crate::ggml::{Context, Graph, Tensor, engine};
use std::ffi::c_int;
use std::ptr::NonNull;

fn unallocated_tensors(context: Context) -> Vec<Tensor> {
    ensure!(context.is_no_alloc(), "the context allocates its tensors itself: make it with no_alloc = true");
    context.tensors().collect()
}

/// Each list must be NULL, or have an entry for each of the graph's nodes or leafs.
unsafe fn buffer_ids<'a>(graph: Graph, nodes: *const c_int, leafs: *const c_int) -> BufferIds<'a> {
    // SAFETY: a list that is not NULL has that many entries.
    let list = |ids: *const c_int, length| (!ids.is_null()).then(|| unsafe { std::slice::from_raw_parts(ids, length) });
    BufferIds { nodes: list(nodes, graph.nodes().len()), leafs: list(leafs, graph.leafs().len()) }
}

fn boxed(allocator: GraphAllocator) -> OwnedGallocr {
    Some(Box::leak(Box::new(allocator)).into())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_op_can_inplace(op: ggml_op) -> bool {
    entry(|| engine().ops.traits(op).can_run_in_place)
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_tallocr_new(buffer: ggml_backend_buffer_t) -> ggml_tallocr {
    entry(|| Linear::new(arg!(buffer)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_tallocr_alloc(talloc: *mut ggml_tallocr, tensor: TensorPtr) -> ggml_status {
    // SAFETY: the allocator is live, and no other thread is using it.
    entry(|| unsafe { arg!(talloc.as_mut(), talloc).allocate(arg!(tensor)) })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_alloc_ctx_tensors_from_buft(
    ctx: ContextPtr,
    buft: ggml_backend_buffer_type_t,
) -> ggml_backend_buffer_t {
    entry(|| {
        let tensors = Some(unallocated_tensors(arg!(ctx))).filter(|tensors| !tensors.is_empty())?;
        arg!(ctx).allocate_on_meta(arg!(buft)).unwrap_or_else(|| linear::allocate_list(arg!(buft), &tensors))
    })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_alloc_ctx_tensors_from_buft_size(
    ctx: ContextPtr,
    buft: ggml_backend_buffer_type_t,
) -> usize {
    entry(|| {
        let tensors = unallocated_tensors(arg!(ctx));
        if tensors.is_empty() { 0 } else { linear::list_size(arg!(buft), &tensors) }
    })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_alloc_ctx_tensors(
    ctx: ContextPtr,
    backend: ggml_backend_t,
) -> ggml_backend_buffer_t {
    entry(|| ggml_backend_alloc_ctx_tensors_from_buft(ctx, Some(arg!(backend).default_buffer_type())))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_gallocr_new(buft: ggml_backend_buffer_type_t) -> OwnedGallocr {
    entry(|| boxed(GraphAllocator::new(&[arg!(buft)])))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gallocr_new_n(bufts: BufferTypeArray, n_bufs: c_int) -> OwnedGallocr {
    // SAFETY: the array has that many entries.
    entry(|| unsafe { boxed(GraphAllocator::new(&handles!(bufts, count(n_bufs, "buffer types")))) })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gallocr_free(galloc: OwnedGallocr) {
    // SAFETY: the caller gives up an allocator that `boxed` made.
    entry(|| unsafe { drop(galloc.map(|galloc| Box::from_raw(galloc.as_ptr()))) })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_gallocr_reserve(galloc: ggml_gallocr_t, graph: GraphPtr) -> bool {
    entry(|| logged(arg!(galloc).reserve(arg!(graph), BufferIds::default())).is_some())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gallocr_reserve_n(
    galloc: ggml_gallocr_t,
    graph: GraphPtr,
    node_buffer_ids: *const c_int,
    leaf_buffer_ids: *const c_int,
) -> bool {
    // SAFETY: the lists match the graph.
    entry(|| unsafe {
        let ids = buffer_ids(arg!(graph), node_buffer_ids, leaf_buffer_ids);
        logged(arg!(galloc).reserve(arg!(graph), ids)).is_some()
    })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gallocr_reserve_n_size(
    galloc: ggml_gallocr_t,
    graph: GraphPtr,
    node_buffer_ids: *const c_int,
    leaf_buffer_ids: *const c_int,
    sizes: *mut usize,
) {
    // SAFETY: the lists match the graph, and `sizes` has an entry for each buffer.
    entry(|| unsafe {
        let ids = buffer_ids(arg!(graph), node_buffer_ids, leaf_buffer_ids);
        super::write_sizes(arg!(NonNull::new(sizes), sizes), arg!(galloc).measure(arg!(graph), ids));
    })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_gallocr_alloc_graph(galloc: ggml_gallocr_t, graph: GraphPtr) -> bool {
    entry(|| arg!(galloc).allocate(arg!(graph)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_gallocr_get_buffer_size(galloc: ggml_gallocr_t, buffer_id: c_int) -> usize {
    entry(|| arg!(galloc).buffer_size(buffer_id) as usize)
}

/// Keeps the view root of `tensor` from being freed or reused in place, in every graph that is reserved or allocated
/// until `ggml_gallocr_clear_pins`.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_gallocr_pin_tensor(galloc: ggml_gallocr_t, tensor: TensorPtr) {
    entry(|| arg!(galloc).pin(arg!(tensor)))
}

/// Drops all pins. A graph that is already allocated keeps its addresses.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_gallocr_clear_pins(galloc: ggml_gallocr_t) {
    entry(|| arg!(galloc).clear_pins())
}
