//! Catches writes that no call announces. Host memory that a queue has yet to read is hashed when the work is queued,
//! and again before the host learns that the work is done. If no queue writes it, only a raw write can have changed it.

use super::shadow::{Issued, footprint};
use crate::observe::{Access, Pattern, QueueKey, Work};
use crate::plan::ranges::{Space, Span, Tick};
use rustc_hash::{FxHashSet, FxHasher};
use std::collections::VecDeque;
use std::hash::Hasher;
use std::sync::Arc;

/// Past this many ranges in flight, the oldest is compared once more and then left alone.
const MAX_GUARDS: usize = 4096;
/// A model's weights are too many to hash for every token, so a larger one is sampled in evenly spaced windows.
const WHOLE_WEIGHT: u64 = 256 << 10;
const WINDOWS: u64 = 64;
const WINDOW: u64 = 1 << 10;

pub trait HostMemory {
    /// Whether all of `span` is still mapped. Pages that have only lost their permissions pass.
    fn is_mapped(&self, span: Span) -> bool;
    /// Feeds the bytes of a span that can be read to `hasher`.
    fn hash(&self, span: Span, hasher: &mut FxHasher);
}

/// A queued read of host memory.
#[derive(Clone)]
pub struct Reader {
    pub queue: QueueKey,
    pub issued: Arc<Issued>,
    index: usize,
}

impl Reader {
    pub fn access(&self) -> &Access {
        &self.issued.work.accesses[self.index]
    }

    fn digest(&self, memory: &impl HostMemory) -> u64 {
        let (access, mut hasher) = (self.access(), FxHasher::default());
        let (hull, bytes) = (access.bytes.hull, access.bytes.hull.end - access.bytes.hull.start);
        let is_weight = self.issued.work.buffer_of(access).is_some_and(|buffer| buffer.weights);
        if is_weight && access.bytes.is_dense() && bytes > WHOLE_WEIGHT {
            let start = |window| hull.start + (bytes - WINDOW) * window / (WINDOWS - 1);
            (0..WINDOWS).for_each(|window| memory.hash(Span::new(hull.base, start(window), WINDOW), &mut hasher));
        } else {
            access.bytes.runs().for_each(|run| memory.hash(run, &mut hasher));
        }
        hasher.finish()
    }
}

struct Guard {
    reader: Reader,
    bytes: Pattern,
    digest: u64,
}

impl Guard {
    fn overlaps(&self, patterns: &[Pattern]) -> bool {
        patterns.iter().any(|bytes| bytes.shared(&self.bytes).is_some())
    }

    /// Memory that was freed meanwhile counts as changed.
    fn has_changed(&self, memory: &impl HostMemory) -> bool {
        !memory.is_mapped(self.bytes.hull) || self.reader.digest(memory) != self.digest
    }
}

/// Oldest first. A method that returns readers has found their bytes changed, and has stopped guarding those.
#[derive(Default)]
pub struct Guards(VecDeque<Guard>);

impl Guards {
    /// Guards what `issued` reads, less the bytes that work in flight writes.
    pub fn protect(
        &mut self,
        queue: QueueKey,
        issued: &Arc<Issued>,
        is_written: impl Fn(&Pattern) -> bool,
        memory: &impl HostMemory,
    ) -> Vec<Reader> {
        let mut read = FxHashSet::default();
        let accesses = issued.work.accesses.iter().enumerate();
        let on_host = accesses.filter(|(_, access)| !access.writes && access.bytes.hull.base == Space::HOST);
        let fresh: Vec<_> = on_host.filter(|(_, it)| read.insert(it.bytes) && !is_written(&it.bytes)).collect();
        // A later read of the same bytes on the same queue takes the earlier one's place.
        let mut excess = (self.0.len() + fresh.len()).saturating_sub(MAX_GUARDS);
        let ends = |guard: &Guard| {
            let too_old = excess > 0;
            excess = excess.saturating_sub(1);
            too_old || (guard.reader.queue == queue && read.contains(&guard.bytes))
        };
        let changed = if fresh.is_empty() { Vec::new() } else { self.end(ends, |guard| guard.has_changed(memory)) };
        for (index, access) in fresh {
            let reader = Reader { queue, issued: issued.clone(), index };
            self.0.push_back(Guard { bytes: access.bytes, digest: reader.digest(memory), reader });
        }
        changed
    }

    /// Compares what `work` is about to write, for the last time. Its backend must not have seen it yet.
    pub fn compare_written(&mut self, work: &Work, memory: &impl HostMemory) -> Vec<Reader> {
        if !work.accesses.iter().any(|access| access.writes && access.bytes.hull.base == Space::HOST) {
            return Vec::new();
        }
        let written = footprint(work, true);
        self.end(|guard| guard.overlaps(&written) && guard.has_changed(memory), |_| true)
    }

    /// Stops guarding what `issued` writes.
    pub fn release(&mut self, issued: &Issued) {
        let on_host: Vec<_> = issued.writes.iter().filter(|bytes| bytes.hull.base == Space::HOST).copied().collect();
        if !on_host.is_empty() {
            self.0.retain(|guard| !guard.overlaps(&on_host));
        }
    }

    pub fn compare(&mut self, is_due: impl Fn(QueueKey, Tick) -> bool, memory: &impl HostMemory) -> Vec<Reader> {
        let changed = |it: &Guard| is_due(it.reader.queue, it.reader.issued.stamp.tick) && it.has_changed(memory);
        self.end(changed, |_| true)
    }

    /// Drops the guards that `ends` selects, and returns the readers of those that `report` selects too.
    fn end(&mut self, mut ends: impl FnMut(&Guard) -> bool, report: impl Fn(&Guard) -> bool) -> Vec<Reader> {
        let mut reported = Vec::new();
        self.0.retain(|guard| {
            let ended = ends(guard);
            reported.extend((ended && report(guard)).then(|| guard.reader.clone()));
            !ended
        });
        reported
    }

    pub fn retire(&mut self, done: impl Fn(QueueKey) -> Tick) {
        self.0.retain(|guard| guard.reader.issued.stamp.tick > done(guard.reader.queue));
    }
}
