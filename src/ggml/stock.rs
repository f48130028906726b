//! The stock code of the ggml that this Ferry serves: its `libggml-base`, or whichever library holds that.

use super::attached::{self, CORE};
use super::users;
use crate::os::library::Library;
use std::cell::Cell;
use std::ffi::{CStr, CString, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;

/// The library that holds the tensor core, once one is loaded. It then stays loaded. A Ferry that has been given no
/// ggml takes the first that has no Ferry of its own.
pub fn library() -> Option<&'static Library> {
    static STOCK: OnceLock<Library> = OnceLock::new();
    let look = || match attached::symbol(CORE) {
        Some(function) => Library::holding(function.as_ptr()),
        None => users::ggmls().find(|ggml| !users::has_ferry(ggml)),
    };
    STOCK.get().or_else(|| look().map(|found| STOCK.get_or_init(|| found)))
}

/// Stock's own function of that name, or what the CMake shim has attached in its place.
pub fn find(name: &CStr) -> Option<NonNull<c_void>> {
    if attached::headers().is_some() { attached::symbol(name) } else { library()?.find(name) }
}

/// # Safety
/// `F` must be the type of a pointer to that function.
pub unsafe fn function<F: Copy>(name: &CStr) -> Result<F, String> {
    let address = find(name).ok_or_else(|| format!("it lacks {}", name.to_string_lossy()))?;
    // SAFETY: the symbol has that type, by this function's contract.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

thread_local! {
    static IS_ON_TRIAL: Cell<bool> = const { Cell::new(false) };
}

/// Runs `questions` for stock. Its functions call each other by their exported names, which must lead back to it.
pub(super) fn try_out<T>(questions: impl FnOnce() -> T) -> T {
    IS_ON_TRIAL.set(true);
    let _end = scopeguard::guard((), |()| IS_ON_TRIAL.set(false));
    questions()
}

pub fn is_on_trial() -> bool {
    IS_ON_TRIAL.get()
}

/// Fails if stock has a function on schedulers or graph allocators that Ferry lacks. The engine would call it with an
/// object of Ferry's, which is laid out nothing like stock's.
pub(super) fn check_all_replaced() -> Result<(), String> {
    let Some(ferry) = Library::ferry() else { return Ok(()) };
    let is_missed = |name: &String| {
        (name.starts_with("ggml_backend_sched_") || name.starts_with("ggml_gallocr_"))
            && CString::new(name.as_str()).is_ok_and(|name| ferry.find(&name).is_none())
    };
    match library().and_then(Library::exports).into_iter().flatten().find(is_missed) {
        Some(name) => Err(format!("it has {name}, which Ferry does not replace")),
        None => Ok(()),
    }
}
