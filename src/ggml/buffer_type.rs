//! A handle on a `ggml_backend_buffer_type`.

use super::family::Family;
use super::raw::{BufferTypeFields, BufferTypeVtable, BufferVtable, Word};
use super::{Buffer, Device, Holder, Tensor, engine};
use crate::ensure;
use std::ffi::{c_char, c_int, c_void};
use std::fmt;
use std::ptr::{NonNull, null_mut};

handle!(BufferType, Word);

impl BufferType {
    /// A buffer type in the engine's layout. Like those of ggml's backends, it lives as long as the process.
    pub fn leak(vtable: BufferTypeVtable, device: Option<Device>, context: *mut c_void) -> Self {
        let slots = &engine().layout.buffer_type;
        let mut words = slots.arrange(&vtable)[..slots.count].to_vec();
        words.extend([device.map_or(null_mut(), Device::as_ptr) as Word, context as Word]);
        Self(NonNull::from(words.leak()).cast())
    }

    #[inline(always)]
    fn vtable(self) -> BufferTypeVtable {
        // SAFETY: the buffer type is live, and starts with its vtable.
        unsafe { engine().layout.buffer_type.read(self.as_ptr()) }
    }

    fn fields(self) -> BufferTypeFields {
        // SAFETY: the fields follow the engine's vtable.
        unsafe { self.0.add(engine().layout.buffer_type.count).cast().read() }
    }

    pub fn device(self) -> Option<Device> {
        self.fields().device
    }

    pub fn context(self) -> *mut c_void {
        self.fields().context
    }

    pub fn name(self) -> *const c_char {
        call!(self.get_name())
    }

    /// A buffer of `size` bytes. Backends are never asked for an empty one.
    pub fn allocate(self, size: usize) -> Option<Buffer> {
        if size == 0 {
            return Some(Buffer::new(self, &BufferVtable::default(), null_mut(), 0));
        }
        call!(self.alloc_buffer(size))
    }

    /// The backend's own way to allocate a list of tensors, if it has one.
    pub fn allocate_list(self, tensors: &[Tensor]) -> Option<Option<Buffer>> {
        // SAFETY: the object's own slot, with a list of live tensors and its length.
        self.vtable().alloc_buffer_n.map(|slot| unsafe { slot(self, tensors.as_ptr(), tensors.len() as c_int) })
    }

    /// The backend's own figure for the bytes of a list of tensors, if it has one.
    pub fn list_size(self, tensors: &[Tensor]) -> Option<usize> {
        // SAFETY: the object's own slot, with a list of live tensors and its length.
        self.vtable().get_alloc_size_n.map(|slot| unsafe { slot(self, tensors.as_ptr(), tensors.len() as c_int) })
    }

    pub fn alignment(self) -> usize {
        call!(self.get_alignment())
    }

    pub fn max_size(self) -> usize {
        try_call!(self.get_max_size()).unwrap_or(usize::MAX)
    }

    /// Whether a tensor may take more than its own bytes here.
    pub fn pads_tensors(self) -> bool {
        self.vtable().get_alloc_size.is_some()
    }

    /// The bytes that `tensor` takes here, with the backend's padding and scratch space.
    pub fn alloc_size(self, tensor: Tensor) -> usize {
        let bytes = tensor.nbytes();
        let Some(size) = try_call!(self.get_alloc_size(tensor)) else { return bytes };
        let op = tensor.op();
        // ggml's RPC client asks a server about these tensors only, so no other may be padded.
        ensure!(
            size <= bytes || op.none || op.view || op.may_expand || tensor.is_quantized(),
            "buffer type {self} pads tensor {tensor}, but ggml_op_alloc_size_may_expand is false for its op {}",
            tensor.op_description()
        );
        size
    }

    pub fn is_host(self) -> bool {
        try_call!(self.is_host()) == Some(true)
    }

    pub fn holder(self) -> Holder {
        self.device().filter(|_| !self.is_host())
    }

    /// The device whose main type this is, if its family is `wanted`. A device's other types may be split or repacked.
    pub fn main_type_of(self, wanted: impl FnOnce(&Family) -> bool) -> Option<Device> {
        self.device().filter(|device| wanted(device.family()) && device.buffer_type() == Some(self))
    }

    /// The same for a device's type of pinned host memory.
    pub fn host_type_of(self, wanted: impl FnOnce(&Family) -> bool) -> Option<Device> {
        self.device().filter(|device| wanted(device.family()) && device.host_buffer_type() == Some(self))
    }
}

impl fmt::Display for BufferType {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // SAFETY: the name lives as long as the buffer type.
        out.pad(&unsafe { super::text(self.name()) })
    }
}
