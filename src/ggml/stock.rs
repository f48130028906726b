//! The stock code of the ggml that this Ferry serves: its `libggml-base`, or whichever library holds that.

use super::attached::{self, CORE};
use super::process;
use crate::os::image::Image;
use crate::os::library::Kept;
use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;

/// The library that holds the tensor core, once one is loaded. It then stays loaded. A Ferry that has been given no
/// ggml takes the first that has no Ferry of its own.
pub fn library() -> Option<&'static Kept> {
    static STOCK: OnceLock<Kept> = OnceLock::new();
    let look = || {
        let core = attached::symbol(CORE);
        let place = process::hold(|process| {
            let is_ours =
                |ggml: &Image| core.map_or(!process::has_ferry(ggml), |core| ggml.contains(core.addr().get()));
            process.ggmls().iter().find(|&&ggml| is_ours(&process.images()[ggml])).map(|&ggml| process.place(ggml))
        });
        place?.keep()
    };
    STOCK.get().or_else(|| look().map(|found| STOCK.get_or_init(|| found)))
}

/// Whether every call that reaches this Ferry is meant for its own ggml, now and later.
#[cfg(target_os = "linux")]
pub fn gets_all_calls() -> bool {
    let is_programs = |own: &Kept| {
        process::hold(|process| process.programs_ggml().is_some_and(|ggml| process.images()[ggml] == **own))
    };
    // It is kept, since a forked child may find the loader's list locked for ever.
    static ANSWER: OnceLock<bool> = OnceLock::new();
    attached::symbol(CORE).is_some() || library().is_some_and(|own| *ANSWER.get_or_init(|| is_programs(own)))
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

#[cfg(has_stubs)]
pub fn is_on_trial() -> bool {
    IS_ON_TRIAL.get()
}

/// Stock's functions on schedulers and graph allocators that `library` lacks.
fn missing_from(library: &Image, stock: &'static Image) -> impl Iterator<Item = &'static CStr> {
    let is_replaced = |name: &[u8]| name.starts_with(b"ggml_backend_sched_") || name.starts_with(b"ggml_gallocr_");
    stock.exports().filter(move |name| is_replaced(name.to_bytes()) && library.find(name).is_none())
}

/// Fails if stock has a function on schedulers or graph allocators that Ferry lacks. The engine would call it with an
/// object of Ferry's, which is laid out nothing like stock's.
pub(super) fn check_all_replaced() -> Result<(), String> {
    let Some(stock) = library() else { return Ok(()) };
    match process::hold(|process| missing_from(process.ferry(), stock).next().filter(|_| !process.ferry().is_program()))
    {
        Some(name) => Err(format!("it has {}, which Ferry does not replace", name.to_string_lossy())),
        None => Ok(()),
    }
}

/// Whether stock's calls to itself lead to another Ferry, which knows nothing of a [trial](try_out) here. This one has
/// then been loaded only for its simulated device.
pub(super) fn is_replaced_by_another() -> bool {
    let Some(stock) = library().filter(|_| attached::symbol(CORE).is_none()) else { return false };
    process::hold(|process| process.ahead_of_ferry().any(|library| missing_from(library, stock).next().is_none()))
}
