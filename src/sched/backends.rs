//! A scheduler's backends: their handles, and the plain description of them that the planner works from.

use crate::alloc::intern;
use crate::config::Choice;
use crate::ggml::family::Family;
use crate::ggml::raw::{DEVICE_CPU, DEVICE_GPU, DEVICE_IGPU, USAGE_COMPUTE, USAGE_WEIGHTS};
use crate::ggml::{Backend, Buffer, BufferType, Tensor};
use crate::plan::devices::{
    self, Arena, ArenaId, BackendId, BackendSet, Devices, MAX_BACKENDS, Memory, QueueId, UploadQueue,
};
use crate::plan::graph::{Storage, TensorId};
use crate::plan::place::Oracle;
use crate::plan::share;
use crate::queue::{self, OwnBackend, Queue};
use crate::{buffer, ensure, fatal};
use parking_lot::Mutex;
use std::sync::Arc;

pub struct Member {
    pub backend: Backend,
    /// What it computes in.
    pub buft: BufferType,
    pub family: &'static Family,
    /// The scheduler frees an upload queue. This field comes first, so that `queue` still tells what to wait for.
    own: Option<OwnBackend>,
    queue: Option<Arc<Queue>>,
    /// Windows have been shown right and faster on its kind of device.
    pub holds_well: bool,
}

impl Member {
    fn new(backend: Backend, buft: BufferType) -> Self {
        Self {
            backend,
            buft,
            family: backend.required_device().family(),
            own: None,
            queue: backend.is_async().then(|| queue::record::track(backend)),
            holds_well: backend.required_device().family().streams_well
                && backend.required_device().kind() == DEVICE_GPU,
        }
    }

    /// Whether its queue can upload to and download from `buft`. Backends assert on any type but their default.
    fn moves(&self, buft: BufferType) -> bool {
        let (device, slots) = (self.backend.required_device(), self.backend.vtable());
        let has_slots =
            slots.set_tensor_async.is_some() || slots.get_tensor_async.is_some() || slots.cpy_tensor_async.is_some();
        let default = device.vtable().get_buffer_type.map_or(Some(self.buft), |_| device.buffer_type());
        // The meta backend's queued transfers handle only some of the tensors that its blocking ones do.
        has_slots && !device.is_meta() && default == Some(buft)
    }
}

pub struct Backends {
    /// The caller's, then the scheduler's own for the upload queues.
    pub members: Vec<Member>,
    /// How many are the caller's.
    pub n_given: usize,
    pub devices: Devices,
    /// By arena.
    pub arena_types: Vec<BufferType>,
    pub ring_type: BufferType,
    /// Every buffer type met so far. A position here is a [`Memory::kind`].
    kinds: Mutex<Vec<BufferType>>,
}

impl Backends {
    /// `choices` has 1 to [`MAX_BACKENDS`] backends, each with its buffer type, or `None` for its default.
    pub fn new(choices: &[(Backend, Option<BufferType>)], parallel: bool, op_offload: bool, stream: Choice) -> Self {
        let last = choices[choices.len() - 1].0;
        ensure!(
            last.required_device().kind() == DEVICE_CPU,
            "a scheduler's last backend must be a CPU backend, and {last} is not"
        );
        let member = |&(backend, buft): &(Backend, Option<BufferType>)| {
            let buft = buft.unwrap_or_else(|| backend.default_buffer_type());
            ensure!(
                backend.required_device().supports_buffer_type(buft),
                "backend {backend} does not support buffer type {buft}"
            );
            Member::new(backend, buft)
        };
        buffer::record::ask_read_only_anew();
        let members: Vec<_> = choices.iter().map(member).collect();
        let devices = Devices { op_offload, pipelined: parallel, ..Devices::default() };
        let mut backends = Self {
            ring_type: ring_type(&members),
            n_given: members.len(),
            members,
            devices,
            arena_types: Vec::new(),
            kinds: Mutex::default(),
        };
        let served: Vec<_> =
            (0..choices.len()).map(BackendId::new).filter(|&id| backends.open_upload_queue(id, stream)).collect();
        backends.describe();
        let upload_queues = served.into_iter().zip((choices.len()..).map(BackendId::new));
        let upload_queue = |(backend, queue): (BackendId, BackendId)| {
            let by_host = backends.members[queue].queue.is_none();
            UploadQueue { backend, queue, arena: backends.devices.backends[queue].arena, by_host }
        };
        backends.devices.upload_queues = upload_queues.map(upload_queue).collect();
        let queued = backends.members.iter().filter(|member| member.queue.is_some());
        queued.for_each(|member| queue::order::make_room(member.backend, backends.members.len()));
        backends
    }

    /// Adds a second backend on the device of `id`, or an entry that stands for the host, if weights can be streamed.
    fn open_upload_queue(&mut self, id: BackendId, stream: Choice) -> bool {
        let member = &self.members[id];
        let (device, buft, by_host) = (member.backend.required_device(), member.buft, member.family.streams_by_host);
        let is_proven = if by_host { member.holds_well } else { member.family.streams_well };
        let wanted = stream == Choice::On || (stream == Choice::Auto && is_proven);
        let able = can_wait(member, member) && (by_host || !member.family.local_events) && member.moves(buft);
        if !wanted || !able || self.id(member.backend) != Some(id) || self.members.len() == MAX_BACKENDS {
            return false;
        }
        if by_host {
            self.members.push(Member { own: None, queue: None, ..*member });
            return true;
        }
        let Some(own) = OwnBackend::open(device) else { return false };
        let mut upload_queue = Member::new(own.backend(), buft);
        upload_queue.own = Some(own);
        can_wait(member, &upload_queue).then(|| self.members.push(upload_queue)).is_some()
    }

    fn describe(&mut self) {
        // An arena is a buffer type, whether queues work in it, and the upload queue that has it to itself.
        let mut arenas: Vec<(BufferType, bool, Option<usize>)> = Vec::new();
        let described = self.members.iter().enumerate().map(|(index, member)| {
            let (queued, upload_queue) = (member.queue.is_some(), Some(index).filter(|&index| index >= self.n_given));
            let mut arena = |buft, queued| {
                ArenaId::new(intern(&mut arenas, (buft, queued || upload_queue.is_some(), upload_queue)))
            };
            let (device, family) = (member.backend.required_device(), member.family);
            let may_reach_pinned = family.reads_pinned || family.has_usm || device.kind() == DEVICE_IGPU;
            let may_reach_ring = may_reach_pinned && device.host_buffer_type() == Some(self.ring_type);
            devices::Backend {
                arena: arena(member.buft, queued),
                input_arena: arena(member.buft, queued && !member.buft.is_host()),
                queue: self.id(member.backend).filter(|_| queued),
                events: member.queue.as_ref().is_some_and(|queue| queue.has_events()),
                waits_on: self.those(|other| can_wait(member, other)),
                uploads_overtake: family.uploads_overtake,
                can_be_forced_in_place: may_reach_ring && family.reads_pinned,
                may_reach_ring,
            }
        });
        self.devices.backends = described.collect();
        self.arena_types = arenas.iter().map(|&(buft, ..)| buft).collect();
        self.devices.arenas = arenas
            .iter()
            .map(|&(buft, queued, _)| Arena { memory: self.memory(buft), exposed: !queued && buft.is_host() })
            .collect();
        self.devices.ring = self.memory(self.ring_type);
        let accepted_by = self.those(|member| member.queue.is_none() && member.buft.is_host());
        self.devices.bare = Memory { kind: u16::MAX, host: true, accepted_by, native_to: BackendSet::default() };
    }

    fn those(&self, wanted: impl Fn(&Member) -> bool) -> BackendSet {
        (0..self.members.len()).map(BackendId::new).filter(|&id| wanted(&self.members[id])).collect()
    }

    fn memory(&self, buft: BufferType) -> Memory {
        let kind = intern(&mut self.kinds.lock(), buft) as u16;
        let accepts = |&id: &BackendId| self.members[id].backend.required_device().supports_buffer_type(buft);
        let accepted_by = (0..self.n_given).map(BackendId::new).filter(accepts).collect();
        Memory { kind, host: buft.is_host(), accepted_by, native_to: self.those(|member| member.moves(buft)) }
    }

    pub fn storage(&self, buffer: Buffer) -> Storage {
        let (memory, weights) = (self.memory(buffer.buffer_type()), buffer.usage() == USAGE_WEIGHTS);
        let may_be_uploaded = weights && memory.host && self.queues().next().is_some();
        let read_only = may_be_uploaded && buffer::record::is_read_only(buffer);
        Storage::Buffer { memory, weights, read_only, borrowed: buffer.usage() == USAGE_COMPUTE, moved: false }
    }

    pub fn id(&self, backend: Backend) -> Option<BackendId> {
        self.members.iter().position(|member| member.backend == backend).map(BackendId::new)
    }

    pub fn required_id(&self, backend: Backend) -> BackendId {
        self.id(backend).unwrap_or_else(|| fatal!("backend {backend} does not belong to this scheduler"))
    }

    pub fn queue(&self, id: QueueId) -> &Arc<Queue> {
        self.members[id].queue.as_ref().expect("a queue id names an asynchronous backend")
    }

    pub fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.members.iter().filter_map(|member| member.queue.as_deref())
    }

    pub fn are_idle(&self) -> bool {
        !self.queues().any(Queue::is_busy)
    }

    /// Whether the queues of other schedulers have pending work.
    pub fn others_are_busy(&self) -> bool {
        queue::conflicts::others_are_busy(|backend| self.id(backend).is_some())
    }

    /// The arenas whose bytes are reported under `backend`: those whose buffer type no earlier backend has.
    pub fn reported_arenas(&self, backend: BackendId) -> impl Iterator<Item = ArenaId> {
        let first_user =
            |arena| self.devices.backends.iter().position(|user| user.arena == arena || user.input_arena == arena);
        let is_reported =
            move |&arena: &ArenaId| first_user(share::merged(&self.devices, arena)) == Some(backend.index());
        (0..self.arena_types.len()).map(ArenaId::new).filter(is_reported)
    }

    pub fn exposed_arenas(&self) -> impl Iterator<Item = ArenaId> {
        (0..self.arena_types.len()).map(ArenaId::new).filter(|&arena| self.devices.arenas[arena].exposed)
    }

    /// Answers the planner's questions about `tensors`.
    pub fn oracle<'a>(&'a self, tensors: &'a [Tensor]) -> impl Oracle + 'a {
        struct Asker<'a>(&'a [Member], &'a [Tensor]);
        impl Oracle for Asker<'_> {
            fn supports(&self, backend: BackendId, tensor: TensorId) -> bool {
                self.0[backend.index()].backend.required_device().supports_op(self.1[tensor.index()])
            }

            fn wants(&self, backend: BackendId, tensor: TensorId) -> bool {
                self.0[backend.index()].backend.required_device().wants_op(self.1[tensor.index()])
            }
        }
        Asker(&self.members, tensors)
    }
}

/// The pinned memory that the CPU computes in, or else that of a device with a queue, or else what the CPU has.
fn ring_type(members: &[Member]) -> BufferType {
    let pinned = |member: &Member| member.backend.required_device().host_buffer_type();
    let cpu = members[members.len() - 1].buft;
    let of_queues = members.iter().filter(|member| member.queue.is_some()).filter_map(pinned);
    let mut choices = members.iter().filter_map(pinned).filter(|&buft| buft == cpu).chain(of_queues).chain([cpu]);
    choices.find(|buft| buft.is_host()).unwrap_or_else(buffer::cpu::buffer_type)
}

/// Whether `waiter`'s queue can wait for an event of `other` without the host. A backend takes every event for one of
/// its own kind, so the two must come from one registry.
fn can_wait(waiter: &Member, other: &Member) -> bool {
    let registry = |member: &Member| member.backend.required_device().registry();
    let related =
        waiter.backend == other.backend || (registry(waiter) == registry(other) && !waiter.family.local_events);
    related
        && waiter.backend.vtable().event_wait.is_some()
        && other.queue.as_ref().is_some_and(|queue| queue.has_events())
}
