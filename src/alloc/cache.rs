//! Recent plans, found by the full structure of their graph.

use crate::host::{Buffers, Snapshot};
use crate::plan::graph::{Graph, Wishes};
use std::collections::VecDeque;
use std::rc::Rc;

/// A long prompt has a shape for each length of its cache, and the next prompt has the same ones.
const MAX_PLANS: usize = 32;
/// A plan takes about 200 bytes for each tensor. Past this many tensors in all, only the latest two are kept.
const MAX_TENSORS: usize = 1 << 17;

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

    /// The latest graph with as many nodes as the one that `snapshot` looks at.
    pub fn similar(&self, snapshot: &Snapshot<impl Buffers>) -> Option<&Graph> {
        self.0.iter().map(|entry| entry.graph()).find(|graph| graph.n_nodes == snapshot.numbering.n_nodes)
    }

    pub fn find(&mut self, mut wanted: impl FnMut(&T) -> bool) -> Option<Rc<T>> {
        let position = self.0.iter().position(|entry| wanted(entry))?;
        let entry = self.0.remove(position)?;
        self.0.push_front(entry.clone());
        Some(entry)
    }

    pub fn insert(&mut self, entry: T) -> Rc<T> {
        let entry = Rc::new(entry);
        self.0.push_front(entry.clone());
        let mut tensors = 0;
        let affordable = self.0.iter().take(MAX_PLANS).take_while(|entry| {
            tensors += entry.graph().tensors.len();
            tensors <= MAX_TENSORS
        });
        self.0.truncate(affordable.count().max(2));
        entry
    }
}
