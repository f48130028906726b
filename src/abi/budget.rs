//! Budgets, and where a buffer was placed.
#![allow(non_camel_case_types)]

use super::types::*;
use super::{apply, routed};
use super::{entry, entry_if_in_effect};
use crate::budget::pools::{Certainty, Pool};
use crate::buffer::survey::{self, Survey};
use crate::buffer::{self, offer};
use std::ffi::{c_char, c_void};

/// Where a device's memory comes from.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum ferry_pool {
    /// The device is a GPU that does not report its memory.
    FERRY_POOL_UNKNOWN = 0,
    /// Memory of its own.
    FERRY_POOL_DEDICATED = 1,
    /// Mostly RAM that the firmware set aside for it. What it takes beyond that comes from the shared pool.
    FERRY_POOL_CARVE_OUT = 2,
    /// The host's RAM.
    FERRY_POOL_SHARED = 3,
}

/// How sure a budget's free bytes are.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum ferry_certainty {
    FERRY_CERTAINTY_UNKNOWN = 0,
    /// Made from a total: what other processes hold is not known.
    FERRY_CERTAINTY_ESTIMATED = 1,
    FERRY_CERTAINTY_MEASURED = 2,
}

/// What a device can take now. Later versions may add fields at the end.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ferry_budget {
    pub pool: ferry_pool,
    pub certainty: ferry_certainty,
    /// The bytes that it can still take if nothing else takes any. 0 in an unknown pool.
    pub free: usize,
    pub total: usize,
    /// The free bytes that `ggml_backend_dev_memory` reports. They leave room for others in a shared pool.
    pub offered: usize,
    /// The bytes in this process's buffers there.
    pub allocated: usize,
    /// The cap from `FERRY_MEMORY_LIMIT`, which `free` and `total` respect, or `SIZE_MAX`.
    pub limit: usize,
}

/// The pool that allocations do not fit. Later versions may add fields at the end.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ferry_shortfall {
    /// NULL for the host's RAM, which several devices may draw on.
    pub device: ggml_backend_dev_t,
    pub bytes: usize,
    pub pool: ferry_pool,
}

fn pool(pool: Pool) -> ferry_pool {
    match pool {
        Pool::Unknown => ferry_pool::FERRY_POOL_UNKNOWN,
        Pool::Dedicated => ferry_pool::FERRY_POOL_DEDICATED,
        Pool::CarveOut => ferry_pool::FERRY_POOL_CARVE_OUT,
        Pool::Shared => ferry_pool::FERRY_POOL_SHARED,
    }
}

/// Writes the fields that both Ferry and the caller know of. The caller's structure has `size` writable bytes.
unsafe fn write_known<T: Copy>(out: *mut T, size: usize, value: T) {
    // SAFETY: the caller's promise, and no more is read than `value` has.
    unsafe {
        out.cast::<u8>().copy_from_nonoverlapping((&raw const value).cast(), size.min(size_of::<T>()));
    }
}

/// Gives the budget of `device`, or with NULL the host's. `size` is `sizeof *budget`. Returns whether it is known;
/// while calls go to stock ggml, none is.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ferry_budget_get(
    device: ggml_backend_dev_t,
    budget: *mut ferry_budget,
    size: usize,
) -> bool {
    // SAFETY: the caller passes that many writable bytes.
    entry(|| unsafe { arg!(std::ptr::NonNull::new(budget), budget).cast::<u8>().write_bytes(0, size) });
    entry_if_in_effect(|| {
        let survey = Survey::of(device);
        let found = survey.budget();
        let value = ferry_budget {
            pool: pool(found.pool),
            certainty: match found.certainty {
                Certainty::Unknown => ferry_certainty::FERRY_CERTAINTY_UNKNOWN,
                Certainty::Estimated => ferry_certainty::FERRY_CERTAINTY_ESTIMATED,
                Certainty::Measured => ferry_certainty::FERRY_CERTAINTY_MEASURED,
            },
            free: found.free(),
            total: found.total,
            offered: offer::of(&survey).free,
            allocated: found.held,
            limit: found.limit.unwrap_or(usize::MAX),
        };
        // SAFETY: the caller passes that many writable bytes.
        unsafe { write_known(budget, size, value) };
        found.pool != Pool::Unknown
    })
}

/// Whether `n` more allocations fit together: `sizes[i]` bytes on `devices[i]`, where NULL is the host. A device may be
/// listed more than once, and RAM counts once for all that share it. Nothing fits an unknown pool.
///
/// Unless it is NULL, `shortfall` gets the pool that lacks the most, or zeros. `size` is `sizeof *shortfall`.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ferry_budget_fits(
    devices: *const ggml_backend_dev_t,
    sizes: *const usize,
    n: usize,
    shortfall: *mut ferry_shortfall,
    size: usize,
) -> bool {
    // SAFETY: both arrays have `n` entries, and `shortfall` is NULL or has `size` writable bytes.
    entry(|| std::ptr::NonNull::new(shortfall).inspect(|out| unsafe { out.cast::<u8>().write_bytes(0, size) }));
    // SAFETY: as above.
    entry_if_in_effect(|| unsafe {
        let short = survey::shortfall(array!(devices, n).iter().copied().zip(array!(sizes, n).iter().copied()));
        if let Some((device, short_pool, bytes)) = short.filter(|_| !shortfall.is_null()) {
            write_known(shortfall, size, ferry_shortfall { device, bytes, pool: pool(short_pool) });
        }
        short.is_none()
    })
}

/// "dedicated", "carve-out", "shared", or for any other value "unknown".
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_budget_pool_name(pool: PoolValue) -> *const c_char {
    entry(|| [c"unknown", c"dedicated", c"carve-out", c"shared"].get(pool as usize).unwrap_or(&c"unknown").as_ptr())
}

/// "estimated", "measured", or for any other value "unknown".
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_budget_certainty_name(certainty: CertaintyValue) -> *const c_char {
    entry(|| [c"unknown", c"estimated", c"measured"].get(certainty as usize).unwrap_or(&c"unknown").as_ptr())
}

/// Whether Ferry placed `buffer` in managed memory; for a multi-buffer, all of its parts.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_buffer_is_managed(buffer: ggml_backend_buffer_t) -> bool {
    entry_if_in_effect(|| buffer::is_managed(arg!(buffer)))
}

/// The host's address of the buffer's base, if it is a host buffer or Ferry placed it in managed or system memory.
/// Otherwise NULL, and also for a multi-buffer: ask about `tensor->buffer`. A tensor lies at this address plus its
/// offset from `ggml_backend_buffer_get_base`. A loader may read straight into it while no queued work uses those bytes.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_buffer_host_ptr(buffer: ggml_backend_buffer_t) -> *mut c_void {
    entry_if_in_effect(|| buffer::host_address(arg!(buffer)).cast())
}
