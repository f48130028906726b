//! A scheduler's backends and their memory, as plain data.

use super::graph::Storage;

pub const MAX_BACKENDS: usize = 64;

id!(
    /// A backend's position in the scheduler, which is also its priority. The caller's last is the CPU.
    BackendId,
    u8
);
id!(ArenaId, u8);

/// The work queue of an asynchronous backend. A backend that is listed twice has one queue, named after its first
/// entry.
pub type QueueId = BackendId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BackendSet(u64);

impl BackendSet {
    #[inline]
    pub fn has(self, backend: BackendId) -> bool {
        self.0 >> backend.0 & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = BackendId> {
        let rest = std::iter::successors(Some(self.0), |&bits| Some(bits & bits.wrapping_sub(1)));
        rest.take_while(|&bits| bits != 0).map(|bits| BackendId(bits.trailing_zeros() as u8))
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl FromIterator<BackendId> for BackendSet {
    fn from_iter<I: IntoIterator<Item = BackendId>>(backends: I) -> Self {
        Self(backends.into_iter().fold(0, |bits, backend| bits | 1 << backend.0))
    }
}

/// A buffer type, as the backends see it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// Tells buffer types apart.
    pub kind: u16,
    pub host: bool,
    /// The backends whose kernels can use it.
    pub accepted_by: BackendSet,
    /// The backends that can queue uploads to it and downloads from it.
    pub native_to: BackendSet,
}

/// Memory that the scheduler allocates and packs tensors into.
///
/// What the host writes never shares an arena with what an asynchronous backend computes, even in one buffer type:
/// the next graph's inputs may be given any part of their arena while the last graph is still running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arena {
    pub memory: Memory,
    /// The caller may write anywhere in it, through raw pointers, as soon as submit has returned.
    pub exposed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backend {
    /// Where its results go.
    pub arena: ArenaId,
    /// Where the tensors go that the caller fills for it.
    pub input_arena: ArenaId,
    /// `None` for a backend whose work is done when the call returns.
    pub queue: Option<QueueId>,
    pub events: bool,
    /// The queues whose events it can wait for without the host.
    pub waits_on: BackendSet,
    /// Its uploads are not ordered after its earlier kernels, unless it waits for an event of its own.
    pub uploads_overtake: bool,
    /// Its kernels can read the ring's buffer type although it does not say so.
    pub can_be_forced_in_place: bool,
    /// Its kernels may reach that type on stock, as an integrated GPU's do on Vulkan, whatever Ferry counts on.
    pub may_reach_ring: bool,
}

/// A second queue on a device, for [streaming](super::stream) weights into an arena of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UploadQueue {
    pub backend: BackendId,
    pub queue: QueueId,
    pub arena: ArenaId,
    /// The host makes the uploads, blocking, while the device computes. `queue` then has only an arena.
    pub by_host: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Devices {
    /// The caller's backends, then one for each upload queue. Nothing is placed on those.
    pub backends: Vec<Backend>,
    pub upload_queues: Vec<UploadQueue>,
    pub arenas: Vec<Arena>,
    /// What the ring's slots are made of.
    pub ring: Memory,
    /// Host memory that belongs to no buffer.
    pub bare: Memory,
    /// Let a device take ops whose weights are on the host.
    pub op_offload: bool,
    /// The caller asked for stock's pipeline mode, in which inputs keep their value through the graph.
    pub pipelined: bool,
}

impl Devices {
    pub fn ids(&self) -> impl Iterator<Item = BackendId> + use<> {
        (0..self.backends.len() - self.upload_queues.len()).map(BackendId::new)
    }

    pub fn cpu(&self) -> BackendId {
        BackendId::new(self.backends.len() - self.upload_queues.len() - 1)
    }

    pub fn queues(&self) -> BackendSet {
        self.backends.iter().filter_map(|backend| backend.queue).collect()
    }

    #[inline]
    pub fn queue(&self, backend: BackendId) -> Option<QueueId> {
        self.backends[backend].queue
    }

    /// The buffer type that a backend computes in.
    #[inline]
    pub fn memory(&self, backend: BackendId) -> Memory {
        self.arenas[self.backends[backend].arena].memory
    }

    /// The memory of a tensor that has some already.
    #[inline]
    pub fn given_memory(&self, storage: Storage) -> Option<Memory> {
        match storage {
            Storage::Unallocated => None,
            Storage::Bare => Some(self.bare),
            Storage::Buffer { memory, .. } => Some(memory),
        }
    }
}
