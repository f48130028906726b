//! The bytes that one actor has in flight, each with the latest work that reads it and the latest that writes it.
//!
//! An actor works in order, so whoever follows the latest access follows the earlier ones too.

use crate::observe::order::{QueueKey, Stamp};
use crate::observe::{Access, Call, Pattern, Work};
use crate::plan::ranges::{Span, SpanMap, Tick, coalesce};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Work that an actor was given.
pub struct Issued {
    pub stamp: Stamp,
    /// `None` if a thread does it.
    pub queue: Option<QueueKey>,
    pub call: &'static str,
    pub split: Option<u32>,
    pub work: Work,
    /// The accesses, joined: a graph has thousands, over a few dozen ranges.
    reads: Vec<Pattern>,
    pub writes: Vec<Pattern>,
}

impl Issued {
    pub fn new(call: &Call, stamp: Stamp, queue: Option<QueueKey>, work: Work) -> Arc<Self> {
        let (reads, writes) = (footprint(&work, false), footprint(&work, true));
        Arc::new(Self { stamp, queue, call: call.name, split: call.split, work, reads, writes })
    }

    fn accesses(&self, writes: bool) -> impl Iterator<Item = &Access> {
        self.work.accesses.iter().filter(move |access| access.writes == writes)
    }
}

/// What `work` writes, or what it reads, with the ranges that touch joined.
pub fn footprint(work: &Work, writes: bool) -> Vec<Pattern> {
    let (mut dense, mut strided) = (Vec::new(), Vec::new());
    let mut seen = FxHashSet::default();
    for access in work.accesses.iter().filter(|access| access.writes == writes) {
        match access.bytes {
            bytes if bytes.is_dense() => dense.extend(seen.insert(bytes.hull).then_some(bytes.hull)),
            bytes => strided.push(bytes),
        }
    }
    let kept = coalesce(&mut dense);
    dense[..kept].iter().map(|&span| span.into()).chain(strided).collect()
}

/// Two accesses that share `bytes`.
pub struct Conflict<'a> {
    pub earlier: &'a Issued,
    pub first: &'a Access,
    pub second: &'a Access,
    pub bytes: Span,
}

#[derive(Default)]
struct Uses {
    dense: SpanMap<Arc<Issued>>,
    /// Views with gaps stay whole. Listing their rows would cost more than the graph.
    strided: FxHashMap<Pattern, Arc<Issued>>,
}

impl Uses {
    /// The work that uses some of `bytes`, each with a run that it shares.
    fn of<'a>(&'a self, bytes: &Pattern) -> impl Iterator<Item = (&'a Arc<Issued>, Span)> {
        let dense = self.dense.overlapping(bytes.hull).iter().map(|(span, issued)| (Pattern::from(*span), issued));
        let strided = self.strided.iter().map(|(&pattern, issued)| (pattern, issued));
        dense.chain(strided).filter_map(|(used, issued)| Some((issued, used.shared(bytes)?)))
    }

    fn enter(&mut self, footprint: &[Pattern], issued: &Arc<Issued>) {
        for &bytes in footprint {
            if bytes.is_dense() {
                self.dense.set(bytes.hull, issued.clone());
            } else {
                self.strided.insert(bytes, issued.clone());
            }
        }
    }

    fn retire(&mut self, done: Tick) {
        self.dense.retain(|issued| issued.stamp.tick > done);
        self.strided.retain(|_, issued| issued.stamp.tick > done);
    }
}

#[derive(Default)]
pub struct Shadow {
    reads: Uses,
    writes: Uses,
    latest: Tick,
    retired: Tick,
}

impl Shadow {
    pub fn enter(&mut self, issued: &Arc<Issued>) {
        self.reads.enter(&issued.reads, issued);
        self.writes.enter(&issued.writes, issued);
        self.latest = issued.stamp.tick;
    }

    pub fn writes(&self, bytes: &Pattern) -> bool {
        self.writes.of(bytes).next().is_some()
    }

    /// One conflict for each piece of work after `seen` that `later` has any with, oldest first.
    pub fn conflicts<'a>(&'a self, later: &'a Issued, seen: Tick) -> impl Iterator<Item = Conflict<'a>> {
        let mut found = BTreeMap::new();
        let kinds = [(true, false), (true, true), (false, true)].into_iter().filter(|_| self.latest > seen);
        for (first_writes, second_writes) in kinds {
            let uses = if first_writes { &self.writes } else { &self.reads };
            let footprint = if second_writes { &later.writes } else { &later.reads };
            let shared = footprint.iter().flat_map(|bytes| uses.of(bytes));
            for (earlier, run) in shared.filter(|(earlier, _)| earlier.stamp.tick > seen) {
                found.entry(earlier.stamp.tick).or_insert_with(|| {
                    // A footprint is made of its work's accesses, so each side has one on the run's first byte.
                    let byte = Pattern::from(Span::new(run.base, run.start, 1));
                    let at = |issued: &'a Issued, writes| {
                        issued.accesses(writes).find(|access| access.bytes.shared(&byte).is_some())
                    };
                    let (first, second) = (at(earlier, first_writes)?, at(later, second_writes)?);
                    Some(Conflict { earlier, first, second, bytes: first.bytes.shared(&second.bytes)? })
                });
            }
        }
        found.into_values().flatten()
    }

    /// Forgets the work up to `done`. Returns whether any is left.
    pub fn retire(&mut self, done: Tick) -> bool {
        if done > self.retired && done < self.latest {
            self.retired = done;
            self.reads.retire(done);
            self.writes.retire(done);
        }
        done < self.latest
    }
}
