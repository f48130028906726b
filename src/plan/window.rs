//! The window: graphs that have been submitted and are held, so that each weight is uploaded once for all of them.
//!
//! Each [segment](super::hold) has a rank. Segments run in order of rank, and within a rank in the order of their
//! graphs. A segment's rank is its position in its graph, unless it must follow a segment of higher rank that uses the
//! same bytes of the caller's. So where a later layer reads an earlier layer's cache, the graphs merely overlap less.
//! The ranks of a graph's [head](Holding::head) run as soon as it is added.

use super::devices::Devices;
use super::hold::Holding;
use super::ledger::Ledger;
use super::memory::Base;
use super::ranges::{Span, Tick, TickMap};
use super::steps::{Action, Region};
use super::submit::{Machine, Outcome, Performer, Submission};

/// The most graphs of a window. A longer one saves little more, and makes a cancelled request wait longer.
pub const LONGEST: usize = 16;

/// From 1, as a tick is.
pub type Rank = Tick;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    rank: Rank,
    graph: usize,
    segment: usize,
}

/// The bytes that a segment reads and writes.
type Accesses = (Vec<Span>, Vec<Span>);

#[derive(Default)]
pub struct Window {
    /// Those that have not run.
    turns: Vec<Turn>,
    /// How many graphs were added, and the rank at which the last of them ends.
    graphs: usize,
    end: Rank,
    /// The weights that are in place: where each came from, and where it lies.
    uploaded: Vec<(Span, Span)>,
    /// For the caller's bytes: the highest rank that reads them, and that writes them.
    reads: TickMap,
    writes: TickMap,
    /// Every byte that held work touches, but for the caller's next inputs.
    touched: Ledger,
}

impl Window {
    /// Whether held work would have to come before these accesses.
    pub fn conflicts(&self, read: Option<Span>, write: Option<Span>) -> bool {
        self.touched.conflict(read, write).is_some()
    }

    /// Whether the graph's first segment would have to wait for held work, though its inputs do not.
    pub fn delays(&self, holding: &Holding, locate: impl Fn(Region) -> Span) -> bool {
        holding.head > 0 && self.earliest(&callers_bytes(holding, 0, &locate)) > holding.head as Rank
    }

    /// Holds one more graph, whose regions `locate` finds. The ranks of its head must run next.
    pub fn add(&mut self, holding: &Holding, devices: &Devices, locate: impl Fn(Region) -> Span) {
        let steps = &holding.plan.steps;
        let is_held = |region: &Region| !matches!(region.base, Base::Chunk(arena, _) if devices.arenas[arena].exposed);
        let located = |regions| <&[Region]>::into_iter(regions).copied().filter(is_held).map(&locate);
        steps.steps.iter().for_each(|step| self.touched.issue(located(steps.reads(step)), located(steps.writes(step))));
        let accesses: Vec<_> = (0..holding.segments.len()).map(|at| callers_bytes(holding, at, &locate)).collect();
        self.rank(&accesses);
    }

    fn earliest(&self, (reads, writes): &Accesses) -> Rank {
        let after_writes = reads.iter().chain(writes).map(|&span| self.writes.latest(span));
        after_writes.chain(writes.iter().map(|&span| self.reads.latest(span))).max().unwrap_or(0)
    }

    fn rank(&mut self, segments: &[Accesses]) {
        let mut rank = 0;
        for (segment, accesses) in segments.iter().enumerate() {
            // A graph's results lie in the scratch of all, so graphs end in the order in which they came.
            let after_end = if segment + 1 == segments.len() { self.end } else { 0 };
            rank = rank.max(segment as Rank + 1).max(self.earliest(accesses)).max(after_end);
            self.note(rank, &accesses.0, &accesses.1);
            self.turns.push(Turn { rank, graph: self.graphs, segment });
        }
        (self.graphs, self.end) = (self.graphs + 1, rank);
    }

    fn note(&mut self, rank: Rank, reads: &[Span], writes: &[Span]) {
        for (map, spans) in [(&mut self.reads, reads), (&mut self.writes, writes)] {
            spans.iter().for_each(|&span| map.set(span, rank.max(map.latest(span))));
        }
    }

    /// Holds a transfer that is to follow the last graph.
    pub fn add_to_last(&mut self, read: Span, write: Span) {
        self.touched.issue([read], [write]);
        self.note(self.end, &[read], &[write]);
    }

    /// Runs the ranks up to `through`. `graphs` come in the order in which they were added, and `ended` is told of each
    /// that has ended. A graph whose performer takes offers uploads what it needs, and leaves nothing for the others.
    pub fn run(
        &mut self,
        through: Rank,
        graphs: &[(&Holding, Submission<impl Machine, impl Performer>)],
        ended: impl Fn(usize),
    ) -> Outcome {
        let mut turns: Vec<_> = self.turns.extract_if(.., |turn| turn.rank <= through).collect();
        turns.sort_unstable();
        for (at, turn) in turns.iter().enumerate() {
            let (holding, submission) = &graphs[turn.graph];
            let ends_rank = turns.get(at + 1).is_none_or(|next| next.rank != turn.rank);
            let steps = submission.program.steps();
            for step in &steps.steps[holding.segments[turn.segment].clone()] {
                let is_shared = matches!(step.action, Action::Copy(copy) if holding.is_shared[copy]);
                let upload = is_shared.then(|| (steps.reads(step)[0], steps.writes(step)[0]));
                let is_in_place = |ends: &(Span, Span)| self.uploaded.contains(ends) && self.writes.latest(ends.0) == 0;
                if let Some((weight, _)) = upload.filter(is_in_place) {
                    submission.performer.reuse(weight.end - weight.start);
                    continue;
                }
                self.uploaded
                    .retain(|(_, place)| steps.writes(step).iter().all(|&span| place.intersection(span).is_none()));
                self.uploaded.extend(upload.filter(|_| !submission.performer.takes_offers()));
                // An upload waits for the last reader of its place. Events after the others would crowd that one out.
                let is_marked = ends_rank || !matches!(step.action, Action::Compute(_));
                if submission.run_step(&if is_marked { step.clone() } else { step.unmarked() }) == Outcome::Stop {
                    return Outcome::Stop;
                }
            }
            if turn.segment + 1 == holding.segments.len() {
                ended(turn.graph);
            }
        }
        Outcome::Done
    }
}

/// What a segment reads and writes of the caller's own memory.
fn callers_bytes(holding: &Holding, segment: usize, locate: impl Fn(Region) -> Span) -> Accesses {
    let (steps, mut accesses) = (&holding.plan.steps, Accesses::default());
    let is_callers = |region: &Region| matches!(region.base, Base::Given(_));
    for step in &steps.steps[holding.segments[segment].clone()] {
        accesses.0.extend(steps.reads(step).iter().copied().filter(is_callers).map(&locate));
        accesses.1.extend(steps.writes(step).iter().copied().filter(is_callers).map(&locate));
    }
    accesses
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::ranges::Space;

    fn cache(layer: u64) -> Span {
        Span::new(Space(7), 100 * layer, 100)
    }

    /// The turns as graph and segment, in the order in which they run.
    fn order(graphs: &[Vec<Accesses>]) -> Vec<(usize, usize)> {
        let mut window = Window::default();
        graphs.iter().for_each(|segments| window.rank(segments));
        window.turns.sort_unstable();
        window.turns.iter().map(|turn| (turn.graph, turn.segment)).collect()
    }

    #[test]
    fn layers_with_caches_of_their_own_run_layer_by_layer() {
        let layers = |count| (0..count).map(|layer| (vec![cache(layer)], vec![cache(layer)])).collect::<Vec<_>>();
        assert_eq!(order(&[layers(2), layers(2), layers(3)]), [(0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (2, 1), (2, 2)]);
    }

    #[test]
    fn segments_that_conflict_and_the_ends_of_graphs_keep_their_order() {
        let mut reordered = 0;
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let lengths: Vec<_> = (0..random.usize(1..5)).map(|_| random.usize(1..6)).collect();
            let mut spans = || {
                (0..random.usize(0..2)).map(|_| Span::new(Space(7), random.u64(0..400), random.u64(1..99))).collect()
            };
            let graphs: Vec<Vec<Accesses>> =
                lengths.iter().map(|&n| (0..n).map(|_| (spans(), spans())).collect()).collect();
            let order = order(&graphs);
            let meet = |a: &[Span], b: &[Span]| a.iter().any(|a| b.iter().any(|&b| a.intersection(b).is_some()));
            for (at, &early) in order.iter().enumerate() {
                for &late in order[at..].iter().filter(|&&late| late < early) {
                    let ((reads, writes), (its_reads, its_writes)) =
                        (&graphs[early.0][early.1], &graphs[late.0][late.1]);
                    assert!(early.0 != late.0 && early.1 + 1 < lengths[early.0], "seed {seed}");
                    assert!(
                        !meet(writes, its_reads) && !meet(writes, its_writes) && !meet(reads, its_writes),
                        "seed {seed}"
                    );
                    reordered += 1;
                }
            }
        }
        assert!(reordered > 2000);
    }
}
