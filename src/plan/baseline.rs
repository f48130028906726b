//! The addresses that stock ggml would give a graph.
//!
//! Programs come to rely on them without knowing: an input that is set once and computed with often is right only while
//! no result lands on it. So stock's layout is the default, and the measure of any other: that must be smaller, and
//! must leave every input and result intact that stock's does.
//!
//! Stock keeps its last layout for as long as the next graph fits its [outline](super::outline).

use super::devices::ArenaId;
use super::lifetimes::{Content, FOREVER, Item, ItemId, Lifetimes, Spare, keeping};
use super::pack::{Layout, Rules, STOCK_CHUNKS, Spot, in_birth_order};
use super::ranges::{Extent, Space, Span, TickMap};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::rc::Rc;

/// How many of each input and copy stock's pipeline mode keeps.
const PIPELINE_COPIES: usize = 4;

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

    /// Whether no two of `items` that are alive together would share bytes, other than in place. An input that
    /// nothing reads counts only at its birth: refusing stock's layout for its sake would cost other inputs, or memory.
    fn keeps_apart(&self, items: &[Item]) -> bool {
        let spot = |id: ItemId| (self.layout.spots[id].chunk, self.layout.spots[id].offset);
        let mut alive: BTreeMap<_, ItemId> = BTreeMap::new();
        let mut dying = BinaryHeap::new();
        (0..).map(ItemId).zip(items).filter(|(_, item)| item.size > 0).all(|(id, item)| {
            while let Some(&Reverse((_, dead))) = dying.peek().filter(|Reverse((death, _))| *death < item.birth) {
                if alive.get(&spot(dead)) == Some(&dead) {
                    alive.remove(&spot(dead));
                }
                dying.pop();
            }
            let (chunk, start) = spot(id);
            let below = alive.range((chunk, 0)..(chunk, start.saturating_add(item.size))).next_back();
            let apart = below.is_none_or(|(&(_, offset), &other)| {
                offset.saturating_add(items[other.index()].size) <= start
                    || (offset == start && item.parents.contains(&Some(other)))
            });
            alive.insert(spot(id), id);
            dying.push(Reverse((if item.is_unread { item.birth } else { item.needed_until() }, id)));
            apart
        })
    }

    /// The chunk of one of `items`, and its bytes there.
    fn extent(&self, items: &[Item], index: usize) -> Extent<u16> {
        let Spot { chunk, offset } = self.layout.spots[index];
        Extent { base: chunk, start: offset, end: offset.saturating_add(items[index].size) }
    }

    /// The inputs among `items` that a result would land on, each with the first such result and with every output.
    fn landings(&self, items: &[Item]) -> Vec<(usize, usize)> {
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

    /// By item: whether it is a node's result that no later item lands on, so that a caller may read it without having
    /// flagged it. That is judged at the sizes that the layout is for, where a program must be right too.
    pub fn lasting_results(&self) -> Vec<bool> {
        let (mut lasts, mut later) = (vec![false; self.items.len()], TickMap::default());
        for (at, item) in self.items.iter().enumerate().rev().filter(|(_, item)| item.size > 0) {
            let Spot { chunk, offset } = self.layout.spots[at];
            let bytes = Span::new(Space(chunk.into()), offset, item.bytes);
            lasts[at] = item.content == Content::Result && !item.multiplied && later.latest(bytes) == 0;
            let lies_on_its_source =
                item.copy_of.is_some_and(|source| self.layout.spots[source] == self.layout.spots[at]);
            if !lies_on_its_source && !matches!(item.content, Content::Nothing(_)) {
                later.set(bytes, 1);
            }
        }
        lasts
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

pub struct Baseline {
    pub lifetimes: Rc<Lifetimes>,
    /// By arena.
    pub packings: Vec<Rc<Packing>>,
    /// By arena: the buffers that stock would need, in its own order.
    pub extents: Vec<Vec<u64>>,
}

impl Baseline {
    /// `rules` has an entry for each arena.
    pub fn new(lifetimes: &Rc<Lifetimes>, rules: impl Iterator<Item = Rules>, pipelined: bool) -> Self {
        let lay_out = |(arena, rules): (ArenaId, Rules)| {
            let items = &lifetimes.items[arena];
            let items = keeping(items, |at| items[at].is_lucky);
            let (items, layout, extents) = if pipelined {
                in_a_pipeline(&items, lifetimes.spares.iter().filter(|spare| spare.arena == arena), rules)
            } else {
                let layout = in_birth_order(&items, rules, STOCK_CHUNKS);
                let extents = layout.extents.clone();
                (items, layout, extents)
            };
            (Packing::new(items, layout), extents)
        };
        let (packings, extents) = (0..=u8::MAX).map(ArenaId).zip(rules).map(lay_out).unzip();
        Self { lifetimes: lifetimes.clone(), packings, extents }
    }

    /// Whether stock would go on with this layout for another graph.
    pub fn passes_for(&self, lifetimes: &Lifetimes) -> bool {
        self.lifetimes.counts == lifetimes.counts && self.lifetimes.outline.has_room_for(&lifetimes.outline)
    }

    /// Whether it would, and each item has a counterpart here with as many bytes.
    pub fn has_room_for(&self, lifetimes: &Lifetimes) -> bool {
        let has_room = |(packing, items): (&Rc<Packing>, &Vec<Item>)| {
            packing.items.len() == items.len()
                && packing.items.iter().zip(items).all(|(ours, theirs)| theirs.bytes <= ours.bytes)
        };
        self.packings.iter().zip(&lifetimes.items).all(has_room) && self.passes_for(lifetimes)
    }

    /// Whether it would, and be right to.
    pub fn serves(&self, lifetimes: &Lifetimes) -> bool {
        let is_right =
            |(packing, items): (&Rc<Packing>, &Vec<Item>)| packing.covers(items) || packing.keeps_apart(items);
        self.has_room_for(lifetimes) && self.packings.iter().zip(&lifetimes.items).all(is_right)
    }

    /// For a graph that stock would give this layout, which does not serve it: its lifetimes, with what may last there
    /// as lucky.
    pub fn with_its_luck(&self, lifetimes: &Lifetimes) -> Lifetimes {
        let mut lifetimes = lifetimes.clone();
        if !self.has_room_for(&lifetimes) {
            let inputs = lifetimes.items.iter_mut().flatten().filter(|item| item.content == Content::Given);
            inputs.for_each(|input| input.is_lucky |= !lifetimes.is_strict);
            return lifetimes;
        }
        for (packing, items) in self.packings.iter().zip(&mut lifetimes.items) {
            let lost: FxHashSet<_> = packing.landings(items).into_iter().map(|(input, _)| input).collect();
            for (at, (item, lasts)) in items.iter_mut().zip(packing.lasting_results()).enumerate() {
                let is_spared_input = item.content == Content::Given && !lost.contains(&at);
                item.is_lucky |= is_spared_input || (lasts && lifetimes.spares_results);
            }
        }
        lifetimes
    }
}

/// Stock's pipeline mode gives each input and copy several places, first of all and for good. Returns the items as
/// they live there, the first place of each, and the extents of all.
fn in_a_pipeline<'a>(
    items: &[Item],
    spares: impl Iterator<Item = &'a Spare>,
    rules: Rules,
) -> (Vec<Item>, Layout, Vec<u64>) {
    let settle = |&item: &Item| if item.multiplied { Item { birth: 0, death: FOREVER, ..item } } else { item };
    let items: Vec<_> = items.iter().map(settle).collect();
    let (mut all, mut position) = (Vec::new(), vec![ItemId(0); items.len()]);
    let mut spares = spares.peekable();
    let mut add_spares_before = |index: usize, all: &mut Vec<Item>| {
        while let Some(&Spare { size, .. }) = spares.next_if(|spare| spare.after <= index) {
            all.extend([Item { size, death: FOREVER, ..Item::default() }; PIPELINE_COPIES - 1]);
        }
    };
    for multiplied in [true, false] {
        for (index, &item) in items.iter().enumerate().filter(|(_, item)| item.multiplied == multiplied) {
            add_spares_before(index, &mut all);
            position[index] = ItemId::new(all.len());
            let item = Item { parents: item.parents.map(|parent| Some(position[parent?])), ..item };
            all.extend(std::iter::repeat_n(item, if multiplied { PIPELINE_COPIES } else { 1 }));
        }
        add_spares_before(items.len(), &mut all);
    }
    let whole = in_birth_order(&all, rules, STOCK_CHUNKS);
    let spots: Vec<Spot> = position.into_iter().map(|at| whole.spots[at]).collect();
    let layout = Layout::new(&items, spots);
    (items, layout, whole.extents)
}
