//! The rules that addresses must keep, whatever the order of the work.

use super::trace::{Case, Trace, overlap};
use super::{Verdict, require};
use crate::plan::devices::ArenaId;
use crate::plan::graph::TensorId;
use crate::plan::memory::{Address, Base};
use crate::plan::pack::{MAX_CHUNKS, STOCK_CHUNKS};
use crate::plan::routing::Role;
use std::collections::BTreeMap;
use std::ops::Range;

pub struct Layouts<'a> {
    trace: &'a Trace,
    /// By kind of memory: the largest tensor of any graph so far, which is the only excuse for a chunk above the limit.
    /// Two arenas of one kind divide a chunk of stock's between them.
    largest: BTreeMap<u16, u64>,
}

impl<'a> Layouts<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, largest: BTreeMap::new() }
    }

    pub fn check(&mut self, case: &Case) -> Verdict {
        (0..case.addresses.len()).map(TensorId::new).try_for_each(|id| self.check_address(case, id))?;
        self.check_chunks(case)?;
        let alignment = self.trace.type_of(self.trace.devices.ring).rules.alignment;
        require!(
            case.routing.stages.iter().all(|stage| (stage.to | stage.from).is_multiple_of(alignment)),
            Layout,
            "a stage is not aligned"
        );
        case.nodes().filter(|&node| case.is_computed(node)).try_for_each(|node| self.check_overlaps(case, node))?;
        case.schedule.keep_until.iter().try_for_each(|&(kept, until)| self.check_dependency(case, kept, until))
    }

    /// The bytes that kernels may touch, from the start of the address's base.
    fn bytes(&self, case: &Case, id: TensorId) -> Range<u64> {
        let Address { base, offset } = case.addresses[id];
        match base {
            Base::Chunk(arena, _) if case.owner(id) == id => {
                offset..offset + self.trace.type_of(self.trace.devices.arenas[arena].memory).padded(case.shape(id))
            }
            _ => offset..offset + case.shape(id).bytes,
        }
    }

    /// Whether two tensors share bytes that the graph does not make them share.
    fn collide(&self, case: &Case, a: TensorId, b: TensorId) -> bool {
        case.owner(a) != case.owner(b)
            && case.addresses[a].base == case.addresses[b].base
            && overlap(&self.bytes(case, a), &self.bytes(case, b))
    }

    fn check_address(&mut self, case: &Case, id: TensorId) -> Verdict {
        let (address, owner) = (case.addresses[id], case.owner(id));
        let expected = match (case.role(id), address.base) {
            (Some(Role::Alias(_)), _) => Address { base: Base::Slot, ..address },
            (Some(Role::Twin(_)), _) => case.addresses[owner],
            (None, _) if owner != id => Address {
                offset: case.addresses[owner].offset + case.graph.tensors[id].offset,
                ..case.addresses[owner]
            },
            (None, _) if case.given[id].is_some() => Address { base: Base::Given(id), offset: 0 },
            (_, Base::Chunk(arena, chunk)) => return self.check_spot(case, id, arena, chunk),
            (_, Base::Slot | Base::Held(_) | Base::Given(_)) => {
                Address { base: Base::Chunk(case.routing.homes[id].unwrap_or_default(), 0), offset: 0 }
            }
        };
        require!(address == expected, Layout, "{id:?} is at {address:?}, not at {expected:?}");
        Ok(())
    }

    fn check_spot(&mut self, case: &Case, id: TensorId, arena: ArenaId, chunk: u16) -> Verdict {
        let alignment = self.trace.type_of(self.trace.devices.arenas[arena].memory).rules.alignment;
        let bytes = self.bytes(case, id);
        let size = case.chunks[arena].get(usize::from(chunk)).map(|&buffer| self.trace.buffers[buffer].size);
        require!(bytes.start.is_multiple_of(alignment), Layout, "{id:?} at {bytes:?} is not aligned to {alignment}");
        require!(Some(bytes.end) <= size, Layout, "{id:?} at {bytes:?} is outside its chunk of {size:?} bytes");
        let largest = self.largest.entry(self.trace.devices.arenas[arena].memory.kind).or_default();
        *largest = (bytes.end - bytes.start).next_multiple_of(alignment).max(*largest);
        Ok(())
    }

    fn check_chunks(&self, case: &Case) -> Verdict {
        for chunks in &case.chunks {
            require!(chunks.len() <= MAX_CHUNKS, Layout, "an arena has {} chunks", chunks.len());
            // Like stock, an arena with this many chunks may have one that takes the rest.
            let excused = usize::from(chunks.len() >= STOCK_CHUNKS);
            for buffer in chunks.iter().skip(excused).map(|&chunk| self.trace.buffers[chunk]) {
                let largest = self.largest.get(&buffer.memory.kind).copied().unwrap_or(0);
                let limit = self.trace.type_of(buffer.memory).rules.max_chunk.max(largest);
                require!(buffer.size <= limit, Layout, "a chunk has {} bytes, and {limit} are allowed", buffer.size);
            }
        }
        Ok(())
    }

    fn check_overlaps(&self, case: &Case, node: TensorId) -> Verdict {
        let (result, shape) = (case.result(node), case.shape(node));
        for edge in case.edges(node) {
            let (source, operand) = (case.graph.sources[edge].tensor, case.routing.operands[edge]);
            let alike = case.shape(operand).signature.geometry == shape.signature.geometry;
            let exact = alike && case.addresses[operand] == case.addresses[result];
            require!(
                !self.collide(case, result, operand) || (exact && shape.op.can_run_in_place),
                Layout,
                "{node:?} overlaps its operand {operand:?}"
            );
            // Such a kernel may write through either name of its destination.
            let position = |id| (case.owner(id), case.graph.tensors[id].offset);
            let names_result =
                shape.op.writes_by_source && alike && position(source) == position(node) && shape.bytes > 0;
            require!(!names_result || exact, Layout, "{node:?} is apart from its destination {operand:?}");
        }
        Ok(())
    }

    /// No result lands on `kept` from its first use until `until` has run, that node's own result included.
    fn check_dependency(&self, case: &Case, kept: TensorId, until: TensorId) -> Verdict {
        let order = &case.schedule.order;
        let uses = |node| case.result(node) == kept || case.routing.operands[case.edges(node)].contains(&kept);
        let end = order.iter().position(|&node| node == until).map_or(0, |position| position + 1);
        for &node in order[..end].iter().skip_while(|&&node| !uses(node)).filter(|&&node| case.is_computed(node)) {
            let lands = self.collide(case, case.result(node), kept);
            require!(!lands, Layout, "{node:?} overwrites {kept:?}, which must outlive {until:?}");
        }
        Ok(())
    }
}
