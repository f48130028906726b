//! Recent plans, found by the full structure of their graph.

use crate::ggml::{Buffers, Snapshot};
use crate::plan::graph::{Graph, Wishes};
use std::collections::VecDeque;
use std::rc::Rc;

/// An engine alternates between a few shapes: a prompt's, its last piece's and a single token's.
const MIN_ENTRIES: usize = 8;
/// Each micro-batch of a prompt sees a longer cache, and the next prompt has those shapes again. So more plans are
/// kept, while their graphs have no more tensors than this.
const MAX_TENSORS: usize = 24 << 10;
const MAX_ENTRIES: usize = 32;

pub trait Keyed {
    fn graph(&self) -> &Graph;
}

/// The most recently used first.
pub struct Cache<T>(VecDeque<Rc<T>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: Keyed> Cache<T> {
    /// The quick way to an entry, for a graph that has not been read.
    pub fn recognise(
        &mut self,
        snapshot: &mut Snapshot<impl Buffers>,
        wishes: &Wishes,
        accept: impl Fn(&T) -> bool,
    ) -> Option<Rc<T>> {
        self.find(|entry| accept(entry) && entry.graph().wishes == *wishes && snapshot.matches(entry.graph()))
    }

    /// The latest entry whose graph has this many nodes.
    pub fn similar(&self, n_nodes: usize) -> Option<&T> {
        self.0.iter().map(|entry| &**entry).find(|entry| entry.graph().n_nodes == n_nodes)
    }

    pub fn find(&mut self, mut wanted: impl FnMut(&T) -> bool) -> Option<Rc<T>> {
        let position = self.0.iter().position(|entry| wanted(entry))?;
        let entry = self.0.remove(position)?;
        self.0.push_front(entry.clone());
        Some(entry)
    }

    pub fn insert(&mut self, entry: T) -> Rc<T> {
        let entry = Rc::new(entry);
        let capacity = (MAX_TENSORS / entry.graph().tensors.len().max(1)).clamp(MIN_ENTRIES, MAX_ENTRIES);
        self.0.truncate(capacity - 1);
        self.0.push_front(entry.clone());
        entry
    }
}
