//! Does a run's commands on symbolic memory, and shows each access to the clocks.

use super::clocks::{Actor, Clocks, Mode, Work};
use super::kernel::{Kernel, Part};
use super::reference::{JUNK, Reference, Symbol, Symbols};
use super::trace::{BufferId, Call, Case, Place, Trace};
use super::{Verdict, require};
use crate::config::Choice;
use crate::plan::devices::{BackendId, Memory};
use crate::plan::graph::TensorId;
use crate::plan::memory::{Address, Base};
use crate::plan::routing::{CopyId, Route, Stage, StageId};
use crate::plan::split::SplitId;
use crate::plan::submit::Command;
use std::collections::BTreeMap;
use std::rc::Rc;

mod window;

pub struct Replay<'a> {
    trace: &'a Trace,
    clocks: Clocks,
    /// By buffer and byte.
    values: Vec<Vec<Symbol>>,
    symbols: Symbols,
    /// The submission under way.
    current: Option<(&'a Call, Rc<Reference>)>,
    /// The nodes that it has run.
    ran: Vec<TensorId>,
    window: Vec<window::HeldCall<'a>>,
    /// What the caller's buffers would hold if the held graphs had run.
    promised: BTreeMap<BufferId, Vec<Symbol>>,
}

impl<'a> Replay<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let mut symbols = Symbols::default();
        Self {
            values: trace.buffers.iter().map(|buffer| symbols.fresh(buffer.size as usize)).collect(),
            clocks: Clocks::new(trace.devices.backends.len(), trace.buffers.len()),
            current: None,
            ran: Vec::new(),
            window: Vec::new(),
            promised: BTreeMap::new(),
            symbols,
            trace,
        }
    }

    fn current(&self) -> (&'a Call, &'a Case, Rc<Reference>) {
        let (call, reference) = self.current.clone().expect("work is only done inside a submission");
        (call, &call.case, reference)
    }

    fn memory(&self, place: &Place) -> Memory {
        self.trace.buffers[place.buffer].memory
    }

    fn whole(&self, buffer: BufferId) -> Place {
        Place { buffer, bytes: 0..self.values[buffer].len() }
    }

    fn resolve(&self, call: &Call, address: Address, bytes: u64) -> Verdict<Place> {
        let buffer = match address.base {
            Base::Chunk(arena, chunk) => call.case.chunks[arena].get(usize::from(chunk)).copied(),
            Base::Slot => call.slot,
            Base::Held(chunk) => call.case.held.get(chunk).copied(),
            Base::Given(root) => call.case.given[root],
        };
        let end = address.offset + bytes;
        let buffer = buffer.filter(|&buffer| end <= self.trace.buffers[buffer].size);
        require!(buffer.is_some(), Layout, "{bytes} bytes at {address:?} are in no buffer");
        Ok(Place { buffer: buffer.unwrap_or_default(), bytes: address.offset as usize..end as usize })
    }

    /// Where a tensor of the graph is in the slot.
    fn in_slot(&self, call: &Call, stage: StageId, id: TensorId) -> Verdict<Place> {
        let stage = call.case.routing.stages[stage];
        let within = call.case.graph.tensors[id].offset.checked_sub(stage.from);
        let within = within.filter(|within| within + call.case.shape(id).bytes <= stage.bytes);
        require!(within.is_some(), Layout, "{id:?} is not among the bytes of {stage:?}");
        let offset = stage.to + within.unwrap_or_default();
        self.resolve(call, Address { base: Base::Slot, offset }, call.case.shape(id).bytes)
    }

    /// Where a tensor or a stand-in points.
    fn place(&self, call: &Call, id: TensorId) -> Verdict<Place> {
        let case = &call.case;
        let mut stages = case.routing.stages.iter();
        match stages.position(|stage| call.adopted && stage.adoptable && stage.root == case.owner(id)) {
            Some(stage) => self.in_slot(call, StageId::new(stage), id),
            None => self.resolve(call, case.addresses[id], case.shape(id).bytes),
        }
    }

    /// The bytes behind a tensor that its buffer type added for kernels.
    fn padding(&self, case: &Case, id: TensorId, place: &Place) -> Place {
        let (buffer, shape) = (self.trace.buffers[place.buffer], case.shape(id));
        let pads = match case.addresses[id].base {
            Base::Chunk(arena, _) => case.chunks[arena].contains(&place.buffer),
            base => matches!(base, Base::Held(_)),
        };
        let size =
            if pads && case.owner(id) == id { self.trace.type_of(buffer.memory).padded(shape) } else { shape.bytes };
        Place { buffer: place.buffer, bytes: place.bytes.end..place.bytes.start + size as usize }
    }

    fn held(&self, place: &Place) -> &[Symbol] {
        &self.values[place.buffer][place.bytes.clone()]
    }

    fn write(&mut self, work: &Work, place: &Place, value: &[Symbol]) -> Verdict {
        require!(place.bytes.len() == value.len(), Value, "{} bytes are written to {place:?}", value.len());
        require!(place.bytes.end <= self.values[place.buffer].len(), Layout, "{place:?} reaches past its buffer");
        self.values[place.buffer][place.bytes.clone()].copy_from_slice(value);
        self.clocks.access(work, place, Mode::Write)
    }

    fn transfer(&mut self, actor: Actor, from: &Place, to: &Place) -> Verdict {
        // As on stock, a copy may land exactly on its source.
        let collide = from != to && from.buffer == to.buffer && super::trace::overlap(&from.bytes, &to.bytes);
        // Only the host's own copy is a memmove.
        let can_overlap = matches!(actor, Actor::Host) && self.memory(from).host;
        require!(!collide || can_overlap, Layout, "a copy from {from:?} overlaps its target {to:?}");
        let (work, value) = (self.clocks.issue(actor), self.held(from).to_vec());
        self.clocks.access(&work, from, Mode::Read)?;
        self.write(&work, to, &value)
    }

    pub fn submit(&mut self, call: &'a Call) -> Verdict {
        let case = &*call.case;
        // A weight's copy from an earlier submission must not stand in for a missing upload.
        let owned = self
            .values
            .iter_mut()
            .zip(&self.trace.buffers)
            .filter(|(_, buffer)| buffer.owned && self.window.is_empty());
        owned.for_each(|(values, _)| values.fill(JUNK));
        let host = self.clocks.issue(Actor::Host);
        let mut memory: Vec<_> = case.tensors().map(|id| vec![JUNK; case.shape(id).bytes as usize]).collect();
        for root in case.tensors().filter(|&id| case.given[id].is_some()) {
            let place = self.place(call, root)?;
            memory[root] = self.promised.get(&place.buffer).unwrap_or(&self.values[place.buffer])[place.bytes].to_vec();
        }
        for id in case.filled() {
            let (place, offset) = (self.place(call, id)?, case.graph.tensors[id].offset as usize);
            let value = self.symbols.fresh(place.bytes.len());
            memory[case.owner(id)][offset..offset + value.len()].copy_from_slice(&value);
            self.write(&host, &place, &value).map_err(|fault| fault.during(format_args!("filling {id:?}")))?;
        }
        self.current = Some((call, Rc::new(Reference::run(case, memory, &mut self.symbols))));
        self.ran.clear();
        Ok(())
    }

    pub fn command(&mut self, command: Command) -> Verdict {
        let backends = &self.trace.devices.backends;
        match command {
            Command::Record { queue, event } => {
                require!(backends[queue].events, Protocol, "the queue has no events");
                self.clocks.record(queue, event);
                Ok(())
            }
            Command::Wait { queue, on, event } => {
                require!(backends[queue].waits_on.has(on), Protocol, "the queue cannot wait for that one");
                self.clocks.wait(queue, on, event)
            }
            Command::Await { queue, event } => self.clocks.host_wait(queue, event),
            Command::Stage(stage) => self.stage(stage),
            Command::Offer(copy, _) => {
                require!(self.current().1.routing.copies[copy].stage.is_none(), Protocol, "a staged tensor is offered");
                Ok(())
            }
            Command::Copy(copy, route) => self.copy(copy, Part::Whole, route),
            Command::Compute(split) => self.compute(split),
        }
    }

    fn stage(&mut self, stage: StageId) -> Verdict {
        let (call, case, _) = self.current();
        let Stage { root, from, to, bytes, .. } = case.routing.stages[stage];
        require!(from + bytes <= case.shape(root).bytes, Layout, "{stage:?} reaches past {root:?}");
        let from = Address { offset: case.addresses[root].offset + from, ..case.addresses[root] };
        let from = self.resolve(call, from, bytes)?;
        let to = self.resolve(call, Address { base: Base::Slot, offset: to }, bytes)?;
        require!(self.memory(&from).host, Reach, "the host cannot read {root:?}");
        self.transfer(Actor::Host, &from, &to)
    }

    pub fn copy(&mut self, id: CopyId, part: Part, route: Route) -> Verdict {
        let (call, case, _) = self.current();
        let copy = case.routing.copies[id];
        let from =
            copy.stage.map_or_else(|| self.place(call, copy.from), |stage| self.in_slot(call, stage, copy.from))?;
        let (from, to) = (from.part(part), self.place(call, copy.to)?.part(part));
        let (source, target) = (self.memory(&from), self.memory(&to));
        let (able, actor) = match route {
            Route::Upload(queue) => {
                // A driver may read the source during the call, or any time until the upload is over.
                let host = self.clocks.issue(Actor::Host);
                self.clocks.access(&host, &from, Mode::Read)?;
                let overtakes = self.trace.devices.backends[queue].uploads_overtake;
                let actor = if overtakes { Actor::Overtaker(queue) } else { Actor::Queue(queue) };
                (source.host && target.native_to.has(queue), actor)
            }
            Route::Download(queue) => (source.native_to.has(queue) && target.host, Actor::Queue(queue)),
            Route::Peer { from, to } => {
                (source.native_to.has(from) && target.native_to.has(to), Actor::Peer { from, to })
            }
            Route::Blocking => (true, Actor::Host),
        };
        require!(able, Reach, "the route does not lead from {source:?} to {target:?}");
        self.transfer(actor, &from, &to)
    }

    fn compute(&mut self, split: SplitId) -> Verdict {
        let (_, case, _) = self.current();
        let split = &case.routing.splits[split];
        let work =
            self.clocks.issue(self.trace.devices.backends[split.backend].queue.map_or(Actor::Host, Actor::Queue));
        for &node in case.schedule.order[split.nodes.clone()].iter().filter(|&&node| case.is_computed(node)) {
            self.kernel(&work, split.backend, node).map_err(|fault| fault.during(format_args!("{node:?}")))?;
            self.ran.push(node);
        }
        Ok(())
    }

    /// Where a kernel finds `id`, if it can get at those bytes.
    fn reach(&self, backend: BackendId, id: TensorId, mode: Mode) -> Verdict<Place> {
        let (call, case, _) = self.current();
        let (devices, place) = (&self.trace.devices, self.place(call, id)?);
        let buffer = self.trace.buffers[place.buffer];
        let is_written = |node: &TensorId| case.routing.placement[*node].writes_pinned;
        let is_allowed = match self.trace.in_place {
            Choice::On if mode == Mode::Read => true,
            Choice::Off => false,
            _ => case.nodes().filter(is_written).any(|node| case.owner(node) == case.owner(id)),
        };
        let forced = is_allowed
            && devices.backends[backend].can_be_forced_in_place
            && buffer.owned
            && buffer.memory.kind == devices.ring.kind
            && !case.shape(id).quantized;
        require!(
            buffer.memory.accepted_by.has(backend) || forced,
            Reach,
            "{backend:?} cannot {mode:?} {id:?} in {buffer:?}"
        );
        Ok(place)
    }

    fn kernel(&mut self, work: &Work, backend: BackendId, node: TensorId) -> Verdict {
        let (_, case, reference) = self.current();
        let (kernel, operands) = (Kernel::of(case.shape(node)), &case.routing.operands);
        for edge in case.edges(node).filter(|&edge| case.graph.sources[edge].tensor != node) {
            let (source, operand) = (case.graph.sources[edge], operands[edge]);
            let place = self.reach(backend, operand, Mode::Read)?;
            let read = place.part(kernel.reads(source.slot));
            self.clocks.access(work, &read, Mode::Read)?;
            if case.shape(operand).quantized {
                self.clocks.access(work, &self.padding(case, operand, &place), Mode::Read)?;
            }
            require!(self.held(&read) == reference.reads[edge], Value, "{operand:?} does not hold {:?}", source.tensor);
        }
        let result = case.result(node);
        let place = self.reach(backend, result, Mode::Write)?;
        self.write(work, &place.part(kernel.writes), &reference.results[node])?;
        let scratch = self.padding(case, result, &place);
        self.write(work, &scratch, &vec![JUNK; scratch.bytes.len()])?;
        for edge in case.edges(node) {
            if let Some(value) = &reference.source_writes[edge] {
                self.write(work, &self.reach(backend, operands[edge], Mode::Write)?, value)?;
            }
        }
        Ok(())
    }

    pub fn returned(&mut self, complete: bool) -> Verdict {
        let (call, case, _) = self.current();
        if complete {
            self.check_ran()?;
            self.check_survivors(|_| true)?;
        }
        // The caller may now write any of this, for the same graph or for another.
        let arenas = self.trace.devices.arenas.iter().zip(&case.chunks).filter(|(arena, _)| arena.exposed);
        let mut free: Vec<_> = arenas.flat_map(|(_, chunks)| chunks).map(|&chunk| self.whole(chunk)).collect();
        // Stock has finished its copies by now, so the caller may also change whatever was copied.
        let copied = case.routing.copies.iter().filter(|copy| copy.needed && case.role(copy.from).is_none());
        let copied = copied.map(|copy| copy.from).filter(|&id| !case.graph.storage(id).is_read_only());
        for input in case.filled().chain(copied).filter(|&id| case.given[case.owner(id)].is_some()) {
            free.extend(Some(self.place(call, input)?).filter(|place| self.memory(place).host));
        }
        let host = self.clocks.issue(Actor::Host);
        self.current = None;
        free.iter().try_for_each(|place| self.clocks.access(&host, place, Mode::Write))
    }

    fn check_ran(&mut self) -> Verdict {
        let (_, case, _) = self.current();
        self.ran.sort_unstable();
        let computed = case.nodes().filter(|&node| case.is_computed(node));
        require!(computed.eq(self.ran.iter().copied()), Protocol, "the nodes that ran are {:?}", self.ran);
        Ok(())
    }

    /// Whatever the caller may look at afterwards holds what the graph left in it, if it is `chosen`.
    fn check_survivors(&self, chosen: impl Fn(TensorId) -> bool) -> Verdict {
        let (call, case, reference) = self.current();
        let reads = |node, id| node != id && case.graph.sources[case.edges(node)].iter().any(|edge| edge.tensor == id);
        let is_read =
            |id| case.nodes().any(|node| reads(node, id)) || case.schedule.keep_until.iter().any(|kept| kept.0 == id);
        let unread = |id| case.nodes().any(|node| node == id) && !is_read(id);
        let survives = |&id: &TensorId| {
            let shape = case.shape(id);
            case.given[id].is_some()
                || shape.output
                || (shape.input && self.trace.devices.pipelined)
                || case.graph.wishes.pinned.contains(&id)
                // The end of a branch that is not taken holds no result.
                || (unread(id) && (shape.computed || shape.op.none))
        };
        for id in case.tensors().filter(survives).filter(|&id| chosen(id)) {
            let mut pairs = self.held(&self.place(call, id)?).iter().zip(reference.finally(case, id));
            require!(pairs.all(|(&held, &right)| held == right || right == JUNK), Value, "{id:?} ends up wrong");
        }
        Ok(())
    }
}
