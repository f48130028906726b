//! Copies from one tensor to another of the same layout.

use super::{peer, prefetch, route};
use crate::ggml::watch::calls;
use crate::ggml::{Backend, Direction, Rows, Tensor, Transfer};
use crate::queue::{self, conflicts, held, order, record, redirect};
use crate::{buffer, ensure};

pub fn check_layouts(from: Tensor, to: Tensor) {
    ensure!(from.same_layout(to), "cannot copy tensor {from} to {to}: their layouts differ in type, shape or strides");
}

/// Returns when the copy is complete.
pub fn run(from: Tensor, to: Tensor) {
    check_layouts(from, to);
    let whole = Rows::one(0, from.nbytes());
    if from != to && !whole.is_empty() {
        whole.check(from, Direction::Get);
        whole.check(to, Direction::Set);
        before_blocking(from, to);
        run_at_once(from, to, &mut Vec::new());
    }
}

pub(super) fn before_blocking(from: Tensor, to: Tensor) {
    prefetch::before_write(to);
    conflicts::before_read(|| from.span());
    conflicts::before_write(|| to.span());
}

/// Copies between allocated tensors, and waits for no pending work. Between devices that cannot reach each other, the
/// bytes pass through the capacity of `bounce`.
pub fn run_at_once(from: Tensor, to: Tensor, bounce: &mut Vec<u8>) {
    let whole = Rows::one(0, from.nbytes());
    calls::copy(from, to, || {
        let overlaps = from.data().addr().abs_diff(to.data().addr()) < whole.size;
        if from.is_on_host() && to.is_on_host() && (overlaps || from.storage().or(to.storage()).is_none()) {
            whole.check(from, Direction::Get);
            whole.check(to, Direction::Set);
            // SAFETY: both tensors have these bytes, at the host's addresses.
            return unsafe { std::ptr::copy(from.data(), to.data(), whole.size) };
        }
        let as_set = route::as_transfer(Direction::Set, from, to);
        if let Some(transfer) = as_set.or_else(|| route::as_transfer(Direction::Get, from, to)) {
            route::run(transfer);
        } else if !to.required_storage().try_copy(from, to) {
            bounce.reserve(whole.size);
            for (direction, tensor) in [(Direction::Get, from), (Direction::Set, to)] {
                // SAFETY: `bounce` has room for the bytes, and each transfer is complete when `run` returns.
                route::run(unsafe { Transfer::new(direction, tensor, bounce.as_mut_ptr(), whole) });
            }
        }
    })
}

/// The copy that the target's backend can make itself. No backend knows a buffer in shared memory, so Ferry copies
/// those.
pub fn try_run(from: Tensor, to: Tensor) -> bool {
    let target = to.required_storage();
    let is_ferrys = buffer::is_shared(from) || (buffer::is_shared(to) && from.storage().is_some());
    is_ferrys.then(|| run(from, to)).is_some() || target.try_copy(from, to)
}

/// Copies after the work that is queued on `source`, and before later work on `target`.
pub fn enqueue(source: Backend, target: Backend, from: Tensor, to: Tensor) {
    check_layouts(from, to);
    if from == to {
        return;
    }
    prefetch::before_write(to);
    let spans = || (from.span(), to.span());
    held::before_queueing(&[source, target], spans);
    redirect::rejoin(source);
    redirect::rejoin(target);
    record::note_use(source);
    conflicts::before_queueing(source, spans);
    conflicts::before_queueing(target, spans);
    if peer::try_queue(source, target, from, to) {
        // Either queue may carry the copy. The target's is the one that is sure to have passed it.
        queue::note_transfer(target, spans);
        order::copied(source, target);
    } else {
        queue::synchronize(source);
        queue::synchronize(target);
        run(from, to);
    }
}
