//! What an arena has promised, and how a graph is fitted into it.
//!
//! A reservation is a promise: no smaller graph of the same shape will grow a buffer. Packing anew cannot keep that,
//! since smaller tensors sometimes pack worse. So the reserved layout is remembered, and any graph that it covers
//! takes its addresses, whatever other graphs ran in between.

use super::lifetimes::{Item, ItemId};
use super::pack::{Layout, Rules, in_birth_order};
use super::search::tighter;
use std::collections::VecDeque;
use std::rc::Rc;

/// How many reserved shapes an arena remembers.
const MAX_PROMISES: usize = 32;
/// How many layouts of graphs that were not reserved it remembers.
const MAX_RECENT: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// The graph is about to run: be quick.
    Run,
    /// The graph is a worst case: be small, and promise.
    Reserve,
}

/// A layout, with the items that it was made for.
#[derive(Debug)]
pub struct Packing {
    items: Vec<Item>,
    pub layout: Layout,
}

impl Packing {
    /// Whether `items` can take these addresses: each lies inside its counterpart, in size and in time, and may take
    /// over whatever its counterpart took over.
    fn covers(&self, items: &[Item]) -> bool {
        self.items.len() == items.len()
            && self.items.iter().zip(items).all(|(ours, theirs)| {
                let inherits = |parent: ItemId| {
                    theirs.parents.contains(&Some(parent)) || items[parent.index()].death < theirs.birth
                };
                theirs.size <= ours.size
                    && theirs.birth >= ours.birth
                    && theirs.death <= ours.death
                    && ours.parents[0].is_none_or(inherits)
            })
    }
}

pub struct Reservation {
    pub rules: Rules,
    /// By chunk: the bytes that the promises need.
    floor: Vec<u64>,
    promises: VecDeque<Rc<Packing>>,
    recent: VecDeque<Rc<Packing>>,
}

impl Reservation {
    pub fn new(rules: Rules) -> Self {
        Self { rules, floor: Vec::new(), promises: VecDeque::new(), recent: VecDeque::new() }
    }

    /// Addresses for `items`: inside `chunks` if they can be found, and otherwise in few bytes.
    pub fn arrange(&self, items: &[Item], chunks: &[u64], intent: Intent) -> Rc<Packing> {
        let room = larger(chunks, &self.floor);
        let mut known = self.promises.iter().chain(&self.recent);
        if let Some(packing) = known.find(|packing| packing.layout.fits(&room) && packing.covers(items)) {
            return packing.clone();
        }
        let mut layout = in_birth_order(items, self.rules);
        if self.rules.any_order && !layout.fits(&room) && (intent == Intent::Reserve || !self.promises.is_empty()) {
            layout = tighter(items, self.rules, layout.total()).unwrap_or(layout);
        }
        Rc::new(Packing { items: items.to_vec(), layout })
    }

    /// The chunks to allocate for a packing that does not fit the present ones.
    pub fn chunks_for(&self, packing: &Packing) -> Vec<u64> {
        larger(&packing.layout.extents, &self.floor)
    }

    /// Notes a packing whose memory exists.
    pub fn remember(&mut self, packing: &Rc<Packing>, intent: Intent) {
        let among = |list: &VecDeque<Rc<Packing>>| list.iter().any(|other| Rc::ptr_eq(other, packing));
        if among(&self.promises) || (intent == Intent::Run && among(&self.recent)) {
            return;
        }
        let (list, most) = match intent {
            Intent::Run => (&mut self.recent, MAX_RECENT),
            Intent::Reserve => {
                self.floor = larger(&packing.layout.extents, &self.floor);
                (&mut self.promises, MAX_PROMISES)
            }
        };
        list.retain(|older| !packing.covers(&older.items));
        list.push_front(packing.clone());
        list.truncate(most);
    }
}

/// Chunk by chunk, the larger size.
fn larger(a: &[u64], b: &[u64]) -> Vec<u64> {
    (0..a.len().max(b.len())).map(|chunk| a.get(chunk).max(b.get(chunk)).copied().unwrap_or(0)).collect()
}
