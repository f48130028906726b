//! A scheduler without ggml: it drives the planner as `sched` does, over buffers that are only numbers.

use super::builder::{Built, Given};
use super::graphs::random_schedule;
use super::machine::{Bound, Recorder};
use super::rig::Rig;
use super::rng::Rng;
use crate::plan::check::kernel::Kernel;
use crate::plan::check::trace::{Buffer, BufferId, BufferType, Call, Case, Event, Trace};
use crate::plan::devices::{ArenaId, BackendId, Memory};
use crate::plan::graph::{Graph, Storage, TensorId, ids};
use crate::plan::lifetimes::lifetimes;
use crate::plan::memory::{Base, MemoryMap};
use crate::plan::pack::fits;
use crate::plan::place::Oracle;
use crate::plan::ranges::{Space, Span};
use crate::plan::reserve::{Intent, Reservations};
use crate::plan::routing::Routing;
use crate::plan::split::SplitId;
use crate::plan::stage::{Manner, Staging};
use crate::plan::steps::Region;
use crate::plan::stream::Stream;
use crate::plan::submit::{Program, Submission};
use crate::plan::{Plan, Schedule, route, share};
use std::rc::Rc;

/// What a rig's backends say of a graph's nodes.
pub struct Backends<'a>(pub &'a Rig, pub &'a Graph);

impl Oracle for Backends<'_> {
    fn supports(&self, backend: BackendId, tensor: TensorId) -> bool {
        let is_cpu = backend.index() + 1 == self.0.members.len();
        is_cpu || Kernel::of(self.1.shape(tensor)).refused_by >> self.0.members[backend].identity & 1 == 0
    }

    fn wants(&self, backend: BackendId, tensor: TensorId) -> bool {
        Kernel::of(self.1.shape(tensor)).wanted_by >> self.0.members[backend].identity & 1 == 1
    }
}

pub struct Model {
    pub machine: Recorder,
    pub buffers: Vec<Buffer>,
    /// By buffer.
    spans: Vec<Span>,
    pub reservations: Reservations,
    /// By arena.
    chunks: Vec<Vec<BufferId>>,
    slots: Vec<BufferId>,
    /// The slots that were chosen, in order.
    pub chosen: Vec<usize>,
    /// The allocated graph, without optional memory.
    pub allocated: Option<(Rc<Case>, Rc<MemoryMap>)>,
}

impl Model {
    pub fn new(rig: Rig, rng: Rng) -> Self {
        let machine = Recorder::new(rig, rng);
        let rules = machine.devices.arenas.iter().map(|arena| machine.rig.types[usize::from(arena.memory.kind)].rules);
        Self {
            reservations: Reservations::new(rules, machine.devices.pipelined),
            chunks: vec![Vec::new(); machine.devices.arenas.len()],
            buffers: Vec::new(),
            spans: Vec::new(),
            slots: Vec::new(),
            chosen: Vec::new(),
            allocated: None,
            machine,
        }
    }

    pub fn type_of(&self, memory: Memory) -> BufferType {
        self.machine.rig.types[usize::from(memory.kind)]
    }

    /// Host buffers lie back to back, so that spans of different buffers touch.
    pub fn buffer(&mut self, memory: Memory, size: u64, owned: bool) -> BufferId {
        let top = self.spans.iter().rfind(|span| span.base == Space::HOST).map_or(64, |span| span.end);
        let own_space = Space(Space::SLOT.0 + 1 + self.buffers.len());
        self.spans.push(if memory.host { Span::new(Space::HOST, top, size) } else { Span::new(own_space, 64, size) });
        self.buffers.push(Buffer { memory, size, owned });
        BufferId::new(self.buffers.len() - 1)
    }

    /// Memory for one of the caller's own tensors.
    pub fn give(&mut self, storage: Storage, size: u64) -> Given {
        let memory = self.machine.devices.given_memory(storage).expect("the storage is allocated");
        Given { buffer: self.buffer(memory, size, false), storage }
    }

    pub fn chunk_sizes(&self, arena: ArenaId) -> Vec<u64> {
        self.chunks[arena].iter().map(|&chunk| self.buffers[chunk].size).collect()
    }

    fn replace(&mut self, arena: ArenaId, sizes: Vec<u64>) {
        let memory = self.machine.devices.arenas[arena].memory;
        self.chunks[arena] = sizes.into_iter().map(|size| self.buffer(memory, size, true)).collect();
    }

    /// Plans a graph, and makes the buffers that it needs.
    fn provide(&mut self, built: &Built, intent: Intent) -> (Rc<Case>, Rc<MemoryMap>) {
        let (graph, Recorder { rig, devices, rng, .. }) = (&built.graph, &self.machine);
        let routing = route(graph, devices, rig.in_place, &Backends(rig, graph)).expect("the CPU supports every op");
        let schedule = if rig.optimizes {
            random_schedule(&mut rng.borrow_mut(), graph, &routing)
        } else {
            Schedule::unchanged(graph)
        };
        let routing = if rig.shares { share::shared(graph, devices, &routing, &schedule) } else { routing };
        let fuses: Vec<_> = devices.arenas.iter().map(|arena| self.type_of(arena.memory).rules.fuses).collect();
        let lives_of = |routing: &Routing| {
            lifetimes(graph, routing, &schedule, &fuses, devices.pipelined, |id, arena| {
                let ty = self.type_of(devices.arenas[arena].memory);
                let bytes = ty.padded(graph.shape(routing.original(graph, id)));
                (bytes, bytes.next_multiple_of(ty.rules.alignment))
            })
        };
        let mut lives = lives_of(&routing);
        if !rig.shares && share::makes_a_difference(devices, &lives) {
            lives = share::kept_apart(devices, lives, || lives_of(&share::shared(graph, devices, &routing, &schedule)));
        }
        let lives = Rc::new(lives);
        let arrangement = self.reservations.arrange(&lives, None, |arena| self.chunk_sizes(arena), intent);
        let arrangement = arrangement.expect("no addresses were known");
        for arena in (0..self.chunks.len()).map(ArenaId::new) {
            if !self.reservations.suffice(arena, &arrangement, &self.chunk_sizes(arena)) {
                self.machine.synchronize();
                self.replace(arena, self.reservations.chunks_for(arena, &arrangement));
            }
        }
        let sizes: Vec<_> = (0..self.chunks.len()).map(|arena| self.chunk_sizes(ArenaId::new(arena))).collect();
        self.reservations.remember(&arrangement, |arena| sizes[arena].clone(), intent);
        let memory = MemoryMap::new(graph, &routing, lives, arrangement);
        let case = Case {
            graph: graph.clone(),
            given: built.given.clone(),
            held: Vec::new(),
            addresses: memory.addresses.clone(),
            chunks: self.chunks.clone(),
            routing,
            schedule,
        };
        let case = Rc::new(case);
        self.machine.note(Event::Planned(case.clone()));
        (case, Rc::new(memory))
    }

    pub fn reserve(&mut self, built: &Built) {
        self.machine.synchronize();
        self.provide(built, Intent::Reserve);
        (self.machine.bound, self.allocated) = (None, None);
    }

    pub fn allocate(&mut self, built: &Built) {
        self.allocated = Some(self.provide(built, Intent::Run));
    }

    fn finds_memory(&self) -> bool {
        self.machine.rng.borrow_mut().u8(..8) >= self.machine.rig.starves
    }

    /// Plans the next submission with whatever optional memory it finds, and takes that.
    fn plan(&mut self, case: &Case, memory: &MemoryMap, adopting: bool) -> Plan {
        let (graph, devices, rig) = (&case.graph, self.machine.devices.clone(), self.machine.rig.clone());
        let manner = Manner { adopting, offering: rig.copy_callback && case.routing.has_offers() };
        let staging = Staging::new(graph, &case.routing, manner, self.type_of(devices.ring).rules.alignment);
        let staging = Some(staging).filter(|staging| staging.slot_bytes > 0 && rig.slots > 0 && self.finds_memory());
        let slot_bytes = staging.as_ref().map_or(0, |staging| staging.slot_bytes);
        if slot_bytes > self.slots.first().map_or(0, |&slot| self.buffers[slot].size) {
            self.slots = (0..rig.slots).map(|_| self.buffer(devices.ring, slot_bytes, true)).collect();
        }
        let mut streams = Vec::new();
        for (&upload_queue, limits) in devices.upload_queues.iter().zip(rig.streaming.into_iter().cycle()) {
            let rules = self.type_of(devices.arenas[upload_queue.arena].memory).rules;
            let stream = Stream::new(graph, &devices, &case.routing, &memory.lifetimes, upload_queue, limits, rules);
            let Some(stream) = stream.filter(|_| self.finds_memory()) else { continue };
            if !fits(&stream.layout.extents, &self.chunk_sizes(upload_queue.arena)) {
                self.replace(upload_queue.arena, stream.layout.extents.clone());
            }
            streams.push(stream);
        }
        Plan::new(graph, &devices, &case.routing, memory, staging.as_ref(), streams.iter(), true)
    }

    pub fn locate(&self, case: &Case, region: Region) -> Span {
        let buffer = match region.base {
            Base::Chunk(arena, chunk) => self.spans[case.chunks[arena][usize::from(chunk)]],
            Base::Slot => Span::new(Space::SLOT, 0, 0),
            Base::Held(chunk) => self.spans[case.held[chunk]],
            Base::Given(root) => self.spans[case.given[root].expect("the caller allocated it")],
        };
        Span::new(buffer.base, buffer.start + region.start, region.end - region.start)
    }

    pub fn exposed(&self) -> Vec<Span> {
        let arenas = self.machine.devices.arenas.iter().zip(&self.chunks).filter(|(arena, _)| arena.exposed);
        arenas.flat_map(|(_, chunks)| chunks).map(|&chunk| self.spans[chunk]).collect()
    }

    /// Gives the machine the allocated graph as `plan` has it.
    fn bind(&mut self, plain: &Case, plan: Plan) -> Program {
        let Plan { routing, addresses, steps } = plan;
        let case = Rc::new(Case { routing, addresses, chunks: self.chunks.clone(), ..plain.clone() });
        let locate = |region| self.locate(&case, region);
        let span_of = |id: TensorId| {
            let address = case.addresses[id];
            locate(Region { base: address.base, start: address.offset, end: address.offset + case.shape(id).bytes })
        };
        let spans: Vec<_> = ids(0..case.addresses.len()).map(span_of).collect();
        let program = Program::new(steps.map(locate), &case.graph, &case.routing, self.exposed(), |id| spans[id]);
        self.machine.bound = Some(Bound { case, spans });
        program
    }

    /// Writes the allocated graph's inputs, into the slot itself if `prepare` is set, and queues the graph.
    pub fn submit(&mut self, prepare: bool, stop_at: Option<SplitId>) {
        let (plain, memory) = self.allocated.clone().expect("a graph is allocated");
        let plan = self.plan(&plain, &memory, prepare);
        let program = self.bind(&plain, plan);
        let (machine, Bound { case, spans }) = (&self.machine, self.machine.bound());
        let queues = machine.queues();
        // Device memory is written by a blocking set, which waits for its users. So is a tensor that an earlier graph
        // used as something other than an input, which that graph did not promise to be done with.
        let by_set = case.filled().filter(|&id| spans[id].base != Space::HOST || case.given[case.owner(id)].is_some());
        queues.settle(&[], &by_set.map(|id| spans[id]).collect::<Vec<_>>());

        let slots: Vec<_> = self.slots.iter().map(|&slot| self.spans[slot]).collect();
        let last_used = |slot| self.chosen.iter().rposition(|&other| other == slot).map_or(0, |turn| turn as u64 + 1);
        let slot = queues.choose_slot(&slots, last_used);
        let adopted = case.routing.stages.iter().any(|stage| stage.adoptable);
        if adopted {
            queues.settle(&[], &[slots[slot]]);
        }
        machine.note(Event::Submit(Call { case: case.clone(), slot: self.slots.get(slot).copied(), adopted }));
        machine.stop_at.set(stop_at);
        let submission = Submission {
            performer: &self.machine,
            queues,
            routing: &case.routing,
            program: &program,
            slot: slots.get(slot).map_or(0, |slot| slot.start),
            protect: machine.rig.protect,
            adopted,
        };
        submission.run();
        machine
            .note(Event::Returned { complete: stop_at.is_none_or(|split| split.index() >= case.routing.splits.len()) });
        self.chosen.push(slot);
    }

    pub fn trace(&self) -> Trace {
        let Recorder { rig, devices, events, .. } = &self.machine;
        Trace {
            devices: devices.clone(),
            in_place: rig.in_place,
            types: rig.types.clone(),
            buffers: self.buffers.clone(),
            events: events.borrow().clone(),
        }
    }
}
