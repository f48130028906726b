//! A `VkBuffer` with memory of its own.

use super::{Cause, Device, Result, failed};
use ash::vk;
use std::ops::Range;
use std::ptr::NonNull;
use std::rc::Rc;

const HOST_MEMORY: vk::ExternalMemoryHandleTypeFlags = vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT;

/// Its owner drops it only when no queued work uses it.
pub struct Allocation {
    device: Rc<Device>,
    pub handle: vk::Buffer,
    memory: vk::DeviceMemory,
    pub size: usize,
    pub usage: vk::BufferUsageFlags,
    /// The bytes of `memory`, which may be more than the buffer's.
    allocated: u64,
    pub memory_type: u32,
    pub flags: vk::MemoryPropertyFlags,
    /// The first byte, if the host can address it.
    pub mapping: Option<NonNull<u8>>,
}

impl Allocation {
    /// A buffer in the first of the memory types that has room. `types` lists them, best first.
    pub fn new(device: &Rc<Device>, size: usize, usage: vk::BufferUsageFlags, types: &[u32]) -> Result<Self> {
        let (mut new, needs) = Self::unbound(device, size, usage, false)?;
        let mut outcome = Err(Cause::Unsupported.because("the device has no such memory for this buffer"));
        for &index in types.iter().filter(|&index| needs.memory_type_bits >> index & 1 == 1) {
            outcome = new.bind(index, needs.size, None);
            if outcome.as_ref().err().is_none_or(|error| error.cause != Cause::OutOfMemory) {
                break;
            }
        }
        outcome?;
        if new.flags.contains(vk::MemoryPropertyFlags::HOST_VISIBLE) {
            // SAFETY: the memory is visible to the host and not yet mapped.
            let start = unsafe { device.calls.map_memory(new.memory, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty()) };
            new.mapping = NonNull::new(start.map_err(failed("vkMapMemory"))?.cast());
        }
        Ok(new)
    }

    /// A buffer over host memory, in the first of `types` that can hold it.
    ///
    /// # Safety
    /// `size` bytes at `data` must stay mapped and writable until the result is dropped.
    pub unsafe fn import(
        device: &Rc<Device>,
        data: NonNull<u8>,
        size: usize,
        usage: vk::BufferUsageFlags,
        types: &[u32],
    ) -> Result<Self> {
        let alignment = device.import_alignment;
        let alignment = alignment.ok_or_else(|| Cause::Unsupported.because("VK_EXT_external_memory_host is off"))?;
        if !data.addr().get().is_multiple_of(alignment) || !size.is_multiple_of(alignment) {
            let message = format!("cannot import {size} bytes at {data:p}: both must be multiples of {alignment}");
            return Err(Cause::Argument.because(message));
        }
        let (mut new, needs) = Self::unbound(device, size, usage, true)?;
        let mut offer = vk::MemoryHostPointerPropertiesEXT::default();
        let ask = device.import.get_memory_host_pointer_properties_ext;
        // SAFETY: the extension is on, and the caller vouches for the address.
        unsafe { ask(device.handles.device, HOST_MEMORY, data.as_ptr().cast(), &mut offer) }
            .result()
            .map_err(failed("vkGetMemoryHostPointerPropertiesEXT"))?;
        let allowed = if needs.size <= size as u64 { needs.memory_type_bits & offer.memory_type_bits } else { 0 };
        let index = types.iter().find(|&index| allowed >> index & 1 == 1);
        let index =
            index.ok_or_else(|| Cause::Unsupported.because("no coherent memory type can import this memory"))?;
        new.bind(*index, size as u64, Some(data))?;
        new.mapping = Some(data);
        Ok(new)
    }

    fn unbound(
        device: &Rc<Device>,
        size: usize,
        usage: vk::BufferUsageFlags,
        imported: bool,
    ) -> Result<(Self, vk::MemoryRequirements)> {
        if size == 0 {
            return Err(Cause::Argument.because("a buffer cannot be empty"));
        }
        if size as u64 > device.max_allocation {
            let message = format!("cannot allocate {size} bytes: the device's limit is {}", device.max_allocation);
            return Err(Cause::OutOfMemory.because(message));
        }
        use vk::BufferUsageFlags as Usage;
        let usage = usage | Usage::TRANSFER_SRC | Usage::TRANSFER_DST | Usage::STORAGE_BUFFER;
        let families = device.handles.families();
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(HOST_MEMORY);
        let mut info = vk::BufferCreateInfo::default().size(size as u64).usage(usage);
        if families.len() > 1 {
            info = info.sharing_mode(vk::SharingMode::CONCURRENT).queue_family_indices(&families);
        }
        if imported {
            info = info.push_next(&mut external);
        }
        // SAFETY: the device is live, and has these families.
        let handle = unsafe { device.calls.create_buffer(&info, None) }.map_err(failed("vkCreateBuffer"))?;
        let new = Self {
            device: device.clone(),
            handle,
            memory: vk::DeviceMemory::null(),
            size,
            usage,
            allocated: 0,
            memory_type: 0,
            flags: vk::MemoryPropertyFlags::empty(),
            mapping: None,
        };
        // SAFETY: the buffer has just been made.
        Ok((new, unsafe { device.calls.get_buffer_memory_requirements(handle) }))
    }

    fn bind(&mut self, index: u32, bytes: u64, host: Option<NonNull<u8>>) -> Result<()> {
        let (calls, kind) = (&self.device.calls, self.device.memory.memory_types[index as usize]);
        let heap = self.device.memory.memory_heaps[kind.heap_index as usize].size;
        if bytes > heap {
            return Err(Cause::OutOfMemory.because(format!("cannot allocate {bytes} bytes in a heap of {heap}")));
        }
        let mut addressed = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let mut import = vk::ImportMemoryHostPointerInfoEXT::default().handle_type(HOST_MEMORY);
        let mut info = vk::MemoryAllocateInfo::default().allocation_size(bytes).memory_type_index(index);
        if self.usage.contains(vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS) {
            info = info.push_next(&mut addressed);
        }
        if let Some(host) = host {
            import.p_host_pointer = host.as_ptr().cast();
            info = info.push_next(&mut import);
        }
        // SAFETY: the type and the size are the buffer's requirements, the buffer is unbound, and `import`'s caller
        // vouches for the host memory.
        unsafe {
            let memory = calls.allocate_memory(&info, None).map_err(failed("vkAllocateMemory"))?;
            calls.bind_buffer_memory(self.handle, memory, 0).map_err(|result| {
                calls.free_memory(memory, None);
                failed("vkBindBufferMemory")(result)
            })?;
            (self.memory, self.allocated, self.memory_type, self.flags) = (memory, bytes, index, kind.property_flags);
        }
        Ok(())
    }

    fn needs_upkeep(&self) -> bool {
        self.mapping.is_some() && !self.flags.contains(vk::MemoryPropertyFlags::HOST_COHERENT)
    }

    /// The bytes that a flush or an invalidation of `bytes` affects.
    pub fn widen(&self, bytes: Range<usize>) -> Range<usize> {
        let atom = if self.needs_upkeep() { self.device.atom() } else { 1 };
        bytes.start - bytes.start % atom..bytes.end.next_multiple_of(atom).min(self.allocated as usize)
    }

    fn range(&self, bytes: Range<usize>) -> Option<[vk::MappedMemoryRange<'static>; 1]> {
        let wide = self.needs_upkeep().then(|| self.widen(bytes))?;
        Some([vk::MappedMemoryRange::default().memory(self.memory).offset(wide.start as u64).size(wide.len() as u64)])
    }

    /// Gives the device what the host has written to `bytes`, which lie inside the buffer.
    pub fn flush(&self, bytes: Range<usize>) -> Result<()> {
        let Some(range) = self.range(bytes) else { return Ok(()) };
        // SAFETY: whole atoms of mapped memory.
        unsafe { self.device.calls.flush_mapped_memory_ranges(&range) }.map_err(failed("vkFlushMappedMemoryRanges"))
    }

    /// Shows the host what the device has written to `bytes`, which lie inside the buffer.
    pub fn invalidate(&self, bytes: Range<usize>) -> Result<()> {
        let Some(range) = self.range(bytes) else { return Ok(()) };
        // SAFETY: whole atoms of mapped memory.
        unsafe { self.device.calls.invalidate_mapped_memory_ranges(&range) }
            .map_err(failed("vkInvalidateMappedMemoryRanges"))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: no queued work uses them, and Vulkan accepts null memory.
        unsafe {
            self.device.calls.destroy_buffer(self.handle, None);
            self.device.calls.free_memory(self.memory, None);
        }
    }
}
