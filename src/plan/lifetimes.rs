//! When each tensor needs its bytes, and whose bytes it may take over.
//!
//! Time advances with each split's copies and with each node. A result takes over a source's bytes in exactly the
//! cases in which stock ggml lets it: fused kernels rely on that pattern without checking it.

use super::Schedule;
use super::devices::ArenaId;
use super::graph::{Graph, TensorId, ids};
use super::routing::Routing;
use super::stream::look_ahead;

pub type Time = u32;
/// The death of a tensor that outlives the graph.
pub const FOREVER: Time = Time::MAX;

id!(
    /// A position in one arena's list of items.
    ItemId,
    u32
);

/// A tensor that needs bytes from `birth` to `death`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    /// A multiple of the arena's alignment.
    pub size: u64,
    pub birth: Time,
    pub death: Time,
    /// Sources that die at its birth and whose bytes it may take over, the preferred one first.
    pub parents: [Option<ItemId>; 2],
}

#[derive(Clone, Debug, Default)]
pub struct Lifetimes {
    /// By arena, in order of birth.
    pub items: Vec<Vec<Item>>,
    /// By tensor and stand-in: the item of each that needs bytes.
    pub item_of: Vec<Option<(ArenaId, ItemId)>>,
}

/// `size_of` gives the aligned bytes that a tensor takes in an arena.
pub fn lifetimes(
    graph: &Graph,
    routing: &Routing,
    schedule: &Schedule,
    arenas: usize,
    keep_inputs: bool,
    size_of: impl Fn(TensorId, ArenaId) -> u64,
) -> Lifetimes {
    let lives = Lifetimes { items: vec![Vec::new(); arenas], item_of: vec![None; routing.homes.len()] };
    let mut tracker = Tracker { graph, routing, size_of, lives, now: 0 };
    tracker.walk(schedule);
    tracker.keep_survivors(keep_inputs);
    routing.streamed.iter().for_each(|&(arena, limits)| look_ahead(&mut tracker.lives.items[arena], limits));
    graph.nodes().filter(|&node| graph.shape(node).op.can_run_in_place).for_each(|node| tracker.find_parents(node));
    tracker.lives
}

struct Tracker<'a, F> {
    graph: &'a Graph,
    routing: &'a Routing,
    size_of: F,
    lives: Lifetimes,
    now: Time,
}

impl<F: Fn(TensorId, ArenaId) -> u64> Tracker<'_, F> {
    /// The bytes of `id` are in use now. The first use is their birth.
    #[inline]
    fn touch(&mut self, id: TensorId) {
        self.touch_until(id, self.now);
    }

    #[inline]
    fn touch_until(&mut self, id: TensorId, death: Time) {
        let Some((holder, _)) = self.routing.holder(self.graph, id) else { return };
        if let Some((arena, item)) = self.lives.item_of[holder] {
            let item = &mut self.lives.items[arena][item];
            item.death = item.death.max(death);
        } else if let Some(arena) = self.routing.homes[holder] {
            let items = &mut self.lives.items[arena];
            self.lives.item_of[holder] = Some((arena, ItemId::new(items.len())));
            items.push(Item { size: (self.size_of)(holder, arena), birth: self.now, death, parents: [None; 2] });
        }
    }

    fn walk(&mut self, schedule: &Schedule) {
        let (graph, routing) = (self.graph, self.routing);
        // The caller fills these before the graph starts.
        let given = |&id: &TensorId| !graph.is_node(id) || graph.shape(id).input || graph.shape(id).op.none;
        graph.ids().filter(|&id| graph.needs_bytes(id)).filter(given).for_each(|id| self.touch(id));

        let mut time_of = vec![0; graph.tensors.len()];
        for (index, (split, traffic)) in routing.splits.iter().zip(&routing.traffic).enumerate() {
            self.now += 1;
            routing.stages[traffic.stages.clone()].iter().for_each(|stage| self.touch(stage.root));
            self.touch_copies(traffic.inbound.clone(), false);
            self.now += 1;
            self.touch_copies(routing.traffic.get(index + 1).map_or(0..0, |next| next.inbound.clone()), true);
            for &node in &schedule.order[split.nodes.clone()] {
                // Every other time is left free, for what must outlive a node.
                self.now += 2;
                time_of[node] = self.now;
                routing.operands[graph.edges(node)].iter().for_each(|&operand| self.touch(operand));
                self.touch(traffic.runs(node));
            }
            self.now += 2;
            self.touch_copies(traffic.outbound.clone(), false);
        }
        for &(tensor, until) in &schedule.keep_until {
            self.touch_until(tensor, time_of[routing.original(graph, until)] + 1);
        }
    }

    fn touch_copies(&mut self, range: std::ops::Range<usize>, early: bool) {
        for copy in self.routing.copies[range].iter().filter(|copy| copy.early == early) {
            if copy.stage.is_none() {
                self.touch(copy.from);
            }
            self.touch(copy.to);
        }
    }

    /// Outputs and pinned tensors outlive the graph. So does whatever no node reads: it is there for the caller.
    /// The exception is the end of a branch that the graph does not take, a node or an input, which holds no result.
    fn keep_survivors(&mut self, keep_inputs: bool) {
        let graph = self.graph;
        let mut read = vec![false; graph.tensors.len()];
        for node in graph.nodes() {
            graph.sources_of(node).filter(|&source| source != node).for_each(|source| read[source] = true);
        }
        for leaf in ids(0..graph.n_leafs).filter(|&leaf| graph.root(leaf) != leaf) {
            read[graph.root(leaf)] = true;
        }
        let skipped = |id| !graph.shape(id).op.none && !graph.shape(id).computed;
        let has_branches = graph.nodes().any(skipped);
        let survives = |&id: &TensorId| {
            let shape = graph.shape(id);
            let not_taken = skipped(id) || (has_branches && shape.input && !graph.is_node(id));
            (!read[id] && !not_taken) || shape.output || (keep_inputs && shape.input)
        };
        graph
            .ids()
            .filter(survives)
            .chain(graph.wishes.pinned.iter().copied())
            .for_each(|id| self.touch_until(id, FOREVER));
    }

    fn find_parents(&mut self, node: TensorId) {
        let (graph, routing) = (self.graph, self.routing);
        let Some((arena, id)) = self.lives.item_of[node] else { return };
        let items = &self.lives.items[arena];
        let item = items[id];
        let operands = &routing.operands[graph.edges(node)];
        let sharers = |operand| {
            operands
                .iter()
                .filter(|&&other| routing.holder(graph, other).is_some_and(|(holder, _)| holder == operand))
                .count()
        };
        let mut parents = operands.iter().filter_map(|&operand| {
            let (_, parent) = self.lives.item_of[operand].filter(|&(home, _)| home == arena)?;
            let free = items[parent].death == item.birth
                && items[parent].birth < item.birth
                && items[parent].size >= item.size;
            let geometry = |id| &graph.shape(routing.original(graph, id)).signature.geometry;
            (free && sharers(operand) == 1 && geometry(operand) == geometry(node)).then_some(parent)
        });
        let parents = [parents.next(), parents.next()];
        self.lives.items[arena][id].parents = parents;
    }
}
