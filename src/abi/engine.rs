//! What Ferry made of the engine.

use super::entry;
use super::{apply, routed};
use crate::ggml;
use std::ffi::{CString, c_char};
use std::ptr::null;
use std::sync::OnceLock;

fn keep(text: &str, kept: &'static OnceLock<CString>) -> *const c_char {
    kept.get_or_init(|| CString::new(text).expect("it is built from C strings")).as_ptr()
}

/// The name of the layout that the engine's ggml has, such as "0.12". NULL if Ferry does not know the layout, or if the
/// process has no ggml yet. The text lives as long as the process.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_engine_layout() -> *const c_char {
    static NAME: OnceLock<CString> = OnceLock::new();
    entry(|| ggml::recognised().map_or(null(), |engine| keep(engine.layout_name, &NAME)))
}

/// NULL if Ferry does the work of the calls that reach it. Otherwise why not: the layout is unknown, `FERRY_DISABLE` is
/// set, the engine was loaded ahead of Ferry, or the process has no ggml yet. The text lives as long as the process.
///
/// With such a reason, ggml's functions are stock's, and the `ferry_sched_*` ones do nothing and return 0 or false.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_hand_over_reason() -> *const c_char {
    // A process may first lack a ggml and later have a lasting reason, so it keeps a text for each.
    static REASONS: [OnceLock<CString>; 2] = [const { OnceLock::new() }; 2];
    entry(|| {
        ggml::judge();
        ggml::verdict().err().map_or(null(), |reason| keep(reason, &REASONS[usize::from(reason == ggml::NO_GGML)]))
    })
}
