//! The addresses that stock ggml would give a graph.
//!
//! Programs come to rely on them without knowing: an input that is set once, or a result that is read without the
//! output flag, is right only while nothing lands on it. So stock's layout is the default, and the measure of others.
//!
//! Stock keeps its last layout for as long as the next graph fits its [outline](super::outline). Where Ferry cannot use
//! that as it is, it [adapts](super::adapt) it.

use super::adapt::{Places, adapt};
use super::devices::ArenaId;
use super::lifetimes::{FOREVER, Item, ItemId, Lifetimes, Spare};
use super::pack::{Layout, Rules, STOCK_CHUNKS, Spot, in_birth_order, total};
use super::packing::Packing;
use std::rc::Rc;

/// How many of each input and copy stock's pipeline mode keeps.
const PIPELINE_COPIES: usize = 4;
/// An adapted layout may always take this much more than stock's, however small that is.
const NEGLIGIBLE: u64 = 256 << 10;

pub struct Baseline {
    pub lifetimes: Rc<Lifetimes>,
    /// By arena.
    pub packings: Vec<Rc<Packing>>,
    /// By arena: the buffers that stock would need, in its own order, or an adapted layout's if those are larger.
    pub extents: Vec<Vec<u64>>,
    /// Stock's very layout, if this one is adapted from it.
    original: Option<Rc<Self>>,
    /// It has moved items that another graph may be able to leave where stock has them.
    has_intruders: bool,
}

impl Baseline {
    /// The layout that stock would make anew. `rules` has an entry for each arena.
    pub fn new(lifetimes: &Rc<Lifetimes>, rules: impl Iterator<Item = Rules> + Clone, pipelined: bool) -> Rc<Self> {
        if let Some(shared) = &lifetimes.shared {
            return Self::new(&shared.lifetimes, rules.clone(), pipelined).adapted(lifetimes, rules);
        }
        let lay_out = |(arena, rules): (ArenaId, Rules)| {
            let items = &lifetimes.items[arena];
            let (items, layout, extents) = if pipelined {
                in_a_pipeline(items, lifetimes.spares.iter().filter(|spare| spare.arena == arena), rules)
            } else {
                let layout = in_birth_order(items, rules, STOCK_CHUNKS);
                let extents = layout.extents.clone();
                (items.clone(), layout, extents)
            };
            (Packing::new(items, layout), extents)
        };
        let (packings, extents) = (0..=u8::MAX).map(ArenaId).zip(rules).map(lay_out).unzip();
        Rc::new(Self { lifetimes: lifetimes.clone(), packings, extents, original: None, has_intruders: false })
    }

    /// Whether [`Self::new`] made it of these lifetimes.
    pub fn is_made_for(self: &Rc<Self>, lifetimes: &Rc<Lifetimes>) -> bool {
        let on_stock = lifetimes.shared.as_ref().map_or(lifetimes, |shared| &shared.lifetimes);
        Rc::ptr_eq(&self.lifetimes, lifetimes) && Rc::ptr_eq(&self.on_stock().lifetimes, on_stock)
    }

    pub fn on_stock(self: &Rc<Self>) -> &Rc<Self> {
        self.original.as_ref().unwrap_or(self)
    }

    /// Whether stock would go on with this layout for another graph.
    fn passes_for(&self, lifetimes: &Lifetimes) -> bool {
        self.lifetimes.counts == lifetimes.counts && self.lifetimes.outline.has_room_for(&lifetimes.outline)
    }

    /// Whether stock would go on with the layout that it has in place of this one.
    pub fn passes_on_stock(self: &Rc<Self>, lifetimes: &Lifetimes) -> bool {
        self.on_stock().passes_for(lifetimes)
    }

    /// Whether it would go on with this one, item for item, and be right to.
    fn serves(&self, lifetimes: &Lifetimes) -> bool {
        let has_room = |(packing, items): (&Rc<Packing>, &Vec<Item>)| {
            let holds = |(ours, theirs): (&Item, &Item)| ours.place == theirs.place && theirs.bytes <= ours.bytes;
            packing.items.len() == items.len() && packing.items.iter().zip(items).all(holds)
        };
        let is_right =
            |(packing, items): (&Rc<Packing>, &Vec<Item>)| packing.covers(items) || packing.keeps_apart(items);
        let arenas = || self.packings.iter().zip(&lifetimes.items);
        arenas().all(has_room) && self.passes_for(lifetimes) && arenas().all(is_right)
    }

    /// The layout of the next graph, unless that is to be planned anew.
    pub fn kept_for(
        self: &Rc<Self>,
        lifetimes: &Rc<Lifetimes>,
        rules: impl Iterator<Item = Rules>,
    ) -> Option<Rc<Self>> {
        // Backends that were kept apart for a strict caller have a layout of Ferry's own.
        if self.lifetimes.is_strict && lifetimes.shared.is_some() {
            return None;
        }
        let mut candidates = [self].into_iter().chain(&self.original).filter(|it| !it.has_intruders);
        if let Some(serving) = candidates.find(|it| it.serves(lifetimes)) {
            return Some(serving.clone());
        }
        let stock = self.passes_on_stock(lifetimes).then(|| self.on_stock())?;
        let adapted = stock.adapted(lifetimes, rules);
        // A strict caller cannot tell a new layout from this. Nor is it worth more than twice the memory to any other.
        let bytes = |baseline: &Self| total(&baseline.extents.concat());
        let most = if lifetimes.is_strict { 0 } else { bytes(stock).saturating_add(NEGLIGIBLE) };
        (bytes(&adapted) - bytes(stock) <= most).then_some(adapted)
    }

    /// By tensor and stand-in: the arena in which stock would have it, if it keeps this layout and that moves any.
    pub fn homes_for(self: &Rc<Self>, lifetimes: &Lifetimes) -> Option<Vec<Option<ArenaId>>> {
        let places = Places::of(&self.passes_on_stock(lifetimes).then(|| self.on_stock())?.packings);
        let on_stock = |(arena, item): (ArenaId, ItemId)| places.arena(&lifetimes.items[arena][item]).unwrap_or(arena);
        let moves = lifetimes.item_of.iter().flatten().any(|&item| on_stock(item) != item.0);
        moves.then(|| lifetimes.item_of.iter().map(|item| item.map(on_stock)).collect())
    }

    /// Stock's very layout, adapted to `lifetimes`.
    fn adapted(self: &Rc<Self>, lifetimes: &Rc<Lifetimes>, rules: impl Iterator<Item = Rules>) -> Rc<Self> {
        let (places, mut has_intruders) = (Places::of(&self.packings), false);
        let lay_out = |(arena, rules): (ArenaId, Rules)| {
            let (packing, intruded) = adapt(&places, lifetimes, arena, rules);
            has_intruders |= intruded;
            let (ours, stocks) = (&packing.layout.extents, &self.extents[arena]);
            let extents = if total(ours) <= total(stocks) { stocks } else { ours }.clone();
            (packing, extents)
        };
        let (packings, extents) = (0..=u8::MAX).map(ArenaId).zip(rules).map(lay_out).unzip();
        Rc::new(Self { lifetimes: lifetimes.clone(), packings, extents, original: Some(self.clone()), has_intruders })
    }
}

/// Stock's pipeline mode gives each input and copy several places, first of all and for good. Returns the items as
/// they live there, a layout with one place for each, and the extents of all.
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
    let layout =
        if rules.min_saving.is_some() { Layout::without_gaps(&items, spots) } else { Layout::new(&items, spots) };
    (items, layout, whole.extents)
}
