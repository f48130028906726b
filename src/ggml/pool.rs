//! Tensors that Ferry makes itself, outside any ggml context.

use super::raw::RawTensor;
use super::{Buffer, Tensor, engine};
use std::cell::Cell;
use std::ptr::NonNull;

/// ggml aligns tensors to 16 bytes, and hashes their addresses on that assumption.
#[derive(Clone, Copy, Default)]
#[repr(align(16))]
struct Unit(#[expect(dead_code, reason = "only read through tensors")] [u8; 16]);

const FIRST_BLOCK: usize = 64;

/// Tensor number `n` keeps its address for as long as the pool lives: CUDA compares the addresses of a node's
/// sources to tell whether a rebuilt graph is the one that it captured.
#[derive(Default)]
pub struct TensorPool {
    /// Each is as large as all before it.
    blocks: Vec<Box<[Cell<Unit>]>>,
    tensors: Vec<Tensor>,
}

impl TensorPool {
    /// Tensor number `index`, with every field zero.
    pub fn blank(&mut self, index: usize) -> Tensor {
        let size = engine().layout.tensor.size;
        while self.tensors.len() <= index {
            let units = size.div_ceil(size_of::<Unit>());
            self.blocks.push(vec![Cell::default(); units * self.tensors.len().max(FIRST_BLOCK)].into());
            let block = &self.blocks[self.blocks.len() - 1];
            // SAFETY: zeroed memory of a tensor's size is a valid tensor, and the block lives as long as the pool.
            self.tensors
                .extend(block.chunks(units).map(|room| unsafe { Tensor::from_raw(NonNull::from(room).cast()) }));
        }
        let tensor = self.tensors[index];
        // SAFETY: the tensor has `size` bytes.
        unsafe { tensor.as_ptr().cast::<u8>().write_bytes(0, size) };
        tensor
    }

    /// Tensor number `index`, as an unnamed leaf with the type, element counts and strides of `like`.
    pub fn like(&mut self, index: usize, like: Tensor) -> Tensor {
        let tensor = self.blank(index);
        tensor.copy_layout(like);
        tensor
    }

    /// Tensor number 0, as a row of floats over the first `bytes` of `buffer`.
    pub fn floats_in(&mut self, buffer: Buffer, bytes: usize) -> Tensor {
        let (tensor, each) = (self.blank(0), size_of::<f32>());
        let bytes = bytes - bytes % each;
        tensor.edit(|raw| (raw.ne, raw.nb) = ([(bytes / each) as i64, 1, 1, 1], [each, bytes, bytes, bytes]));
        tensor.point_at(Some(buffer), buffer.base());
        tensor
    }

    #[inline]
    pub fn contains(&self, tensor: Tensor) -> bool {
        let address = tensor.as_ptr().cast_const();
        self.blocks
            .iter()
            .map(|block| block.as_ptr_range())
            .any(|range| range.start.cast::<RawTensor>() <= address && address < range.end.cast())
    }
}
