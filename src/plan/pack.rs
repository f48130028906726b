//! Gives one arena's items their addresses, in order of birth.
//!
//! This is the cheap way to pack, and it ends at the size that stock ggml's allocator would. [`super::search`] only
//! replaces its result with a smaller one, so a compute buffer is never larger than stock's.

use super::lifetimes::{FOREVER, Item, ItemId, Time};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

/// An arena is at most this many buffers. The last takes whatever is left, and the backend may refuse it.
pub const MAX_CHUNKS: usize = 16;

/// What a buffer type allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    pub alignment: u64,
    /// The most bytes of a chunk, unless one tensor is larger.
    pub max_chunk: u64,
    /// Its kernels are right in any layout that keeps live tensors apart, and not only in birth order.
    pub any_order: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spot {
    pub chunk: u8,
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

    pub fn total(&self) -> u64 {
        self.extents.iter().fold(0, |sum, &extent| sum.saturating_add(extent))
    }

    pub fn fits(&self, chunks: &[u64]) -> bool {
        self.extents.len() <= chunks.len() && self.extents.iter().zip(chunks).all(|(extent, size)| extent <= size)
    }
}

/// Each item takes the tightest hole that has room.
pub fn in_birth_order(items: &[Item], rules: Rules) -> Layout {
    let mut chunks: Vec<Chunk> = Vec::new();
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
            None if item.size == 0 => Spot::default(),
            None => take(&mut chunks, item.size, rules),
        };
        spots.push(spot);
        if item.size > 0 && item.death != FOREVER && !bequeathed[index] {
            dying.push(Reverse((item.death, ItemId::new(index))));
        }
    }
    Layout::new(items, spots)
}

fn take(chunks: &mut Vec<Chunk>, size: u64, rules: Rules) -> Spot {
    let spot = |chunk: usize, offset| Spot { chunk: chunk as u8, offset };
    if let Some(found) =
        chunks.iter_mut().enumerate().rev().find_map(|(at, chunk)| Some(spot(at, chunk.take_hole(size)?)))
    {
        return found;
    }
    // Best is a chunk that need not grow and is filled most closely, then the one that grows least.
    let cost = |chunk: &Chunk| {
        let end = chunk.top.saturating_add(size);
        (end <= chunk.limit).then(|| (end > chunk.high, end.abs_diff(chunk.high)))
    };
    let best = chunks.iter().enumerate().filter_map(|(at, chunk)| Some((cost(chunk)?, at))).min();
    let at = best.map_or(chunks.len(), |(_, at)| at);
    if at == chunks.len() {
        let limit = if at + 1 == MAX_CHUNKS { u64::MAX } else { size.max(rules.max_chunk) };
        chunks.push(Chunk { limit, ..Chunk::default() });
    }
    let chunk = &mut chunks[at];
    let offset = chunk.top;
    chunk.top = offset.saturating_add(size);
    chunk.high = chunk.high.max(chunk.top);
    spot(at, offset)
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

    fn take_hole(&mut self, size: u64) -> Option<u64> {
        let &(room, Reverse(offset)) = self.by_size.range((size, Reverse(u64::MAX))..).next()?;
        self.remove_hole(offset, room);
        if room > size {
            self.add_hole(offset + size, room - size);
        }
        Some(offset)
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
