//! Points a graph's nodes at their stand-ins, and back.
//!
//! Callbacks expect to see the rewritten graph, so the caller's own nodes are edited. The caller may later free that
//! graph without notice, or schedule it again. Ferry therefore never goes back to a graph by itself: it keeps a note of
//! each edit, and undoes it when it is handed a node that still points at a stand-in. The scheduler that is handed the
//! node may be another one, so every scheduler's notes can be found from all the others.

use super::backends::Backends;
use crate::alloc::Error;
use crate::alloc::workspace::BufferSet;
use crate::ggml::raw::MAX_SRC;
use crate::ggml::{self, Buffer, Numbering, Tensor, TensorPool, engine};
use crate::os::fork::Lock;
use crate::plan::graph::{Graph, Source, TensorId};
use crate::plan::routing::{Role, Routing};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ffi::CStr;
use std::sync::{Arc, MutexGuard, Weak};

/// Notes on at least this many earlier edits are kept.
const NOTES: usize = 1 << 15;

/// A source of a node that the backend is given something else for.
#[derive(Clone, Copy)]
pub struct Edit {
    node: TensorId,
    slot: u8,
    source: TensorId,
    stand_in: TensorId,
}

impl Edit {
    /// Whether the node still reads the stand-in. `tensors` must be those of a graph that the caller keeps alive.
    pub fn stands(self, tensors: &[Tensor]) -> bool {
        tensors[self.node.index()].peek(|raw| raw.src[usize::from(self.slot)]) == Some(tensors[self.stand_in.index()])
    }
}

/// The edits to the caller's nodes. A node that has a twin is left alone.
pub fn edits(graph: &Graph, routing: &Routing) -> Vec<Edit> {
    let twinned: FxHashSet<_> =
        routing.traffic.iter().flat_map(|traffic| &traffic.twins).map(|&(node, _)| node).collect();
    let mut node = 0;
    let edges = graph.sources.iter().zip(&routing.operands).enumerate();
    let edit = |(edge, (source, &stand_in)): (usize, (&Source, _))| {
        while graph.tensors[node].sources.end as usize <= edge {
            node += 1;
        }
        Edit { node: TensorId::new(node), slot: source.slot, source: source.tensor, stand_in }
    };
    edges
        .filter(|(_, (source, operand))| source.tensor != **operand)
        .map(edit)
        .filter(|edit| !twinned.contains(&edit.node))
        .collect()
}

/// By node and slot: the stand-in that was put there, and the source that it replaced.
type Notes = FxHashMap<(Tensor, u8), (Tensor, Tensor)>;

#[derive(Default)]
pub struct Rewriter {
    pub pool: TensorPool,
    notes: Notes,
    older_notes: Notes,
    /// The scheduler's compute buffers.
    buffers: BufferSet,
    /// Some of its edits have been undone for a graph that was handed in since the last were made.
    pub was_overruled: bool,
}

/// Those of every scheduler. This lock comes before any one's own.
fn rewriters() -> MutexGuard<'static, Vec<Weak<Mutex<Rewriter>>>> {
    engine().state::<Lock<Vec<Weak<Mutex<Rewriter>>>>>().lock()
}

/// A graph's tensors as another scheduler had them, which may go on computing it.
#[derive(Default)]
pub struct Taken(Vec<TakenTensor>);

struct TakenTensor {
    tensor: Tensor,
    buffer: Option<Buffer>,
    data: *mut u8,
    extra: usize,
    sources: [Option<Tensor>; MAX_SRC],
}

impl Taken {
    fn of(tensors: &[Tensor]) -> Self {
        let as_it_is = |&tensor: &Tensor| {
            let (buffer, data, extra, sources) = (tensor.buffer(), tensor.data(), tensor.extra(), tensor.sources());
            TakenTensor { tensor, buffer, data, extra, sources }
        };
        Self(tensors.iter().map(as_it_is).collect())
    }

    /// Undoes the taking, during the same call.
    pub fn give_back(&self) {
        for taken in &self.0 {
            taken.tensor.point_at(taken.buffer, taken.data);
            taken.tensor.set_extra(taken.extra);
            taken.tensor.edit(|raw| raw.src = taken.sources);
        }
    }
}

/// Takes `listed` back from each live scheduler that has a stand-in among `strays`. `None` if there is no such
/// scheduler, and empty unless there is one alone, other than `own`.
pub fn reclaim_from_any(
    own: &Arc<Mutex<Rewriter>>,
    listed: &[Tensor],
    strays: &[Tensor],
) -> Result<Option<Taken>, Error> {
    if strays.is_empty() {
        return Ok(None);
    }
    let mut taken = None;
    for rewriter in rewriters().iter().filter_map(Weak::upgrade) {
        let (is_own, mut rewriter) = (Arc::ptr_eq(&rewriter, own), rewriter.lock());
        if strays.iter().any(|&stray| rewriter.pool.contains(stray)) {
            taken = Some(if is_own || taken.is_some() { Taken::default() } else { Taken::of(listed) });
            rewriter.reclaim(listed)?;
            rewriter.was_overruled = true;
        }
    }
    Ok(taken)
}

fn set_source(node: Tensor, slot: u8, source: Tensor) {
    node.edit(|raw| raw.src[usize::from(slot)] = Some(source));
}

impl Rewriter {
    /// Other schedulers take this lock, so its owner must not hold it while calling [`reclaim_from_any`].
    pub fn shared(buffers: BufferSet) -> Arc<Mutex<Self>> {
        let rewriter = Arc::new(Mutex::new(Self { buffers, ..Self::default() }));
        let mut all = rewriters();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&rewriter));
        rewriter
    }

    /// Makes the stand-ins, which join the numbering under their ids, and points the nodes at them.
    pub fn apply(
        &mut self,
        numbering: &mut Numbering,
        graph: &Graph,
        routing: &Routing,
        edits: &[Edit],
        backends: &Backends,
    ) {
        for (index, stand_in) in routing.stand_ins.iter().enumerate() {
            let original = numbering.tensors[stand_in.of];
            let tensor = self.pool.like(index, original);
            // SAFETY: a backend's name is a C string that lives as long as the backend.
            let backend = unsafe { CStr::from_ptr(backends.members[stand_in.backend].backend.name()) };
            // Tools such as imatrix find the original by parsing this name.
            original.with_name(|name| tensor.set_name(&[backend.to_bytes(), b"#", name, b"#0"]));
            numbering.number(tensor);
        }
        self.was_overruled = false;
        let tensors = &numbering.tensors;
        for &(node, twin) in routing.traffic.iter().flat_map(|traffic| &traffic.twins) {
            tensors[twin].copy_operation(tensors[node]);
            graph
                .edges(node)
                .for_each(|edge| set_source(tensors[twin], graph.sources[edge].slot, tensors[routing.operands[edge]]));
            if let Some(Role::Twin(scratch)) = routing.stand_in(graph, twin).map(|stand_in| stand_in.role) {
                tensors[twin].edit(|raw| raw.view_src = Some(tensors[scratch]));
            }
        }
        if self.notes.len() > NOTES.max(2 * edits.len()) {
            self.older_notes = std::mem::take(&mut self.notes);
        }
        for edit in edits {
            self.notes.insert((tensors[edit.node], edit.slot), (tensors[edit.stand_in], tensors[edit.source]));
            set_source(tensors[edit.node], edit.slot, tensors[edit.stand_in]);
        }
    }

    /// Undoes [`Self::apply`], during the same call.
    pub fn revert(numbering: &Numbering, edits: &[Edit]) {
        edits
            .iter()
            .for_each(|edit| set_source(numbering.tensors[edit.node], edit.slot, numbering.tensors[edit.source]));
    }

    /// A graph that was expanded from scheduled nodes lists their stand-ins as leafs. This lists the originals instead,
    /// and fails if one is a result: the nodes that compute it are missing from the graph.
    pub fn restore_leafs(&self, graph: ggml::Graph) -> Result<(), Error> {
        if !graph.leafs().any(|leaf| self.pool.contains(leaf)) {
            return Ok(());
        }
        let nodes: Vec<_> = graph.nodes().collect();
        let sources = || nodes.iter().flat_map(|node| node.sources()).flatten();
        let rewritten: Vec<_> = sources().collect();
        self.reclaim(&nodes)?;
        let originals: FxHashMap<_, _> = rewritten.into_iter().zip(sources()).collect();
        let is_given = |&tensor: &Tensor| {
            std::iter::successors(Some(tensor), |view| view.sources()[0]).all(|link| !link.op().runs())
        };
        for (index, leaf) in graph.leafs().enumerate().filter(|&(_, leaf)| self.pool.contains(leaf)) {
            graph.set_leaf(index, originals.get(&leaf).copied().filter(is_given).ok_or(Error::BuiltOnStandIn)?);
        }
        Ok(())
    }

    /// Returns tensors that were scheduled before to the state in which they were built: backends judge a node by
    /// its sources' buffers, and those are about to change.
    pub fn reclaim(&self, tensors: &[Tensor]) -> Result<(), Error> {
        for &tensor in tensors {
            if tensor.buffer().is_some_and(|buffer| self.buffers.contains(buffer)) {
                tensor.deallocate();
            }
            let sources = (0..).zip(tensor.sources()).filter_map(|(slot, source)| Some((slot, source?)));
            for (slot, stand_in) in sources.filter(|&(_, source)| self.pool.contains(source)) {
                let note = self.notes.get(&(tensor, slot)).or_else(|| self.older_notes.get(&(tensor, slot)));
                let &(_, source) = note.filter(|note| note.0 == stand_in).ok_or(Error::Forgotten(tensor))?;
                set_source(tensor, slot, source);
            }
        }
        Ok(())
    }
}
