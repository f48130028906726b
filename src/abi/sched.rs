//! The scheduler.

use super::types::*;
use super::{apply, count, entry, routed};
use crate::fatal;
use crate::plan::devices::MAX_BACKENDS;
use crate::sched::callbacks::Callback;
use crate::sched::{Scheduler, Wait};
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

/// `graph_size` is no limit: the scheduler grows with its graphs.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_new(
    backends: BackendArray,
    bufts: BufferTypeArray,
    n_backends: c_int,
    graph_size: usize,
    parallel: bool,
    op_offload: bool,
) -> OwnedSched {
    // SAFETY: both arrays have that many entries.
    entry(|| unsafe {
        let _ = graph_size;
        let n = count(n_backends, "backends");
        crate::ensure!((1..=MAX_BACKENDS).contains(&n), "a scheduler takes 1 to {MAX_BACKENDS} backends, not {n}");
        let bufts = if bufts.is_null() { &[None; MAX_BACKENDS] } else { array!(bufts, n) };
        let choices: Vec<_> = handles!(backends, n).into_iter().zip(bufts.iter().copied()).collect();
        Some(Box::leak(Box::new(Scheduler::new(&choices, parallel, op_offload))).into())
    })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_free(sched: OwnedSched) {
    // SAFETY: the caller gives up a scheduler that `ggml_backend_sched_new` boxed.
    entry(|| unsafe {
        if let Some(sched) = sched {
            sched.as_ref().finish();
            drop(Box::from_raw(sched.as_ptr()));
        }
    })
}

/// Without the slots of the input ring and of streamed weights, which are taken later and only from what is free.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_reserve_size(
    sched: ggml_backend_sched_t,
    measure_graph: GraphPtr,
    sizes: *mut usize,
) {
    // SAFETY: `sizes` has an entry for each backend.
    entry(|| unsafe { super::write_sizes(arg!(NonNull::new(sizes), sizes), arg!(sched).measure(arg!(measure_graph))) })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_sched_reserve(sched: ggml_backend_sched_t, measure_graph: GraphPtr) -> bool {
    entry(|| arg!(sched).reserve(arg!(measure_graph)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_sched_get_n_backends(sched: ggml_backend_sched_t) -> c_int {
    entry(|| arg!(sched).backends().len() as c_int)
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_sched_get_backend(sched: ggml_backend_sched_t, i: c_int) -> ggml_backend_t {
    entry(|| {
        let backend = usize::try_from(i).ok().and_then(|index| arg!(sched).backends().nth(index));
        backend.or_else(|| {
            fatal!("backend index {i} is out of range: the scheduler has {} backends", arg!(sched).backends().len())
        })
    })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_sched_get_n_splits(sched: ggml_backend_sched_t) -> c_int {
    entry(|| arg!(sched).n_splits() as c_int)
}

/// The input ring's depth, or 1 if the scheduler has no ring.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_sched_get_n_copies(sched: ggml_backend_sched_t) -> c_int {
    entry(|| arg!(sched).n_copies() as c_int)
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_sched_get_buffer_type(
    sched: ggml_backend_sched_t,
    backend: ggml_backend_t,
) -> ggml_backend_buffer_type_t {
    entry(|| Some(arg!(sched).buffer_type(arg!(backend))))
}

/// Without the input ring's slots: see `ferry_sched_get_ring_size`.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_sched_get_buffer_size(
    sched: ggml_backend_sched_t,
    backend: ggml_backend_t,
) -> usize {
    entry(|| arg!(sched).buffer_size(arg!(backend)) as usize)
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_sched_set_tensor_backend(
    sched: ggml_backend_sched_t,
    node: TensorPtr,
    backend: ggml_backend_t,
) {
    entry(|| arg!(sched).assign(arg!(node), arg!(backend)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_sched_get_tensor_backend(
    sched: ggml_backend_sched_t,
    node: TensorPtr,
) -> ggml_backend_t {
    entry(|| arg!(sched).backend_of(node?))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_sched_split_graph(sched: ggml_backend_sched_t, graph: GraphPtr) {
    entry(|| arg!(sched).split(arg!(graph)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_sched_alloc_graph(sched: ggml_backend_sched_t, graph: GraphPtr) -> bool {
    entry(|| arg!(sched).allocate(arg!(graph)))
}

/// Moves the allocated graph's inputs into a slot of the ring that no device is using, so that the next compute need not
/// copy them. It waits only if the ring is full.
///
/// The inputs' `data` changes and their old contents are not kept: write all of them after each call. Once a graph has
/// had this call, make it before every later write to its inputs. Inputs that the caller allocated are never moved.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_sched_prepare_inputs(sched: ggml_backend_sched_t) {
    entry(|| arg!(sched).prepare_inputs())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_sched_graph_compute(sched: ggml_backend_sched_t, graph: GraphPtr) -> ggml_status {
    entry(|| {
        let status = arg!(sched).submit(graph, Wait::AtOnce);
        arg!(sched).synchronize();
        status
    })
}

/// When this returns, the caller may rewrite every input that the host can address.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_sched_graph_compute_async(
    sched: ggml_backend_sched_t,
    graph: GraphPtr,
) -> ggml_status {
    entry(|| arg!(sched).submit(graph, Wait::Later))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_sched_synchronize(sched: ggml_backend_sched_t) {
    entry(|| arg!(sched).synchronize())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_sched_reset(sched: ggml_backend_sched_t) {
    entry(|| arg!(sched).reset())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_set_eval_callback(
    sched: ggml_backend_sched_t,
    callback: ggml_backend_sched_eval_callback,
    user_data: *mut c_void,
) {
    // SAFETY: the callback takes its own user data.
    entry(|| unsafe { arg!(sched).callbacks.eval.set(Callback::new(callback, user_data)) })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_set_copy_callback(
    sched: ggml_backend_sched_t,
    callback: ggml_backend_sched_copy_callback,
    user_data: *mut c_void,
) {
    // SAFETY: the callback takes its own user data.
    entry(|| unsafe { arg!(sched).callbacks.set_copy(Callback::new(callback, user_data)) })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_set_realloc_callback(
    sched: ggml_backend_sched_t,
    callback: ggml_backend_sched_realloc_callback,
    user_data: *mut c_void,
) {
    // SAFETY: the callback takes its own user data.
    entry(|| unsafe { arg!(sched).callbacks.realloc.set(Callback::new(callback, user_data)) })
}
