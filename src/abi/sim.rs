//! The simulated device.

use super::entry;
use super::types::ggml_backend_reg_t;
use super::{apply, routed};
use crate::ggml::report::{Level, log_directly};
use crate::{ggml, sim};
use std::ffi::c_char;

/// The devices also run on stock, but only in a layout that Ferry knows.
fn registry() -> ggml_backend_reg_t {
    let explain = |reason: &&str| log_directly(Level::Warn, format_args!("no simulated device: {reason}"));
    ggml::recognised().inspect_err(explain).ok().map(|_| sim::registry())
}

/// The entry point that ggml looks for in a backend library, so that `GGML_BACKEND_PATH=libggml_ferry.so` loads the
/// simulated devices. Returns the same registry as `ferry_sim_reg`.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_init() -> ggml_backend_reg_t {
    entry(registry)
}

/// The registry of the simulated devices, for `ggml_backend_register`. The first call reads the `FERRY_SIM*`
/// variables. The registry lives as long as the process. NULL if Ferry does not know the engine's layout.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_sim_reg() -> ggml_backend_reg_t {
    entry(registry)
}

/// Replaces the failures that the simulated devices are to have. `failures` is written like `FERRY_SIM_FAIL`, as in
/// "alloc:2,compute:1", and counts calls from now; NULL or "" asks for none. If it cannot be read, this logs a
/// warning, changes nothing and returns false.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ferry_sim_fail(failures: *const c_char) -> bool {
    // SAFETY: the caller passes NULL or a C string.
    let failures = unsafe { super::c_str(failures) }.unwrap_or_default();
    entry(|| registry().is_some() && sim::inject(&failures.to_string_lossy()))
}

/// How many graphs and copies are queued on the simulated devices and have not finished. Runs none of them, so under
/// the `late` schedule it shows whether a call waited for a device.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_sim_pending() -> usize {
    entry(|| ggml::recognised().map_or(0, |_| sim::pending()))
}
