//! The compute buffers of a graph allocator or a scheduler: one arena for each kind of memory.
//!
//! A backend may log while it allocates, and the log callback may ask for a size, so nothing is borrowed across a call.

use super::Error;
use super::linear::alignment_of;
use crate::config::{Choice, Source};
use crate::ggml::raw::{STATUS_SUCCESS, USAGE_COMPUTE};
use crate::ggml::{Buffer, BufferType, Tensor};
use crate::plan::Schedule;
use crate::plan::devices::ArenaId;
use crate::plan::graph::Graph;
use crate::plan::lifetimes::{Lifetimes, lifetimes};
use crate::plan::memory::{Base, MemoryMap};
use crate::plan::pack::{Rules, total};
use crate::plan::reserve::{Arrangement, Intent, Reservations};
use crate::plan::routing::Routing;
use crate::plan::stock::StockBuffers;
use parking_lot::RwLock;
use rustc_hash::FxHashSet;
use scopeguard::ScopeGuard;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

/// A smaller saving is not worth a layout of Ferry's own.
const MIN_SAVING: u64 = 16 << 10;

#[derive(Clone, Copy)]
pub struct Chunk {
    pub buffer: Buffer,
    pub base: *mut u8,
}

// SAFETY: it is only a handle and an address.
unsafe impl Send for Chunk {}

impl Chunk {
    pub fn of(buffer: Buffer) -> Self {
        crate::buffer::set_usage(buffer, USAGE_COMPUTE);
        Self { buffer, base: buffer.base() }
    }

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
pub struct Owned(RwLock<FxHashSet<Buffer>>);

impl Owned {
    pub fn contains(&self, buffer: Buffer) -> bool {
        self.0.read().contains(&buffer)
    }

    /// Takes over the header of a buffer that tensors of the caller's have been pointed into.
    pub fn insert(&self, buffer: Buffer) {
        self.0.write().insert(buffer);
    }

    fn allocate(&self, buft: BufferType, bytes: u64) -> Result<Chunk, Error> {
        let buffer = crate::buffer::allocate(buft, bytes as usize).ok_or(Error::OutOfMemory { buft, bytes })?;
        self.insert(buffer);
        Ok(Chunk::of(buffer))
    }

    /// Gives back the memory of `chunks`, once nothing is using it.
    pub fn release(&self, chunks: &mut Vec<Chunk>) {
        while let Some(&Chunk { buffer, .. }) = chunks.last() {
            chunks.pop();
            // SAFETY: the buffer is ours, and ggml's contract ends its tensors' life when the allocator moves on.
            unsafe { crate::buffer::retire(buffer) }
        }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let buffers = std::mem::take(self.0.get_mut());
        // SAFETY: the buffers are ours, and their tensors' life ends with the allocator's.
        buffers.into_iter().for_each(|buffer| unsafe { crate::buffer::free(buffer) });
    }
}

struct Arena {
    buft: BufferType,
    rules: Rules,
    chunks: RefCell<Rc<[Chunk]>>,
    /// What the chunks were asked to have. ggml-vulkan makes its pinned buffers a little larger, on stock too.
    sizes: RefCell<Vec<u64>>,
}

pub fn rules_of(buft: BufferType, tight: Choice) -> Rules {
    let family = buft.device().filter(|_| !buft.is_host()).map(|device| device.family());
    Rules {
        alignment: alignment_of(buft) as u64,
        max_chunk: buft.max_size() as u64,
        any_order: family.is_none_or(|family| family.packs_tightly),
        fuses: family.is_some_and(|family| family.fuses),
        min_saving: match tight {
            Choice::Auto => Some(MIN_SAVING),
            Choice::On => Some(1),
            Choice::Off => None,
        },
    }
}

pub struct Workspace {
    arenas: Vec<Arena>,
    reservations: RefCell<Reservations>,
    pipelined: bool,
    pub tight: Choice,
    /// Changes whenever a chunk does.
    generation: Cell<u64>,
    pub owned: Arc<Owned>,
}

impl Workspace {
    pub fn new(bufts: impl Iterator<Item = BufferType>, pipelined: bool) -> Self {
        let mut source = Source::environment();
        let tight = crate::config::tight_packing(&mut source);
        crate::ggml::settings::warn(&source.warnings);
        Self::with(bufts.map(|buft| (buft, rules_of(buft, tight))), pipelined, tight)
    }

    fn with(arenas: impl Iterator<Item = (BufferType, Rules)>, pipelined: bool, tight: Choice) -> Self {
        let arena = |(buft, rules)| Arena { buft, rules, chunks: RefCell::default(), sizes: RefCell::default() };
        let arenas: Vec<_> = arenas.map(arena).collect();
        let reservations = Reservations::new(arenas.iter().map(|arena| arena.rules), pipelined).into();
        Self { arenas, reservations, pipelined, tight, generation: Cell::new(0), owned: Arc::default() }
    }

    /// The same arenas, with no buffers and no promises.
    pub fn empty(&self) -> Self {
        Self::with(self.arenas.iter().map(|arena| (arena.buft, arena.rules)), self.pipelined, self.tight)
    }

    pub fn chunks(&self, arena: ArenaId) -> Rc<[Chunk]> {
        self.arenas[arena].chunks.borrow().clone()
    }

    pub fn chunk_of(&self, base: Base) -> Chunk {
        let Base::Chunk(arena, index) = base else { unreachable!("{base:?} is not in the workspace") };
        self.arenas[arena].chunks.borrow()[usize::from(index)]
    }

    pub fn generation(&self) -> u64 {
        self.generation.get()
    }

    /// Whether the backend gave another type of buffer than the arena's, as it does when it cannot pin memory.
    pub fn has_substitute(&self, arena: ArenaId) -> bool {
        self.chunks(arena).iter().any(|chunk| chunk.buffer.buffer_type() != self.arenas[arena].buft)
    }

    fn sizes(&self, arena: ArenaId) -> Vec<u64> {
        self.arenas[arena].sizes.borrow().clone()
    }

    pub fn size(&self, arena: ArenaId) -> u64 {
        self.chunks(arena).iter().map(|chunk| chunk.size()).sum()
    }

    /// The bytes that stock would hold for an arena.
    pub fn stock_size(&self, arena: ArenaId) -> u64 {
        self.reservations.borrow().stock_buffers(arena).total()
    }

    /// By arena.
    pub fn stock_buffers(&self) -> Vec<StockBuffers> {
        self.ids().map(|arena| self.reservations.borrow().stock_buffers(arena).clone()).collect()
    }

    fn ids(&self) -> impl Iterator<Item = ArenaId> + use<> {
        (0..self.arenas.len()).map(ArenaId::new)
    }

    /// The buffers that an arena must get for `arrangement`, unless its present ones will do.
    fn replacement(&self, arena: ArenaId, arrangement: &Arrangement) -> Option<Vec<u64>> {
        let reservations = self.reservations.borrow();
        (!reservations.suffice(arena, arrangement, &self.sizes(arena)))
            .then(|| reservations.chunks_for(arena, arrangement))
    }

    /// The bytes that an arena would be asked to have after [`Self::commit`].
    pub fn size_for(&self, arena: ArenaId, arrangement: &Arrangement) -> u64 {
        total(&self.replacement(arena, arrangement).unwrap_or_else(|| self.sizes(arena)))
    }

    /// The lifetimes of a graph's tensors, with the sizes that the backends ask for.
    pub fn lifetimes(&self, graph: &Graph, routing: &Routing, schedule: &Schedule, tensors: &[Tensor]) -> Lifetimes {
        let pads: Vec<bool> = self.arenas.iter().map(|arena| arena.buft.pads_tensors()).collect();
        let fuses: Vec<bool> = self.arenas.iter().map(|arena| arena.rules.fuses).collect();
        let lifetimes = lifetimes(graph, routing, schedule, &fuses, self.pipelined, |id, arena| {
            let Arena { buft, rules, .. } = &self.arenas[arena];
            let bytes = if pads[arena] {
                buft.alloc_size(tensors[id.index()]) as u64
            } else {
                graph.shape(routing.original(graph, id)).bytes
            };
            let slack = rules.alignment - 1;
            (bytes, bytes.saturating_add(slack) & !slack)
        });
        Lifetimes { may_repack: lifetimes.may_repack || self.tight == Choice::On, ..lifetimes }
    }

    /// Addresses for each arena's items, inside the present buffers if that can be done. `None` if those of `known`, an
    /// earlier map of the same items, are still right.
    pub fn arrange(&self, lifetimes: &Rc<Lifetimes>, known: Option<&MemoryMap>, intent: Intent) -> Option<Arrangement> {
        let known = known.map(|memory| &memory.arrangement);
        self.reservations.borrow().arrange(lifetimes, known, |arena| self.sizes(arena), intent)
    }

    /// By tensor and stand-in: the arenas that stock would give a graph by keeping the last layout, unless they are
    /// those of its `own` map. A result's arena depends on the source that it took over when that layout was made.
    pub fn inherited_homes(&self, own: &MemoryMap, intent: Intent) -> Option<Vec<Option<ArenaId>>> {
        self.reservations.borrow().inherited_homes(&own.lifetimes, &own.arrangement, intent)
    }

    pub fn forget_last_layout(&self) {
        self.reservations.borrow_mut().forget_last_layout();
    }

    /// The addresses that reserving these items would give them in a new workspace.
    pub fn arrange_alone(&self, lifetimes: &Rc<Lifetimes>) -> Arrangement {
        self.empty().arrange(lifetimes, None, Intent::Reserve).expect("no addresses were known")
    }

    /// By arena: the bytes of such an arrangement, for a caller who asks.
    pub fn measured(&self, arrangement: &Arrangement) -> Vec<u64> {
        self.reservations.borrow_mut().measured(arrangement);
        arrangement.sizes()
    }

    pub fn fits(&self, arrangement: &Arrangement) -> bool {
        self.reservations.borrow().all_suffice(arrangement, |arena| self.sizes(arena))
    }

    pub fn stock_keeps_layout_for(&self, lifetimes: &Lifetimes) -> bool {
        self.reservations.borrow().stock_keeps_layout_for(lifetimes)
    }

    /// Replaces the buffers that do not suit `arrangement`. If that fails the arena is left empty, and the next
    /// call starts over. False if the graph is to be arranged again first, in smaller buffers.
    pub fn commit(&self, arrangement: &Arrangement, intent: Intent) -> Result<bool, Error> {
        for arena in self.ids() {
            if let Some(sizes) = self.replacement(arena, arrangement) {
                match self.replace(&self.arenas[arena], sizes) {
                    Err(_) if self.reservations.borrow_mut().refused(arena, arrangement, intent) => return Ok(false),
                    outcome => outcome?,
                }
            }
        }
        self.reservations.borrow_mut().remember(arrangement, |arena| self.sizes(arena), intent);
        Ok(true)
    }

    /// Gives back the buffers that are not those of `stock`, by arena. The next graph gets at least those.
    pub fn return_to(&self, stock: Vec<StockBuffers>) {
        for arena in self.ids().filter(|&arena| total(&self.sizes(arena)) != stock[arena].total()) {
            self.release(&self.arenas[arena]);
        }
        self.reservations.borrow_mut().return_to(stock);
    }

    /// Lets go of all buffers, which the caller is to [release](Owned::release). The promises stand.
    pub fn surrender(&self) -> Vec<Chunk> {
        self.arenas.iter().flat_map(|arena| self.take(arena)).collect()
    }

    fn take(&self, arena: &Arena) -> Vec<Chunk> {
        self.generation.set(self.generation.get() + 1);
        arena.sizes.take();
        arena.chunks.take().to_vec()
    }

    fn release(&self, arena: &Arena) {
        self.owned.release(&mut self.take(arena));
    }

    fn replace(&self, arena: &Arena, sizes: Vec<u64>) -> Result<(), Error> {
        // The old buffers go first: both together may not fit the device.
        self.release(arena);
        let mut fresh = scopeguard::guard(Vec::new(), |mut chunks| self.owned.release(&mut chunks));
        for &bytes in &sizes {
            let chunk = self.owned.allocate(arena.buft, bytes)?;
            fresh.push(chunk);
        }
        arena.chunks.replace(ScopeGuard::into_inner(fresh).into());
        arena.sizes.replace(sizes);
        Ok(())
    }

    /// Gives each tensor its address.
    pub fn bind(&self, memory: &MemoryMap, tensors: &[Tensor]) -> Result<(), Error> {
        let chunks: Vec<_> = self.arenas.iter().map(|arena| arena.chunks.borrow().clone()).collect();
        chunks.iter().flat_map(|chunks| chunks.iter()).for_each(|chunk| chunk.buffer.reset());
        for &id in &memory.to_bind {
            let (tensor, address) = (tensors[id.index()], memory.addresses[id]);
            let (buffer, base) = match address.base {
                Base::Chunk(arena, chunk) => {
                    let chunk = chunks[arena][usize::from(chunk)];
                    (Some(chunk.buffer), chunk.base)
                }
                Base::Given(root) => (tensors[root.index()].buffer(), tensors[root.index()].data()),
                Base::Slot | Base::Held(_) => unreachable!("the caller's tensors lie in no optional memory"),
            };
            tensor.point_at(buffer, base.wrapping_add(address.offset as usize));
            if buffer.is_some_and(|buffer| buffer.init_tensor(tensor) != STATUS_SUCCESS) {
                return Err(Error::Refused(tensor));
            }
        }
        Ok(())
    }
}

impl Drop for Workspace {
    /// Another scheduler may keep the headers for longer.
    fn drop(&mut self) {
        self.owned.release(&mut self.surrender());
    }
}
