//! Random runs in which every graph that can be is held in a window.

use super::for_each_seed;
use super::fusions::{fused_pairs, overlaps};
use super::graphs::{MAX_BYTES, layered_graph};
use super::machine::Recorder;
use super::model::Model;
use super::rig::{PLAIN, Rig};
use super::rng::Rng;
use super::runs::{MAX_SCALE, assert_sound, random_setup};
use crate::plan::check::check;
use crate::plan::check::trace::{BufferId, Call, Case, Event, Trace};
use crate::plan::devices::ArenaId;
use crate::plan::graph::{Storage, TensorId};
use crate::plan::hold::{HeldChunk, Holdable, Holding, Pattern};
use crate::plan::memory::Base;
use crate::plan::routing::Transfer;
use crate::plan::split::SplitId;
use crate::plan::steps::{Action, Region};
use crate::plan::submit::{Command, Outcome, Performer, Program, Submission};
use crate::plan::window::{Rank, Window};
use std::rc::Rc;

/// Says whose turn it is before each step.
struct InTurn<'a>(&'a Recorder, usize);

impl Performer for InTurn<'_> {
    fn step(&self, _: Action, _: SplitId, commands: impl FnOnce() -> Outcome) -> Outcome {
        self.0.note(Event::Turn(self.1));
        commands()
    }

    fn perform(&self, command: Command) -> Outcome {
        self.0.perform(command)
    }
}

struct Holder {
    model: Model,
    window: Window,
    graphs: Vec<(Holding, Program)>,
    /// That of the first held graph.
    pattern: Option<Pattern>,
    /// Every chunk so far, and whether a held graph has it.
    chunks: Vec<(HeldChunk, BufferId, bool)>,
}

impl Holder {
    fn chunk(&mut self, want: HeldChunk) -> BufferId {
        let suits = |(had, _, is_taken): &(HeldChunk, _, bool)| {
            had.arena == want.arena
                && had.shared == want.shared
                && had.bytes >= want.bytes
                && (!is_taken || had.shared.is_some())
        };
        let at = self.chunks.iter().position(suits).unwrap_or_else(|| {
            let memory = self.model.machine.devices.arenas[want.arena].memory;
            self.chunks.push((want, self.model.buffer(memory, want.bytes, true), false));
            self.chunks.len() - 1
        });
        self.chunks[at].2 = true;
        self.chunks[at].1
    }

    /// Any pattern must be right, not only the one that would be chosen.
    fn random_pattern(&self, rng: &mut Rng, holdable: &Holdable) -> Option<Pattern> {
        let arenas = (0..self.model.machine.devices.arenas.len()).map(ArenaId::new);
        let lodging = arenas.map(|arena| self.model.chunk_sizes(arena).first().copied().unwrap_or(0)).collect();
        let lodged = Pattern::choose(holdable, Some(lodging)).filter(|_| rng.u8(..4) > 0);
        let mut pattern = lodged.or_else(|| Pattern::choose(holdable, None))?;
        if rng.bool() {
            pattern.starts = (0..rng.usize(..8)).map(|_| rng.bool()).collect();
        }
        Some(pattern)
    }

    fn submit(&mut self, rng: &mut Rng) {
        let (plain, memory) = self.model.allocated.clone().expect("a graph is allocated");
        let devices = &self.model.machine.devices.clone();
        let holding = Holdable::new(&plain.graph, devices, &plain.routing, &memory).and_then(|holdable| {
            self.pattern = self.pattern.take().or_else(|| self.random_pattern(rng, &holdable));
            let rules = |arena: ArenaId| self.model.type_of(devices.arenas[arena].memory).rules;
            Holding::new(&holdable, self.pattern.as_ref()?, rules)
        });
        let Some(holding) = holding else {
            self.run();
            return self.model.submit(false, None);
        };
        let span = |model: &Model, case: &Case, id: TensorId| {
            let (base, start) = (case.addresses[id].base, case.addresses[id].offset);
            model.locate(case, Region { base, start, end: start + case.shape(id).bytes })
        };
        // The caller sets what is not in an exposed arena by a blocking call.
        let is_exposed = |id: &TensorId| plain.routing.homes[*id].is_some_and(|arena| devices.arenas[arena].exposed);
        let set: Vec<_> = plain.filled().filter(|id| !is_exposed(id)).map(|id| span(&self.model, &plain, id)).collect();
        let is_delayed = self.window.delays(&holding, |region| self.model.locate(&plain, region));
        if is_delayed || set.iter().any(|&span| self.window.conflicts(None, Some(span))) {
            self.run();
            return self.submit(rng);
        }
        let (routing, addresses) = (holding.plan.routing.clone(), holding.plan.addresses.clone());
        let chunks = holding.chunks.iter().map(|&want| self.chunk(want)).collect();
        let case = Rc::new(Case { routing, addresses, held: chunks, ..Case::clone(&plain) });
        let captured = holding.inputs.iter().map(|&id| span(&self.model, &case, id));
        self.model.machine.queues().settle(&[], &captured.chain(set).collect::<Vec<_>>());

        let locate = |region| self.model.locate(&case, region);
        self.window.add(&holding, devices, locate);
        let program = Program::new(
            holding.plan.steps.map(locate),
            &case.graph,
            &case.routing,
            self.model.exposed(),
            |_| unreachable!(),
        );
        let [plain, held] = [plain, case].map(|case| Call { case, slot: None, adopted: false });
        self.model.machine.note(Event::Hold { plain, held, inputs: holding.inputs.clone() });
        let head = holding.head as Rank;
        self.graphs.push((holding, program));
        self.advance(head);
        self.model.machine.note(Event::HoldReturned);
    }

    fn advance(&mut self, through: Rank) {
        let machine = &self.model.machine;
        machine.stop_at.set(None);
        let turns: Vec<_> = (0..self.graphs.len()).map(|graph| InTurn(machine, graph)).collect();
        let submissions = self.graphs.iter().zip(&turns).map(|((holding, program), performer)| {
            let (queues, routing) = (machine.queues(), &holding.plan.routing);
            (holding, Submission { queues, performer, routing, program, slot: 0, adopted: false, protect: true })
        });
        let submissions: Vec<_> = submissions.collect();
        self.window.run(through, &submissions, |graph| machine.note(Event::Ended(graph)));
        submissions.last().into_iter().for_each(|(_, last)| last.finish());
    }

    fn run(&mut self) {
        self.advance(Rank::MAX);
        (self.window, self.graphs, self.pattern) = Default::default();
        self.model.machine.note(Event::WindowRan);
        self.chunks.iter_mut().for_each(|chunk| chunk.2 = false);
    }
}

fn run_in_windows(rng: &mut Rng) -> Trace {
    let (rig, count) = (Rig::random(rng), rng.usize(1..=2));
    let (mut model, mut graphs) = random_setup(rng, &rig, count);
    if rng.u8(..6) == 0 {
        let mut layered = |rng: &mut Rng, kind| {
            let storage = Storage::Buffer {
                memory: rig.memory(kind),
                weights: true,
                read_only: rng.bool(),
                borrowed: false,
                moved: false,
            };
            let weights: Vec<_> = (0..rng.usize(2..8)).map(|_| model.give(storage, MAX_BYTES * MAX_SCALE)).collect();
            layered_graph(rng, &weights)
        };
        // The second graph may have its weights on the device, and upload none.
        let second = if rng.bool() { PLAIN } else { rig.members[0].computes_in };
        graphs.iter_mut().zip([PLAIN, second]).for_each(|(graph, kind)| *graph = layered(rng, kind));
    }
    let mut holder = Holder { model, window: Window::default(), graphs: Vec::new(), pattern: None, chunks: Vec::new() };
    graphs.iter().for_each(|graph| holder.model.reserve(&graph.build(MAX_SCALE)));
    for _ in 0..rng.usize(1..=5) {
        let buffers = holder.model.buffers.len();
        holder.model.allocate(&graphs[rng.usize(..count)].build(rng.u64(1..=MAX_SCALE)));
        // Replacing a compute buffer runs the window.
        (holder.model.buffers.len() > buffers).then(|| holder.run());
        for _ in 0..rng.usize(1..=3) {
            holder.submit(rng);
            (rng.u8(..8) == 0).then(|| holder.run());
        }
    }
    holder.run();
    holder.model.trace()
}

#[test]
fn every_window_equals_its_graphs_in_turn() {
    let (mut interleaved, mut caught, mut saved, mut lodged) = (0, 0, 0, 0);
    let enough = for_each_seed(12_000, |rng| {
        let mut trace = run_in_windows(rng);
        assert_sound(&trace);
        for event in &trace.events {
            if let Event::Hold { plain, held: Call { case, .. }, .. } = event {
                saved += assert_kernels_fuse_alike(&trace, &plain.case, case);
                let is_lodged = |copy: &Transfer| {
                    let address = case.addresses[copy.to];
                    copy.host_weight
                        && matches!(address.base, Base::Chunk(..))
                        && address != plain.case.addresses[copy.to]
                };
                lodged += usize::from(case.routing.copies.iter().any(is_lodged));
            }
        }
        let turns = trace.events.iter().filter_map(|event| match event {
            Event::Turn(graph) => Some(Some(*graph)),
            Event::WindowRan => Some(None),
            _ => None,
        });
        if turns.collect::<Vec<_>>().windows(2).any(|pair| pair[1].is_some() && pair[1] < pair[0]) {
            interleaved += 1;
            // The control: every graph is given the first one's memory.
            let mut first = None;
            for event in &mut trace.events {
                if let Event::Hold { held, .. } = event {
                    let chunks = first.get_or_insert_with(|| held.case.held.clone()).clone();
                    let is_alike = chunks.len() == held.case.held.len();
                    is_alike.then(|| Rc::make_mut(&mut held.case).held = chunks);
                }
            }
            caught += usize::from(check(&trace).is_err());
        }
    });
    assert!(!enough || (interleaved > 100 && caught > interleaved / 2), "{caught} of {interleaved}");
    assert!(!enough || (saved > 100 && lodged > 100), "{saved} results were saved, and {lodged} graphs lodged");
}

/// Returns how many results are saved and restored for that.
fn assert_kernels_fuse_alike(trace: &Trace, plain: &Case, held: &Case) -> usize {
    let fuses = |id: TensorId| {
        let Base::Chunk(arena, _) = plain.addresses[id].base else { return false };
        let memory = trace.devices.arenas[arena].memory;
        trace.type_of(memory).rules.fuses && !memory.host
    };
    let is_saved = |&pair: &(TensorId, TensorId)| {
        let is_computed = plain.role(pair.0).is_none() && !plain.shape(pair.0).op.none;
        let (was, is) = (overlaps(plain, pair), overlaps(held, pair));
        assert!(was == is || (was && !is_computed), "{pair:?}");
        was && held.routing.copies.iter().any(|copy| copy.to == pair.1)
    };
    fused_pairs(plain).into_iter().filter(|&(source, result)| fuses(source) && fuses(result)).filter(is_saved).count()
}
