//! What this Ferry has been told ahead of its first use: by the CMake shim in an engine that it is built into, or by
//! the Ferry that loaded it as a [copy](super::others).

use crate::os::fork::Lock;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;

/// A function that only a ggml's tensor core has. The one that is attached says which ggml this Ferry serves.
pub const CORE: &CStr = c"ggml_op_name";

/// Each other Ferry in the process attaches its own.
pub const RELEASE: &CStr = c"ferry_release_optional_memory";

/// What the CMake shim read in the engine's headers.
pub struct Headers {
    pub api_version: c_int,
    pub buffer_type_vtable: usize,
    pub buffer_vtable: usize,
    pub no_realloc: bool,
}

static HEADERS: OnceLock<Headers> = OnceLock::new();
static SYMBOLS: Lock<Vec<(CString, usize)>> = Lock::new(Vec::new());

/// Ferry is built into one engine, so only the first description counts.
pub fn attach_headers(headers: Headers) {
    HEADERS.get_or_init(|| headers);
}

/// `None` unless Ferry is built into the engine.
pub fn headers() -> Option<&'static Headers> {
    HEADERS.get()
}

pub fn attach_symbol(name: &CStr, address: NonNull<c_void>) {
    SYMBOLS.lock().push((name.to_owned(), address.as_ptr().expose_provenance()));
}

/// Each function that was attached under `name`.
pub fn symbols(name: &CStr) -> impl Iterator<Item = NonNull<c_void>> {
    let nth =
        move |at| SYMBOLS.lock().iter().filter(|symbol| symbol.0.as_c_str() == name).nth(at).map(|symbol| symbol.1);
    (0..).map_while(nth).filter_map(|address| NonNull::new(std::ptr::with_exposed_provenance_mut(address)))
}

pub fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    symbols(name).next()
}

/// How many other Ferries this one knows of.
pub fn other_ferries() -> usize {
    symbols(RELEASE).count()
}

/// Has them give back their optional memory, and returns its bytes.
pub fn release_others_memory() -> usize {
    // SAFETY: the type is that of the export.
    let call = |release| unsafe { std::mem::transmute::<NonNull<c_void>, extern "C-unwind" fn() -> usize>(release) }();
    symbols(RELEASE).map(call).sum()
}
