//! How calls reach Ferry on Windows, where each library is bound to the DLL that it was linked to: Ferry makes stock's
//! own functions jump to it, before anything has called them.

use super::attached::CORE;
use super::report::{Level, log_directly};
use super::{engine, process, stock};
use crate::os::image::Image;
use crate::os::{arrival, at_load, detour};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

/// Stock has made no object yet, or Ferry has been asked for.
static IS_IN_TIME: AtomicBool = AtomicBool::new(false);

at_load!(start);

extern "C" fn start() {
    let (library, has_ggml, is_linked) = process::hold(|process| {
        let ferry = process.holding(start as *const () as usize).expect("this code is loaded");
        // What Ferry is built into lacks this export.
        let library = process.ferry().find(c"ggml_backend_init").map(|_| process.place(ferry));
        (library, !process.ggmls().is_empty(), process.depends_on(0, ferry))
    });
    // Buffers, vtables and threads point into it, also when an engine has loaded it as a backend and later closes it.
    let Some(_) = library.and_then(|library| library.keep()) else { return };
    let was_injected = arrival::was_injected();
    if has_ggml && !was_injected && !is_linked {
        return;
    }
    IS_IN_TIME.store(true, Ordering::Relaxed);
    arrival::await_exporters(CORE, take_over);
    match (has_ggml, was_injected) {
        (false, _) => {}
        (true, true) => judge(0),
        // That ggml may be initialised after this library.
        (true, false) => arrival::after_start_up(judge),
    }
}

fn take_over(ggml: usize) {
    match stock::library() {
        Some(own) if !own.contains(ggml) => {
            log_directly(Level::Warn, format_args!("leaving a ggml on stock: it is not the first ggml in this process"))
        }
        _ => judge(0),
    }
}

/// No call comes here from a ggml that is left on stock, so the reason is given now.
extern "system" fn judge(_: usize) {
    engine::judge();
    _ = engine::verdict().inspect_err(|reason| engine::explain_hand_over(reason));
}

/// Has all calls of the functions that Ferry replaces in `ggml` come here.
pub(super) fn claim(ggml: &Image) -> Result<(), String> {
    static CLAIM: OnceLock<Result<(), String>> = OnceLock::new();
    if !IS_IN_TIME.load(Ordering::Relaxed) {
        return Err("the engine was loaded ahead of Ferry: load Ferry first, or use `ferry run`".into());
    }
    ggml.check_runtime()?;
    // SAFETY: the layout has been recognised, this library stays, and the engine has yet to call stock.
    let replace = || process::hold(|process| unsafe { detour::replace_exports(ggml, process.ferry()) });
    CLAIM.get_or_init(replace).clone()
}
