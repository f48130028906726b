//! What the simulator needs from the engine. The three functions of the backend layer are looked up by name, so
//! they are Ferry's where Ferry is in effect and stock's elsewhere.

use crate::fatal;
use crate::host::raw::{BufferFields, BufferVtable, DEVICE_CPU, DeviceType};
use crate::host::{Buffer, BufferType, Device, engine, symbols};
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::LazyLock;

/// Declares one of the engine's functions, which is looked up on first use.
macro_rules! function {
    ($name:ident = $symbol:literal: fn($($arg:ty),*) -> $ret:ty) => {
        static $name: LazyLock<unsafe extern "C-unwind" fn($($arg),*) -> $ret> = LazyLock::new(|| {
            // SAFETY: the type is that of ggml's declaration of this name.
            unsafe { std::mem::transmute::<NonNull<c_void>, unsafe extern "C-unwind" fn($($arg),*) -> $ret>(find($symbol)) }
        });
    };
}

function!(BUFFER_INIT = c"ggml_backend_buffer_init": fn(BufferType, BufferVtable, *mut c_void, usize) -> Buffer);
function!(BUFFER_FROM_PTR = c"ggml_backend_cpu_buffer_from_ptr": fn(*mut u8, usize) -> Buffer);
function!(DEVICE_BY_TYPE = c"ggml_backend_dev_by_type": fn(DeviceType) -> Option<Device>);

fn find(name: &CStr) -> NonNull<c_void> {
    symbols::find(name).unwrap_or_else(|| fatal!("the simulated device needs {name:?}, which the engine lacks"))
}

/// # Safety
/// The slots of `vtable` must be sound on a buffer with this `context` and `size`.
pub unsafe fn new_buffer(buft: BufferType, vtable: BufferVtable, context: *mut c_void, size: usize) -> Buffer {
    // SAFETY: the caller's promise. An engine with fewer slots reads only the leading ones.
    unsafe { BUFFER_INIT(buft, vtable, context, size) }
}

/// A CPU buffer over `data`, relabelled the way GPU backends make their pinned buffers. Its context is `data`.
///
/// # Safety
/// `data` must be aligned for tensors, and hold `size` bytes until `free` is called.
pub unsafe fn new_host_buffer(
    buft: BufferType,
    data: *mut u8,
    size: usize,
    free: unsafe extern "C-unwind" fn(Buffer),
) -> Buffer {
    // SAFETY: the caller's promise. `free_buffer` is a buffer's first slot, and the fields follow the last.
    unsafe {
        let buffer = BUFFER_FROM_PTR(data, size);
        buffer.as_ptr().write(free as *const ());
        (*buffer.as_ptr().add(engine().layout.buffer_slots).cast::<BufferFields>()).buft = buft;
        buffer
    }
}

/// The device whose kernels do the work. Not to be asked for during registration, which may precede the CPU's.
pub fn cpu() -> Device {
    // SAFETY: the function takes any device type.
    unsafe { DEVICE_BY_TYPE(DEVICE_CPU) }
        .unwrap_or_else(|| fatal!("the simulated device runs the CPU backend's kernels: load that backend too"))
}
