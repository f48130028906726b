//! The optional memory of a scheduler's window. It takes the place of stream slots, which save far less.

use super::backends::Backends;
use super::slots::Slots;
use super::streaming::StreamMemory;
use crate::alloc::workspace::Chunk;
use crate::optional::{Lease, Reclaim, Use};
use crate::plan::devices::ArenaId;
use crate::plan::hold::HeldChunk;
use std::cell::{Cell, RefCell, RefMut};

pub struct WindowMemory {
    /// By arena. Freeing a chunk that held work uses runs the window first, as freeing any buffer does.
    arenas: Vec<Lease<Slots>>,
    /// The chunks that the held graphs have, each with what it was taken for.
    taken: RefCell<Vec<(HeldChunk, Chunk)>>,
    /// The bytes that this window leaves to each backend, beyond its usual room.
    reserve: Cell<u64>,
}

/// While this lives, the memory stays.
pub struct InUse<'a> {
    arenas: Vec<Use<'a, Slots>>,
    /// Each with the arena of the backend that it serves.
    streams: Vec<(ArenaId, Use<'a, Slots>)>,
    taken: RefMut<'a, Vec<(HeldChunk, Chunk)>>,
    reserve: &'a Cell<u64>,
}

impl WindowMemory {
    pub fn new(backends: &Backends) -> Self {
        let arenas = backends.arena_types.iter().map(|&buft| Lease::new(buft.holder(), Slots::new(buft))).collect();
        Self { arenas, taken: RefCell::default(), reserve: Cell::new(0) }
    }

    pub fn bytes(&self, arena: ArenaId) -> usize {
        self.arenas[arena].bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.arenas.iter().all(|arena| arena.bytes() == 0)
    }

    pub fn enter<'a>(&'a self, streaming: &'a [StreamMemory]) -> InUse<'a> {
        let streams = streaming.iter().map(|stream| (stream.serves, stream.slots.enter())).collect();
        InUse {
            streams,
            arenas: self.arenas.iter().map(Lease::enter).collect(),
            taken: self.taken.borrow_mut(),
            reserve: &self.reserve,
        }
    }
}

impl InUse<'_> {
    /// Leaves `bytes` to each backend. A window that `is_open` goes on leaving what it did.
    pub fn reserve(&self, bytes: u64, is_open: bool) {
        self.reserve.update(|before| if is_open { before.max(bytes) } else { bytes });
    }

    /// How many graphs that want these chunks there is room for, if each arena's backend is to keep `scratch` bytes.
    pub fn room_for(&self, wanted: &[HeldChunk], scratch: impl Fn(ArenaId) -> u64) -> u64 {
        let in_arena = |(slots, arena): (&Use<Slots>, _)| {
            let sum = |is_shared| {
                let chunks = wanted.iter().filter(|want| (want.arena, want.shared.is_some()) == (arena, is_shared));
                chunks.map(|want| want.bytes).sum::<u64>()
            };
            let (shared, own) = (sum(true), sum(false));
            let streams = self.streams.iter().filter(|stream| stream.0 == arena).map(|stream| stream.1.bytes() as u64);
            let room =
                || (slots.allowance(0) + streams.sum::<u64>()).checked_sub(scratch(arena).saturating_add(shared));
            (shared + own > 0).then(|| room().map_or(0, |room| room.checked_div(own).unwrap_or(u64::MAX)))
        };
        self.arenas.iter().zip((0..).map(ArenaId::new)).filter_map(in_arena).min().unwrap_or(u64::MAX)
    }

    /// Frees the chunks that the last window did not use. A prompt's graphs grow with its mask, and outgrow theirs.
    pub fn start_window(&mut self, uploads_weights: bool) {
        self.streams.iter_mut().filter(|_| uploads_weights).for_each(|(_, slots)| slots.release());
        let last = std::mem::take(&mut *self.taken);
        for slots in self.arenas.iter_mut().filter(|_| !last.is_empty()) {
            slots.keep(|chunk| last.iter().any(|(_, used)| used.buffer == chunk.buffer));
        }
    }

    /// Memory for each of `wanted`, or for none of them.
    pub fn take(&mut self, wanted: &[HeldChunk]) -> Option<Vec<Chunk>> {
        let mut taken = self.taken.clone();
        let find = |want: &HeldChunk| {
            let is_same = |(had, chunk): &&(HeldChunk, Chunk)| {
                want.shared.is_some()
                    && (had.arena, had.shared) == (want.arena, want.shared)
                    && want.bytes <= chunk.size()
            };
            taken.iter().find(is_same).map(|&(_, chunk)| chunk).or_else(|| {
                let is_taken = |chunk: &Chunk| taken.iter().any(|(_, other)| other.buffer == chunk.buffer);
                let slots = &mut self.arenas[want.arena.index()];
                let chunk = slots.take(want.bytes, self.reserve.get(), is_taken)?;
                slots.renew();
                taken.push((*want, chunk));
                Some(chunk)
            })
        };
        let chunks = wanted.iter().map(find).collect::<Option<_>>()?;
        *self.taken = taken;
        Some(chunks)
    }

    /// For when no graph is held.
    pub fn release(&mut self) {
        self.taken.clear();
        self.arenas.iter_mut().for_each(|slots| slots.release());
    }
}
