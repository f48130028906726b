//! Backends and their events.

use super::types::*;
use super::{apply, entry, routed};
use crate::ggml::Backend;
use crate::queue;
use std::ffi::c_char;

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_guid(backend: ggml_backend_t) -> ggml_guid_t {
    entry(|| backend.map_or(std::ptr::null_mut(), Backend::guid))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_name(backend: ggml_backend_t) -> *const c_char {
    entry(|| backend.map_or(c"NULL".as_ptr(), Backend::name))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_free(backend: ggml_backend_t) {
    // SAFETY: the caller gives the backend up.
    entry(|| backend.into_iter().for_each(|backend| unsafe { queue::free(backend) }))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_get_device(backend: ggml_backend_t) -> ggml_backend_dev_t {
    entry(|| arg!(backend).device())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_get_default_buffer_type(backend: ggml_backend_t) -> ggml_backend_buffer_type_t {
    entry(|| arg!(backend).required_device().buffer_type())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_alloc_buffer(backend: ggml_backend_t, size: usize) -> ggml_backend_buffer_t {
    entry(|| crate::buffer::allocate_for_engine(arg!(backend).default_buffer_type(), size))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_get_alignment(backend: ggml_backend_t) -> usize {
    entry(|| arg!(backend).default_buffer_type().alignment())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_get_max_size(backend: ggml_backend_t) -> usize {
    entry(|| arg!(backend).default_buffer_type().max_size())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_synchronize(backend: ggml_backend_t) {
    entry(|| queue::synchronize(arg!(backend)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_graph_compute(backend: ggml_backend_t, cgraph: GraphPtr) -> ggml_status {
    entry(|| queue::compute_and_wait(arg!(backend), arg!(cgraph)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_graph_compute_async(backend: ggml_backend_t, cgraph: GraphPtr) -> ggml_status {
    entry(|| queue::compute(arg!(backend), arg!(cgraph)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_graph_plan_create(
    backend: ggml_backend_t,
    cgraph: GraphPtr,
) -> ggml_backend_graph_plan_t {
    entry(|| arg!(backend).plan_create(arg!(cgraph)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_graph_plan_free(backend: ggml_backend_t, plan: ggml_backend_graph_plan_t) {
    // SAFETY: the caller gives up a plan of this backend.
    entry(|| unsafe { arg!(backend).plan_free(plan) })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_graph_plan_compute(
    backend: ggml_backend_t,
    plan: ggml_backend_graph_plan_t,
) -> ggml_status {
    entry(|| {
        queue::before_unplanned(arg!(backend));
        // SAFETY: the caller passes a plan of this backend.
        unsafe { arg!(backend).plan_compute(plan) }
    })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_supports_op(backend: ggml_backend_t, op: ConstTensorPtr) -> bool {
    entry(|| arg!(backend).required_device().supports_op(arg!(op)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_supports_buft(backend: ggml_backend_t, buft: ggml_backend_buffer_type_t) -> bool {
    entry(|| arg!(backend).required_device().supports_buffer_type(arg!(buft)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_offload_op(backend: ggml_backend_t, op: ConstTensorPtr) -> bool {
    entry(|| arg!(backend).required_device().wants_op(arg!(op)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_event_new(device: ggml_backend_dev_t) -> ggml_backend_event_t {
    entry(|| device?.new_event())
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_event_free(event: ggml_backend_event_t) {
    entry(|| {
        if let Some(event) = event {
            queue::order::forget_event(event);
            // SAFETY: the caller gives the event up.
            unsafe { event.free() }
        }
    })
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_event_record(event: ggml_backend_event_t, backend: ggml_backend_t) {
    entry(|| queue::record_event(arg!(backend), arg!(event)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_event_synchronize(event: ggml_backend_event_t) {
    entry(|| queue::order::await_event(arg!(event)))
}

#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_event_wait(backend: ggml_backend_t, event: ggml_backend_event_t) {
    entry(|| queue::wait_event(arg!(backend), arg!(event)))
}
