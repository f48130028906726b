//! Sends each call that concerns a ggml to the Ferry that serves its caller's ggml, and there to Ferry's body or, where
//! Ferry is not in effect, to stock's.
//!
//! The exported symbol is a stub that jumps through a [`Binding`], as a call through the PLT does. A jump leaves the
//! registers and the stack as the caller set them, so it is right for signatures that Ferry has never seen: an unknown
//! ggml may pass a longer vtable by value, or one more argument. It adds no frame for an exception to unwind.

use crate::ggml::callers::Call;
use crate::ggml::report::{Level, log_directly};
use crate::ggml::{self, Tensor, others, stock};
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

/// For `#[apply]` on an export that concerns a ggml: exports a stub in its place.
///
/// The export keeps its `no_mangle` in the source because that is what the header's generator looks for.
macro_rules! routed {
    ($(#[doc = $doc:literal])* #[unsafe(no_mangle)] pub unsafe extern "C-unwind" fn $name:ident $($rest:tt)*) => {
        $crate::abi::hand_over::stub!($name, $(#[doc = $doc])* pub unsafe extern "C-unwind" fn $name $($rest)*);
    };
    ($(#[doc = $doc:literal])* #[unsafe(no_mangle)] pub extern "C-unwind" fn $name:ident $($rest:tt)*) => {
        $crate::abi::hand_over::stub!($name, $(#[doc = $doc])* pub extern "C-unwind" fn $name $($rest)*);
    };
}
pub(super) use routed;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) mod jump;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) use jump::stub;

/// Other processors have no stubs, so there an unknown layout aborts with the reason.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
macro_rules! stub {
    ($name:ident, $function:item) => {
        #[unsafe(no_mangle)]
        $function
    };
}
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) use stub;

/// One of the exports that have a stub.
#[derive(Clone, Copy)]
struct Export {
    name: &'static CStr,
    body: *mut c_void,
}

/// Where `call` goes, and whether all calls of that export will. It is one of `exports`.
fn destination(call: &Call, export: Export, exports: impl Iterator<Item = Export>) -> (*mut c_void, bool) {
    if stock::is_on_trial() {
        return (stock::find(export.name).map_or(export.body, NonNull::as_ptr), false);
    }
    if stock::gets_all_calls() {
        return (own_destination(export).unwrap_or_else(|reason| lacking(export, reason)), true);
    }
    let (other, is_unbound) = others::route(call);
    let destination = |export: Export| {
        other.map_or_else(|| own_destination(export), |other| Ok(other.function(export.name).as_ptr()))
    };
    let function = destination(export).unwrap_or_else(|reason| lacking(export, reason));
    if let Some(ggml) = other.map(|other| &other.ggml).or_else(stock::library).filter(|_| is_unbound) {
        let known = exports.filter_map(|export| Some((export.name, destination(export).ok()?.expose_provenance())));
        // SAFETY: each is where a call of that name goes for that ggml, in a library that is never unloaded.
        unsafe { call.bind_callers(ggml, &known.collect::<Vec<_>>()) };
    }
    (function, false)
}

/// Where calls of this Ferry's own ggml go. Fails, with why they go to stock, if that lacks the function.
fn own_destination(Export { name, body }: Export) -> Result<*mut c_void, &'static str> {
    // These have a body for either case.
    if name.to_bytes().starts_with(b"ferry_") || name == c"ggml_backend_init" {
        return Ok(body);
    }
    ggml::judge();
    let Some(reason) = ggml::verdict().err().filter(|_| stock::library().is_some()) else { return Ok(body) };
    ggml::explain_hand_over(reason);
    stock::find(name).or_else(|| substitute(name)).map(NonNull::as_ptr).ok_or(reason)
}

fn lacking(export: Export, reason: &str) -> ! {
    let name = export.name.to_string_lossy();
    log_directly(Level::Error, format_args!("cannot call {name}: stock ggml lacks it, and {reason}"));
    std::process::abort()
}

/// What stands in for the functions that only Ferry has, on stock's schedulers and allocators.
fn substitute(name: &CStr) -> Option<NonNull<c_void>> {
    match name.to_bytes() {
        // The caller is about to write the inputs, and with nothing in flight it may.
        b"ggml_backend_sched_prepare_inputs" => stock::find(c"ggml_backend_sched_synchronize"),
        b"ggml_gallocr_pin_tensor" => NonNull::new(pin_as_output as *mut c_void),
        b"ggml_gallocr_clear_pins" => NonNull::new(keep_pins as *mut c_void),
        _ => None,
    }
}

/// Stock's allocator neither frees nor reuses an output.
extern "C" fn pin_as_output(_allocator: *mut c_void, tensor: Option<Tensor>) {
    let (Some(tensor), Some(set_output)) = (tensor, stock::find(c"ggml_set_output")) else { return };
    // Older versions flag only the view. A tensor of an unknown layout cannot be followed to its root.
    let root = ggml::recognised().ok().and_then(|_| tensor.view_src());
    // SAFETY: the type is that of ggml's declaration.
    let set_output = unsafe { std::mem::transmute::<NonNull<c_void>, extern "C" fn(Tensor)>(set_output) };
    [tensor].into_iter().chain(root).for_each(|tensor| set_output(tensor));
}

/// The flags go with the tensors.
extern "C" fn keep_pins(_allocator: *mut c_void) {}
