//! A scheduler without ggml: it drives the planner as `sched` does, over buffers that are only numbers.

use super::builder::{Built, Given};
use super::graphs::random_schedule;
use super::machine::{Bound, Recorder};
use super::rig::Rig;
use super::rng::Rng;
use crate::plan::check::kernel::Kernel;
use crate::plan::check::trace::{Buffer, BufferId, BufferType, Call, Case, Event, Trace};
use crate::plan::devices::{BackendId, Memory, Policy};
use crate::plan::graph::{Graph, Storage, TensorId, ids};
use crate::plan::lifetimes::lifetimes;
use crate::plan::memory::{Base, MemoryMap};
use crate::plan::place::Oracle;
use crate::plan::ranges::{Space, Span};
use crate::plan::reserve::{Intent, Reservation};
use crate::plan::split::SplitId;
use crate::plan::steps::Region;
use crate::plan::submit::{Program, Submission};
use crate::plan::{Plan, Schedule, route};
use std::rc::Rc;

struct Answers<'a>(&'a Rig, &'a Graph);

impl Oracle for Answers<'_> {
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
    /// By arena.
    reservations: Vec<Reservation>,
    chunks: Vec<Vec<BufferId>>,
    slots: Vec<BufferId>,
    /// The slots that were chosen, in order.
    pub chosen: Vec<usize>,
    program: Option<Program>,
}

impl Model {
    pub fn new(rig: Rig, rng: Rng) -> Self {
        let machine = Recorder::new(rig, rng);
        let rules = machine.devices.arenas.iter().map(|arena| machine.rig.types[usize::from(arena.memory.kind)].rules);
        Self {
            reservations: rules.map(Reservation::new).collect(),
            chunks: vec![Vec::new(); machine.devices.arenas.len()],
            buffers: Vec::new(),
            spans: Vec::new(),
            slots: Vec::new(),
            chosen: Vec::new(),
            program: None,
            machine,
        }
    }

    fn type_of(&self, memory: Memory) -> BufferType {
        self.machine.rig.types[usize::from(memory.kind)]
    }

    /// Host buffers lie back to back, so that spans of different buffers touch.
    fn buffer(&mut self, memory: Memory, size: u64, owned: bool) -> BufferId {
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

    fn chunk_sizes(&self, arena: usize) -> Vec<u64> {
        self.chunks[arena].iter().map(|&chunk| self.buffers[chunk].size).collect()
    }

    /// Plans a graph, and makes the buffers that it needs.
    fn provide(&mut self, built: &Built, intent: Intent) -> (Rc<Case>, Plan) {
        let (graph, Recorder { rig, devices, rng, .. }) = (&built.graph, &self.machine);
        let policy = Policy { slots: rig.slots > 0, in_place: rig.in_place, streaming: rig.streaming };
        let routing = route(graph, devices, policy, &Answers(rig, graph)).expect("the CPU supports every op");
        let schedule = if rig.optimizes {
            random_schedule(&mut rng.borrow_mut(), graph, &routing)
        } else {
            Schedule::unchanged(graph)
        };
        let lives = lifetimes(graph, &routing, &schedule, devices.arenas.len(), devices.keep_inputs, |id, arena| {
            let ty = self.type_of(devices.arenas[arena].memory);
            ty.padded(graph.shape(routing.original(graph, id))).next_multiple_of(ty.rules.alignment)
        });
        let arrange = |(arena, items): (usize, &Vec<_>)| {
            self.reservations[arena].arrange(items, &self.chunk_sizes(arena), intent)
        };
        let packings = lives.items.iter().enumerate().map(arrange).collect();
        let memory =
            MemoryMap::new(graph, &routing, Rc::new(lives), packings, self.type_of(devices.ring).rules.alignment);
        let plan = Plan::new(graph, devices, &routing, memory);
        self.commit(&plan.memory, intent);
        let case = Case {
            graph: graph.clone(),
            given: built.given.clone(),
            addresses: plan.memory.addresses.clone(),
            stage_offsets: plan.memory.stage_offsets.clone(),
            chunks: self.chunks.clone(),
            routing,
            schedule,
        };
        let case = Rc::new(case);
        self.machine.note(Event::Planned(case.clone()));
        (case, plan)
    }

    fn commit(&mut self, memory: &MemoryMap, intent: Intent) {
        let before = self.buffers.len();
        for (arena, packing) in memory.packings.iter().enumerate() {
            if !packing.layout.fits(&self.chunk_sizes(arena)) {
                let (kind, sizes) =
                    (self.machine.devices.arenas[arena].memory, self.reservations[arena].chunks_for(packing));
                self.chunks[arena] = sizes.into_iter().map(|size| self.buffer(kind, size, true)).collect();
            }
            self.reservations[arena].remember(packing, intent);
        }
        if memory.slot_bytes > self.slots.first().map_or(0, |&slot| self.buffers[slot].size) {
            let (ring, depth) = (self.machine.devices.ring, self.machine.rig.slots);
            self.slots = (0..depth).map(|_| self.buffer(ring, memory.slot_bytes, true)).collect();
        }
        if self.buffers.len() > before {
            self.machine.synchronize();
        }
    }

    pub fn reserve(&mut self, built: &Built) {
        self.machine.synchronize();
        self.provide(built, Intent::Reserve);
        (self.machine.bound, self.program) = (None, None);
    }

    pub fn allocate(&mut self, built: &Built) {
        let (case, plan) = self.provide(built, Intent::Run);
        let locate = |region: Region| {
            let buffer = match region.base {
                Base::Chunk(arena, chunk) => self.spans[self.chunks[arena][usize::from(chunk)]],
                Base::Slot => Span::new(Space::SLOT, 0, 0),
                Base::Given(root) => self.spans[case.given[root].expect("the caller allocated it")],
            };
            Span::new(buffer.base, buffer.start + region.start, region.end - region.start)
        };
        let span_of = |id: TensorId| {
            let address = case.addresses[id];
            locate(Region { base: address.base, start: address.offset, end: address.offset + case.shape(id).bytes })
        };
        let spans: Vec<_> = ids(0..case.addresses.len()).map(span_of).collect();
        let arenas = self.machine.devices.arenas.iter().zip(&self.chunks).filter(|(arena, _)| arena.exposed);
        let exposed = arenas.flat_map(|(_, chunks)| chunks).map(|&chunk| self.spans[chunk]);
        let exposed = exposed.chain(case.routing.volatile.iter().map(|&id| spans[id])).collect();
        self.program = Some(Program::new(plan.steps.map(locate), exposed, &case.routing));
        self.machine.bound = Some(Bound { case, spans });
    }

    /// Writes the allocated graph's inputs, into the slot itself if `prepare` is set, and queues the graph.
    pub fn submit(&mut self, prepare: bool, stop_at: Option<SplitId>) {
        let (machine, Bound { case, spans }) = (&self.machine, self.machine.bound());
        let queues = machine.queues();
        // Device memory is written by a blocking set, which waits for its users. So is a tensor that an earlier graph
        // used as something other than an input, which that graph did not promise to be done with.
        let by_set = case.filled().filter(|&id| spans[id].base != Space::HOST || case.given[case.owner(id)].is_some());
        queues.settle(&[], &by_set.map(|id| spans[id]).collect::<Vec<_>>());

        let slots: Vec<_> = self.slots.iter().map(|&slot| self.spans[slot]).collect();
        let last_used = |slot| self.chosen.iter().rposition(|&other| other == slot).map_or(0, |turn| turn as u64 + 1);
        let slot = queues.choose_slot(&slots, last_used);
        let adopted = prepare && case.routing.stages.iter().any(|stage| stage.adoptable);
        if adopted {
            queues.settle(&[], &[slots[slot]]);
        }
        machine.note(Event::Submit(Call { case: case.clone(), slot: self.slots.get(slot).copied(), adopted }));
        machine.stop_at.set(stop_at);
        let submission = Submission {
            queues,
            routing: &case.routing,
            program: self.program.as_ref().expect("a graph is allocated"),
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
