//! Sends each call that concerns a ggml to the Ferry that serves its caller's ggml, and there to Ferry's body or, where
//! Ferry is not in effect, to stock's.
//!
//! The exported symbol is a stub that jumps through a [`Binding`], as a call through the PLT does. A jump leaves the
//! registers and the stack as the caller set them, so it is right for signatures that Ferry has never seen: an unknown
//! ggml may pass a longer vtable by value, or one more argument. It adds no frame for an exception to unwind.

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

#[cfg(has_stubs)]
mod destination;
#[cfg(has_stubs)]
pub(super) mod jump;
#[cfg(has_stubs)]
pub(super) use jump::stub;

/// Other targets have no stubs, so there an unknown layout aborts with the reason.
#[cfg(not(has_stubs))]
macro_rules! stub {
    ($name:ident, $function:item) => {
        #[unsafe(no_mangle)]
        $function
    };
}
#[cfg(not(has_stubs))]
pub(super) use stub;
