//! Keeps what the eval callback writes to the scheduler's copy of a tensor.
//!
//! Stock makes each copy once, so later nodes read the callback's bytes. Ferry makes some again, after a write to the
//! source's root or for a further reader of a weight. It leaves that out if the callback has changed the copy. The callback
//! may do so through a pointer, so only the bytes can tell.

use crate::ggml::{Direction, Rows, Tensor, Transfer};
use crate::plan::graph::TensorId;
use crate::plan::routing::{CopyId, Routing};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::hash::{DefaultHasher, Hasher};

/// The copies that one submission has made and will make again. Each has its hash once it is complete.
#[derive(Default)]
pub struct EditedCopies(RefCell<FxHashMap<TensorId, Option<u64>>>);

impl EditedCopies {
    /// Notes a copy that was made, by the copy callback if it was `offered`.
    pub fn note(&self, routing: &Routing, id: CopyId, offered: bool) {
        let to = routing.copies[id].to;
        let later = || routing.copies[id.index() + 1..].iter();
        let is_made_again = later().any(|copy| copy.to == to && (copy.refresh || (copy.repeat && offered)));
        let is_written_by_a_node = later().any(|copy| copy.from == to);
        if is_made_again && !is_written_by_a_node {
            self.0.borrow_mut().insert(to, None);
        }
    }

    /// Comes when the noted copies are complete, and before the callback sees them.
    pub fn take_hashes(&self, tensors: &[Tensor]) {
        for (id, known) in self.0.borrow_mut().iter_mut() {
            known.get_or_insert_with(|| hash(tensors[id.index()]));
        }
    }

    pub fn contains(&self, id: TensorId, tensors: &[Tensor]) -> bool {
        let known = self.0.borrow().get(&id).copied().flatten();
        known.is_some_and(|known| known != hash(tensors[id.index()]))
    }
}

fn hash(tensor: Tensor) -> u64 {
    let mut bytes = vec![0; tensor.nbytes()];
    // SAFETY: `bytes` has the tensor's size, and the transfer is complete when `run` returns.
    crate::copy::run(unsafe { Transfer::new(Direction::Get, tensor, bytes.as_mut_ptr(), Rows::one(0, bytes.len())) });
    let mut hasher = DefaultHasher::new();
    hasher.write(&bytes);
    hasher.finish()
}
