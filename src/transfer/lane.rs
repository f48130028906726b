//! What the routes need from a device, so that they run alike on a ggml backend and on the driver's double.

use super::batch::Direction;
use crate::host::Rows;
use std::ops::Range;

/// Rows of a tensor on a device, and their place in host memory.
#[derive(Clone, Copy)]
pub struct Part<T> {
    pub tensor: T,
    pub host: *mut u8,
    pub rows: Rows,
}

impl<T: Copy> Part<T> {
    pub fn bytes(self) -> usize {
        self.rows.size * self.rows.count
    }

    pub fn host_range(self) -> Range<usize> {
        self.host.addr()..self.host.addr() + self.rows.extent(self.rows.host_stride)
    }

    /// The same rows of the tensor, back to back at `host`.
    pub fn packed_at(self, host: *mut u8) -> Self {
        Self { host, rows: Rows { host_stride: self.rows.size, ..self.rows }, ..self }
    }

    /// Some bytes of each of some rows.
    pub fn slice(self, rows: Range<usize>, bytes: Range<usize>) -> Self {
        let offset = self.rows.offset + rows.start * self.rows.tensor_stride + bytes.start;
        let host = self.host.wrapping_add(rows.start * self.rows.host_stride + bytes.start);
        Self { host, rows: Rows { offset, size: bytes.len(), count: rows.len(), ..self.rows }, ..self }
    }

    /// Cuts a part that is not empty into pieces of at most `limit` bytes: several whole rows, or some of one.
    pub fn pieces(self, limit: usize) -> impl Iterator<Item = Self> {
        let Rows { size, count, .. } = self.rows;
        let step = (limit / size).max(1);
        (0..count).step_by(step).flat_map(move |row| {
            (0..size).step_by(limit).map(move |at| self.slice(row..count.min(row + step), at..size.min(at + limit)))
        })
    }
}

/// A queue on a device, with one event for each slot of that device's ring.
///
/// The unsafe methods take a part that lies inside its tensor, and whose host bytes stay valid until it has run.
pub trait Lane {
    type Tensor: Copy;

    fn address(&self, tensor: Self::Tensor) -> usize;

    /// Whether a copy must be complete when its call returns. If not, it must be in the queue's order.
    fn is_blocking(&self) -> bool;

    /// Copies as the engine would without Ferry.
    unsafe fn plain(&self, direction: Direction, part: Part<Self::Tensor>);

    /// Blocks until the plain copies are complete.
    fn finish(&self);

    /// Makes the queue and the events, if need be. The methods below may be called only once this has succeeded.
    fn open(&self) -> bool;

    unsafe fn queue(&self, direction: Direction, part: Part<Self::Tensor>);

    fn record(&self, slot: usize);

    /// Blocks until the work before the slot's last record, on whichever of the device's lanes, is complete.
    fn wait(&self, slot: usize);
}
