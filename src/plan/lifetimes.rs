//! When each tensor needs its bytes, and whose bytes it may take over.
//!
//! Time advances with each split's copies and with each node. Items are born and die when stock ggml's would, and a
//! result takes over only a source that stock lets it: fused kernels and eval callbacks rely on that pattern without
//! checking it. Where stock's choice lies in another arena, the result gets bytes of its own, unless it is
//! [moved there](super::share).

use super::Schedule;
use super::devices::ArenaId;
use super::fusion::{self, Pair};
use super::graph::{Graph, TensorId};
use super::outline::{MAX_SRC, Outline, Place};
use super::routing::{Route, Routing};
use rustc_hash::FxHashMap;
use std::rc::Rc;

pub type Time = u32;
/// The death of a tensor that outlives the graph.
pub const FOREVER: Time = Time::MAX;

id!(
    /// A position in one arena's list of items.
    ItemId,
    u32
);

/// What an item's bytes hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Content {
    /// The graph writes it.
    #[default]
    Result,
    /// The caller writes it, and may count on it for the next compute too.
    Given,
    /// It is on a branch that the graph does not take, and so holds nothing after this time.
    Nothing(Time),
}

/// A tensor that needs bytes from `birth` to `death`, both included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Item {
    /// What the backend asks for, and that rounded up to the arena's alignment.
    pub bytes: u64,
    pub size: u64,
    pub birth: Time,
    pub death: Time,
    /// Sources that die at its birth and whose bytes it may take over. The first is stock's choice, which a
    /// new layout follows. A layout that was made for another graph may put it on the second.
    pub parents: [Option<ItemId>; 2],
    pub place: Place,
    pub content: Content,
    /// An input or a copy, of which stock's pipeline mode keeps several.
    pub multiplied: bool,
    /// An input that no node reads, and that is no output.
    pub is_unread: bool,
}

impl Item {
    /// The last time at which its bytes matter.
    pub fn needed_until(&self) -> Time {
        if let Content::Nothing(last_use) = self.content { last_use } else { self.death }
    }

    /// The same in a layout that stock keeps from another graph. An input that nothing reads counts only at its birth
    /// there: defending it would cost memory that stock does not take.
    pub fn defended_until(&self) -> Time {
        if self.is_unread { self.birth } else { self.needed_until() }
    }
}

/// An input that has memory already. Stock's pipeline mode makes spares of it all the same, which nothing uses.
#[derive(Clone, Copy, Debug)]
pub struct Spare {
    pub arena: ArenaId,
    pub size: u64,
    /// How many of the arena's items stock places before it.
    pub after: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Lifetimes {
    /// The graph's leafs, nodes and pins, the stand-ins and the spares.
    pub counts: [usize; 5],
    /// By arena, in order of birth.
    pub items: Vec<Vec<Item>>,
    /// By tensor and stand-in: the item of each that needs bytes.
    pub item_of: Vec<Option<(ArenaId, ItemId)>>,
    pub spares: Vec<Spare>,
    /// By arena.
    pub fused: Vec<Vec<Pair>>,
    pub outline: Outline,
    /// Stock would let some node take over a source in another arena.
    pub has_foreign_parents: bool,
    /// As in the graph's [wishes](super::graph::Wishes).
    pub is_strict: bool,
    /// The caller reads no result that lacks the output flag, so a tighter layout than stock's will do.
    pub may_repack: bool,
    /// The graph as stock has it, if the layout is to follow that and backends are [kept apart](super::share) here.
    pub shared: Option<Shared>,
}

#[derive(Clone, Debug)]
pub struct Shared {
    pub lifetimes: Rc<Lifetimes>,
    /// By arena: the one that stock has in its place.
    pub arenas: Vec<ArenaId>,
}

/// `size_of` gives the bytes that a tensor asks for in an arena, and those that it takes there. `fuses` says for each
/// arena whether its kernels may be fused.
pub fn lifetimes(
    graph: &Graph,
    routing: &Routing,
    schedule: &Schedule,
    fuses: &[bool],
    pipelined: bool,
    size_of: impl Fn(TensorId, ArenaId) -> (u64, u64),
) -> Lifetimes {
    let lives = Lifetimes {
        counts: [
            graph.n_leafs,
            graph.n_nodes,
            graph.wishes.pinned.len(),
            routing.stand_ins.len() - routing.unlisted.len(),
            routing.spares.len(),
        ],
        items: vec![Vec::new(); fuses.len()],
        item_of: vec![None; routing.homes.len()],
        outline: Outline::with_capacity(graph.sources.len() + graph.n_nodes + 2 * routing.copies.len()),
        is_strict: graph.wishes.is_strict,
        may_repack: graph.wishes.is_strict,
        ..Lifetimes::default()
    };
    let mut tracker = Tracker { graph, routing, size_of, lives, now: 0 };
    tracker.walk(schedule);
    tracker.keep_survivors(schedule, pipelined);
    routing.spares.iter().for_each(|&(input, arena)| tracker.add_spare(input, arena));
    graph
        .nodes()
        .filter(|&node| graph.shape(node).op.can_run_in_place)
        .for_each(|node| tracker.find_parents(node, pipelined));
    Lifetimes { fused: fusion::pairs(graph, routing, schedule, &tracker.lives, fuses), ..tracker.lives }
}

struct Tracker<'a, F> {
    graph: &'a Graph,
    routing: &'a Routing,
    size_of: F,
    lives: Lifetimes,
    now: Time,
}

impl<F: Fn(TensorId, ArenaId) -> (u64, u64)> Tracker<'_, F> {
    #[inline]
    fn touch(&mut self, id: TensorId) -> Option<u64> {
        self.touch_until(id, self.now)
    }

    /// The bytes of `id` are in use from now on. The first use is their birth. Returns how many they are, if they are
    /// an item's and `id` is no view.
    #[inline]
    fn touch_until(&mut self, id: TensorId, death: Time) -> Option<u64> {
        let (holder, _) = self.routing.holder(self.graph, id);
        let bytes = if let Some((arena, item)) = self.lives.item_of[holder] {
            let item = &mut self.lives.items[arena][item];
            item.death = item.death.max(death);
            item.bytes
        } else {
            let arena = self.routing.homes[holder]?;
            let items = &mut self.lives.items[arena];
            self.lives.item_of[holder] = Some((arena, ItemId::new(items.len())));
            let (bytes, size) = (self.size_of)(holder, arena);
            let place = if self.now == 0 { Place::given(holder) } else { self.lives.outline.place() };
            items.push(Item { bytes, size, birth: self.now, death, place, ..Item::default() });
            bytes
        };
        (holder == id).then_some(bytes)
    }

    fn walk(&mut self, schedule: &Schedule) {
        let (graph, routing) = (self.graph, self.routing);
        // Lying below all else, these leave the rest of the layout as it is on stock.
        routing.unlisted.iter().for_each(|&id| _ = self.touch_until(id, FOREVER));
        // The caller fills these before the graph starts.
        let given = |&id: &TensorId| !graph.is_node(id) || graph.shape(id).input || graph.shape(id).op.none;
        for id in graph.ids().filter(|&id| graph.needs_bytes(id)).filter(given) {
            self.touch(id);
        }

        let mut kept_until: FxHashMap<TensorId, Vec<TensorId>> = FxHashMap::default();
        for &(tensor, until) in &schedule.keep_until {
            let kept = kept_until.entry(routing.original(graph, until)).or_default();
            kept.extend(Some(tensor).filter(|tensor| !kept.contains(tensor)));
        }
        for (split, traffic) in routing.splits.iter().zip(&routing.traffic) {
            self.now += 1;
            self.touch_copies(traffic.inbound.clone(), traffic.moves_in_order);
            for &node in &schedule.order[split.nodes.clone()] {
                // Every other time is left free, for what must outlive a node.
                self.now += 2;
                for (source, &operand) in
                    graph.sources[graph.edges(node)].iter().zip(&routing.operands[graph.edges(node)])
                {
                    let bytes = self.touch(operand).filter(|_| !routing.unlisted.contains(&operand));
                    self.lives.outline.source(source.slot, bytes);
                }
                let bytes = self.touch(traffic.runs(node));
                self.lives.outline.result(bytes);
                kept_until.get(&node).into_iter().for_each(|kept| self.keep_past_node(kept));
            }
            self.now += 2;
            self.touch_copies(traffic.outbound.clone(), false);
        }
    }

    /// Stock keeps tensors alive by adding nodes that have them as sources.
    fn keep_past_node(&mut self, kept: &[TensorId]) {
        for sources in kept.chunks(MAX_SRC) {
            for (slot, &tensor) in (0..).zip(sources) {
                let bytes = self.touch_until(tensor, self.now + 1);
                self.lives.outline.source(slot, bytes);
            }
            self.lives.outline.result(None);
        }
    }

    /// Copies share one time, unless they run `in_order`. Then a blocking one may land on its own source.
    fn touch_copies(&mut self, range: std::ops::Range<usize>, in_order: bool) {
        let tick = Time::from(in_order);
        for copy in &self.routing.copies[range] {
            let from =
                self.touch_until(copy.from, if copy.route == Route::Blocking { self.now } else { self.now + tick });
            let is_listed = self.routing.is_listed(copy);
            if is_listed {
                self.lives.outline.copy_from(from);
            }
            self.now += tick;
            let to = self.touch(copy.to);
            self.now += tick;
            if is_listed {
                self.lives.outline.result(to);
            }
        }
    }

    fn add_spare(&mut self, input: TensorId, arena: ArenaId) {
        // Leafs are born first, and in their order.
        let last = self.lives.item_of[..input.index()].iter().flatten().rfind(|(home, _)| *home == arena);
        let after = last.map_or(0, |(_, item)| item.index() + 1);
        self.lives.spares.push(Spare { arena, size: (self.size_of)(input, arena).1, after });
    }

    fn item(&mut self, id: TensorId) -> Option<&mut Item> {
        self.lives.item_of[id].map(|(arena, item)| &mut self.lives.items[arena][item])
    }

    /// Outputs and pinned tensors outlive the graph. So does whatever no node reads: it is there for the caller.
    fn keep_survivors(&mut self, schedule: &Schedule, pipelined: bool) {
        let (graph, routing) = (self.graph, self.routing);
        let mut read = vec![false; graph.tensors.len()];
        // By root: whether a node that is computed reads or writes it, or the caller has asked for it.
        let mut used = vec![false; graph.tensors.len()];
        for node in graph.nodes() {
            let shape = graph.shape(node);
            let taken = shape.computed || shape.op.none;
            used[graph.root(node)] |= taken;
            for source in graph.sources_of(node).filter(|&source| source != node) {
                read[source] = true;
                used[graph.root(source)] |= taken;
            }
        }
        // A backend that asks for a tensor to be kept counts as its reader.
        let kept = schedule.keep_until.iter().filter(|(tensor, _)| routing.stand_in(graph, *tensor).is_none());
        kept.for_each(|&(tensor, _)| read[tensor] = true);
        let mut survivors = graph.wishes.pinned.clone();
        survivors.iter().for_each(|&id| used[graph.root(id)] = true);
        for id in graph.ids() {
            let (shape, root) = (graph.shape(id), graph.root(id));
            let asked_for = shape.output || (pipelined && shape.input);
            // A branch that is not taken may be a bare input, as llama.cpp's embeddings are.
            used[root] |= asked_for || (root == id && shape.op.none && !(graph.wishes.is_strict && shape.input));
            // Stock does not count a view that is a leaf, and so never sees the end of its root.
            if asked_for || !read[id] || (root != id && shape.op.none) {
                survivors.push(id);
            }
        }
        // Which inputs stock would spare is unknown if it runs the graph otherwise.
        let spares_inputs = !graph.wishes.is_strict && routing.mends_a_write();
        for id in graph.ids() {
            let (shape, is_node) = (graph.shape(id), graph.is_node(id));
            let Some(item) = self.item(id) else { continue };
            item.multiplied = shape.input && !is_node;
            item.is_unread = item.multiplied && !read[id] && !shape.output;
            if !used[id] {
                item.content = Content::Nothing(item.death);
            } else if shape.op.none || !is_node {
                item.content = Content::Given;
                survivors.extend(spares_inputs.then_some(id));
            }
        }
        for copy in routing.copies.iter().filter(|copy| routing.stand_in(graph, copy.to).is_some()) {
            self.item(copy.to).into_iter().for_each(|item| item.multiplied = true);
        }
        for id in survivors {
            self.touch_until(id, FOREVER);
        }
    }

    fn find_parents(&mut self, node: TensorId, pipelined: bool) {
        let (graph, routing) = (self.graph, self.routing);
        let Some((arena, id)) = self.lives.item_of[node] else { return };
        let item = self.lives.items[arena][id];
        let operands = &routing.operands[graph.edges(node)];
        let geometry = |id| &graph.shape(routing.original(graph, id)).signature.geometry;
        let (mut parents, mut has_chosen) = ([None; 2], false);
        for &operand in operands {
            let (holder, _) = routing.holder(graph, operand);
            let Some((home, parent)) = self.lives.item_of[holder] else { continue };
            let source = &self.lives.items[home][parent];
            let free = source.death == item.birth && source.birth < item.birth && !(pipelined && source.multiplied);
            let sharers = || operands.iter().copied().filter(|&other| routing.holder(graph, other).0 == holder);
            let is_aligned = |other| routing.holder(graph, other).1 == 0 && geometry(other) == geometry(node);
            if !free || !sharers().all(is_aligned) {
                continue;
            }
            let parent = (home == arena && source.size >= item.size).then_some(parent);
            // Stock takes the first candidate and so spares the second, also when the first is out of reach here.
            let is_candidate = holder == operand && sharers().count() == 1;
            if is_candidate && !std::mem::replace(&mut has_chosen, true) {
                self.lives.has_foreign_parents |= home != arena;
                parents[0] = parent;
            } else {
                parents[1] = parents[1].or(parent);
            }
        }
        self.lives.items[arena][id].parents = parents;
    }
}

/// The items for a layout that is not stock's. Which inputs stock spares depends on sizes that smaller graphs will
/// change, so no input's bytes go to anything but the results that take them over in place.
pub fn sparing_inputs(items: &[Item]) -> Vec<Item> {
    let mut kept: Vec<Item> = Vec::with_capacity(items.len());
    for &item in items {
        let inherited = item.parents[0].map(|parent| std::mem::replace(&mut kept[parent].death, item.birth));
        let is_kept = item.content == Content::Given || inherited == Some(FOREVER);
        let parents = [item.parents[0], item.parents[1].filter(|&parent| kept[parent].death == item.birth)];
        kept.push(Item { death: if is_kept { FOREVER } else { item.needed_until() }, parents, ..item });
    }
    kept
}
