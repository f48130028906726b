//! Points a graph's nodes at their stand-ins, and back.
//!
//! Callbacks expect to see the rewritten graph, so the caller's own nodes are edited. The caller may later free that
//! graph without notice, or schedule it again. Ferry therefore never goes back to a graph by itself: it keeps a note of
//! each edit, and undoes it when it is handed a node that still points at a stand-in. The scheduler that is handed the
//! node may be another one, so every scheduler's notes can be found from all the others.

use super::backends::Backends;
use super::loan::{Loan, Terms, Witness};
use crate::alloc::Error;
use crate::alloc::workspace::Owned;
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
    pub fn witness(self, tensors: &[Tensor]) -> Witness {
        Witness { node: tensors[self.node.index()], slot: self.slot, stand_in: tensors[self.stand_in.index()] }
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
    /// That of the graph whose stand-ins are in `pool`.
    loan: Weak<Loan>,
    /// Pools that were left to a loan, and are used again once that has ended.
    lent_pools: Vec<(TensorPool, Weak<Loan>)>,
    /// Of the allocated graph.
    pub terms: Option<Terms>,
    notes: Notes,
    older_notes: Notes,
    /// The headers of the scheduler's compute buffers.
    owned: Weak<Owned>,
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
    pub fn of(tensors: &[Tensor]) -> Self {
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

/// The rewriters that have a stand-in among `strays`.
pub fn owners_of(strays: &[Tensor]) -> Vec<Arc<Mutex<Rewriter>>> {
    if strays.is_empty() {
        return Vec::new();
    }
    let has_made_any = |rewriter: &Arc<Mutex<Rewriter>>| {
        let rewriter = rewriter.lock();
        strays.iter().any(|&stray| rewriter.has_made(stray))
    };
    rewriters().iter().filter_map(Weak::upgrade).filter(has_made_any).collect()
}

fn set_source(node: Tensor, slot: u8, source: Tensor) {
    node.edit(|raw| raw.src[usize::from(slot)] = Some(source));
}

impl Rewriter {
    /// Other schedulers take this lock, so its owner must not hold it while calling [`owners_of`].
    pub fn shared(owned: &Arc<Owned>) -> Arc<Mutex<Self>> {
        let rewriter = Arc::new(Mutex::new(Self { owned: Arc::downgrade(owned), ..Self::default() }));
        let mut all = rewriters();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&rewriter));
        rewriter
    }

    fn has_made(&self, tensor: Tensor) -> bool {
        self.pool.contains(tensor) || self.lent_pools.iter().any(|(pool, _)| pool.contains(tensor))
    }

    /// `None` once the headers have been freed.
    pub fn owned(&self) -> Option<Arc<Owned>> {
        self.owned.upgrade()
    }

    pub fn is_lent(&self) -> bool {
        self.loan.strong_count() > 0
    }

    /// Lends the allocated graph, if there is one.
    pub fn lend(&mut self) -> Option<Arc<Loan>> {
        let witness = self.terms.as_ref()?.witness;
        let loan = self.loan.upgrade().or_else(|| Some(Arc::new(Loan::new(witness, self.owned()?))))?;
        self.loan = Arc::downgrade(&loan);
        Some(loan)
    }

    /// Whether a borrower may still read one of these stand-ins, which the scheduler has left to it.
    pub fn has_left(&self, stand_ins: &[Tensor]) -> bool {
        let mut pools = self.lent_pools.iter().filter(|(_, loan)| loan.strong_count() > 0);
        pools.any(|(pool, _)| stand_ins.iter().any(|&stand_in| pool.contains(stand_in)))
    }

    /// The loans that keep what the scheduler has left to them.
    pub fn loans_left(&self) -> Vec<Arc<Loan>> {
        self.lent_pools.iter().filter_map(|(_, loan)| loan.upgrade()).collect()
    }

    /// Ends the loan of the last graph. If that `needs` the stand-ins it keeps them, and is returned.
    pub fn leave_loan(&mut self, needs: fn(&Loan) -> bool) -> Option<Arc<Loan>> {
        let loan = std::mem::take(&mut self.loan).upgrade().filter(|loan| needs(loan))?;
        let free = self.lent_pools.iter().position(|(_, loan)| loan.strong_count() == 0);
        let next = free.map_or_else(TensorPool::default, |free| self.lent_pools.swap_remove(free).0);
        self.lent_pools.push((std::mem::replace(&mut self.pool, next), Arc::downgrade(&loan)));
        Some(loan)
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
    pub fn restore_leafs(&mut self, graph: ggml::Graph) -> Result<(), Error> {
        if !graph.leafs().any(|leaf| self.has_made(leaf)) {
            return Ok(());
        }
        let nodes: Vec<_> = graph.nodes().collect();
        let sources = || nodes.iter().flat_map(|node| node.sources()).flatten();
        let rewritten: Vec<_> = sources().collect();
        self.reclaim(&nodes)?;
        self.was_overruled = true;
        let originals: FxHashMap<_, _> = rewritten.into_iter().zip(sources()).collect();
        let is_given = |&tensor: &Tensor| {
            std::iter::successors(Some(tensor), |view| view.sources()[0]).all(|link| !link.op().runs())
        };
        for (index, leaf) in graph.leafs().enumerate().filter(|&(_, leaf)| self.has_made(leaf)) {
            graph.set_leaf(index, originals.get(&leaf).copied().filter(is_given).ok_or(Error::BuiltOnStandIn)?);
        }
        self.reclaim(&graph.leafs().collect::<Vec<_>>())
    }

    /// Returns tensors that were scheduled before to the state in which they were built: backends judge a node by
    /// its sources' buffers, and those are about to change.
    pub fn reclaim(&self, tensors: &[Tensor]) -> Result<(), Error> {
        let owned = self.owned();
        for &tensor in tensors {
            if tensor.buffer().zip(owned.as_ref()).is_some_and(|(buffer, owned)| owned.contains(buffer)) {
                tensor.deallocate();
            }
            let sources = (0..).zip(tensor.sources()).filter_map(|(slot, source)| Some((slot, source?)));
            for (slot, stand_in) in sources.filter(|&(_, source)| self.has_made(source)) {
                let note = self.notes.get(&(tensor, slot)).or_else(|| self.older_notes.get(&(tensor, slot)));
                let &(_, source) = note.filter(|note| note.0 == stand_in).ok_or(Error::Forgotten(tensor))?;
                set_source(tensor, slot, source);
            }
        }
        Ok(())
    }
}
