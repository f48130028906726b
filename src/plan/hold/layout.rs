//! Gives a held graph's items their addresses.

use super::pattern::{Pattern, needs_compute_buffers, room_ahead};
use super::uses::Holdable;
use super::{Fate, HeldChunk};
use crate::plan::devices::ArenaId;
use crate::plan::graph::TensorId;
use crate::plan::lifetimes::{Item, Time};
use crate::plan::memory::{Address, Base};
use crate::plan::pack::{Layout, MAX_CHUNKS, Rules, Spot, in_birth_order};
use crate::plan::search::tighter;
use crate::plan::stream::{even_out, lay_out_ahead};

pub(super) struct Places {
    /// By tensor and stand-in: the new address of each item that moves, and where each that is saved is kept.
    pub moved: Vec<Option<Address>>,
    pub saved: Vec<Option<Address>>,
    pub chunks: Vec<HeldChunk>,
    /// The first segment with a weight that takes another's place.
    pub first_reuse: usize,
}

impl Places {
    pub fn new(
        holdable: &Holdable,
        pattern: &Pattern,
        segment_of: &[usize],
        fates: &[Fate],
        rules: impl Fn(ArenaId) -> Rules,
    ) -> Option<Self> {
        let none = vec![None; fates.len()];
        let mut places = Self { moved: none.clone(), saved: none, chunks: Vec::new(), first_reuse: usize::MAX };
        for arena in (0..holdable.devices.arenas.len()).map(ArenaId::new) {
            let having = |wanted: &'static [Fate]| {
                let items = holdable.items().filter(move |&(id, _)| wanted.contains(&fates[id.index()]));
                items.filter(|&(id, _)| holdable.item(id).0 == arena)
            };
            let own: Vec<_> = having(&[Fate::Carried, Fate::Saved, Fate::Input]).map(|(id, _)| id).collect();
            let (own, layout) = carried(holdable, arena, own, rules(arena));
            for (id, address) in own.into_iter().zip(places.add(arena, &layout, false)) {
                (if fates[id.index()] == Fate::Saved { &mut places.saved } else { &mut places.moved })[id] =
                    Some(address);
            }

            let mut weights: Vec<_> = having(&[Fate::Weight]).map(|(id, uses)| (segment_of[uses.first], id)).collect();
            weights.sort_unstable();
            let item = |&(segment, id): &(usize, TensorId)| {
                let (size, time) = (holdable.item(id).2.size, segment as Time);
                Item { bytes: size, size, birth: time, death: time, ..Item::default() }
            };
            let mut items: Vec<_> = weights.iter().map(item).collect();
            let lodging = pattern.lodging.as_ref().filter(|_| !items.is_empty()).map(|sizes| sizes[arena]);
            let layout = ahead(&mut items, lodging, rules(arena))?;
            places.first_reuse = places.first_reuse.min(first_reuse(&items, &layout));
            let addresses = if lodging.is_some() {
                (!needs_compute_buffers(holdable)).then_some(())?;
                let scratch: Vec<_> = having(&[Fate::Scratch, Fate::Saved]).map(|(id, _)| id).collect();
                let moved = places.add(arena, &without_gaps(holdable, &scratch), true);
                scratch.into_iter().zip(moved).for_each(|(id, address)| places.moved[id] = Some(address));
                layout.spots.iter().map(|&spot| Address::of(arena, spot)).collect()
            } else {
                places.add(arena, &layout, true)
            };
            weights.into_iter().zip(addresses).for_each(|((_, id), address)| places.moved[id] = Some(address));
        }
        Some(places)
    }

    /// Adds the chunks of `layout`, and returns the address of each of its spots.
    fn add(&mut self, arena: ArenaId, layout: &Layout, is_shared: bool) -> Vec<Address> {
        let first = self.chunks.len();
        let chunk =
            |(at, &bytes): (usize, &u64)| HeldChunk { arena, bytes: bytes.max(1), shared: is_shared.then_some(at) };
        self.chunks.extend(layout.extents.iter().enumerate().map(chunk));
        let address = |spot: &Spot| Address { base: Base::Held(first + usize::from(spot.chunk)), offset: spot.offset };
        layout.spots.iter().map(address).collect()
    }
}

/// Sorts the items of the graph's own memory, and lays them out so that no fused kernel finds two overlapping.
fn carried(holdable: &Holdable, arena: ArenaId, mut ids: Vec<TensorId>, rules: Rules) -> (Vec<TensorId>, Layout) {
    let lifetimes = &holdable.memory.lifetimes;
    let mut deaths: Vec<_> = lifetimes.items[arena].iter().map(|item| item.death).collect();
    for pair in &lifetimes.fused[arena] {
        deaths[pair.source] = deaths[pair.source].max(lifetimes.items[arena][pair.result].birth);
    }
    ids.sort_by_key(|&id| holdable.item(id).1);
    let item = |&id: &TensorId| {
        let (_, at, item) = holdable.item(id);
        Item { death: deaths[at], parents: [None; 2], ..*item }
    };
    let items: Vec<_> = ids.iter().map(item).collect();
    let plain = in_birth_order(&items, rules, MAX_CHUNKS);
    (ids, tighter(&items, rules, plain.total()).unwrap_or(plain))
}

/// Lays out weights, whose times are segments, in one chunk of `lodging` bytes or in room to upload ahead.
fn ahead(items: &mut [Item], lodging: Option<u64>, rules: Rules) -> Option<Layout> {
    let in_turn = |items: &[Item], rules| in_birth_order(items, rules, MAX_CHUNKS);
    let Some(room) = lodging else {
        even_out(items);
        let segments = items.chunk_by(|a, b| a.birth == b.birth).map(|all| all.iter().map(|item| item.size).sum());
        let room = room_ahead(&segments.collect::<Vec<_>>(), items.iter().map(|item| item.size));
        return lay_out_ahead(items, room, room + room / 4, rules).or_else(|| Some(in_turn(items, rules)));
    };
    let rules = Rules { max_chunk: u64::MAX, ..rules };
    let exact = Some(in_turn(items, rules)).filter(|layout| layout.total() <= room);
    even_out(items);
    lay_out_ahead(items, room, room, rules).or(exact)
}

fn first_reuse(items: &[Item], layout: &Layout) -> usize {
    let placed = || items.iter().zip(&layout.spots);
    let meet = |(a, at): (&Item, &Spot), (b, bt): (&Item, &Spot)| {
        at.chunk == bt.chunk && at.offset.max(bt.offset) < (at.offset + a.size).min(bt.offset + b.size)
    };
    let reuses = |&(count, this): &(usize, _)| placed().take(count).any(|earlier| meet(earlier, this));
    placed().enumerate().find(reuses).map_or(usize::MAX, |(_, (item, _))| item.birth as usize)
}

/// The layout that these items of one arena have, less the bytes that none of them uses.
fn without_gaps(holdable: &Holdable, ids: &[TensorId]) -> Layout {
    let placed = |&id: &TensorId| {
        let (arena, at, item) = holdable.item(id);
        (*item, holdable.memory.arrangement.packings[arena].layout.spots[at])
    };
    let (items, spots): (Vec<_>, Vec<_>) = ids.iter().map(placed).unzip();
    Layout::without_gaps(&items, spots)
}
