//! The compute buffers of a graph allocator or a scheduler: one arena for each kind of memory.

use super::Error;
use super::linear::alignment_of;
use crate::host::quirks::Quirks;
use crate::host::raw::{STATUS_SUCCESS, USAGE_COMPUTE};
use crate::host::{Buffer, BufferType, Tensor};
use crate::plan::Schedule;
use crate::plan::devices::ArenaId;
use crate::plan::graph::Graph;
use crate::plan::lifetimes::{Lifetimes, lifetimes};
use crate::plan::memory::{Base, MemoryMap};
use crate::plan::pack::Rules;
use crate::plan::reserve::{Intent, Packing, Reservation};
use crate::plan::routing::Routing;
use crate::transfer::flight;
use parking_lot::RwLock;
use rustc_hash::FxHashSet;
use scopeguard::ScopeGuard;
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub struct Chunk {
    pub buffer: Buffer,
    pub base: *mut u8,
}

impl Chunk {
    pub fn at(self, offset: u64) -> *mut u8 {
        self.base.wrapping_add(offset as usize)
    }

    pub fn size(self) -> u64 {
        self.buffer.size() as u64
    }
}

/// Every buffer that a workspace ever made.
///
/// Tensors of old graphs still point at buffers that were replaced since. Their headers stay allocated, so that such
/// a pointer is always recognised and never mistaken for a new buffer of the caller's.
#[derive(Default)]
pub struct Owned(BufferSet);

/// A live view of an [`Owned`], for other threads too.
#[derive(Clone, Default)]
pub struct BufferSet(Arc<RwLock<FxHashSet<Buffer>>>);

impl BufferSet {
    pub fn contains(&self, buffer: Buffer) -> bool {
        self.0.read().contains(&buffer)
    }
}

impl Owned {
    pub fn contains(&self, buffer: Buffer) -> bool {
        self.0.contains(buffer)
    }

    pub fn view(&self) -> BufferSet {
        self.0.clone()
    }

    pub fn allocate(&mut self, buft: BufferType, bytes: u64) -> Result<Chunk, Error> {
        let buffer = crate::buffer::allocate(buft, bytes as usize).ok_or(Error::OutOfMemory { buft, bytes })?;
        self.0.0.write().insert(buffer);
        crate::buffer::set_usage(buffer, USAGE_COMPUTE);
        Ok(Chunk { buffer, base: buffer.base() })
    }

    /// Gives back the memory of `chunks`, once nothing is using it.
    pub fn release(&self, chunks: &mut Vec<Chunk>) {
        while let Some(&Chunk { buffer, .. }) = chunks.last() {
            flight::before_free(buffer);
            chunks.pop();
            // SAFETY: the buffer is ours, and ggml's contract ends its tensors' life when the allocator moves on.
            unsafe { crate::buffer::retire(buffer) }
        }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let buffers = std::mem::take(&mut *self.0.0.write());
        // SAFETY: the buffers are ours, and their tensors' life ends with the allocator's.
        buffers.into_iter().for_each(|buffer| unsafe { crate::buffer::free(buffer) });
    }
}

struct Arena {
    buft: BufferType,
    chunks: Vec<Chunk>,
    reservation: Reservation,
}

impl Arena {
    fn sizes(&self) -> Vec<u64> {
        self.chunks.iter().map(|chunk| chunk.size()).collect()
    }
}

pub struct Workspace {
    arenas: Vec<Arena>,
    pub owned: Owned,
}

impl Workspace {
    pub fn new(bufts: impl Iterator<Item = BufferType>) -> Self {
        let arena = |buft: BufferType| {
            let any_order = buft.is_host() || buft.device().is_none_or(|device| Quirks::of(device).respects_lifetimes);
            let rules = Rules { alignment: alignment_of(buft) as u64, max_chunk: buft.max_size() as u64, any_order };
            Arena { buft, chunks: Vec::new(), reservation: Reservation::new(rules) }
        };
        Self { arenas: bufts.map(arena).collect(), owned: Owned::default() }
    }

    pub fn chunks(&self, arena: ArenaId) -> &[Chunk] {
        &self.arenas[arena].chunks
    }

    pub fn is_host(&self, arena: ArenaId) -> bool {
        self.arenas[arena].buft.is_host()
    }

    pub fn size(&self, arena: ArenaId) -> u64 {
        self.chunks(arena).iter().map(|chunk| chunk.size()).sum()
    }

    /// The lifetimes of a graph's tensors, with the sizes that the backends ask for.
    pub fn lifetimes(
        &self,
        graph: &Graph,
        routing: &Routing,
        schedule: &Schedule,
        keep_inputs: bool,
        tensors: &[Tensor],
    ) -> Lifetimes {
        let pads: Vec<bool> = self.arenas.iter().map(|arena| arena.buft.pads_tensors()).collect();
        lifetimes(graph, routing, schedule, self.arenas.len(), keep_inputs, |id, arena| {
            let Arena { buft, reservation, .. } = &self.arenas[arena];
            let bytes = if pads[arena] {
                buft.alloc_size(tensors[id.index()]) as u64
            } else {
                graph.shape(routing.original(graph, id)).bytes
            };
            let slack = reservation.rules.alignment - 1;
            bytes.saturating_add(slack) & !slack
        })
    }

    /// Addresses for each arena's items, inside the present buffers if that can be done.
    pub fn arrange(&self, lifetimes: &Lifetimes, intent: Intent) -> Vec<Rc<Packing>> {
        let arenas = self.arenas.iter().zip(&lifetimes.items);
        arenas.map(|(arena, items)| arena.reservation.arrange(items, &arena.sizes(), intent)).collect()
    }

    /// By arena: the bytes that reserving these items would allocate in a new workspace.
    pub fn measure(&self, lifetimes: &Lifetimes) -> Vec<u64> {
        let fresh = |arena: &Arena| Reservation::new(arena.reservation.rules);
        let arenas = self.arenas.iter().zip(&lifetimes.items);
        arenas.map(|(arena, items)| fresh(arena).arrange(items, &[], Intent::Reserve).layout.total()).collect()
    }

    pub fn fits(&self, packings: &[Rc<Packing>]) -> bool {
        self.arenas.iter().zip(packings).all(|(arena, packing)| packing.layout.fits(&arena.sizes()))
    }

    /// Replaces the buffers that are too small for `packings`. If that fails the arena is left empty, and the next
    /// call starts over.
    pub fn commit(&mut self, packings: &[Rc<Packing>], intent: Intent) -> Result<(), Error> {
        for (arena, packing) in
            self.arenas.iter_mut().zip(packings).filter(|(arena, packing)| !packing.layout.fits(&arena.sizes()))
        {
            // The old buffers go first: both together may not fit the device.
            self.owned.release(&mut arena.chunks);
            let mut fresh =
                scopeguard::guard((&mut self.owned, Vec::new()), |(owned, mut chunks)| owned.release(&mut chunks));
            for bytes in arena.reservation.chunks_for(packing) {
                let chunk = fresh.0.allocate(arena.buft, bytes)?;
                fresh.1.push(chunk);
            }
            arena.chunks = ScopeGuard::into_inner(fresh).1;
        }
        self.arenas.iter_mut().zip(packings).for_each(|(arena, packing)| arena.reservation.remember(packing, intent));
        Ok(())
    }

    /// Gives back an arena's memory, and drops what was promised for it.
    pub fn discard(&mut self, arena: ArenaId) {
        let arena = &mut self.arenas[arena];
        self.owned.release(&mut arena.chunks);
        arena.reservation = Reservation::new(arena.reservation.rules);
    }

    /// Gives each tensor its address. Windows into the ring get theirs in `slot`.
    pub fn bind(&self, memory: &MemoryMap, tensors: &[Tensor], slot: Option<Chunk>) -> Result<(), Error> {
        self.arenas.iter().flat_map(|arena| &arena.chunks).for_each(|chunk| chunk.buffer.reset());
        for &id in &memory.to_bind {
            let (tensor, address) = (tensors[id.index()], memory.addresses[id]);
            let (buffer, base) = match address.base {
                Base::Chunk(arena, chunk) => {
                    let chunk = self.arenas[arena].chunks[usize::from(chunk)];
                    (Some(chunk.buffer), chunk.base)
                }
                Base::Slot => slot.map_or((None, std::ptr::null_mut()), |slot| (Some(slot.buffer), slot.base)),
                Base::Given(root) => (tensors[root.index()].buffer(), tensors[root.index()].data()),
            };
            tensor.point_at(buffer, base.wrapping_add(address.offset as usize));
            if buffer.is_some_and(|buffer| buffer.init_tensor(tensor) != STATUS_SUCCESS) {
                return Err(Error::Refused(tensor));
            }
        }
        Ok(())
    }
}
