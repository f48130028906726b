//! Fits a layout of stock's to items that cannot take it as it is.
//!
//! It may be for a graph of another shape, or for backends that [share](super::share) bytes. Each item still lies as it
//! does on stock, relative to those that it overlaps, so nothing is overwritten sooner than there. An item is
//! displaced, to above the others, only if stock has it in other memory or on a tensor that is still needed.

use super::devices::ArenaId;
use super::lifetimes::{Content, FOREVER, Item, ItemId, Lifetimes};
use super::outline::Place;
use super::pack::{Layout, Rules, STOCK_CHUNKS, Spot, above};
use super::packing::{Packing, intruders};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// Stock's addresses, by the place under which it remembers each.
pub struct Places<'a> {
    packings: &'a [Rc<Packing>],
    addresses: FxHashMap<Place, (ArenaId, Spot)>,
}

impl<'a> Places<'a> {
    pub fn of(packings: &'a [Rc<Packing>]) -> Self {
        let arenas = (0..=u8::MAX).map(ArenaId).zip(packings);
        let addresses = arenas.flat_map(|(arena, packing)| {
            packing.items.iter().zip(&packing.layout.spots).map(move |(item, &spot)| (item.place, (arena, spot)))
        });
        Self { packings, addresses: addresses.collect() }
    }

    pub fn arena(&self, item: &Item) -> Option<ArenaId> {
        self.addresses.get(&item.place).map(|&(arena, _)| arena)
    }

    /// Stock does not check the size of a leaf that no node reads, so that may not fit.
    fn spot_in(&self, arena: ArenaId, item: &Item) -> Option<Spot> {
        let &(_, spot) = self.addresses.get(&item.place).filter(|(home, _)| *home == arena)?;
        let extent = self.packings[arena.index()].layout.extents[usize::from(spot.chunk)];
        (spot.offset.saturating_add(item.size) <= extent).then_some(spot)
    }

    fn coincide(&self, a: &Item, b: &Item) -> bool {
        self.addresses.get(&a.place) == self.addresses.get(&b.place)
    }
}

/// The layout of one arena's items, and whether any of them had to leave a tensor that is still needed.
pub fn adapt(places: &Places, lifetimes: &Lifetimes, arena: ArenaId, rules: Rules) -> (Rc<Packing>, bool) {
    let items = &lifetimes.items[arena];
    let home = lifetimes.shared.as_ref().map_or(arena, |shared| shared.arenas[arena]);
    let on_stock: Vec<_> = items.iter().map(|item| places.spot_in(home, item)).collect();
    let mut kept = on_stock.clone();
    intruders(items, |id| on_stock[id]).for_each(|intruder| kept[intruder] = None);
    let displaces = kept.contains(&None);

    let staying = items.iter().zip(&kept).map(|(&item, spot)| if spot.is_some() { item } else { Item::default() });
    let (staying, spots) = (staying.collect::<Vec<_>>(), kept.iter().map(|spot| spot.unwrap_or_default()).collect());
    let close_up = if displaces || lifetimes.shared.is_some() { Layout::without_gaps } else { Layout::new };
    let mut layout = close_up(&staying, spots);

    if displaces {
        // Only intruders give their bytes back. They can be as many as the graph's nodes, and stock is wrong with them.
        let displace = |(at, item): (usize, &Item)| {
            let follows = |&parent: &ItemId| kept[parent].is_none() && places.coincide(item, &items[parent]);
            let lasts = on_stock[at].is_none() || item.content == Content::Given;
            let parents = [item.parents.into_iter().flatten().find(follows), None];
            let displaced = Item { parents, death: if lasts { FOREVER } else { item.death }, ..*item };
            if kept[at].is_none() { displaced } else { Item { birth: item.birth, ..Item::default() } }
        };
        let upper = above(&layout.extents, &items.iter().enumerate().map(displace).collect::<Vec<_>>(), rules);
        let spot = |at: usize| if kept[at].is_some() { layout.spots[at] } else { upper.spots[at] };
        layout = Layout::new(items, (0..items.len()).map(spot).collect());
    }

    // Only a layout with all of stock's chunks is known to have an oversized one, which the backend may refuse.
    let has_all_chunks = places.packings[home.index()].layout.extents.len() == STOCK_CHUNKS;
    if has_all_chunks && layout.extents.iter().any(|&extent| extent > rules.max_chunk) {
        layout.extents.resize(layout.extents.len().max(STOCK_CHUNKS), 0);
    }

    (Packing::adopting(items, layout), kept != on_stock)
}
