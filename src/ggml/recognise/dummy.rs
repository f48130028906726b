//! Objects in an engine's layout that stand for nothing, for stock's functions to be tried on.

use crate::ggml::layout::{Layout, MOST_SLOTS};
use crate::ggml::raw::{BufferFields, RawTensor, Word};
use std::alloc::{self, alloc_zeroed, dealloc, handle_alloc_error};

const TYPE_I8: i32 = 24;

/// Zeroed words, which stock may read and write through [`Dummy::address`].
pub struct Dummy {
    words: *mut Word,
    memory: alloc::Layout,
}

impl Dummy {
    /// Room for any vtable and the fields after it.
    const WORDS: usize = 2 * MOST_SLOTS;

    pub fn zeroed(bytes: usize) -> Self {
        let memory =
            alloc::Layout::from_size_align(bytes.max(Self::WORDS * size_of::<Word>()), 16).expect("it is small");
        // SAFETY: the size is not zero.
        let words = unsafe { alloc_zeroed(memory) }.cast::<Word>();
        if words.is_null() {
            handle_alloc_error(memory);
        }
        Self { words, memory }
    }

    /// An object that starts with `words`.
    pub fn of(words: impl IntoIterator<Item = Word>) -> Self {
        let dummy = Self::zeroed(0);
        // SAFETY: it has at least that many words.
        words
            .into_iter()
            .take(Self::WORDS)
            .enumerate()
            .for_each(|(at, word)| unsafe { dummy.words.add(at).write(word) });
        dummy
    }

    /// A buffer of one word, with a vtable of `slots`.
    pub fn buffer(slots: impl Iterator<Item = Word>, buft: &Self, usage: usize) -> Self {
        const _: () = assert!(size_of::<BufferFields>() == 4 * size_of::<Word>());
        Self::of(slots.chain([buft.address(), number(0), number(size_of::<Word>()), number(usage)]))
    }

    /// A leaf of one byte in `buffer`. Its bytes are not to be followed.
    pub fn tensor(layout: &Layout, buffer: &Self) -> Self {
        let dummy = Self::zeroed(layout.tensor.size);
        // SAFETY: zeros are a valid tensor, and nothing else refers to it yet. The buffer is only an address here.
        let raw = unsafe { &mut *dummy.words.cast::<RawTensor>() };
        (raw.ty, raw.ne, raw.nb, raw.data) = (TYPE_I8, [1; 4], [1; 4], buffer.words.cast());
        // SAFETY: as above.
        unsafe { (&raw mut raw.buffer).cast::<Word>().write(buffer.address()) };
        dummy
    }

    pub fn address(&self) -> Word {
        self.words.cast()
    }
}

impl Drop for Dummy {
    fn drop(&mut self) {
        // SAFETY: `zeroed` allocated it so.
        unsafe { dealloc(self.words.cast(), self.memory) }
    }
}

/// An argument or a field that is no address.
pub fn number(value: usize) -> Word {
    std::ptr::without_provenance(value)
}
