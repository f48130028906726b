//! What an allocator's arenas have promised, and how a graph is fitted into them.
//!
//! A reservation is a promise: no smaller graph of the same shape will grow a buffer. Packing anew cannot keep that,
//! since smaller tensors sometimes pack worse. So the reserved layout is remembered, and any graph that it covers
//! takes its addresses, whatever other graphs ran in between.
//!
//! Three things come before a promise, all from the [baseline](super::baseline): no arena is made larger than stock's,
//! no input is overwritten that stock would spare, and kernels [fuse](super::fusion) as they do on stock. A caller that
//! may read any result gets the baseline itself, and a promise only once a backend has refused the memory for that.

use super::baseline::Baseline;
use super::devices::ArenaId;
use super::fusion;
use super::lifetimes::{Item, Lifetimes, sparing_inputs};
use super::pack::{Layout, MAX_CHUNKS, Rules, STOCK_CHUNKS, fits, in_birth_order, total};
use super::packing::Packing;
use super::search::tighter;
use super::stock::StockBuffers;
use rustc_hash::FxHasher;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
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

/// Addresses for all of a graph's items.
#[derive(Clone)]
pub struct Arrangement {
    baseline: Rc<Baseline>,
    /// By arena.
    pub packings: Vec<Rc<Packing>>,
}

impl Arrangement {
    /// By arena.
    pub fn sizes(&self) -> Vec<u64> {
        self.packings.iter().map(|packing| packing.layout.total()).collect()
    }

    /// By arena: what stock's very layout of the same items needs.
    pub fn stock_extents(&self) -> &[Vec<u64>] {
        &self.baseline.on_stock().extents
    }
}

pub struct Reservations {
    arenas: Vec<Reservation>,
    pipelined: bool,
    last: Option<Arrangement>,
}

impl Reservations {
    pub fn new(rules: impl Iterator<Item = Rules>, pipelined: bool) -> Self {
        Self { arenas: rules.map(Reservation::new).collect(), pipelined, last: None }
    }

    fn rules(&self) -> impl Iterator<Item = Rules> + Clone {
        self.arenas.iter().map(|arena| arena.rules)
    }

    pub fn stock_buffers(&self, arena: ArenaId) -> &StockBuffers {
        &self.arenas[arena].stock
    }

    /// Forgets the layouts that took more than `stock` has, by arena. What that holds is promised instead.
    pub fn return_to(&mut self, stock: Vec<StockBuffers>) {
        for (arena, stock) in self.arenas.iter_mut().zip(stock) {
            arena.floor = stock.sizes().to_vec();
            arena.floor.sort_unstable_by_key(|&size| Reverse(size));
            arena.stock = stock;
        }
        let on_stock = |last: Arrangement| {
            let baseline = last.baseline.on_stock().clone();
            Arrangement { packings: baseline.packings.clone(), baseline }
        };
        self.last = self.last.take().filter(|last| !last.baseline.lifetimes.may_repack).map(on_stock);
    }

    /// Whether an arena can go on with buffers of these sizes. It cannot if they are too small, nor if stock would now
    /// replace its own by smaller ones.
    pub fn suffice(&self, id: ArenaId, arrangement: &Arrangement, chunks: &[u64]) -> bool {
        let stock = self.arenas[id].stock.sizes_for(&arrangement.baseline.extents[id]);
        let needed = &arrangement.packings[id].layout.extents;
        fits(needed, chunks) && total(chunks) <= total(stock).max(total(needed))
    }

    /// `chunks` gives the sizes of an arena's buffers.
    pub fn all_suffice(&self, arrangement: &Arrangement, chunks: impl Fn(ArenaId) -> Vec<u64>) -> bool {
        (0..self.arenas.len()).map(ArenaId::new).all(|id| self.suffice(id, arrangement, &chunks(id)))
    }

    pub fn stock_keeps_layout_for(&self, lifetimes: &Lifetimes) -> bool {
        self.last.as_ref().is_some_and(|last| last.baseline.passes_on_stock(lifetimes))
    }

    /// By tensor and stand-in: the arenas that stock would give a graph by keeping the last layout, unless they are
    /// those of its `own` arrangement.
    pub fn inherited_homes(
        &self,
        lifetimes: &Lifetimes,
        own: &Arrangement,
        intent: Intent,
    ) -> Option<Vec<Option<ArenaId>>> {
        let last = &self.last.as_ref()?.baseline;
        (intent == Intent::Run && !Rc::ptr_eq(last, &own.baseline)).then(|| last.homes_for(lifetimes))?
    }

    /// Stock will plan the next graph anew, even if it fits the last one's layout.
    pub fn forget_last_layout(&mut self) {
        self.last = None;
    }

    /// Addresses for `lifetimes`: inside `chunks` if they can be found, and otherwise in few bytes. `None` if those of
    /// `known`, an earlier result for the same lifetimes, are still right.
    pub fn arrange(
        &self,
        lifetimes: &Rc<Lifetimes>,
        known: Option<&Arrangement>,
        chunks: impl Fn(ArenaId) -> Vec<u64>,
        intent: Intent,
    ) -> Option<Arrangement> {
        let was = |baseline: &Rc<Baseline>| known.is_some_and(|known| Rc::ptr_eq(&known.baseline, baseline));
        let last = self.last.as_ref().filter(|_| intent == Intent::Run);
        let keep =
            |last: &Rc<Baseline>| if was(last) { Some(last.clone()) } else { last.kept_for(lifetimes, self.rules()) };
        let own = || known.map(|known| &known.baseline).filter(|own| own.is_made_for(lifetimes)).cloned();
        let baseline = last.and_then(|last| keep(&last.baseline)).or_else(own);
        let baseline = baseline.unwrap_or_else(|| Baseline::new(lifetimes, self.rules(), self.pipelined));
        let kept = last.filter(|last| Rc::ptr_eq(&last.baseline, &baseline));
        if was(&baseline) && known.is_some_and(|known| self.all_suffice(known, &chunks)) {
            return None;
        }
        let arrange = |(id, arena): (ArenaId, &Reservation)| {
            let last = kept.map(|last| &last.packings[id]);
            let most = total(arena.stock.sizes_for(&baseline.extents[id]));
            let room =
                [chunks(id), arena.floor.clone()].into_iter().find(|room| !room.is_empty() && total(room) <= most);
            let room = room.unwrap_or_default();
            arena.arrange((lifetimes, id), &baseline.packings[id], last, &room, intent, self.pipelined)
        };
        Some(Arrangement { packings: (0..=u8::MAX).map(ArenaId).zip(&self.arenas).map(arrange).collect(), baseline })
    }

    /// The buffers to allocate for an arena whose present ones are too small. They keep its promises too, unless that
    /// would take more than stock has.
    pub fn chunks_for(&self, id: ArenaId, arrangement: &Arrangement) -> Vec<u64> {
        let (arena, needed) = (&self.arenas[id], &arrangement.packings[id].layout.extents);
        let promised = larger(needed, &arena.floor);
        let stock = arena.stock.sizes_for(&arrangement.baseline.extents[id]);
        if total(&promised) <= total(stock) { promised } else { needed.clone() }
    }

    /// For an arena whose buffers could not be allocated: whether to try again, without stock's oversized last chunk or
    /// in a layout that was promised.
    pub fn refused(&mut self, id: ArenaId, arrangement: &Arrangement, intent: Intent) -> bool {
        let (arena, packing) = (&mut self.arenas[id], &arrangement.packings[id]);
        let is_smaller = |promise: &Known| {
            promise.packing.layout.total() < packing.layout.total() && promise.packing.covers(&packing.items)
        };
        let has_promise = intent == Intent::Run && arena.promises.iter().any(is_smaller);
        (arena.is_oversized(packing) && !std::mem::replace(&mut arena.must_spread, true))
            || (has_promise && !std::mem::replace(&mut arena.needs_promise, true))
    }

    /// Notes an arrangement that was only measured.
    pub fn measured(&mut self, arrangement: &Arrangement) {
        for (arena, extents) in self.arenas.iter_mut().zip(&arrangement.baseline.extents) {
            arena.stock.measure(extents);
        }
    }

    /// Notes an arrangement whose memory exists, in `chunks`.
    pub fn remember(&mut self, arrangement: &Arrangement, chunks: impl Fn(ArenaId) -> Vec<u64>, intent: Intent) {
        for (id, arena) in (0..=u8::MAX).map(ArenaId).zip(&mut self.arenas) {
            arena.stock.provide(&arrangement.baseline.extents[id]);
            if !fits(&arena.floor, &chunks(id)) {
                arena.floor.clear();
            }
            arena.needs_promise &= !Rc::ptr_eq(&arrangement.packings[id], &arrangement.baseline.packings[id]);
            arena.remember(&arrangement.packings[id], &arrangement.baseline.lifetimes.items[id], intent);
        }
        self.last = Some(arrangement.clone());
    }
}

struct Reservation {
    rules: Rules,
    /// By chunk: the bytes that the promises need.
    floor: Vec<u64>,
    /// An adapted baseline counts as stock's here.
    stock: StockBuffers,
    /// The backend has refused a chunk above its limit.
    must_spread: bool,
    /// It has refused to grow the buffers as stock would, and no graph has had stock's layout since.
    needs_promise: bool,
    promises: VecDeque<Known>,
    recent: VecDeque<Known>,
}

/// A layout that was used, with the [`timing`] of the items that it was used for.
struct Known {
    packing: Rc<Packing>,
    timing: u64,
}

/// A hash that graphs of one shape share, whatever their sizes.
fn timing(items: &[Item]) -> u64 {
    let mut hasher = FxHasher::default();
    items.iter().for_each(|item| (item.birth, item.death).hash(&mut hasher));
    hasher.finish()
}

impl Reservation {
    fn new(rules: Rules) -> Self {
        let (floor, stock, promises, recent) = Default::default();
        Self { rules, floor, stock, must_spread: false, needs_promise: false, promises, recent }
    }

    /// Whether it has run out of chunks, and needs one above the limit for that reason.
    fn is_oversized(&self, packing: &Packing) -> bool {
        packing.layout.extents.len() >= STOCK_CHUNKS && packing.layout.extents[0] > self.rules.max_chunk
    }

    /// `last` is the packing of the graph before, if stock would keep its addresses.
    fn arrange(
        &self,
        (lifetimes, id): (&Lifetimes, ArenaId),
        stock: &Rc<Packing>,
        last: Option<&Rc<Packing>>,
        room: &[u64],
        intent: Intent,
        pipelined: bool,
    ) -> Rc<Packing> {
        let oversized = self.is_oversized(stock);
        let spreads = oversized && self.must_spread;
        if !(lifetimes.may_repack || spreads || self.needs_promise) {
            return stock.clone();
        }
        let (items, fused) = (&lifetimes.items[id], &lifetimes.fused[id]);
        let fuses_alike = |layout: &Layout| fusion::is_alike(fused, items, layout, &stock.layout);
        let serves = |packing: &Packing| {
            packing.covers(items) && packing.spares_inputs_of(stock, items) && fuses_alike(&packing.layout)
        };
        let usable = |packing: &&Rc<Packing>| {
            fits(&packing.layout.extents, room) && (Rc::ptr_eq(packing, stock) || serves(packing))
        };
        let others = self.promises.iter().chain(&self.recent).filter(|_| self.rules.min_saving.is_some());
        let others = others.map(|known| &known.packing).filter(usable);
        if let Some(known) = last.into_iter().chain([stock]).filter(usable).chain(others).next() {
            return known.clone();
        }
        // Stock may have kept the addresses of a much larger graph, and no other layout may fuse as they do.
        let closed_up = || Packing::adopting(items, Layout::without_gaps(items, stock.layout.spots.clone()));
        let may_close_up = !fused.is_empty() && self.rules.min_saving.is_some() && !room.is_empty();
        if let Some(closed_up) = may_close_up.then(closed_up).filter(|it| fits(&it.layout.extents, room)) {
            return closed_up;
        }
        let searches = self.rules.any_order && (intent == Intent::Reserve || !self.promises.is_empty());
        // Stock's size less the least saving, or its size for a layout that keeps within the limit for a chunk.
        let most = match self.rules.min_saving {
            _ if spreads => u64::MAX,
            _ if !lifetimes.may_repack => return stock.clone(),
            Some(_) if oversized => stock.layout.total(),
            Some(saving) if (pipelined || searches) && saving <= stock.layout.total() => stock.layout.total() - saving,
            _ => return stock.clone(),
        };
        let mut items = sparing_inputs(items);
        fusion::keep_apart(fused, &mut items);
        let is_allowed = |layout: &Layout| spreads || fuses_alike(layout);
        let plain = (oversized || pipelined).then(|| in_birth_order(&items, self.rules, MAX_CHUNKS).largest_first());
        let plain = plain.filter(|layout| layout.total() <= most && is_allowed(layout));
        let is_enough = plain.as_ref().is_some_and(|layout| fits(&layout.extents, room));
        let to_beat = plain.as_ref().map_or(most.saturating_add(1), |layout| layout.total());
        let searched =
            (searches && !is_enough).then(|| tighter(&items, self.rules, to_beat)).flatten().filter(is_allowed);
        searched.or(plain).map_or_else(|| stock.clone(), |layout| Packing::new(items, layout))
    }

    fn remember(&mut self, packing: &Rc<Packing>, items: &[Item], intent: Intent) {
        let among = |list: &VecDeque<Known>| list.iter().any(|other| Rc::ptr_eq(&other.packing, packing));
        if intent == Intent::Reserve {
            self.floor = larger(&packing.layout.extents, &self.floor);
        }
        if among(&self.promises) || (intent == Intent::Run && among(&self.recent)) {
            return;
        }
        let (list, most) = match intent {
            Intent::Run => (&mut self.recent, MAX_RECENT),
            Intent::Reserve => (&mut self.promises, MAX_PROMISES),
        };
        let timing = timing(items);
        list.retain(|older| older.timing != timing || !packing.covers(&older.packing.items));
        list.push_front(Known { packing: packing.clone(), timing });
        list.truncate(most);
    }
}

/// Chunk by chunk, the larger size.
fn larger(a: &[u64], b: &[u64]) -> Vec<u64> {
    (0..a.len().max(b.len())).map(|chunk| a.get(chunk).max(b.get(chunk)).copied().unwrap_or(0)).collect()
}
