//! Keeps what the eval callback writes to the scheduler's copy of a tensor.
//!
//! Stock makes each copy once, so later nodes read the callback's bytes. Ferry makes some again, after a write to the
//! source's root or for a further reader of a weight. It leaves that out if the callback has changed the copy. The callback
//! may do so through a pointer, so only the bytes can tell.

use crate::ggml::Tensor;
use crate::plan::graph::TensorId;
use crate::plan::routing::{CopyId, Routing};
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell};
use std::hash::{DefaultHasher, Hasher};

#[derive(Default)]
pub struct EditedCopies {
    /// The copies that one submission has made and will make again. Each has its hash once it is complete.
    made: RefCell<FxHashMap<TensorId, Option<u64>>>,
    /// By copy; empty if none is made again.
    sequels: OnceCell<Vec<Sequel>>,
}

/// What the later copies do with one's destination.
#[derive(Clone, Copy, Default)]
struct Sequel {
    is_refreshed: bool,
    is_repeated: bool,
    /// A node writes it, so a change is no sign of the callback.
    is_written_back: bool,
}

fn sequels(routing: &Routing) -> Vec<Sequel> {
    if !routing.copies.iter().any(|copy| copy.refresh || copy.repeat) {
        return Vec::new();
    }
    let mut later: FxHashMap<TensorId, Sequel> = FxHashMap::default();
    let mut sequels = vec![Sequel::default(); routing.copies.len()];
    for (copy, sequel) in routing.copies.iter().zip(&mut sequels).rev() {
        let to = later.entry(copy.to).or_default();
        *sequel = *to;
        to.is_refreshed |= copy.refresh;
        to.is_repeated |= copy.repeat;
        later.entry(copy.from).or_default().is_written_back = true;
    }
    sequels
}

impl EditedCopies {
    /// Notes a copy that was made, by the copy callback if it was `offered`.
    pub fn note(&self, routing: &Routing, id: CopyId, offered: bool) {
        let sequel = self.sequels.get_or_init(|| sequels(routing)).get(id.index()).copied().unwrap_or_default();
        if (sequel.is_refreshed || (sequel.is_repeated && offered)) && !sequel.is_written_back {
            self.made.borrow_mut().insert(routing.copies[id].to, None);
        }
    }

    /// Comes when the noted copies are complete, and before the callback sees them.
    pub fn take_hashes(&self, tensors: &[Tensor]) {
        for (id, known) in self.made.borrow_mut().iter_mut() {
            known.get_or_insert_with(|| hash(tensors[id.index()]));
        }
    }

    pub fn contains(&self, id: TensorId, tensors: &[Tensor]) -> bool {
        let known = self.made.borrow().get(&id).copied().flatten();
        known.is_some_and(|known| known != hash(tensors[id.index()]))
    }
}

fn hash(tensor: Tensor) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(&crate::copy::read(tensor));
    hasher.finish()
}
