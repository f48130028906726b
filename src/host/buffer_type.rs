//! A handle on a `ggml_backend_buffer_type`.

use super::layout::BUFFER_TYPE_SLOTS;
use super::raw::{BufferTypeFields, BufferTypeVtable, BufferVtable};
use super::{Buffer, Device, Tensor, engine};
use crate::ensure;
use std::ffi::{c_char, c_int, c_void};
use std::fmt;
use std::ptr::{NonNull, null_mut};

/// A slot of a vtable, whatever its type.
pub(super) type Word = *const ();

handle!(BufferType, Word);

impl BufferType {
    /// A buffer type in the engine's layout. Like those of ggml's backends, it lives as long as the process.
    pub fn leak(vtable: BufferTypeVtable, device: Option<Device>, context: *mut c_void) -> Self {
        let layout = &engine().layout;
        // SAFETY: the vtable is `repr(C)` and holds only nullable function pointers.
        let slots = unsafe { std::mem::transmute::<BufferTypeVtable, [Word; BUFFER_TYPE_SLOTS]>(vtable) };
        let mut words: Vec<Word> = vec![std::ptr::null(); layout.buffer_type_slots];
        for (slot, position) in slots.into_iter().zip(layout.buffer_type_positions) {
            if let Some(position) = position {
                words[usize::from(position)] = slot;
            }
        }
        words.extend([device.map_or(null_mut(), Device::as_ptr) as Word, context as Word]);
        Self(NonNull::from(words.leak()).cast())
    }

    #[inline]
    fn vtable(self) -> BufferTypeVtable {
        let positions = &engine().layout.buffer_type_positions;
        // SAFETY: the layout says where the engine keeps each slot, and each slot is NULL or a function of its type.
        unsafe {
            let slots = positions.map(|at| at.map_or(std::ptr::null(), |at| self.0.add(at.into()).read()));
            std::mem::transmute::<[Word; BUFFER_TYPE_SLOTS], BufferTypeVtable>(slots)
        }
    }

    fn fields(self) -> BufferTypeFields {
        // SAFETY: the fields follow the engine's vtable.
        unsafe { self.0.add(engine().layout.buffer_type_slots).cast().read() }
    }

    pub fn device(self) -> Option<Device> {
        self.fields().device
    }

    pub fn context(self) -> *mut c_void {
        self.fields().context
    }

    pub fn name(self) -> *const c_char {
        // SAFETY: the object's own slot, called on the live object.
        unsafe { required!(self.vtable(), get_name)(self) }
    }

    /// A buffer of `size` bytes. Backends are never asked for an empty one.
    pub fn allocate(self, size: usize) -> Option<Buffer> {
        if size == 0 {
            return Some(Buffer::new(self, &BufferVtable::default(), null_mut(), 0));
        }
        // SAFETY: the object's own slot, called on the live object.
        unsafe { required!(self.vtable(), alloc_buffer)(self, size) }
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
        // SAFETY: the object's own slot, called on the live object.
        unsafe { required!(self.vtable(), get_alignment)(self) }
    }

    pub fn max_size(self) -> usize {
        // SAFETY: the object's own slot, called on the live object.
        self.vtable().get_max_size.map_or(usize::MAX, |slot| unsafe { slot(self) })
    }

    /// Whether a tensor may take more than its own bytes here.
    pub fn pads_tensors(self) -> bool {
        self.vtable().get_alloc_size.is_some()
    }

    /// The bytes that `tensor` takes here, with the backend's padding and scratch space.
    pub fn alloc_size(self, tensor: Tensor) -> usize {
        let bytes = tensor.nbytes();
        let Some(slot) = self.vtable().get_alloc_size else { return bytes };
        // SAFETY: the object's own slot, called on live objects.
        let size = unsafe { slot(self, tensor) };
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
        // SAFETY: the object's own slot, called on the live object.
        self.vtable().is_host.is_some_and(|slot| unsafe { slot(self) })
    }
}

impl fmt::Display for BufferType {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // SAFETY: the name lives as long as the buffer type.
        out.pad(&unsafe { super::text(self.name()) })
    }
}
