//! Finds out, once, which ggml this process runs.

use super::layout::{Layout, TensorLayout};
use super::ops::Ops;
use super::symbols::{self, Symbols};
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

pub struct Engine {
    pub symbols: Symbols,
    pub layout: Layout,
    pub tensor: TensorLayout,
    pub ops: Ops,
    /// The engine was built with `GGML_SCHED_NO_REALLOC`.
    pub no_realloc: bool,
}

/// What the CMake shim read in the engine's headers.
pub struct Attachment {
    pub api_version: c_int,
    pub buffer_type_vtable: usize,
    pub buffer_vtable: usize,
    pub no_realloc: bool,
}

static ATTACHMENT: OnceLock<Attachment> = OnceLock::new();
static ENGINE: OnceLock<Engine> = OnceLock::new();

/// Describes the engine ahead of first use. A process has one ggml, so only the first description counts.
pub fn attach(attachment: Attachment) {
    ATTACHMENT.get_or_init(|| attachment);
}

#[inline]
pub fn engine() -> &'static Engine {
    ENGINE.get_or_init(|| {
        discover().unwrap_or_else(|reason| {
            // Without a known engine there is no `ggml_abort` to trust.
            eprintln!("ferry: cannot run in this process: {reason}");
            std::process::abort()
        })
    })
}

/// Says, once, that Ferry's backend layer is in effect. Loading the simulated device into stock does not get here.
pub(super) fn announce() {
    static ANNOUNCED: AtomicBool = AtomicBool::new(false);
    if !ANNOUNCED.swap(true, Ordering::Relaxed) {
        crate::info!("Ferry {} on ggml {}", env!("CARGO_PKG_VERSION"), engine().layout.name);
    }
}

fn discover() -> Result<Engine, String> {
    let symbols = Symbols::resolve().map_err(|name| {
        format!("no loaded library exports {name}; a static engine must be built through cmake/inject.cmake")
    })?;
    let unknown = |what: &str| format!("this ggml has unknown {what}; Ferry knows ggml {}", Layout::known());
    let attached = ATTACHMENT.get();
    let layout = match attached {
        Some(headers) => Layout::by_headers(headers.api_version, headers.buffer_type_vtable, headers.buffer_vtable),
        None => Layout::by_markers(symbols::stock_exports),
    }
    .ok_or_else(|| unknown("vtables"))?;
    let tensor = TensorLayout::from_overhead((symbols.ggml_tensor_overhead)()).ok_or_else(|| unknown("tensors"))?;
    // SAFETY: `Ops::read` asks only up to `GLU`, which every ggml has, and the ops that the layout lists after it.
    let ops =
        Ops::read(&layout, |op| unsafe { super::text((symbols.ggml_op_name)(op)) }).ok_or_else(|| unknown("ops"))?;
    Ok(Engine { symbols, layout, tensor, ops, no_realloc: attached.is_some_and(|headers| headers.no_realloc) })
}
