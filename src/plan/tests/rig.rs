//! Made-up hardware, described to the planner the way a scheduler describes real backends.

use super::rng::Rng;
use crate::config::{Choice, MAX_RING_DEPTH};
use crate::plan::check::trace::BufferType;
use crate::plan::devices::{Arena, ArenaId, Backend, BackendId, BackendSet, Devices, Memory, UploadQueue};
use crate::plan::pack::Rules;
use crate::plan::stream::Limits;

/// The kinds of memory that every rig has. Each device's own comes after them.
pub const PLAIN: u16 = 0;
pub const PINNED: u16 = 1;
const FIRST_OWN: u16 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Member {
    /// The same for a backend that is listed twice.
    pub identity: usize,
    /// The kind of memory that it computes in.
    pub computes_in: u16,
    /// The kind that it can queue transfers for.
    pub moves: Option<u16>,
    pub reads_pinned: bool,
    pub reads_all_host: bool,
    pub queued: bool,
    pub events: bool,
    /// Members of one family can wait for each other's events.
    pub family: u8,
    pub waits: bool,
    pub uploads_overtake: bool,
    pub can_be_forced: bool,
    pub streams_by_host: bool,
}

impl Member {
    /// A GPU with memory of its own, and every feature that is of help.
    pub fn discrete(identity: usize) -> Self {
        let own = FIRST_OWN + identity as u16;
        Self {
            identity,
            computes_in: own,
            moves: Some(own),
            reads_pinned: false,
            reads_all_host: false,
            queued: true,
            events: true,
            family: 0,
            waits: true,
            uploads_overtake: false,
            can_be_forced: false,
            streams_by_host: false,
        }
    }

    pub fn integrated(identity: usize) -> Self {
        Self { reads_pinned: true, ..Self::discrete(identity) }
    }

    /// The CPU, or a library such as BLAS.
    fn on_host(identity: usize, computes_in: u16) -> Self {
        Self { computes_in, moves: None, reads_all_host: true, queued: false, ..Self::discrete(identity) }
    }

    fn random(rng: &mut Rng, earlier: &[Self], cpu_memory: u16) -> Self {
        let identity = earlier.len();
        let plain = Self::discrete(identity);
        let gpu = Self {
            moves: plain.moves.filter(|_| rng.u8(..8) > 0),
            events: rng.u8(..4) > 0,
            family: u8::from(rng.u8(..5) == 0),
            waits: rng.u8(..6) > 0,
            uploads_overtake: rng.u8(..4) == 0,
            can_be_forced: rng.bool(),
            streams_by_host: rng.u8(..4) == 0,
            ..plain
        };
        match (rng.u8(..14), rng.choice(earlier)) {
            (0, Some(&listed)) => listed,
            (1, Some(&same_device)) => Self { identity, ..same_device },
            (2, _) => Self::on_host(identity, cpu_memory),
            (3, _) => Self { queued: false, ..gpu },
            (4, _) => Self { computes_in: cpu_memory, reads_all_host: true, ..gpu },
            (5, _) => Self { reads_all_host: true, ..gpu },
            (6..=8, _) => Self { reads_pinned: true, ..gpu },
            _ => gpu,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Rig {
    /// The last is the CPU.
    pub members: Vec<Member>,
    /// By kind of memory.
    pub types: Vec<BufferType>,
    /// By kind of memory.
    pub is_host: Vec<bool>,
    pub ring_memory: u16,
    pub slots: usize,
    pub protect: bool,
    pub in_place: Choice,
    pub op_offload: bool,
    pub pipelined: bool,
    /// Of 8 queued transfers, how many a backend declines.
    pub declines: u8,
    /// Of 8 submissions, how many find no optional memory.
    pub starves: u8,
    /// Backends share bytes as they do on stock.
    pub shares: bool,
    pub copy_callback: bool,
    /// Backends reorder their splits, and add allocation dependencies.
    pub optimizes: bool,
    /// Each device that can have an upload queue has one.
    pub streaming: Option<Limits>,
}

impl Rig {
    /// These devices and a CPU, with a scheduler's default settings.
    pub fn with(devices: &[Member]) -> Self {
        let kinds = usize::from(FIRST_OWN) + devices.len();
        Self {
            members: [devices, &[Member::on_host(devices.len(), PINNED)]].concat(),
            types: vec![
                BufferType {
                    rules: Rules {
                        alignment: 4,
                        max_chunk: u64::MAX,
                        any_order: true,
                        fuses: false,
                        min_saving: Some(1)
                    },
                    padding: 0
                };
                kinds
            ],
            is_host: (0..kinds).map(|kind| kind < usize::from(FIRST_OWN)).collect(),
            ring_memory: PINNED,
            slots: 2,
            protect: true,
            in_place: Choice::Auto,
            op_offload: true,
            pipelined: false,
            declines: 0,
            starves: 0,
            shares: false,
            copy_callback: false,
            optimizes: false,
            streaming: None,
        }
    }

    pub fn random(rng: &mut Rng) -> Self {
        let (cpu_memory, ring_memory) =
            [(PINNED, PINNED), (PINNED, PINNED), (PLAIN, PINNED), (PLAIN, PLAIN)][rng.usize(..4)];
        let mut devices = Vec::new();
        for _ in 0..rng.usize(0..=16).div_ceil(4) {
            devices.push(Member::random(rng, &devices, cpu_memory));
        }
        let mut rig = Self {
            ring_memory,
            slots: rng.usize(..=usize::from(MAX_RING_DEPTH)),
            in_place: [Choice::Auto, Choice::On, Choice::Off][rng.usize(..3)],
            op_offload: rng.u8(..4) > 0,
            pipelined: rng.u8(..4) == 0,
            declines: [0, 0, 2, 8][rng.usize(..4)],
            starves: [0, 0, 3][rng.usize(..3)],
            shares: rng.u8(..4) == 0,
            copy_callback: rng.bool(),
            optimizes: rng.bool(),
            ..Self::with(&devices)
        };
        rig.members[devices.len()].computes_in = cpu_memory;
        for (ty, host) in rig.types.iter_mut().zip(&mut rig.is_host) {
            let max_chunk = if rng.u8(..3) == 0 { rng.u64(8..96) } else { u64::MAX };
            let padding = if *host { 0 } else { rng.u64(..6) };
            *ty = BufferType {
                rules: Rules {
                    alignment: 1 << rng.u8(..4),
                    max_chunk,
                    any_order: rng.u8(..4) > 0,
                    fuses: rng.bool(),
                    min_saving: Some(1),
                },
                padding,
            };
            *host |= rng.u8(..6) == 0;
        }
        rig.streaming = rng.bool().then(|| Limits { slots: rng.u8(2..6), memory: rng.u64(16..400), min_weight: 1 });
        rig
    }

    /// The devices that have an upload queue.
    fn streamers(&self) -> impl Iterator<Item = Member> + Clone {
        let able = |&(at, member): &(usize, Member)| {
            member.identity == at && member.queued && member.events && member.moves == Some(member.computes_in)
        };
        self.members
            .iter()
            .copied()
            .enumerate()
            .filter(able)
            .map(|(_, member)| member)
            .filter(|_| self.streaming.is_some())
    }

    /// Among the members and their upload queues.
    fn those(&self, wanted: impl Fn(&Member) -> bool) -> BackendSet {
        let all = self.members.iter().copied().chain(self.streamers()).enumerate();
        all.filter(|(_, member)| wanted(member)).map(|(at, _)| BackendId::new(at)).collect()
    }

    pub fn memory(&self, kind: u16) -> Memory {
        let host = self.is_host[usize::from(kind)];
        let accepts = |member: &Member| {
            member.computes_in == kind || (host && member.reads_all_host) || (kind == PINNED && member.reads_pinned)
        };
        Memory {
            kind,
            host,
            accepted_by: self.those(accepts).iter().filter(|id| id.index() < self.members.len()).collect(),
            native_to: self.those(|member| member.moves == Some(kind)),
        }
    }

    pub fn devices(&self) -> Devices {
        let mut arenas: Vec<(u16, bool)> = Vec::new();
        let mut arena = |key| {
            if !arenas.contains(&key) {
                arenas.push(key);
            }
            ArenaId::new(arenas.iter().take_while(|&&other| other != key).count())
        };
        let is_host = |member: &Member| self.is_host[usize::from(member.computes_in)];
        let describe = |member: &Member| Backend {
            arena: arena((member.computes_in, member.queued)),
            input_arena: arena((member.computes_in, member.queued && !is_host(member))),
            queue: member.queued.then(|| BackendId::new(member.identity)),
            events: member.queued && member.events,
            waits_on: self.those(|other| member.waits && other.queued && other.events && other.family == member.family),
            uploads_overtake: member.uploads_overtake,
            can_be_forced_in_place: member.can_be_forced && self.ring_memory == PINNED,
            may_reach_ring: member.can_be_forced,
        };
        let mut backends: Vec<_> = self.members.iter().map(describe).collect();
        let mut upload_queues = Vec::new();
        for member in self.streamers() {
            let (queue, arena) = (BackendId::new(backends.len()), ArenaId::new(arenas.len()));
            let (backend, by_host) = (BackendId::new(member.identity), member.streams_by_host);
            upload_queues.push(UploadQueue { backend, queue, arena, by_host });
            let queue = (!by_host).then_some(queue);
            backends.push(Backend { arena, input_arena: arena, queue, ..backends[backend] });
            arenas.push((member.computes_in, true));
        }
        let arenas = arenas.iter().map(|&(kind, queued)| (self.memory(kind), queued));
        let accepted_by = self.those(|member| !member.queued && is_host(member));
        Devices {
            backends,
            upload_queues,
            arenas: arenas.map(|(memory, queued)| Arena { memory, exposed: memory.host && !queued }).collect(),
            ring: self.memory(self.ring_memory),
            bare: Memory { kind: u16::MAX, host: true, accepted_by, native_to: BackendSet::default() },
            op_offload: self.op_offload,
            pipelined: self.pipelined,
        }
    }
}
