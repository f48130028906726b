//! The exports, one file per ggml object. They convert arguments and forward.
//!
//! Every export has the contract of ggml's function of that name, which is the safety condition of the `unsafe` ones;
//! `include/ggml-ferry.h` states it once. Every body runs inside [`entry`].
//!
//! Where Ferry is not in effect, the engine's objects are stock's. One of ggml's functions then never reaches its
//! body; one of Ferry's own that takes such an object uses [`entry_if_in_effect`].
#![allow(clippy::missing_safety_doc)]

/// An argument that may not be NULL: aborts with the names of the function and of the argument if it is.
macro_rules! arg {
    ($argument:ident) => {
        arg!($argument, $argument)
    };
    ($value:expr, $argument:ident) => {
        $value.unwrap_or_else(|| {
            fn here() {}
            $crate::abi::null_argument(std::any::type_name_of_val(&here), stringify!($argument))
        })
    };
}

/// An array argument as a slice. It may be NULL only if it is empty.
macro_rules! array {
    ($array:ident, $length:expr) => {
        match $length {
            0 => &[],
            length => {
                std::slice::from_raw_parts(arg!(std::ptr::NonNull::new($array.cast_mut()), $array).as_ptr(), length)
            }
        }
    };
}

/// An array of handles, none of which may be NULL.
macro_rules! handles {
    ($array:ident, $length:expr) => {
        array!($array, $length).iter().map(|&handle| arg!(handle, $array)).collect::<Vec<_>>()
    };
}

mod allocator;
mod backend;
mod budget;
mod buffer;
mod buffer_type;
mod device;
mod engine;
mod ferry;
mod graph_copy;
/// cbindgen:ignore
mod hand_over;
mod sanitizer;
mod sched;
mod settings;
mod sim;
mod tensor;
/// cbindgen:ignore
mod types;
/// cbindgen:ignore
mod vulkan;

use crate::fatal;
use hand_over::routed;
use macro_rules_attribute::apply;
use std::ffi::{CStr, c_char, c_int};

/// Runs an export's body. A C++ exception from a backend or a callback passes through to the engine. A panic of
/// Ferry's own, which has printed its message by now, must not: it aborts here.
#[inline]
fn entry<T>(body: impl FnOnce() -> T) -> T {
    let was_panicking = std::thread::panicking();
    let _guard = scopeguard::guard((), |()| {
        if !was_panicking && std::thread::panicking() {
            std::process::abort();
        }
    });
    body()
}

/// Like [`entry`], but while calls go to stock it does nothing, and returns 0 or false.
fn entry_if_in_effect<T: Default>(body: impl FnOnce() -> T) -> T {
    entry(|| if crate::ggml::verdict().is_ok() { body() } else { T::default() })
}

/// `path` is that of an item inside the export.
#[cold]
#[track_caller]
fn null_argument(path: &str, argument: &str) -> ! {
    // The path starts with the crate, `abi` and the export's file.
    fatal!("{}: argument `{argument}` is NULL, or holds a NULL", path.split("::").nth(3).unwrap_or(path))
}

/// `text` must be NULL or a C string that outlives `'a`.
unsafe fn c_str<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: it is not NULL, so it is a C string.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

#[track_caller]
fn count(value: c_int, what: &str) -> usize {
    usize::try_from(value).unwrap_or_else(|_| fatal!("the number of {what} is negative: {value}"))
}

/// `out` must have an entry for each of `sizes`.
unsafe fn write_sizes(out: std::ptr::NonNull<usize>, sizes: Vec<u64>) {
    // SAFETY: `out` has an entry at each of these positions.
    sizes.into_iter().enumerate().for_each(|(index, size)| unsafe { out.add(index).write(size as usize) });
}
