//! Where a call that has reached a stub goes.

use crate::ggml::report::{Level, log_directly};
use crate::ggml::{self, Tensor, stock};
#[cfg(target_os = "linux")]
use crate::ggml::{callers::Call, others};
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

/// One of the exports that have a stub.
#[derive(Clone, Copy)]
pub struct Export {
    pub name: &'static CStr,
    pub body: *mut c_void,
}

/// Where a call goes during a trial of stock.
pub fn on_trial(export: Export) -> Option<*mut c_void> {
    stock::is_on_trial().then(|| stock::find(export.name).map_or(export.body, NonNull::as_ptr))
}

/// Where calls of this Ferry's own ggml go.
pub fn own(export: Export) -> *mut c_void {
    own_destination(export).unwrap_or_else(|reason| lacking(export, reason))
}

/// Where `call` goes, which may be any ggml's. Its callers are bound onwards, for each of `exports`.
#[cfg(target_os = "linux")]
pub fn routed(call: &Call, export: Export, exports: impl Iterator<Item = Export>) -> *mut c_void {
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
    function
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
