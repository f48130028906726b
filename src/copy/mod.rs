//! Copies between tensors and the host, and between tensors.
//!
//! A blocking call first waits for the pending work that uses the same bytes. A queued one is entered in its queue's
//! ledger, so that a scheduler can order its own steps against it. [`route`] then picks the way that the bytes take.

pub mod batch;
pub mod between;
mod by_backend;
mod by_driver;
mod calibration;
mod device;
mod evict;
mod integrated;
pub mod mapped;
pub mod peer;
pub mod prefetch;
mod read_timer;
mod ring;
pub mod route;
mod staging;
pub mod threshold;

use crate::buffer;
use crate::ggml::raw::USAGE_COMPUTE;
use crate::ggml::watch::{self, calls};
use crate::ggml::{Backend, Direction, Rows, Tensor, Transfer};
use crate::queue::{self, conflicts, held, record, redirect};

/// Returns when the transfer is complete.
pub fn run(transfer: Transfer) {
    if !transfer.rows().is_empty() {
        before_blocking(transfer);
        evict::run(transfer);
    }
}

fn before_blocking(transfer: Transfer) {
    transfer.is_set().then(|| prefetch::before_write(transfer.tensor()));
    conflicts::before_transfer(transfer);
}

/// All of a tensor's bytes.
pub fn read(tensor: Tensor) -> Vec<u8> {
    let mut bytes = vec![0; tensor.nbytes()];
    // SAFETY: `bytes` has the tensor's size, and the transfer is complete when `run` returns.
    run(unsafe { Transfer::new(Direction::Get, tensor, bytes.as_mut_ptr(), Rows::one(0, bytes.len())) });
    bytes
}

pub fn write(tensor: Tensor, bytes: &[u8]) {
    // SAFETY: the transfer is within `bytes`, and is complete when `run` returns.
    run(unsafe { Transfer::new(Direction::Set, tensor, bytes.as_ptr(), Rows::one(0, bytes.len())) });
}

/// Puts the transfer in the order of `backend`'s work, by queueing it there or by waiting for that work.
pub fn enqueue(backend: Backend, transfer: Transfer) {
    if transfer.rows().is_empty() {
        return transfer.rows().check(transfer.tensor(), transfer.direction());
    }
    transfer.is_set().then(|| prefetch::before_write(transfer.tensor()));
    if held::takes(backend, transfer) {
        return;
    }
    let backend = redirect::carrier(backend, transfer);
    conflicts::before_queueing(backend, || transfer.spans());
    if transfer.is_set() && buffer::is_shared(transfer.tensor()) && record::is_unused(backend) {
        // With nothing on the queue to come after, the host writes to RAM at once, and the queue stays empty.
        conflicts::before_transfer(transfer);
        route::run(transfer);
    } else if !reads_exposed_result(backend, transfer) && route::try_queue(backend, transfer) {
        queue::note_transfer(backend, || transfer.spans());
    } else {
        queue::synchronize(backend);
        run(transfer);
    }
}

/// A finished result in a host arena may share its bytes with an input, which the caller is free to rewrite.
fn reads_exposed_result(backend: Backend, transfer: Transfer) -> bool {
    let in_host_arena = |tensor: Tensor| tensor.storage().is_some_and(|it| it.usage() == USAGE_COMPUTE && it.is_host());
    !transfer.is_set() && in_host_arena(transfer.tensor()) && conflicts::is_finished(backend, transfer.tensor_span())
}

pub fn memset(tensor: Tensor, value: u8, offset: usize, size: usize) {
    /// How much is sent at a time to a buffer that cannot fill by itself.
    const PIECE: usize = 1 << 20;
    if size == 0 {
        return;
    }
    let (buffer, rows) = (tensor.required_storage(), Rows::one(offset, size));
    rows.check(tensor, Direction::Set);
    prefetch::before_write(tensor);
    conflicts::before_write(|| rows.span_in(tensor));
    calls::write("tensor_memset", tensor, rows, || {
        if !buffer.try_memset(tensor, value, offset, size) {
            let filled = vec![value; size.min(PIECE)];
            for piece in (0..size).step_by(PIECE).map(|done| Rows::one(offset + done, PIECE.min(size - done))) {
                // SAFETY: no piece is longer than `filled`, and the transfer is complete when `run` returns.
                unsafe { Transfer::new(Direction::Set, tensor, filled.as_ptr(), piece) }.run();
            }
        }
    })
}

/// Tells the sanitizer of a write that the caller makes through the tensor's pointer.
pub fn announce_write(tensor: Tensor, offset: usize, size: usize) {
    let rows = Rows::one(offset, size);
    if size > 0 {
        rows.check(tensor, Direction::Set);
        calls::write("tensor_set_direct", tensor, rows, || watch::route("raw pointer"));
    }
}
