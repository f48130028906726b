//! Stock ggml's sharing of bytes between backends.
//!
//! Stock lets a result take over a source in another backend's buffer, and gives backends with one buffer type one
//! arena. A device then computes in memory that the caller may rewrite, so the host has to wait for it at the end of
//! each submit. Ferry therefore keeps them apart, where the memory for that is to be had.

use super::Schedule;
use super::devices::{ArenaId, Devices};
use super::graph::{Graph, TensorId};
use super::lifetimes::{FOREVER, ItemId, Lifetimes, Shared, lifetimes, sparing_inputs};
use super::reserve::Arrangement;
use super::routing::{Route, Routing};
use rustc_hash::FxHashSet;
use std::rc::Rc;

/// Moves each node into the arena of the source that it can overwrite, where `may_move` allows it from the one to the
/// other.
pub fn follow_parents(
    graph: &Graph,
    routing: &mut Routing,
    schedule: &Schedule,
    pipelined: bool,
    may_move: impl Fn(ArenaId, ArenaId) -> bool,
) {
    let together = routing.homes.iter().map(|home| home.and(Some(ArenaId(0)))).collect();
    let mut homes = std::mem::replace(&mut routing.homes, together);
    let size_of =
        |id, _| (graph.shape(routing.original(graph, id)).bytes, graph.shape(routing.original(graph, id)).bytes);
    let lives = lifetimes(graph, routing, schedule, &[false], pipelined, size_of);
    for &node in &schedule.order {
        let parent = lives.item_of[node].and_then(|(arena, item)| Some((arena, lives.items[arena][item].parents[0]?)));
        let operands = &routing.operands[graph.edges(node)];
        let source = operands.iter().find(|&&source| parent.is_some() && lives.item_of[source] == parent);
        if let Some((from, to)) = homes[node].zip(source.and_then(|&source| homes[source]))
            && may_move(from, to)
        {
            homes[node] = Some(to);
        }
    }
    routing.homes = homes;
}

/// The exposed arena of the same buffer type, or else the arena itself.
pub fn merged(devices: &Devices, arena: ArenaId) -> ArenaId {
    let is_twin =
        |other: &super::devices::Arena| other.exposed && other.memory.kind == devices.arenas[arena].memory.kind;
    devices.arenas.iter().position(is_twin).map_or(arena, ArenaId::new)
}

/// Whether [`shared`] may differ from the routing that has these lifetimes.
pub fn makes_a_difference(devices: &Devices, lifetimes: &Lifetimes) -> bool {
    let is_merged = |arena: ArenaId| !lifetimes.items[arena].is_empty() && merged(devices, arena) != arena;
    lifetimes.has_foreign_parents || (0..devices.arenas.len()).map(ArenaId::new).any(is_merged)
}

/// Readies the lifetimes of backends that are kept apart. `shared` gives those of the [`shared`] routing.
pub fn kept_apart(devices: &Devices, mut apart: Lifetimes, shared: impl FnOnce() -> Lifetimes) -> Lifetimes {
    if apart.may_repack {
        apart.items.iter_mut().for_each(|items| *items = sparing_inputs(items));
    } else {
        let arenas = (0..devices.arenas.len()).map(|arena| merged(devices, ArenaId::new(arena))).collect();
        apart.shared = Some(Shared { lifetimes: Rc::new(shared()), arenas });
    }
    apart
}

/// Whether a result that outlives the graph has left the arena that it has in `apart` for the bytes of an input. The
/// caller would then lose it by writing the next inputs.
pub fn puts_an_output_on_an_input(apart: &Routing, shared: &Lifetimes, arrangement: &Arrangement) -> bool {
    let moved =
        apart.homes.iter().zip(&shared.item_of).filter_map(|(&home, &item)| item.filter(|it| Some(it.0) != home));
    let outputs: FxHashSet<_> = moved.filter(|&(arena, item)| shared.items[arena][item].death == FOREVER).collect();
    let arenas: FxHashSet<_> = outputs.iter().map(|&(arena, _)| arena).collect();
    arenas.into_iter().any(|arena| {
        let landings = arrangement.packings[arena].landings(&shared.items[arena]);
        landings.into_iter().any(|(_, result)| outputs.contains(&(arena, ItemId::new(result))))
    })
}

/// The results that outlive the graph in a device's memory, and that stock has in the host's.
pub fn moved_results<'a>(devices: &'a Devices, apart: &'a Lifetimes) -> impl Iterator<Item = TensorId> + 'a {
    let on_host = |arena: ArenaId| devices.arenas[arena].memory.host;
    let on_stock = apart.shared.iter().flat_map(|shared| &shared.lifetimes.item_of);
    (0..).map(TensorId).zip(apart.item_of.iter().zip(on_stock)).filter_map(move |(id, (&ours, &stocks))| {
        let ((arena, item), (home, _)) = ours.zip(stocks)?;
        (apart.items[arena][item].death == FOREVER && !on_host(arena) && on_host(home)).then_some(id)
    })
}

/// Whoever reads a result where it was meant to be must be able to read it in the other arena too.
fn may_move(devices: &Devices, from: ArenaId, to: ArenaId) -> bool {
    let readers = |arena: ArenaId| devices.arenas[arena].memory.accepted_by;
    readers(from).iter().all(|backend| readers(to).has(backend))
}

/// The same routing, with each tensor in the arena where stock would have it.
pub fn shared(graph: &Graph, devices: &Devices, apart: &Routing, schedule: &Schedule) -> Routing {
    let mut routing = apart.clone();
    routing.homes.iter_mut().flatten().for_each(|home| *home = merged(devices, *home));
    follow_parents(graph, &mut routing, schedule, devices.pipelined, |from, to| may_move(devices, from, to));
    reroute(graph, devices, apart, routing)
}

/// The same routing with the `homes` that stock gives it by keeping an earlier layout, if those are within reach.
pub fn inherited(graph: &Graph, devices: &Devices, apart: &Routing, homes: Vec<Option<ArenaId>>) -> Option<Routing> {
    let mut moves = apart.homes.iter().zip(&homes).filter_map(|(&own, &other)| own.zip(other));
    moves
        .all(|(own, other)| may_move(devices, own, other))
        .then(|| reroute(graph, devices, apart, Routing { homes, ..apart.clone() }))
}

/// Mends the copies of a routing whose tensors have left the arenas that they have in `apart`.
fn reroute(graph: &Graph, devices: &Devices, apart: &Routing, mut routing: Routing) -> Routing {
    let memory = |arena: ArenaId| devices.arenas[arena].memory;
    let has_moved = |id: TensorId| {
        let (holder, _) = apart.holder(graph, id);
        apart.homes[holder].map(|home| memory(home).kind) != routing.homes[holder].map(|home| memory(home).kind)
    };
    // A queue moves only its own memory.
    for copy in routing.copies.iter_mut().filter(|copy| has_moved(copy.from) || has_moved(copy.to)) {
        (copy.route, copy.early) = (Route::Blocking, false);
    }
    routing.note_moves(graph, devices);
    routing
}
