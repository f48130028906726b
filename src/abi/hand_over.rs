//! Sends each call that concerns a ggml to the Ferry that serves its caller's ggml, and there to Ferry's body or, where
//! Ferry is not in effect, to stock's.
//!
//! The exported symbol is a stub that jumps through a [`Binding`], as a call through the PLT does. A jump leaves the
//! registers and the stack as the caller set them, so it is right for signatures that Ferry has never seen: an unknown
//! ggml may pass a longer vtable by value, or one more argument. It adds no frame for an exception to unwind.

use crate::ggml::report::{Level, log_directly};
use crate::ggml::{self, Tensor, attached, others, stock};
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

/// For how many calls a destination holds.
enum Scope {
    ThisCall,
    /// Those from the same instruction, until a library is loaded or unloaded.
    CallSite,
    AllCalls,
}

/// Where a call to the export `name`, whose body is `own`, goes. [`others::route`] describes the other arguments, and
/// `forget` is called when what held for call sites no longer does.
fn destination(name: &CStr, own: *mut c_void, caller: usize, callees: &[usize], forget: fn()) -> (*mut c_void, Scope) {
    if stock::is_on_trial() {
        return (stock::find(name).map_or(own, NonNull::as_ptr), Scope::ThisCall);
    }
    if attached::symbol(attached::CORE).is_some() {
        return (own_destination(name, own).unwrap_or(own), Scope::AllCalls);
    }
    let found = others::route(caller, callees);
    if found.is_news {
        forget();
    }
    match found.route {
        Some(other) => (other.function(name).as_ptr(), Scope::ThisCall),
        None => match own_destination(name, own) {
            Some(function) if found.is_lasting => (function, Scope::CallSite),
            function => (function.unwrap_or(own), Scope::ThisCall),
        },
    }
}

/// Where calls of this Ferry's own ggml go. `None` while it has none.
fn own_destination(name: &CStr, own: *mut c_void) -> Option<*mut c_void> {
    // These have a body for either case.
    if name.to_bytes().starts_with(b"ferry_") || name == c"ggml_backend_init" {
        return Some(own);
    }
    ggml::judge();
    let Err(reason) = ggml::verdict() else { return Some(own) };
    stock::library()?;
    ggml::explain_hand_over(reason);
    let function = stock::find(name).or_else(|| substitute(name)).unwrap_or_else(|| {
        let name = name.to_string_lossy();
        log_directly(Level::Error, format_args!("cannot call {name}: stock ggml lacks it, and {reason}"));
        std::process::abort()
    });
    Some(function.as_ptr())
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
