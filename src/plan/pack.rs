//! Gives one arena's items their addresses, in order of birth.
//!
//! This is the cheap way to pack. Given stock ggml's lifetimes it gives stock's addresses, ties included, which is what
//! [`super::baseline`] builds on.

use super::lifetimes::{FOREVER, Item, ItemId, Time};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

/// Stock's arena is at most this many buffers. The last takes whatever is left, and the backend may refuse it.
pub const STOCK_CHUNKS: usize = 16;
/// The same for Ferry's. Vulkan guarantees no more allocations than this.
pub const MAX_CHUNKS: usize = 4096;

/// What a buffer type allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    pub alignment: u64,
    /// The most bytes of a chunk, unless one tensor is larger.
    pub max_chunk: u64,
    /// Its kernels are right and as fast in a layout that is not in birth order.
    pub any_order: bool,
    /// Its kernels may be [fused](super::fusion).
    pub fuses: bool,
    /// The bytes that a layout must save to be used in place of stock's. `None` keeps stock's.
    pub min_saving: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spot {
    pub chunk: u16,
    pub offset: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// By item.
    pub spots: Vec<Spot>,
    /// By chunk: the bytes that it must have.
    pub extents: Vec<u64>,
}

impl Layout {
    pub fn new(items: &[Item], spots: Vec<Spot>) -> Self {
        let mut extents = Vec::new();
        for (item, spot) in items.iter().zip(&spots) {
            let chunk = usize::from(spot.chunk);
            if extents.len() <= chunk {
                extents.resize(chunk + 1, 0);
            }
            extents[chunk] = spot.offset.saturating_add(item.size).max(extents[chunk]);
        }
        Self { spots, extents }
    }

    /// Moves the spots down over the bytes that no item uses. The items then overlap as they did.
    pub fn without_gaps(items: &[Item], mut spots: Vec<Spot>) -> Self {
        let mut order: Vec<_> = (0..spots.len()).collect();
        order.sort_unstable_by_key(|&at| (spots[at].chunk, spots[at].offset));
        let (mut chunk, mut end, mut gaps) = (0, 0, 0);
        for at in order {
            let spot = &mut spots[at];
            if spot.chunk != chunk {
                (chunk, end, gaps) = (spot.chunk, 0, 0);
            }
            gaps += spot.offset.saturating_sub(end);
            end = end.max(spot.offset.saturating_add(items[at].size));
            spot.offset -= gaps;
        }
        Self::new(items, spots)
    }

    pub fn total(&self) -> u64 {
        total(&self.extents)
    }

    /// The same with its chunks in order of size, so that layouts which share buffers need no more than they must.
    pub fn largest_first(mut self) -> Self {
        if !self.extents.is_sorted_by_key(Reverse) {
            let mut order: Vec<usize> = (0..self.extents.len()).collect();
            order.sort_by_key(|&chunk| Reverse(self.extents[chunk]));
            let mut rank = vec![0; order.len()];
            order.iter().zip(0..).for_each(|(&chunk, position)| rank[chunk] = position);
            self.spots.iter_mut().for_each(|spot| spot.chunk = rank[usize::from(spot.chunk)]);
            self.extents = order.into_iter().map(|chunk| self.extents[chunk]).collect();
        }
        self
    }
}

pub fn total(sizes: &[u64]) -> u64 {
    sizes.iter().fold(0, |sum, &size| sum.saturating_add(size))
}

pub fn fits(extents: &[u64], chunks: &[u64]) -> bool {
    extents.len() <= chunks.len() && extents.iter().zip(chunks).all(|(extent, size)| extent <= size)
}

/// Each item takes the tightest hole that has room, in one of at most `most_chunks` chunks.
pub fn in_birth_order(items: &[Item], rules: Rules, most_chunks: usize) -> Layout {
    pack(Vec::new(), items, rules, most_chunks)
}

/// The same, in chunks of which the first `extents` bytes are taken.
pub fn above(extents: &[u64], items: &[Item], rules: Rules) -> Layout {
    let chunk = |&top: &u64| Chunk { limit: top.max(rules.max_chunk), top, high: top, ..Chunk::default() };
    pack(extents.iter().map(chunk).collect(), items, rules, MAX_CHUNKS)
}

fn pack(mut chunks: Vec<Chunk>, items: &[Item], rules: Rules, most_chunks: usize) -> Layout {
    let mut spots: Vec<Spot> = Vec::with_capacity(items.len());
    let mut bequeathed = vec![false; items.len()];
    items.iter().filter_map(|item| item.parents[0]).for_each(|parent| bequeathed[parent] = true);
    let mut dying: BinaryHeap<Reverse<(Time, ItemId)>> = BinaryHeap::new();
    for (index, item) in items.iter().enumerate() {
        while let Some(&Reverse((_, dead))) = dying.peek().filter(|next| next.0.0 < item.birth) {
            chunks[usize::from(spots[dead].chunk)].release(spots[dead].offset, items[dead.index()].size);
            dying.pop();
        }
        let spot = match item.parents[0] {
            Some(parent) => {
                let (spot, spare) = (spots[parent], items[parent.index()].size - item.size);
                if spare > 0 {
                    chunks[usize::from(spot.chunk)].release(spot.offset + item.size, spare);
                }
                spot
            }
            None if item.size == 0 && !chunks.is_empty() => Spot::default(),
            None => take(&mut chunks, item.size, rules, most_chunks),
        };
        spots.push(spot);
        if item.size > 0 && item.death != FOREVER && !bequeathed[index] {
            dying.push(Reverse((item.death, ItemId::new(index))));
        }
    }
    Layout::new(items, spots)
}

fn take(chunks: &mut Vec<Chunk>, size: u64, rules: Rules, most_chunks: usize) -> Spot {
    let spot = |chunk: usize, offset| Spot { chunk: chunk as u16, offset };
    if let Some(found) =
        chunks.iter_mut().enumerate().rev().find_map(|(at, chunk)| Some(spot(at, chunk.take_hole(size)?)))
    {
        return found;
    }
    // Best is a chunk that need not grow and is filled most closely, then the one that grows least.
    let cost = |chunk: &Chunk| {
        let (start, room) = chunk.tail()?;
        let end = start.saturating_add(size);
        (size <= room || chunk.limit == u64::MAX).then(|| (end > chunk.high, end.abs_diff(chunk.high)))
    };
    let best = chunks.iter().enumerate().filter_map(|(at, chunk)| Some((cost(chunk)?, at))).min();
    let at = best.map_or(chunks.len(), |(_, at)| at);
    if at == chunks.len() {
        let limit = if at + 1 == most_chunks { u64::MAX } else { size.max(rules.max_chunk) };
        chunks.push(Chunk { limit, ..Chunk::default() });
    }
    spot(at, chunks[at].take_tail(size))
}

/// The free space of one buffer: holes, and everything from `top` on.
#[derive(Default)]
struct Chunk {
    limit: u64,
    top: u64,
    /// The highest that `top` has been.
    high: u64,
    size_at: BTreeMap<u64, u64>,
    by_size: BTreeSet<(u64, Reverse<u64>)>,
}

impl Chunk {
    fn add_hole(&mut self, offset: u64, size: u64) {
        self.size_at.insert(offset, size);
        self.by_size.insert((size, Reverse(offset)));
    }

    fn remove_hole(&mut self, offset: u64, size: u64) {
        self.size_at.remove(&offset);
        self.by_size.remove(&(size, Reverse(offset)));
    }

    fn is_full(&self) -> bool {
        self.top == self.limit && self.limit != u64::MAX
    }

    /// The offset and size of the highest free range, which is tried only after the holes of every chunk.
    fn tail(&self) -> Option<(u64, u64)> {
        match self.is_full() {
            true => self.size_at.last_key_value().map(|(&offset, &room)| (offset, room)),
            false => Some((self.top, self.limit - self.top)),
        }
    }

    fn take_from(&mut self, offset: u64, room: u64, size: u64) -> u64 {
        self.remove_hole(offset, room);
        if room > size {
            self.add_hole(offset + size, room - size);
        }
        offset
    }

    fn take_hole(&mut self, size: u64) -> Option<u64> {
        let tail = self.tail()?.0;
        let &(room, Reverse(offset)) = self.by_size.range((size, Reverse(u64::MAX))..).find(|hole| hole.1.0 != tail)?;
        Some(self.take_from(offset, room, size))
    }

    fn take_tail(&mut self, size: u64) -> u64 {
        if let Some((offset, room)) = self.tail().filter(|_| self.is_full()) {
            return self.take_from(offset, room, size);
        }
        let offset = self.top;
        self.top = offset.saturating_add(size);
        self.high = self.high.max(self.top);
        offset
    }

    fn release(&mut self, offset: u64, size: u64) {
        let (mut start, mut end) = (offset, offset.saturating_add(size));
        if let Some((&below, &room)) =
            self.size_at.range(..start).next_back().filter(|&(below, room)| below + room == start)
        {
            self.remove_hole(below, room);
            start = below;
        }
        if let Some(&room) = self.size_at.get(&end) {
            self.remove_hole(end, room);
            end += room;
        }
        if end == self.top {
            self.top = start;
        } else {
            self.add_hole(start, end - start);
        }
    }
}
