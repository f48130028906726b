//! What Ferry adds to ggml's interface.

use super::types::*;
use super::{apply, routed};
use super::{entry, entry_if_in_effect};
use crate::buffer::page_locks;
use crate::config::Choice;
use crate::driver::pinned;
use crate::error;
use crate::ggml::{self, attached};
use crate::optional;
use std::ffi::{CStr, c_char, c_int};
use std::ptr::NonNull;

/// Whether a device reads host memory where it lies, instead of an uploaded copy.
#[allow(non_camel_case_types)]
#[repr(C)]
pub enum ferry_in_place {
    /// Where the backend accepts the buffer type.
    FERRY_IN_PLACE_AUTO = 0,
    /// Also on CUDA and ROCm, from the scheduler's own pinned buffers.
    FERRY_IN_PLACE_ON = 1,
    /// Inputs and results of CPU splits are always uploaded.
    FERRY_IN_PLACE_OFF = 2,
}

/// Ferry's version, such as "0.1.0". It needs no ggml in the process.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_version() -> *const c_char {
    entry(|| concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast())
}

/// Sets the input ring's depth, as `GGML_SCHED_UMA_RING` does, from the next graph that is reserved or allocated.
/// 0 or 1 turns protection off. Outside 0 to 4 it logs an error, changes nothing and returns false.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_sched_set_ring_depth(sched: ggml_backend_sched_t, depth: c_int) -> bool {
    entry_if_in_effect(|| arg!(sched).set_ring_depth(depth))
}

/// Sets in-place reads, as `FERRY_IN_PLACE` does, from the next graph that is reserved or allocated. For an unknown
/// `mode` it logs an error, changes nothing and returns false.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_sched_set_in_place(sched: ggml_backend_sched_t, mode: InPlaceValue) -> bool {
    entry_if_in_effect(|| {
        use ferry_in_place::*;
        let modes = [
            (FERRY_IN_PLACE_AUTO as c_int, Choice::Auto),
            (FERRY_IN_PLACE_ON as c_int, Choice::On),
            (FERRY_IN_PLACE_OFF as c_int, Choice::Off),
        ];
        let known = modes.into_iter().find(|&(value, _)| value == mode);
        match known {
            Some((_, in_place)) => arg!(sched).set_in_place(in_place),
            None => error!("{mode} is not a value of enum ferry_in_place"),
        }
        known.is_some()
    })
}

/// The bytes of host memory in the input ring's slots, at this moment.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_sched_get_ring_size(sched: ggml_backend_sched_t) -> usize {
    entry_if_in_effect(|| arg!(sched).ring_size() as usize)
}

/// The bytes of `backend`'s memory in the slots that host weights are streamed into, at this moment. Neither
/// `ggml_backend_sched_reserve_size` nor `ggml_backend_sched_get_buffer_size` counts them.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_sched_get_stream_size(sched: ggml_backend_sched_t, backend: ggml_backend_t) -> usize {
    entry_if_in_effect(|| arg!(sched).stream_size(arg!(backend)) as usize)
}

/// The bytes of `backend`'s memory that the window has for held graphs and their weights, at this moment. Like stream
/// slots, they are in no other size that the scheduler reports.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_sched_get_window_size(sched: ggml_backend_sched_t, backend: ggml_backend_t) -> usize {
    entry_if_in_effect(|| arg!(sched).window_size(arg!(backend)))
}

/// The bytes of host memory that Ferry has page-locked in this process: weights, staging rings, registered system
/// memory, and the large pinned buffers that it made for the engine.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_pinned_bytes() -> usize {
    entry(|| pinned::total() + ggml::recognised().map_or(0, |_| page_locks::locked_bytes()))
}

/// Gives back the optional memory that this library holds, after waiting for the work that uses it, and returns its
/// bytes. Ferry takes it again when it is next of use.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_release_optional_memory() -> usize {
    entry(|| optional::give_back(|_| true).freed)
}

/// For the shim of the CMake route: describes the engine from its headers, before Ferry's first use.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_attach_engine(
    api_version: c_int,
    buffer_type_vtable_size: usize,
    buffer_vtable_size: usize,
    no_realloc: bool,
) {
    entry(|| {
        attached::attach_headers(attached::Headers {
            api_version,
            buffer_type_vtable: buffer_type_vtable_size,
            buffer_vtable: buffer_vtable_size,
            no_realloc,
        })
    })
}

/// For the shim of the CMake route: hands over one of the engine's functions, which a static engine has no other way to
/// provide. Ferry sets up the copies of itself that serve further ggmls with it too. A NULL name or address is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ferry_attach_symbol(name: *const c_char, address: Option<unsafe extern "C" fn()>) {
    // SAFETY: the caller passes a C string, and the engine's function of that name.
    entry(|| unsafe {
        if let Some(address) = address.and_then(|address| NonNull::new(address as *mut _)).filter(|_| !name.is_null()) {
            attached::attach_symbol(CStr::from_ptr(name), address);
        }
    })
}
