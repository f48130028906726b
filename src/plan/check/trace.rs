//! What the checker is given: the memory of a run, its graphs, and everything that was done in it.

use super::kernel::Part;
use crate::config::Choice;
use crate::plan::Schedule;
use crate::plan::devices::{Devices, Memory};
use crate::plan::graph::{Graph, Shape, TensorId};
use crate::plan::memory::Address;
use crate::plan::pack::Rules;
use crate::plan::routing::{CopyId, Role, Route, Routing};
use crate::plan::submit::Command;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;

id!(BufferId, u32);

#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub memory: Memory,
    pub size: u64,
    /// The scheduler made it, as a chunk or a slot.
    pub owned: bool,
}

/// What a buffer type asks of the tensors in it.
#[derive(Clone, Copy, Debug)]
pub struct BufferType {
    pub rules: Rules,
    /// Bytes behind a quantized tensor or an expanding result, which kernels touch too.
    pub padding: u64,
}

impl BufferType {
    pub fn padded(self, shape: &Shape) -> u64 {
        shape.bytes + if shape.bytes > 0 && (shape.quantized || shape.op.may_expand) { self.padding } else { 0 }
    }
}

/// Some bytes of a buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub buffer: BufferId,
    pub bytes: Range<usize>,
}

impl Place {
    pub fn part(&self, part: Part) -> Self {
        Self { buffer: self.buffer, bytes: part.of(self.bytes.clone()) }
    }
}

pub fn overlap<T: Ord + Copy>(a: &Range<T>, b: &Range<T>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// A graph, and what the planner made of it.
#[derive(Clone, Debug)]
pub struct Case {
    pub graph: Graph,
    pub routing: Routing,
    pub schedule: Schedule,
    /// By tensor and stand-in.
    pub addresses: Vec<Address>,
    /// By arena and chunk.
    pub chunks: Vec<Vec<BufferId>>,
    /// By tensor: the buffer of each root that the caller allocated.
    pub given: Vec<Option<BufferId>>,
    /// The chunks that it has been given, if it is held in a window.
    pub held: Vec<BufferId>,
}

impl Case {
    pub fn role(&self, id: TensorId) -> Option<Role> {
        Some(self.routing.stand_ins[id.index().checked_sub(self.graph.tensors.len())?].role)
    }

    /// Of a tensor or a stand-in.
    pub fn shape(&self, id: TensorId) -> &Shape {
        let stand_in = id.index().checked_sub(self.graph.tensors.len());
        let tensor = stand_in.map_or(id, |index| self.routing.stand_ins[index].of);
        &self.graph.shapes[self.graph.tensors[tensor].shape]
    }

    /// Two ids may share bytes by right only if this is the same for both.
    pub fn owner(&self, id: TensorId) -> TensorId {
        match self.role(id) {
            None => self.graph.tensors[id].root,
            Some(Role::Twin(scratch)) => scratch,
            Some(Role::Copy | Role::Alias(_)) => id,
        }
    }

    /// What the backend writes the node's result to.
    pub fn result(&self, node: TensorId) -> TensorId {
        let mut twins = self.routing.traffic.iter().flat_map(|traffic| traffic.twins.iter().copied());
        twins.find(|&(original, _)| original == node).map_or(node, |(_, twin)| twin)
    }

    /// Positions in the graph's sources, and in the routing's operands.
    pub fn edges(&self, node: TensorId) -> Range<usize> {
        let range = &self.graph.tensors[node].sources;
        range.start as usize..range.end as usize
    }

    pub fn tensors(&self) -> impl Iterator<Item = TensorId> + use<> {
        (0..self.graph.tensors.len()).map(TensorId::new)
    }

    pub fn nodes(&self) -> impl Iterator<Item = TensorId> + use<> {
        self.tensors().skip(self.graph.n_leafs).take(self.graph.n_nodes)
    }

    /// Whether a kernel runs for the node.
    pub fn is_computed(&self, node: TensorId) -> bool {
        let shape = self.shape(node);
        shape.computed && !shape.op.none && !shape.op.view
    }

    /// What the caller writes before each submit: its inputs, and whatever the plan allocated and nothing computes.
    pub fn filled(&self) -> impl Iterator<Item = TensorId> {
        self.tensors().filter(|&id| match self.given[self.owner(id)] {
            Some(_) => self.shape(id).input,
            None => self.owner(id) == id && self.shape(id).op.none,
        })
    }
}

/// The caller fills a graph's inputs and submits it.
#[derive(Clone, Debug)]
pub struct Call {
    pub case: Rc<Case>,
    pub slot: Option<BufferId>,
    /// The adoptable inputs and their views point into the slot.
    pub adopted: bool,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A graph is reserved or allocated, and its buffers exist.
    Planned(Rc<Case>),
    Submit(Call),
    /// The caller fills the inputs of `plain` and submits it, and it is held as `held` once `inputs` have been copied.
    Hold {
        plain: Call,
        held: Call,
        inputs: Vec<TensorId>,
    },
    /// The submit of the last held graph returns.
    HoldReturned,
    /// The next commands are those of the held graph at this position.
    Turn(usize),
    /// That graph's results may be read now.
    Ended(usize),
    WindowRan,
    /// A command that was not declined.
    Command(Command),
    /// The copy callback took an offer.
    CallbackCopied {
        copy: CopyId,
        part: Part,
        route: Route,
    },
    /// Submit returns, after the last split or because a backend stopped it.
    Returned {
        complete: bool,
    },
}

impl fmt::Display for Event {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Planned(_) => write!(out, "Planned"),
            Self::Submit(Call { slot, adopted, .. }) => write!(out, "Submit {{ slot: {slot:?}, adopted: {adopted} }}"),
            Self::Hold { inputs, .. } => write!(out, "Hold {{ inputs: {inputs:?} }}"),
            other => write!(out, "{other:?}"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Trace {
    pub devices: Devices,
    pub in_place: Choice,
    /// By kind of memory.
    pub types: Vec<BufferType>,
    pub buffers: Vec<Buffer>,
    pub events: Vec<Event>,
}

impl Trace {
    pub fn type_of(&self, memory: Memory) -> BufferType {
        self.types[usize::from(memory.kind)]
    }
}
