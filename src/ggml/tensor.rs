//! A handle on a `ggml_tensor`.

use super::raw::{MAX_SRC, RawTensor, Status};
use super::{Buffer, engine, span_at};
use crate::plan::graph::OpTraits;
use crate::plan::ranges::Span;
use crate::{ensure, fatal};
use std::borrow::Cow;
use std::ffi::CStr;
use std::fmt;

handle!(Tensor, RawTensor);

impl Tensor {
    /// Between two graphs the tensors leave the processor's caches, and fetching them is most of the time of a pass.
    pub const PREFETCH_AHEAD: usize = 8;

    /// Reads fields. `read` must not call out of Ferry.
    #[inline]
    pub fn peek<T>(self, read: impl FnOnce(&RawTensor) -> T) -> T {
        // SAFETY: the tensor is live, and nothing else runs on this thread while the reference exists.
        read(unsafe { self.0.as_ref() })
    }

    /// Asks the processor for the fields that [`Self::peek`] shows.
    #[inline]
    pub fn prefetch(self) {
        #[cfg(target_arch = "x86_64")]
        for offset in (0..=size_of::<RawTensor>()).step_by(64) {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: a prefetch may name any address, and every x86-64 has the instruction.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(self.as_ptr().wrapping_byte_add(offset).cast()) }
        }
    }

    /// Changes fields. `change` must not call out of Ferry, nor reach this tensor through another handle.
    #[inline]
    pub fn edit(mut self, change: impl FnOnce(&mut RawTensor)) {
        // SAFETY: as for `peek`; only tensors that the caller handed over to be allocated or scheduled are edited.
        change(unsafe { self.0.as_mut() })
    }

    #[inline]
    pub fn data(self) -> *mut u8 {
        self.peek(|raw| raw.data)
    }

    #[inline]
    pub fn buffer(self) -> Option<Buffer> {
        self.peek(|raw| raw.buffer)
    }

    #[inline]
    pub fn view_src(self) -> Option<Tensor> {
        self.peek(|raw| raw.view_src)
    }

    #[inline]
    pub fn sources(self) -> [Option<Tensor>; MAX_SRC] {
        self.peek(|raw| raw.src)
    }

    #[inline]
    pub fn op(self) -> OpTraits {
        engine().ops.traits(self.peek(|raw| raw.op))
    }

    #[inline]
    pub fn nbytes(self) -> usize {
        (engine().symbols.ggml_nbytes)(self)
    }

    pub fn span(self) -> Span {
        span_at(self.storage(), self.data(), self.nbytes() as u64)
    }

    /// Whether a backend that is given this node computes it.
    pub fn is_computed(self) -> bool {
        let flag = engine().layout.compute_flag;
        self.peek(|raw| raw.flags & flag == flag)
    }

    pub fn is_quantized(self) -> bool {
        // SAFETY: a live tensor has a valid type.
        unsafe { (engine().symbols.ggml_is_quantized)(self.peek(|raw| raw.ty)) }
    }

    pub fn same_layout(self, other: Tensor) -> bool {
        let layout = |raw: &RawTensor| (raw.ty, raw.ne, raw.nb);
        self.peek(layout) == other.peek(layout)
    }

    pub fn copy_layout(self, like: Tensor) {
        let layout = like.peek(|raw| (raw.ty, raw.ne, raw.nb));
        self.edit(|raw| (raw.ty, raw.ne, raw.nb) = layout);
    }

    /// Takes the op, its parameters, the flags and the name of another tensor.
    pub fn copy_operation(self, like: Tensor) {
        let operation = like.peek(|raw| (raw.op, raw.op_params, raw.flags));
        self.edit(|raw| (raw.op, raw.op_params, raw.flags) = operation);
        like.with_name(|name| self.set_name(&[name]));
    }

    /// Whether the host can use the tensor's address. One without a buffer lives in a context's own memory.
    pub fn is_on_host(self) -> bool {
        self.storage().is_none_or(Buffer::is_host)
    }

    /// The buffer that holds the tensor's bytes: for a view, that of its source.
    #[inline]
    pub fn storage(self) -> Option<Buffer> {
        self.view_src().unwrap_or(self).buffer()
    }

    /// [`Self::storage`], for a tensor that must have one.
    pub fn required_storage(self) -> Buffer {
        self.storage().unwrap_or_else(|| fatal!("tensor {self} has no buffer: it is not allocated"))
    }

    /// Gives the tensor an address, or takes it away, without telling the buffer.
    #[inline]
    pub fn point_at(self, buffer: Option<Buffer>, data: *mut u8) {
        self.edit(|raw| (raw.buffer, raw.data) = (buffer, data));
    }

    /// Forgets the address, and whatever a backend attached to the tensor for it.
    pub fn deallocate(self) {
        self.point_at(None, std::ptr::null_mut());
        self.set_extra(0);
    }

    pub fn extra(self) -> usize {
        // SAFETY: the field is this live tensor's.
        unsafe { self.extra_field().read() }
    }

    pub fn set_extra(self, extra: usize) {
        // SAFETY: the field is this live tensor's.
        unsafe { self.extra_field().write(extra) }
    }

    /// Whether a backend has attached something to the tensor.
    pub fn has_extra(self) -> bool {
        self.extra() != 0
    }

    /// Writes to the padding behind `extra`, which only a comparison of whole tensors sees.
    pub(super) fn stamp(self, value: u64) {
        let padding = self.extra_field().wrapping_add(1).cast::<u64>();
        if padding.addr() + size_of::<u64>() <= self.as_ptr().addr() + engine().layout.tensor.size {
            // SAFETY: these bytes lie inside the tensor.
            unsafe { padding.write_unaligned(value) }
        }
    }

    /// It follows the name.
    fn extra_field(self) -> *mut usize {
        self.name_field().wrapping_add(engine().layout.tensor.name_bytes).cast()
    }

    /// Places an unallocated tensor at `address`, inside `buffer`.
    pub fn allocate(self, buffer: Buffer, address: *mut u8) -> Status {
        ensure!(self.buffer().is_none() && self.data().is_null(), "tensor {self} is already allocated");
        ensure!(self.view_src().is_none(), "tensor {self} is a view: use ggml_backend_view_init");
        let size = buffer.buffer_type().alloc_size(self);
        let inside = address.addr().checked_sub(buffer.base().addr()).is_some_and(|offset| {
            // A meta buffer's addresses are only names; its size is that of one device's share.
            buffer.is_meta() || offset.checked_add(size).is_some_and(|end| end <= buffer.size())
        });
        ensure!(inside, "tensor {self} ({size} bytes at {address:p}) lies outside its {buffer} buffer");
        self.point_at(Some(buffer), address);
        buffer.init_tensor(self)
    }

    /// Points a view at the bytes of its allocated source.
    pub fn init_view(self) -> Status {
        ensure!(self.buffer().is_none(), "view {self} is already initialized");
        let source = self.view_src().unwrap_or_else(|| fatal!("tensor {self} is not a view"));
        let buffer = source.buffer().filter(|_| !source.data().is_null());
        let buffer = buffer.unwrap_or_else(|| fatal!("the source {source} of view {self} is not allocated"));
        self.point_at(Some(buffer), source.data().wrapping_add(self.peek(|raw| raw.view_offs)));
        buffer.init_tensor(self)
    }

    fn name_field(self) -> *mut u8 {
        self.as_ptr().wrapping_add(1).cast()
    }

    /// Hands the name's bytes to `read`, which must not call out of Ferry.
    pub fn with_name<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: the name follows the fields of `RawTensor` and has this many bytes.
        let field = unsafe { std::slice::from_raw_parts(self.name_field(), engine().layout.tensor.name_bytes) };
        read(CStr::from_bytes_until_nul(field).map_or(field, CStr::to_bytes))
    }

    /// The name for a message. It comes from a model's file, so what a terminal would act on is escaped.
    pub fn name(self) -> String {
        self.with_name(|name| String::from_utf8_lossy(name).escape_debug().to_string())
    }

    /// Sets the name to `parts` joined, cut to fit. No part may be this tensor's own name.
    pub fn set_name(self, parts: &[&[u8]]) {
        // SAFETY: as for `with_name`, and no part overlaps the field.
        let field = unsafe { std::slice::from_raw_parts_mut(self.name_field(), engine().layout.tensor.name_bytes) };
        field.fill(0);
        let room = field.len() - 1;
        for (slot, &byte) in field[..room].iter_mut().zip(parts.iter().copied().flatten()) {
            *slot = byte;
        }
    }

    pub fn op_description(self) -> Cow<'static, str> {
        // SAFETY: op names are literals in the engine.
        unsafe { super::text((engine().symbols.ggml_op_desc)(self)) }
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "'{}'", self.name())
    }
}
