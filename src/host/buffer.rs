//! A handle on a `ggml_backend_buffer`. These calls go straight to the backend: they check no bounds and wait for
//! nothing.

use super::buffer_type::Word;
use super::layout::BUFFER_SLOTS;
use super::raw::{BufferFields, BufferVtable, STATUS_SUCCESS, Status, USAGE_ANY, Usage};
use super::watch::calls;
use super::{BufferType, Tensor, engine};
use crate::plan::ranges::Space;
use crate::{ensure, fatal};
use std::ffi::c_void;
use std::fmt;
use std::ptr::{NonNull, null_mut};

handle!(Buffer, Word);

/// The part of a tensor that a transfer covers: `count` runs of `size` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    pub offset: usize,
    pub size: usize,
    pub count: usize,
    pub tensor_stride: usize,
    pub host_stride: usize,
}

impl Rows {
    pub fn one(offset: usize, size: usize) -> Self {
        Self { offset, size, count: 1, tensor_stride: 0, host_stride: 0 }
    }

    pub fn is_empty(self) -> bool {
        self.size == 0 || self.count == 0
    }

    /// The bytes from the start of the first run to the end of the last, for runs that lie `stride` apart.
    pub fn extent(self, stride: usize) -> usize {
        if self.is_empty() { 0 } else { (self.count - 1).saturating_mul(stride).saturating_add(self.size) }
    }

    /// Each run's offset in the tensor and in host memory.
    pub fn offsets(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.count).map(move |row| (self.offset + row * self.tensor_stride, row * self.host_stride))
    }
}

impl Buffer {
    /// A buffer in the engine's layout, made of as many slots at `vtable` as the engine has.
    ///
    /// It comes from `malloc`, as stock's does through `new`, so either side can free the other's.
    ///
    /// # Safety
    /// `vtable` must point at a buffer vtable of the engine's layout, or at a longer one.
    pub unsafe fn with_engine_vtable(
        buft: BufferType,
        vtable: *const BufferVtable,
        context: *mut c_void,
        size: usize,
    ) -> Self {
        super::engine::announce();
        let slots = engine().layout.buffer_slots;
        // SAFETY: the allocation has room for the slots and the fields, and `vtable` has that many slots.
        unsafe {
            let memory = libc::malloc(slots * size_of::<Word>() + size_of::<BufferFields>());
            let buffer =
                Self(NonNull::new(memory.cast()).unwrap_or_else(|| fatal!("out of memory for a buffer's header")));
            buffer.as_ptr().copy_from_nonoverlapping(vtable.cast(), slots);
            buffer.fields().write(BufferFields { buft, context, size, usage: USAGE_ANY });
            buffer
        }
    }

    pub(crate) fn new(buft: BufferType, vtable: &BufferVtable, context: *mut c_void, size: usize) -> Self {
        // SAFETY: `BufferVtable` has every slot of every layout.
        unsafe { Self::with_engine_vtable(buft, vtable, context, size) }
    }

    /// The buffer's vtable, with NULL for the slots that the engine lacks.
    #[inline]
    pub fn vtable(self) -> BufferVtable {
        let present = engine().layout.buffer_slots;
        // SAFETY: the engine's slots are the leading ones of `BufferVtable`, each NULL or a function of its type.
        unsafe {
            let slots = std::array::from_fn(|at| if at < present { self.0.add(at).read() } else { std::ptr::null() });
            std::mem::transmute::<[Word; BUFFER_SLOTS], BufferVtable>(slots)
        }
    }

    #[inline]
    fn fields(self) -> *mut BufferFields {
        self.as_ptr().wrapping_add(engine().layout.buffer_slots).cast()
    }

    #[inline]
    fn read(self) -> BufferFields {
        // SAFETY: the fields follow the engine's vtable.
        unsafe { self.fields().read() }
    }

    pub fn buffer_type(self) -> BufferType {
        self.read().buft
    }

    pub fn context(self) -> *mut c_void {
        self.read().context
    }

    pub fn size(self) -> usize {
        self.read().size
    }

    pub fn usage(self) -> Usage {
        self.read().usage
    }

    /// Sets the usage of this buffer and, for a meta buffer, of each device's share.
    pub fn set_usage(self, usage: Usage) {
        // SAFETY: the fields follow the engine's vtable, and the meta function gets a meta buffer.
        unsafe {
            (*self.fields()).usage = usage;
            if let Some(pass_on) = engine().symbols.ggml_backend_meta_buffer_set_usage.filter(|_| self.is_meta()) {
                pass_on(self, usage);
            }
        }
    }

    pub fn is_host(self) -> bool {
        self.buffer_type().is_host()
    }

    /// The space that its addresses are in.
    pub fn space(self) -> Space {
        if self.is_host() { Space::HOST } else { Space(self.as_ptr().addr()) }
    }

    pub fn is_meta(self) -> bool {
        (engine().symbols.ggml_backend_buffer_is_meta)(self)
    }

    /// The first address; NULL for a buffer that is empty or only holds others.
    pub fn base(self) -> *mut u8 {
        let Some(slot) = self.vtable().get_base.filter(|_| self.size() > 0 || self.is_meta()) else {
            return null_mut();
        };
        // SAFETY: the object's own slot, called on the live object.
        let base = unsafe { slot(self) };
        ensure!(!base.is_null(), "the base of a {self} buffer is NULL");
        base
    }

    #[inline]
    pub fn init_tensor(self, tensor: Tensor) -> Status {
        // SAFETY: the object's own slot, called on live objects.
        self.vtable().init_tensor.map_or(STATUS_SUCCESS, |slot| unsafe { slot(self, tensor) })
    }

    pub fn reset(self) {
        if let Some(slot) = self.vtable().reset {
            // SAFETY: the object's own slot, called on the live object.
            unsafe { slot(self) }
        }
    }

    pub fn clear(self, value: u8) {
        if self.size() > 0 {
            // SAFETY: the object's own slot, called on the live object.
            calls::clear(self, || unsafe { required!(self.vtable(), clear)(self, value) })
        }
    }

    /// # Safety
    /// `rows` must lie inside `tensor`, which is in this buffer, and be readable at `data`.
    pub unsafe fn set(self, tensor: Tensor, data: *const u8, rows: Rows) {
        let vtable = self.vtable();
        // SAFETY: the caller's promise.
        unsafe {
            match vtable.set_tensor_2d.filter(|_| rows.count > 1) {
                Some(slot) => {
                    slot(self, tensor, data, rows.offset, rows.size, rows.count, rows.tensor_stride, rows.host_stride)
                }
                None => rows
                    .offsets()
                    .for_each(|(at, host)| required!(vtable, set_tensor)(self, tensor, data.add(host), at, rows.size)),
            }
        }
    }

    /// # Safety
    /// `rows` must lie inside `tensor`, which is in this buffer, and be writable at `data`.
    pub unsafe fn get(self, tensor: Tensor, data: *mut u8, rows: Rows) {
        let vtable = self.vtable();
        // SAFETY: the caller's promise.
        unsafe {
            match vtable.get_tensor_2d.filter(|_| rows.count > 1) {
                Some(slot) => {
                    slot(self, tensor, data, rows.offset, rows.size, rows.count, rows.tensor_stride, rows.host_stride)
                }
                None => rows
                    .offsets()
                    .for_each(|(at, host)| required!(vtable, get_tensor)(self, tensor, data.add(host), at, rows.size)),
            }
        }
    }

    /// Copies `from` onto `to`, which is in this buffer, if the backend can do that itself.
    pub fn try_copy(self, from: Tensor, to: Tensor) -> bool {
        // SAFETY: the object's own slot, called on live objects.
        self.vtable().cpy_tensor.is_some_and(|slot| calls::try_copy(from, to, || unsafe { slot(self, from, to) }))
    }

    /// Gives the memory back but keeps the header, as an empty buffer. Its address then names no other buffer.
    ///
    /// # Safety
    /// No tensor in the buffer may be accessed afterwards.
    pub unsafe fn retire(self) {
        // SAFETY: the object's own slot; then NULL slots and a zero size, which every method accepts.
        unsafe {
            if let Some(slot) = self.vtable().free_buffer {
                slot(self);
            }
            self.as_ptr().write_bytes(0, engine().layout.buffer_slots);
            (*self.fields()).size = 0;
        }
    }

    /// # Safety
    /// Neither the buffer nor a tensor in it may be accessed afterwards.
    pub unsafe fn free(self) {
        // SAFETY: the caller's promise; the header came from `malloc`.
        unsafe {
            self.retire();
            libc::free(self.as_ptr().cast());
        }
    }
}

impl fmt::Display for Buffer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.buffer_type().fmt(out)
    }
}
