//! The nodes that a GPU backend may compute in one kernel, and what that asks of a layout other than stock's.
//!
//! A fused kernel reads the sources of all its nodes while it writes the last result, so it needs them apart although
//! their lifetimes do not meet. Ferry takes every run of nodes whose results are read only inside it for such a kernel.
//!
//! For some fusions a backend checks the addresses, and runs the nodes one by one if two overlap. That can change the
//! last bits, so such a [`Pair`] must overlap exactly where it does in stock's layout.

use super::Schedule;
use super::graph::{Fusion, Graph, TensorId};
use super::lifetimes::{Item, ItemId, Lifetimes};
use super::pack::Layout;
use super::routing::Routing;

/// CUDA's longest fusion, a grouped choice of experts, computes about half as many.
const LONGEST_RUN: usize = 32;
/// Above this many tokens, a backend fuses a product only if it has asked for the sources to be kept.
const MOST_TOKENS: i64 = 16;

/// Two items of one arena that a fused kernel may use at once, and whose lifetimes let them share bytes.
#[derive(Clone, Copy, Debug)]
pub struct Pair {
    pub source: ItemId,
    pub result: ItemId,
    /// Backends look for an overlap only with a source that a node computes. Vulkan does for all its fusions.
    pub is_computed: bool,
    /// CUDA does, and rounds differently without this fusion.
    pub is_checked: bool,
}

impl Pair {
    /// How far the result starts behind the source, if they overlap.
    pub fn overlap(self, items: &[Item], layout: &Layout) -> Option<i128> {
        let [(source, its_bytes), (result, bytes)] =
            [self.source, self.result].map(|id| (layout.spots[id], i128::from(items[id.index()].bytes)));
        let shift = i128::from(result.offset) - i128::from(source.offset);
        (source.chunk == result.chunk && shift.max(0) < its_bytes.min(shift + bytes)).then_some(shift)
    }
}

/// Whether kernels fuse in `ours` as they do in `stock`, and race no more.
pub fn is_alike(pairs: &[Pair], items: &[Item], ours: &Layout, stock: &Layout) -> bool {
    pairs.iter().all(|pair| {
        let overlap = pair.overlap(items, ours);
        overlap == pair.overlap(items, stock) || (overlap.is_none() && !pair.is_checked)
    })
}

/// Lengthens lives, so that no pair can overlap unless its result takes over its source in place.
pub fn keep_apart(pairs: &[Pair], items: &mut [Item]) {
    let mut last_heir: Vec<_> = (0..items.len()).collect();
    for (at, item) in items.iter().enumerate().rev() {
        item.parents[0].into_iter().for_each(|parent| last_heir[parent] = last_heir[at]);
    }
    for pair in pairs.iter().filter(|pair| last_heir[pair.source] != last_heir[pair.result]) {
        let (birth, heir) = (items[pair.result.index()].birth, last_heir[pair.source]);
        items[heir].death = items[heir].death.max(birth);
    }
}

/// By arena: the pairs of each arena that `fuses`.
pub fn pairs(
    graph: &Graph,
    routing: &Routing,
    schedule: &Schedule,
    lifetimes: &Lifetimes,
    fuses: &[bool],
) -> Vec<Vec<Pair>> {
    let mut pairs = vec![Vec::new(); fuses.len()];
    if !fuses.contains(&true) {
        return pairs;
    }
    let item = |id| lifetimes.item_of[routing.holder(graph, id).0].filter(|(arena, _)| fuses[arena.index()]);
    for_each_run(graph, routing, schedule, |run| {
        for (at, &node) in run.iter().enumerate() {
            for &operand in &routing.operands[graph.edges(node)] {
                let Some((arena, source)) = item(operand) else { continue };
                let items = &lifetimes.items[arena];
                let is_computed = routing.stand_in(graph, operand).is_none() && !graph.shape(operand).op.none;
                let takes_over = |result| {
                    std::iter::successors(Some(result), |&id: &ItemId| items[id].parents[0].filter(|&id| id >= source))
                        .any(|id| id == source)
                };
                let maker = run[..at].iter().position(|&earlier| item(earlier) == Some((arena, source)));
                let pair = |end: usize| {
                    let (_, result) = item(run[end]).filter(|&(home, _)| home == arena)?;
                    // A result that is passed on in place is a source only to a kernel that starts after it.
                    let is_inner = maker.is_some() && (end == at || end + 1 < run.len()) && takes_over(result);
                    let may_share = items[source].death <= items[result].birth && !is_inner;
                    may_share.then(|| Pair {
                        source,
                        result,
                        is_computed,
                        is_checked: is_computed && is_checked(graph, run, maker, end),
                    })
                };
                pairs[arena].extend((at..reach(graph, run, at)).filter_map(pair));
            }
        }
    });
    pairs
}

/// Whether the result at `end` is an output of CUDA's choice of experts or of its gated product, and the source, which is
/// made at `maker`, is one of its inputs.
fn is_checked(graph: &Graph, run: &[TensorId], maker: Option<usize>, end: usize) -> bool {
    let fusion = |&node: &TensorId| graph.shape(node).op.fusion;
    if let Some(sort) = run.iter().position(|node| fusion(node) == Fusion::Sort) {
        return (end == sort || end + 1 == run.len()) && maker.is_none_or(|maker| maker < sort);
    }
    let products = run[..end].iter().filter(|node| fusion(node) == Fusion::Heavy).count();
    fusion(&run[end]) == Fusion::Gate && products > 1 && has_few_tokens(graph, run[end]) && maker.is_none()
}

/// A product with experts has a row for each that a token selects.
fn has_few_tokens(graph: &Graph, node: TensorId) -> bool {
    let [_, rows, tokens, _] = graph.shape(node).signature.geometry.ne;
    (if tokens > 1 { tokens } else { rows }) <= MOST_TOKENS
}

/// Where the last kernel ends that may include the node at `at`.
fn reach(graph: &Graph, run: &[TensorId], at: usize) -> usize {
    let fusion = |node| graph.shape(node).op.fusion;
    if fusion(run[at]) != Fusion::Heavy {
        return run.len();
    }
    if !has_few_tokens(graph, run[at]) {
        return at;
    }
    let has_two_products = run.iter().filter(|&&node| fusion(node) == Fusion::Heavy).count() > 1;
    let counts = |node| graph.shape(node).signature.geometry.ne;
    let later = (at..run.len()).take_while(|&later| has_two_products || fusion(run[later]) != Fusion::Gate);
    later.filter(|&later| counts(run[later]) == counts(run[at])).last().map_or(at, |last| last + 1)
}

/// Visits the longest runs of two or more kernels in which only the last result, and sorted indices, are read outside.
fn for_each_run(graph: &Graph, routing: &Routing, schedule: &Schedule, mut visit: impl FnMut(&[TensorId])) {
    let is_kernel = |&(_, &node): &(usize, &TensorId)| graph.shape(node).op.runs() && graph.shape(node).computed;
    // By root: the position of its last reader. A heavy one needs it in memory, as a reader outside the run does.
    let mut needed_until = vec![None; graph.tensors.len()];
    for (position, &node) in schedule.order.iter().enumerate().filter(is_kernel) {
        let until = if graph.shape(node).op.fusion == Fusion::Heavy { usize::MAX } else { position };
        for root in graph.sources_of(node).map(|source| graph.root(source)) {
            needed_until[root] = needed_until[root].max(Some(until));
        }
    }
    let mut run = Vec::new();
    for split in &routing.splits {
        let mut kernels =
            split.nodes.clone().zip(&schedule.order[split.nodes.clone()]).filter(is_kernel).rev().peekable();
        while let Some((end, &last)) = kernels.next() {
            let joins = |&(position, &node): &(usize, &TensorId)| {
                let (shape, until) = (graph.shape(node), needed_until[graph.root(node)]);
                shape.op.fusion == Fusion::Sort
                    || (!shape.output && until.is_some_and(|until| (position + 1..=end).contains(&until)))
            };
            run.clear();
            run.push(last);
            run.extend(std::iter::from_fn(|| kernels.next_if(joins)).take(LONGEST_RUN).map(|(_, &node)| node));
            run.reverse();
            if run.len() > 1 {
                visit(&run);
            }
        }
    }
}
