//! Staging for ggml-vulkan, through that backend's own pinned buffers and events.
//!
//! From pageable memory, the backend follows each async copy with a wait for its whole queue. From its pinned memory it
//! only queues the copy. So every async upload passes through a ring, and so do large blocking copies on a card, which
//! the backend would make with one thread and no overlap.
//!
//! An event refers to a command buffer of the backend that recorded it, so each backend has a ring of its own.

use super::batch::Direction;
use super::lane::{Lane, Part};
use super::ring::{Block, Ring};
use super::router::{RING_PAYS_AFTER, is_large};
use super::{flight, link, parallel};
use crate::config::transfer::TransferSettings;
use crate::host::raw::DEVICE_GPU;
use crate::host::{Backend, Buffer, BufferType, Device, Event, Tensor, backend_calls, watch};
use crate::memory::account;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::ops::Range;
use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    /// A backend of the engine's, for its async copies.
    Engine(Backend),
    /// A backend of Ferry's, for the device's blocking copies. It lives as long as the process.
    Device(Device),
}

enum State {
    /// This many bytes would have been staged so far.
    Unmade(usize),
    Ready(Box<Relay>),
    /// In use, or not to be had.
    Away,
}

static RELAYS: LazyLock<Mutex<FxHashMap<Owner, State>>> = LazyLock::new(Mutex::default);
/// The live buffers of the backend's pinned type.
static PINNED: RwLock<Vec<(Buffer, Range<usize>)>> = RwLock::new(Vec::new());
/// The live buffers that lie in host memory, and whose blocking copies are plain ones.
static IMPORTED: RwLock<Vec<Buffer>> = RwLock::new(Vec::new());

/// The ggml-vulkan device whose own memory, or whose pinned host memory, `buft` is.
pub fn device_of(buft: BufferType) -> Option<Device> {
    buft.device().filter(|device| device.registry().is_some_and(|registry| registry.is_named(c"Vulkan")))
}

/// Takes note of a new buffer, if it is pinned for ggml-vulkan.
pub fn note(buffer: Buffer) {
    let buft = buffer.buffer_type();
    if device_of(buft).is_some_and(|device| device.host_buffer_type() == Some(buft)) {
        let start = buffer.base().addr();
        PINNED.write().push((buffer, start..start + buffer.size()));
    }
}

pub fn note_imported(buffer: Buffer) {
    IMPORTED.write().push(buffer);
}

/// Forgets a buffer whose memory has gone.
pub fn release(buffer: Buffer) {
    PINNED.write().retain(|(other, _)| *other != buffer);
    IMPORTED.write().retain(|other| *other != buffer);
}

/// Frees the ring of a backend that is about to be freed.
pub fn forget(backend: Backend) {
    let state = RELAYS.lock().remove(&Owner::Engine(backend));
    if let Some(State::Ready(relay)) = state {
        flight::synchronize_or_write_off(backend);
        drop(relay);
    }
}

/// Stages a copy between `buffer` and the host, if that is the better route. It is async if there is a `backend`, but
/// then too the host bytes have been read or written afterwards, as they have on the plain route.
///
/// # Safety
/// As for [`Lane::queue`].
pub unsafe fn carry(
    buffer: Buffer,
    backend: Option<Backend>,
    direction: Direction,
    part: Part<Tensor>,
    settings: impl FnOnce() -> TransferSettings,
) -> bool {
    let (buft, uploads) = (buffer.buffer_type(), backend.is_some() && direction == Direction::Set);
    if part.bytes() == 0 || !(uploads || is_large(part)) {
        return false;
    }
    let Some(device) = device_of(buft).filter(|device| device.buffer_type() == Some(buft)) else { return false };
    let owner = match backend {
        Some(backend) if backend.device() == Some(device) => Owner::Engine(backend),
        None if device.kind() == DEVICE_GPU && !IMPORTED.read().contains(&buffer) => Owner::Device(device),
        _ => return false,
    };
    let settings = settings();
    if !settings.staging || PINNED.read().iter().any(|(_, bytes)| bytes.contains(&part.host.addr())) {
        return false;
    }
    let state = RELAYS.lock().insert(owner, State::Away).unwrap_or(State::Unmade(0));
    let state = match state {
        State::Away => return false,
        State::Unmade(bytes) if !uploads && bytes + part.bytes() < RING_PAYS_AFTER => {
            State::Unmade(bytes + part.bytes())
        }
        State::Unmade(_) => {
            Relay::new(device, backend, settings).map_or(State::Away, |new| State::Ready(Box::new(new)))
        }
        ready => ready,
    };
    let mut state = scopeguard::guard(state, |state| _ = RELAYS.lock().insert(owner, state));
    let State::Ready(relay) = &mut *state else { return false };
    watch::route("staged");
    // SAFETY: the caller's promise.
    unsafe { relay.carry(direction, part) };
    true
}

struct Relay {
    ring: Ring<Slots>,
    queue: Queue,
    /// The value of [`backend_calls`] when the last upload had been queued.
    calls: u64,
}

/// A pinned buffer. Its owner drops it only when no queued work uses it.
struct Slots(Buffer);

struct Queue {
    backend: Backend,
    blocking: bool,
    events: Vec<Event>,
    /// The slot whose event was recorded last.
    last: Cell<usize>,
}

impl Relay {
    /// A relay on the engine's backend or, for blocking copies, on a new one.
    fn new(device: Device, engines: Option<Backend>, settings: TransferSettings) -> Option<Self> {
        let TransferSettings { piece, depth, .. } = settings;
        let make = || {
            let pinned = device.host_buffer_type()?;
            // Without pinned memory the backend gives an ordinary CPU buffer.
            let slots = pinned.allocate(piece * depth).map(Slots).filter(|slots| slots.0.buffer_type() == pinned)?;
            // SAFETY: NULL stands for no parameters.
            let backend = engines.or_else(|| unsafe { device.init(std::ptr::null()) })?;
            let events = (0..depth).map_while(|_| device.new_event()).collect();
            let queue = Queue { backend, blocking: engines.is_none(), events, last: Cell::new(0) };
            let vtable = backend.vtable();
            let has_events = vtable.event_record.and(vtable.event_wait).is_some() && queue.events.len() == depth;
            (has_events && link::can_queue(backend)).then(|| Self {
                ring: Ring::new(slots, piece, depth),
                queue,
                calls: 0,
            })
        };
        let made = make();
        if made.is_none() {
            crate::info!("Vulkan copies take the plain route: the backend gave no pinned memory, or no events");
        }
        made
    }

    /// # Safety
    /// As for [`Lane::queue`].
    unsafe fn carry(&mut self, direction: Direction, part: Part<Tensor>) {
        if is_large(part) {
            parallel::start();
        }
        // The backend may give uploads a second queue, and puts no barrier after one. Its wait for the whole queue
        // hid both, and here a fence on either side does.
        let fenced = direction == Direction::Set && !self.queue.blocking;
        let Queue { backend, events, last, .. } = &self.queue;
        if fenced && self.calls != backend_calls() {
            backend.record(events[last.get()]);
            backend.wait(events[last.get()]);
        }
        // SAFETY: the caller's promise.
        unsafe { self.ring.carry(&self.queue, direction, &[part]) };
        if fenced {
            backend.wait(events[last.get()]);
            self.calls = backend_calls();
        }
        // A backend frees what its submissions held only when it is synchronized, and nobody else knows this one.
        if self.queue.blocking {
            self.queue.finish();
        }
    }
}

impl Block for Slots {
    fn data(&self) -> *mut u8 {
        self.0.base()
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        // The CPU buffer that a backend gives for want of pinned memory came through Ferry, and counts as held.
        account::release(self.0);
        // SAFETY: nothing else knows the buffer, and no queued work uses it.
        unsafe { self.0.free() }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the events, and a blocking queue's backend, are this queue's own, and it is idle.
        unsafe {
            self.events.drain(..).for_each(|event| event.free());
            if self.blocking {
                self.backend.free();
            }
        }
    }
}

impl Lane for Queue {
    type Tensor = Tensor;

    fn address(&self, tensor: Tensor) -> usize {
        tensor.data().addr()
    }

    fn is_blocking(&self) -> bool {
        self.blocking
    }

    unsafe fn plain(&self, direction: Direction, part: Part<Tensor>) {
        // SAFETY: the caller's promise.
        unsafe { self.queue(direction, part) };
        if self.blocking {
            self.finish();
        }
    }

    fn finish(&self) {
        self.backend.synchronize();
    }

    fn open(&self) -> bool {
        true
    }

    unsafe fn queue(&self, direction: Direction, part: Part<Tensor>) {
        // SAFETY: the caller's promise.
        unsafe { link::queue_plainly(self.backend, direction, part) };
    }

    fn record(&self, slot: usize) {
        self.backend.record(self.events[slot]);
        self.last.set(slot);
    }

    fn wait(&self, slot: usize) {
        self.events[slot].synchronize();
    }
}
