//! What the simulator needs from the engine. The three functions of the backend layer are looked up by name, so
//! they are Ferry's where Ferry is in effect and stock's elsewhere.

use crate::fatal;
use crate::ggml::layout::MOST_SLOTS;
use crate::ggml::raw::{BufferFields, BufferVtable, DEVICE_CPU, DeviceType, Word};
use crate::ggml::{Buffer, BufferType, Device, engine, symbols};
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::LazyLock;

/// Each is looked up on first use.
struct Functions {
    buffer_init: LazyLock<unsafe extern "C-unwind" fn(BufferType, [Word; MOST_SLOTS], *mut c_void, usize) -> Buffer>,
    buffer_from_ptr: LazyLock<unsafe extern "C-unwind" fn(*mut u8, usize) -> Buffer>,
    device_by_type: LazyLock<extern "C-unwind" fn(DeviceType) -> Option<Device>>,
}

impl Default for Functions {
    fn default() -> Self {
        macro_rules! named {
            ($symbol:literal) => {
                // SAFETY: the field's type is that of ggml's declaration of this name.
                LazyLock::new(|| unsafe { std::mem::transmute_copy(&find($symbol)) })
            };
        }
        Self {
            buffer_init: named!(c"ggml_backend_buffer_init"),
            buffer_from_ptr: named!(c"ggml_backend_cpu_buffer_from_ptr"),
            device_by_type: named!(c"ggml_backend_dev_by_type"),
        }
    }
}

fn functions() -> &'static Functions {
    engine().state()
}

fn find(name: &CStr) -> NonNull<c_void> {
    symbols::find(name).unwrap_or_else(|| fatal!("the simulated device needs {name:?}, which the engine lacks"))
}

/// # Safety
/// The slots of `vtable` must be sound on a buffer with this `context` and `size`.
pub unsafe fn new_buffer(buft: BufferType, vtable: BufferVtable, context: *mut c_void, size: usize) -> Buffer {
    // SAFETY: the slots suit the context. A vtable is passed in memory, where the engine reads only its own length.
    unsafe { (functions().buffer_init)(buft, engine().layout.buffer.arrange(&vtable), context, size) }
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
    // SAFETY: the memory outlives the buffer. `free_buffer` is a buffer's first slot, and the fields follow the last.
    unsafe {
        let buffer = (functions().buffer_from_ptr)(data, size);
        buffer.as_ptr().write(free as *const ());
        (*buffer.as_ptr().add(engine().layout.buffer.count).cast::<BufferFields>()).buft = buft;
        buffer
    }
}

/// The device whose kernels do the work. Not to be asked for during registration, which may precede the CPU's.
pub fn cpu() -> Device {
    (functions().device_by_type)(DEVICE_CPU)
        .unwrap_or_else(|| fatal!("the simulated device runs the CPU backend's kernels: load that backend too"))
}
