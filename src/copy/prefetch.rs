//! Reads the source of a download just before the eval callback overwrites it through another tensor.
//!
//! A result may lie on a dead input, which the callback is free to fill for the next compute. Stock is safe from that if it
//! has fetched the result a split early, but then misses a write to the result itself. Only the tensor that a call names
//! tells the two apart: a write through the result's own root or a view of that is meant for the result.

use crate::ggml::Tensor;
use std::cell::RefCell;
use std::mem::ManuallyDrop;

pub struct Prefetch {
    pub source: Tensor,
    /// The source as it was before another tensor was written over it.
    pub bytes: Option<Vec<u8>>,
}

thread_local! {
    /// It is empty outside [`during`], so it needs no destructor, and calls from other destructors can use it.
    static OPEN: RefCell<ManuallyDrop<Vec<Prefetch>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

fn replace(prefetches: Vec<Prefetch>) -> Vec<Prefetch> {
    ManuallyDrop::into_inner(OPEN.replace(ManuallyDrop::new(prefetches)))
}

/// Runs `callbacks`, and guards `sources` against what they write on this thread.
pub fn during<T>(sources: impl Iterator<Item = Tensor>, callbacks: impl FnOnce() -> T) -> (T, Vec<Prefetch>) {
    let outer = replace(sources.map(|source| Prefetch { source, bytes: None }).collect());
    let _close = scopeguard::guard(outer, |outer| drop(replace(outer)));
    (callbacks(), replace(Vec::new()))
}

/// Comes before the engine writes `target`, or queues a write to it.
#[inline]
pub(super) fn before_write(target: Tensor) {
    if OPEN.with_borrow(|open| open.is_empty()) {
        return;
    }
    // A backend may log while it is read, and the log callback may write.
    let mut open = scopeguard::guard(replace(Vec::new()), |open| drop(replace(open)));
    let root = |tensor: Tensor| tensor.view_src().unwrap_or(tensor);
    for Prefetch { source, bytes } in
        open.iter_mut().filter(|it| it.source.span().intersection(target.span()).is_some())
    {
        *bytes = (root(*source) != root(target)).then(|| bytes.take().unwrap_or_else(|| super::read(*source)));
    }
}
