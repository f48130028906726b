//! ggml's `ggml_gallocr`: memory for a graph that its caller computes without a scheduler.

use super::cache::{Cache, Keyed};
use super::workspace::{Owned, Workspace};
use super::{Error, limits, logged};
use crate::ggml::{self, Buffer, BufferType, Buffers, Numbering, Snapshot, Tensor};
use crate::plan::Schedule;
use crate::plan::devices::{ArenaId, Memory};
use crate::plan::graph::{Graph, Storage, Wishes};
use crate::plan::lifetimes::Lifetimes;
use crate::plan::memory::MemoryMap;
use crate::plan::reserve::Intent;
use crate::plan::routing::Routing;
use crate::plan::share::follow_parents;
use crate::{debug, ensure, fatal};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::ffi::c_int;
use std::rc::Rc;

/// The most buffer types of one allocator.
const MAX_BUFFER_TYPES: usize = 256;

/// The caller's choice of buffer for each node and each leaf. A missing list means the first buffer.
#[derive(Clone, Copy, Default)]
pub struct BufferIds<'a> {
    pub nodes: Option<&'a [c_int]>,
    pub leafs: Option<&'a [c_int]>,
}

struct Entry {
    graph: Graph,
    /// By leaf and node.
    arenas: Rc<[ArenaId]>,
    routing: Routing,
    lifetimes: Rc<Lifetimes>,
    memory: RefCell<Option<Rc<MemoryMap>>>,
}

impl Keyed for Entry {
    fn graph(&self) -> &Graph {
        &self.graph
    }
}

/// All that matters of a caller's buffer here is that it is not the allocator's own.
impl Buffers for Owned {
    fn owns(&self, buffer: Buffer) -> bool {
        self.contains(buffer)
    }

    fn describe(&self, _: Buffer) -> Storage {
        Storage::Buffer { memory: Memory::default(), weights: false, read_only: false, borrowed: false, moved: false }
    }
}

/// It is only ever shared: the log callback may ask for a size in the middle of any call.
pub struct GraphAllocator {
    /// By buffer id. Ids with one buffer type share an arena.
    arena_of: Vec<ArenaId>,
    workspace: Workspace,
    graphs: RefCell<Graphs>,
}

#[derive(Default)]
struct Graphs {
    numbering: Numbering,
    cache: Cache<Entry>,
    /// Only compared, never followed: a pin may outlive its tensor.
    pins: FxHashSet<Tensor>,
    /// By number of leafs and nodes: the arenas that were last reserved for such a graph.
    reserved: FxHashMap<(usize, usize), Rc<[ArenaId]>>,
    /// The graph in the numbering, if it was allocated.
    allocated: Option<Rc<Entry>>,
}

impl GraphAllocator {
    pub fn new(bufts: &[BufferType]) -> Self {
        ensure!(
            (1..=MAX_BUFFER_TYPES).contains(&bufts.len()),
            "a graph allocator takes 1 to {MAX_BUFFER_TYPES} buffer types, not {}",
            bufts.len()
        );
        let mut distinct = Vec::new();
        let arena_of = bufts.iter().map(|&buft| ArenaId::new(super::intern(&mut distinct, buft))).collect();
        Self { arena_of, workspace: Workspace::new(distinct.into_iter(), false), graphs: RefCell::default() }
    }

    pub fn n_buffers(&self) -> usize {
        self.arena_of.len()
    }

    pub fn pin(&self, tensor: Tensor) {
        self.graphs.borrow_mut().pins.extend(std::iter::successors(Some(tensor), |view| view.view_src()));
    }

    pub fn clear_pins(&self) {
        self.graphs.borrow_mut().pins.clear();
    }

    fn arena(&self, id: c_int) -> ArenaId {
        let arena = usize::try_from(id).ok().and_then(|id| self.arena_of.get(id));
        *arena.unwrap_or_else(|| {
            fatal!("buffer id {id} is out of range: the graph allocator has {} buffers", self.n_buffers())
        })
    }

    /// The arena of `id`, unless an earlier id shares it: each arena's bytes are reported once.
    fn reported_arena(&self, id: c_int) -> Option<ArenaId> {
        Some(self.arena(id)).filter(|arena| !self.arena_of[..id as usize].contains(arena))
    }

    pub fn buffer_size(&self, id: c_int) -> u64 {
        self.reported_arena(id).map_or(0, |arena| self.workspace.size(arena))
    }

    fn arenas(&self, graph: ggml::Graph, ids: BufferIds) -> Rc<[ArenaId]> {
        let id = |ids: Option<&[c_int]>, index: usize| self.arena(ids.map_or(0, |ids| ids[index]));
        let leafs = (0..graph.leafs().len()).map(|index| id(ids.leafs, index));
        leafs.chain((0..graph.nodes().len()).map(|index| id(ids.nodes, index))).collect()
    }

    fn entry(&self, graph: ggml::Graph, arenas: Rc<[ArenaId]>) -> Rc<Entry> {
        let (workspace, Graphs { numbering, cache, pins, allocated, .. }) =
            (&self.workspace, &mut *self.graphs.borrow_mut());
        *allocated = None;
        let wishes = |numbering: &Numbering| {
            let mut pinned: Vec<_> = pins.iter().filter_map(|&tensor| numbering.id(tensor)).collect();
            pinned.sort_unstable();
            Wishes { pinned, ..Wishes::default() }
        };
        let mut snapshot = Snapshot::new(numbering, graph, &*workspace.owned);
        let wished = wishes(snapshot.numbering);
        if let Some(entry) = cache.recognise(&mut snapshot, &wished, |entry| entry.arenas == arenas) {
            return entry;
        }
        let graph = snapshot.read(cache.similar(snapshot.numbering.n_nodes).map(Keyed::graph), wishes);
        cache.find(|entry| entry.arenas == arenas && entry.graph == graph).unwrap_or_else(|| {
            let (homes, schedule) = (arena_by_tensor(&graph, &arenas), Schedule::unchanged(&graph));
            let mut routing = Routing::direct(&graph, |id| homes[id]);
            if homes.iter().any(|home| *home != homes[0]) {
                follow_parents(&graph, &mut routing, &schedule, false, |_, _| true);
            }
            let lifetimes = workspace.lifetimes(&graph, &routing, &schedule, &numbering.tensors);
            cache.insert(Entry { graph, arenas, routing, lifetimes: Rc::new(lifetimes), memory: RefCell::default() })
        })
    }

    /// The entry with the arenas that stock gives it by keeping the last layout, if those are not its own.
    fn inherited(&self, entry: &Entry) -> Option<Rc<Entry>> {
        let own = (self.n_buffers() > 1).then(|| self.memory(entry, Intent::Run))?;
        let homes = self.workspace.inherited_homes(&own, Intent::Run)?;
        let (graph, routing) = (entry.graph.clone(), Routing { homes, ..entry.routing.clone() });
        let tensors = &self.graphs.borrow().numbering.tensors;
        let lifetimes = Rc::new(self.workspace.lifetimes(&graph, &routing, &Schedule::unchanged(&graph), tensors));
        Some(Rc::new(Entry { graph, arenas: entry.arenas.clone(), routing, lifetimes, memory: RefCell::default() }))
    }

    /// The entry's addresses: those that it had, if they are still right.
    fn memory(&self, entry: &Entry, intent: Intent) -> Rc<MemoryMap> {
        let known = entry.memory.take();
        let arrangement = self.workspace.arrange(&entry.lifetimes, known.as_deref(), intent);
        let map =
            |arrangement| Rc::new(MemoryMap::new(&entry.graph, &entry.routing, entry.lifetimes.clone(), arrangement));
        let memory = arrangement.map(map).or(known).expect("only known addresses can be right still");
        entry.memory.replace(Some(memory.clone()));
        memory
    }

    /// The same, in buffers that exist.
    fn provide(&self, entry: &Entry, intent: Intent) -> Result<Rc<MemoryMap>, Error> {
        loop {
            let memory = self.memory(entry, intent);
            if self.workspace.commit(&memory.arrangement, intent)? {
                return Ok(memory);
            }
        }
    }

    /// By buffer id: the bytes that [`Self::reserve`] would allocate.
    pub fn measure(&self, graph: ggml::Graph, ids: BufferIds) -> Vec<u64> {
        limits::check(graph).unwrap_or_else(|failure| fatal!("cannot measure the graph: {failure}"));
        let entry = self.entry(graph, self.arenas(graph, ids));
        let sizes = self.workspace.measured(&self.workspace.arrange_alone(&entry.lifetimes));
        (0..self.n_buffers() as c_int).map(|id| self.reported_arena(id).map_or(0, |arena| sizes[arena])).collect()
    }

    pub fn reserve(&self, graph: ggml::Graph, ids: BufferIds) -> Result<(), Error> {
        limits::check(graph)?;
        let entry = self.entry(graph, self.arenas(graph, ids));
        self.provide(&entry, Intent::Reserve)?;
        if self.n_buffers() > 1 {
            self.graphs.borrow_mut().reserved.insert((entry.graph.n_leafs, entry.graph.n_nodes), entry.arenas.clone());
        }
        Ok(())
    }

    /// Whether `graph` is the first nodes of the allocated one, as a forward graph is of its backward graph. It can run
    /// where it is, and moving it would break the whole.
    fn starts_allocated(&self, graph: ggml::Graph) -> bool {
        let Graphs { numbering, pins, allocated, .. } = &*self.graphs.borrow();
        let Some(Entry { graph: whole, .. }) = allocated.as_deref() else { return false };
        let unchanged = |tensor: Tensor| {
            let placed = tensor.buffer().is_some() || (tensor.view_src().is_none() && !tensor.data().is_null());
            let planned = |id| tensor.peek(|raw| raw.flags) == whole.shape(id).signature.flags;
            placed && numbering.id(tensor).is_some_and(planned)
        };
        let (nodes, n) = (&numbering.tensors[whole.n_leafs..], graph.nodes().len());
        n < whole.n_nodes
            && pins.is_empty()
            && graph.nodes().eq(nodes[..n].iter().copied())
            && graph.nodes().chain(graph.leafs()).all(unchanged)
    }

    pub fn allocate(&self, graph: ggml::Graph) -> bool {
        if logged(limits::check(graph)).is_none() {
            return false;
        }
        if self.starts_allocated(graph) {
            return true;
        }
        // With several buffers, only the caller knows which tensor belongs in which.
        let automatic = self.n_buffers() == 1;
        let arenas = match automatic {
            true => Some(self.arenas(graph, BufferIds::default())),
            false => self.graphs.borrow().reserved.get(&(graph.leafs().len(), graph.nodes().len())).cloned(),
        };
        let entry = arenas.map(|arenas| self.entry(graph, arenas)).map(|own| self.inherited(&own).unwrap_or(own));
        let fits = |entry: &Rc<Entry>| self.workspace.fits(&self.memory(entry, Intent::Run).arrangement);
        let Some(entry) = entry.filter(|entry| automatic || fits(entry)) else {
            debug!("a graph allocator with several buffers needs ggml_gallocr_reserve_n for this graph");
            return false;
        };
        let bind = |memory: Rc<MemoryMap>| self.workspace.bind(&memory, &self.graphs.borrow().numbering.tensors);
        let is_bound = logged(self.provide(&entry, Intent::Run).and_then(bind)).is_some();
        self.graphs.borrow_mut().allocated = is_bound.then_some(entry);
        is_bound
    }
}

/// The caller names no buffer for a stray, so it goes where its first reader is.
fn arena_by_tensor(graph: &Graph, listed: &[ArenaId]) -> Vec<ArenaId> {
    let mut arenas = listed.to_vec();
    arenas.resize(graph.tensors.len(), ArenaId(0));
    for node in graph.nodes().rev().take_while(|_| graph.tensors.len() > listed.len()) {
        let strays =
            graph.sources_of(node).map(|source| graph.root(source)).filter(|root| root.index() >= listed.len());
        strays.for_each(|stray| arenas[stray] = listed[node.index()]);
    }
    arenas
}
