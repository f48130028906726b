//! The engine's ggml: its layout, its symbols, and typed handles on its objects.
//!
//! # The handle invariant
//!
//! A handle ([`Tensor`], [`Buffer`], [`Backend`] and so on) is a non-null pointer to a live ggml object of that
//! kind. Handles come from C callers, who vouch for them as they do to stock ggml, and from fields of other live
//! objects. Code that keeps one past a call says how long it stays valid. Methods that rely on nothing else are
//! safe; those that end the object's life are not. Host memory travels as a [`Transfer`], which has an invariant of
//! the same kind.
//!
//! Backends and callbacks may re-enter Ferry or throw, so no reference into an object is held across a call.

/// Declares a handle: a copyable, non-null pointer that C sees as a plain pointer, also inside `Option`.
macro_rules! handle {
    ($(#[$doc:meta])* $name:ident, $raw:ty) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(std::ptr::NonNull<$raw>);

        // SAFETY: a handle is only an address. ggml leaves it to the caller to keep threads apart on one object.
        unsafe impl Send for $name {}
        // SAFETY: as for `Send`.
        unsafe impl Sync for $name {}

        impl $crate::ggml::Checked for $name {}

        #[allow(dead_code, reason = "not every kind of handle needs both")]
        impl $name {
            /// # Safety
            /// `raw` must meet the handle invariant for as long as the handle is used.
            pub unsafe fn from_raw(raw: std::ptr::NonNull<$raw>) -> Self {
                Self(raw)
            }

            pub fn as_ptr(self) -> *mut $raw {
                self.0.as_ptr()
            }
        }
    };
}

/// A vtable slot that must be filled: aborts with the slot's name if it is NULL.
macro_rules! required {
    ($slot:expr, $name:ident) => {
        $slot.unwrap_or_else(|| $crate::fatal!("the backend does not implement {}", stringify!($name)))
    };
}

/// Calls an object's own slot on that object, or gives `None` if the slot is NULL.
macro_rules! try_call {
    ($object:ident.$slot:ident($($argument:ident),*)) => {
        // SAFETY: the slot is the object's own, and every other argument is a handle or a number.
        $object.vtable().$slot.map(|slot| unsafe { slot($object, $($crate::ggml::Checked::get($argument)),*) })
    };
}

/// The same for a slot that must be filled.
macro_rules! call {
    ($object:ident.$slot:ident $arguments:tt) => {
        required!(try_call!($object.$slot $arguments), $slot)
    };
}

/// What a slot can be given with no promise beyond the handle invariant: anything but a raw pointer.
trait Checked: Sized {
    fn get(self) -> Self {
        self
    }
}

impl Checked for usize {}
impl Checked for u8 {}

pub mod attached;
mod backend;
mod buffer;
mod buffer_type;
#[cfg(target_os = "linux")]
pub mod callers;
mod context;
#[cfg(windows)]
mod detours;
mod device;
mod engine;
pub mod family;
mod graph;
pub mod layout;
pub mod llama;
mod numbering;
pub mod once;
pub mod ops;
#[cfg(target_os = "linux")]
pub mod others;
mod pool;
mod process;
pub mod raw;
mod recognise;
mod replica;
pub mod report;
pub mod settings;
mod snapshot;
pub mod stock;
pub mod summary;
pub mod symbols;
pub mod tally;
mod tensor;
mod transfer;
pub mod watch;

pub use backend::{Backend, Event, backend_calls, inside_backend};
pub use buffer::{Buffer, span_at};
pub use buffer_type::BufferType;
pub use context::Context;
pub use device::{Device, Holder, Registry};
#[cfg(has_stubs)]
pub use engine::explain_hand_over;
pub use engine::{NO_GGML, engine, judge, recognised, verdict};
pub use graph::{Graph, fresh_uids};
pub use numbering::Numbering;
pub use pool::TensorPool;
pub use replica::Replica;
pub use snapshot::{Buffers, Snapshot};
pub use tensor::Tensor;
pub use transfer::{Direction, Rows, Transfer};

use std::borrow::Cow;
use std::ffi::{CStr, c_char};

/// A name that ggml or a backend returned, as text.
///
/// # Safety
/// `name` must be NULL or a C string that outlives `'a`.
unsafe fn text<'a>(name: *const c_char) -> Cow<'a, str> {
    if name.is_null() {
        return Cow::Borrowed("NULL");
    }
    // SAFETY: not NULL, so a C string by the caller's promise.
    unsafe { CStr::from_ptr(name) }.to_string_lossy()
}
