//! A handle on a `ggml_backend_buffer`. These calls go straight to the backend: they wait for nothing.

use super::raw::{BufferFields, BufferVtable, STATUS_SUCCESS, Status, USAGE_ANY, Usage, Word};
use super::watch::calls;
use super::{BufferType, Direction, Rows, Tensor, Transfer, engine};
use crate::os::process;
use crate::plan::ranges::{Space, Span};
use crate::{ensure, fatal};
use std::ffi::c_void;
use std::fmt;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};

handle!(Buffer, Word);

/// `bytes` bytes at `address`, in `buffer` or in plain host memory.
pub fn span_at(buffer: Option<Buffer>, address: *const u8, bytes: u64) -> Span {
    Span::new(buffer.map_or(Space::HOST, Buffer::space), address.addr() as u64, bytes)
}

impl Buffer {
    /// A buffer in the engine's layout, made of as many slots at `vtable` as the engine has.
    ///
    /// It comes from `malloc`, as stock's does through `new`, so either side can free the other's.
    ///
    /// # Safety
    /// `vtable` must point at a buffer vtable of the engine's layout.
    pub unsafe fn with_engine_vtable(buft: BufferType, vtable: *const Word, context: *mut c_void, size: usize) -> Self {
        super::engine::announce();
        let slots = engine().layout.buffer.count;
        // SAFETY: the allocation has room for the slots and the fields, and `vtable` has that many slots.
        unsafe {
            let memory = process::malloc(slots * size_of::<Word>() + size_of::<BufferFields>());
            let buffer =
                Self(NonNull::new(memory.cast()).unwrap_or_else(|| fatal!("out of memory for a buffer's header")));
            buffer.as_ptr().copy_from_nonoverlapping(vtable, slots);
            buffer.fields().write(BufferFields { buft, context, size, usage: USAGE_ANY });
            buffer
        }
    }

    pub(crate) fn new(buft: BufferType, vtable: &BufferVtable, context: *mut c_void, size: usize) -> Self {
        // SAFETY: the words are the vtable in the engine's layout.
        unsafe { Self::with_engine_vtable(buft, engine().layout.buffer.arrange(vtable).as_ptr(), context, size) }
    }

    /// The buffer's vtable, with NULL for the slots that the engine lacks.
    #[inline(always)]
    pub fn vtable(self) -> BufferVtable {
        // SAFETY: the buffer is live, and starts with its vtable.
        unsafe { engine().layout.buffer.read(self.as_ptr()) }
    }

    #[inline]
    fn fields(self) -> *mut BufferFields {
        self.as_ptr().wrapping_add(engine().layout.buffer.count).cast()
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

    /// All its bytes. One that only holds other buffers has none.
    pub fn span(self) -> Span {
        match self.space() {
            Space::HOST if self.base().is_null() => Span::new(Space::HOST, 0, 0),
            Space::HOST => span_at(None, self.base(), self.size() as u64),
            device => Span::new(device, 0, u64::MAX),
        }
    }

    /// The addresses of its bytes.
    pub fn range(self) -> Range<usize> {
        let start = self.base().expose_provenance();
        start..start + self.size()
    }

    pub fn is_meta(self) -> bool {
        engine().symbols.ggml_backend_buffer_is_meta.is_some_and(|is_meta| is_meta(self))
    }

    /// The first address; NULL for a buffer that is empty or only holds others.
    pub fn base(self) -> *mut u8 {
        let has_bytes = self.size() > 0 || self.is_meta();
        let Some(base) = has_bytes.then(|| try_call!(self.get_base())).flatten() else { return null_mut() };
        ensure!(!base.is_null(), "the base of a {self} buffer is NULL");
        base
    }

    #[inline]
    pub fn init_tensor(self, tensor: Tensor) -> Status {
        try_call!(self.init_tensor(tensor)).unwrap_or(STATUS_SUCCESS)
    }

    pub fn reset(self) {
        try_call!(self.reset());
    }

    pub fn clear(self, value: u8) {
        if self.size() > 0 {
            calls::clear(self, || call!(self.clear(value)))
        }
    }

    /// Runs `transfer` through this buffer's slots.
    ///
    /// # Safety
    /// They must take the transfer's tensor.
    pub unsafe fn run(self, transfer: Transfer) {
        let vtable = self.vtable();
        let (one, many) = match transfer.direction() {
            Direction::Set => (required!(vtable.set_tensor, set_tensor), vtable.set_tensor_2d),
            Direction::Get => (required!(vtable.get_tensor, get_tensor), vtable.get_tensor_2d),
        };
        // SAFETY: the buffer's own slots, which take the tensor.
        unsafe { transfer.hand_to(self, Some(one), many) };
    }

    /// Runs transfers of one row each, all in one direction, in one call, if the backend can. Their tensors are all in
    /// buffers that the backend made, of this one's type.
    pub fn try_batch(self, transfers: &[Transfer]) -> bool {
        let slot = if transfers[0].is_set() { self.vtable().set_tensor_n } else { self.vtable().get_tensor_n };
        let Some(slot) = slot else { return false };
        let kind = |one: &Transfer| (one.direction(), one.rows().count, self.is_like_that_of(one.tensor()));
        assert!(transfers.iter().all(|one| kind(one) == (transfers[0].direction(), 1, true)));
        let (tensors, hosts, offsets, sizes): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            transfers.iter().map(|one| (one.tensor(), one.host(), one.rows().offset, one.rows().size)).collect();
        // SAFETY: the buffer's own slot, with four lists of one length that the transfers' invariant covers.
        unsafe { slot(self, tensors.as_ptr(), hosts.as_ptr(), offsets.as_ptr(), sizes.as_ptr(), tensors.len()) };
        true
    }

    fn is_like_that_of(self, tensor: Tensor) -> bool {
        tensor.storage().map(Self::buffer_type) == Some(self.buffer_type())
    }

    /// Fills `size` bytes of `tensor`, which is in this buffer, if the backend can do that itself.
    pub fn try_memset(self, tensor: Tensor, value: u8, offset: usize, size: usize) -> bool {
        assert!(tensor.storage() == Some(self));
        Rows::one(offset, size).check(tensor, Direction::Set);
        try_call!(self.memset_tensor(tensor, value, offset, size)).is_some()
    }

    /// Copies `from` onto `to`, which is in this buffer, if the backend can do that itself.
    pub fn try_copy(self, from: Tensor, to: Tensor) -> bool {
        self.vtable().cpy_tensor.is_some() && calls::try_copy(from, to, || call!(self.cpy_tensor(from, to)))
    }

    /// The same for the first tensor of each pair and the second, in one call.
    pub fn try_copy_n(self, pairs: &[(Tensor, Tensor)]) -> bool {
        let Some(slot) = self.vtable().cpy_tensor_n else { return false };
        assert!(pairs.iter().all(|&(from, to)| from.same_layout(to) && self.is_like_that_of(to)));
        let (sources, targets): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        // SAFETY: the buffer's own slot, with two lists of live tensors of one length.
        calls::try_copy_n(pairs, || unsafe { slot(self, sources.as_ptr(), targets.as_ptr(), pairs.len()) })
    }

    /// Gives the memory back but keeps the header, as an empty buffer. Its address then names no other buffer.
    ///
    /// # Safety
    /// No tensor in the buffer may be accessed afterwards.
    pub unsafe fn retire(self) {
        try_call!(self.free_buffer());
        // SAFETY: the header is live, and every method accepts NULL slots with a zero size.
        unsafe {
            self.as_ptr().write_bytes(0, engine().layout.buffer.count);
            (*self.fields()).size = 0;
        }
    }

    /// # Safety
    /// Neither the buffer nor a tensor in it may be accessed afterwards.
    pub unsafe fn free(self) {
        // SAFETY: nobody uses the buffer any more, and its header came from `malloc`.
        unsafe {
            self.retire();
            process::free(self.as_ptr().cast());
        }
    }
}

impl fmt::Display for Buffer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.buffer_type().fmt(out)
    }
}
