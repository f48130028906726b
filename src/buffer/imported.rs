//! Buffers of a ggml-vulkan device that lie in host memory: Ferry maps it, and the backend imports it.
//!
//! Such a buffer has the backend's own type, context and made-up base, so kernels and queued copies see no difference.
//! Its blocking set, get and memset are plain copies.

use super::record::{self, Backing, Import};
use crate::ggml::raw::BufferVtable;
use crate::ggml::{Buffer, BufferType, Direction, Rows, Tensor, Transfer, backend_calls, settings, watch};
use crate::os::pages::{map_for_device, page_size};
use crate::os::ram;
use crate::{fatal, memcpy, warning};
use memmap2::MmapRaw;
use std::sync::{Arc, Once};

/// Whether a buffer of `buft` can be imported memory.
pub fn suits(buft: BufferType) -> bool {
    buft.main_type_of(|family| family.imports_host_memory).is_some()
}

/// An imported buffer if `FERRY_VK_IMPORT` asks for one. `None` leaves the buffer to the backend.
pub fn allocate(buft: BufferType, size: usize) -> Option<Buffer> {
    static SAID_IMPORTED: Once = Once::new();
    static SAID_LEFT: Once = Once::new();
    if size == 0 || !suits(buft) || !settings::vulkan().import {
        return None;
    }
    import(buft, size)
        .inspect(|_| SAID_IMPORTED.call_once(|| crate::info!("{buft} buffers are imported host memory")))
        .inspect_err(|reason| SAID_LEFT.call_once(|| warning!("a {buft} buffer is left to the backend: {reason}")))
        .ok()
}

/// A buffer of `size` bytes of host memory, for a type that it [`suits`].
pub fn import(buft: BufferType, size: usize) -> Result<Buffer, String> {
    let device = buft.device().filter(|device| device.vtable().buffer_from_host_ptr.is_some());
    let device = device.ok_or("the backend cannot import host memory")?;
    // A driver faults in all that it imports, which past the available RAM would end the process.
    let bytes = size.checked_next_multiple_of(page_size()).filter(|&bytes| bytes <= ram::available());
    let bytes = bytes.ok_or_else(|| format!("{size} bytes of RAM are not available"))?;
    let memory = MmapRaw::from(map_for_device(bytes).map_err(|error| format!("cannot map {bytes} bytes: {error}"))?);
    // SAFETY: `Import` unmaps the memory only after it has freed the backend's buffer.
    let inner = unsafe { device.buffer_from_host(memory.as_mut_ptr().cast(), bytes, bytes) }
        .ok_or_else(|| format!("the device did not import {bytes} bytes of host memory"))?;
    memcpy::prepare(size);
    let stock = inner.vtable();
    let vtable = BufferVtable {
        free_buffer: Some(record::end),
        get_base: stock.get_base,
        init_tensor: stock.init_tensor,
        memset_tensor: Some(memset),
        set_tensor: Some(set),
        get_tensor: Some(get),
        cpy_tensor: stock.cpy_tensor,
        cpy_tensor_n: stock.cpy_tensor_n,
        clear: Some(clear),
        reset: stock.reset,
        ..BufferVtable::default()
    };
    let import = Arc::new(Import { inner, memory, visible_at: 0.into() });
    Ok(record::back(Buffer::new(buft, &vtable, inner.context(), size), Backing::Imported(import)))
}

fn find(buffer: Buffer) -> Option<Arc<Import>> {
    record::if_in_ram(
        buffer,
        |record| if let Backing::Imported(import) = &record.backing { Some(import.clone()) } else { None },
    )
}

/// Where the host finds the base of `buffer`, if that is imported.
pub fn host_address(buffer: Buffer) -> Option<*mut u8> {
    find(buffer).map(|import| import.memory.as_mut_ptr())
}

impl Import {
    fn of(buffer: Buffer) -> Arc<Self> {
        find(buffer).unwrap_or_else(|| fatal!("this {buffer} buffer is not imported memory"))
    }

    /// Where a plain copy finds the tensor's byte at `offset`.
    fn address(&self, tensor: Tensor, offset: usize) -> *mut u8 {
        watch::route("imported");
        self.memory.as_mut_ptr().wrapping_add(tensor.data().addr() - self.inner.base().addr() + offset)
    }
}

unsafe extern "C-unwind" fn memset(buffer: Buffer, tensor: Tensor, value: u8, offset: usize, size: usize) {
    // SAFETY: callers of the slot keep the range inside the tensor, which lies in the memory.
    unsafe { Import::of(buffer).address(tensor, offset).write_bytes(value, size) }
}

unsafe extern "C-unwind" fn set(buffer: Buffer, tensor: Tensor, data: *mut u8, offset: usize, size: usize) {
    // SAFETY: callers of the slot keep the range inside the tensor and inside `data`, and cannot name the memory.
    unsafe { memcpy::copy(data, Import::of(buffer).address(tensor, offset), size) }
}

unsafe extern "C-unwind" fn get(buffer: Buffer, tensor: Tensor, data: *mut u8, offset: usize, size: usize) {
    let (import, calls) = (Import::of(buffer), backend_calls());
    // SAFETY: as in `set`.
    unsafe {
        // Only the backend can issue a host barrier, and its own read does. One byte is enough for that.
        if size > 0 && import.visible_at.get() != calls {
            import.inner.run(Transfer::new(Direction::Get, tensor, data, Rows::one(offset, 1)));
            import.visible_at.set(calls);
        }
        memcpy::copy(import.address(tensor, offset), data, size)
    }
}

extern "C-unwind" fn clear(buffer: Buffer, value: u8) {
    // SAFETY: the memory is at least as large as the buffer.
    unsafe { Import::of(buffer).memory.as_mut_ptr().write_bytes(value, buffer.size()) }
}
