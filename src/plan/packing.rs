//! One arena's layout, and what it would do to the items of another graph.

use super::lifetimes::{Content, FOREVER, Item, ItemId, Time};
use super::pack::{Layout, Spot};
use super::ranges::Extent;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::rc::Rc;

/// A layout, with the items that it was made for.
#[derive(Debug)]
pub struct Packing {
    pub items: Vec<Item>,
    pub layout: Layout,
}

impl Packing {
    pub fn new(items: Vec<Item>, layout: Layout) -> Rc<Self> {
        Rc::new(Self { items, layout: layout.largest_first() })
    }

    /// For a layout that was not made for `items`, but [keeps them apart](Self::keeps_apart). It claims no more.
    pub fn adopting(items: &[Item], layout: Layout) -> Rc<Self> {
        let as_placed = |(item, spot): (&Item, &Spot)| {
            let parent = item.parents.into_iter().flatten().find(|&parent| layout.spots[parent] == *spot);
            Item { death: item.defended_until(), parents: [parent, None], ..*item }
        };
        Self::new(items.iter().zip(&layout.spots).map(as_placed).collect(), layout)
    }

    /// Whether `items` can take these addresses: each lies inside its counterpart, in size and in time, and may take
    /// over whatever its counterpart took over.
    pub fn covers(&self, items: &[Item]) -> bool {
        self.items.len() == items.len()
            && self.items.iter().zip(items).all(|(ours, theirs)| {
                let inherits = |parent: ItemId| {
                    theirs.parents.contains(&Some(parent)) || items[parent.index()].needed_until() < theirs.birth
                };
                theirs.size <= ours.size
                    && theirs.birth >= ours.birth
                    && theirs.needed_until() <= ours.death
                    && ours.parents[0].is_none_or(inherits)
            })
    }

    /// Whether no two of `items` that are alive together would share bytes, other than in place.
    pub fn keeps_apart(&self, items: &[Item]) -> bool {
        intruders(items, |id| Some(self.layout.spots[id])).next().is_none()
    }

    /// The chunk of one of `items`, and its bytes there.
    fn extent(&self, items: &[Item], index: usize) -> Extent<u16> {
        let Spot { chunk, offset } = self.layout.spots[index];
        Extent { base: chunk, start: offset, end: offset.saturating_add(items[index].size) }
    }

    /// The inputs among `items` that a result would land on, each with the first such result and with every output.
    pub fn landings(&self, items: &[Item]) -> Vec<(usize, usize)> {
        let holding = |content| (0..items.len()).filter(move |&at| items[at].content == content && items[at].size > 0);
        let place = |input: usize| (self.layout.spots[input].chunk, self.layout.spots[input].offset);
        let inputs: BTreeMap<_, _> = holding(Content::Given).map(|input| (place(input), input)).collect();
        let (mut intact, mut landings) = (inputs.clone(), Vec::new());
        for result in holding(Content::Result) {
            let (Extent { base, start, end }, known) = (self.extent(items, result), landings.len());
            let below = if items[result].death == FOREVER { &inputs } else { &intact }.range((base, 0)..(base, end));
            let under = below.rev().take_while(|&(_, &input)| self.extent(items, input).end > start);
            landings.extend(under.map(|(_, &input)| (input, result)));
            landings[known..].iter().for_each(|&(input, _)| _ = intact.remove(&place(input)));
        }
        landings
    }

    /// Whether `items`, which it covers, would keep every input that they keep in `stock`. Nor may an output lie on an
    /// input here alone, since the caller may write the next inputs before it reads the outputs.
    pub fn spares_inputs_of(&self, stock: &Self, items: &[Item]) -> bool {
        let at_risk = |(ours, theirs): (&Item, &Item)| theirs.content == Content::Given && ours.death != FOREVER;
        if !self.items.iter().zip(items).any(at_risk) {
            return true;
        }
        let lost: FxHashSet<_> = stock.landings(items).into_iter().map(|(input, _)| input).collect();
        let meet = |input, result| stock.extent(items, input).intersection(stock.extent(items, result)).is_some();
        let is_alike = |(input, result): (usize, usize)| {
            if items[result].death == FOREVER { meet(input, result) } else { lost.contains(&input) }
        };
        self.landings(items).into_iter().all(is_alike)
    }
}

/// The items that would land on one that is still needed, other than in place. Those take no bytes from later ones.
pub fn intruders(items: &[Item], spot_of: impl Fn(ItemId) -> Option<Spot>) -> impl Iterator<Item = ItemId> {
    let mut alive: BTreeMap<_, ItemId> = BTreeMap::new();
    let mut dying: BinaryHeap<Reverse<(Time, ItemId, _)>> = BinaryHeap::new();
    (0..).map(ItemId).zip(items).filter(|(_, item)| item.size > 0).filter_map(move |(id, item)| {
        let Spot { chunk, offset: start } = spot_of(id)?;
        while let Some(&Reverse((_, dead, spot))) = dying.peek().filter(|Reverse((death, ..))| *death < item.birth) {
            if alive.get(&spot) == Some(&dead) {
                alive.remove(&spot);
            }
            dying.pop();
        }
        let below = alive.range((chunk, 0)..(chunk, start.saturating_add(item.size))).next_back();
        let apart = below.is_none_or(|(&(_, offset), &other)| {
            offset.saturating_add(items[other.index()].size) <= start
                || (offset == start && item.parents.contains(&Some(other)))
        });
        if apart {
            alive.insert((chunk, start), id);
            dying.push(Reverse((item.defended_until(), id, (chunk, start))));
        }
        (!apart).then_some(id)
    })
}
