//! Where the graphs of a window are cut into segments, and where their weights go. They share weights only if they agree.
//!
//! Each cut is paid for by every graph, in what is alive across it. Leaving one out is paid for once, in room for the
//! weights on both of its sides.

use super::uses::{Holdable, Kind};
use crate::plan::lifetimes::Content;
use crate::plan::window::LONGEST;
use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// For each split that could start a segment: whether it does. Any past these do.
    pub starts: Vec<bool>,
    /// If the weights go to the compute buffers, by arena: the bytes of its first chunk. The scratch then makes way. That
    /// takes less memory, but may leave no room to upload ahead.
    pub lodging: Option<Vec<u64>>,
}

/// A split that could start a segment.
struct Candidate {
    /// The bytes that are alive across its start.
    carried: u64,
    /// The bytes that are uploaded from there to the next.
    weights: u64,
}

/// The splits that upload weights, but for the first split. In a graph that uploads none, all are candidates.
fn candidate_splits<'a>(holdable: &Holdable<'a>) -> impl Iterator<Item = usize> + use<'a> {
    let routing = holdable.routing;
    let uploads = |split: usize| {
        routing.copies[routing.traffic[split].inbound.clone()].iter().any(|copy| copy.needed && copy.host_weight)
    };
    let any = (0..routing.splits.len()).any(uploads);
    (1..routing.splits.len()).filter(move |&split| !any || uploads(split))
}

fn candidates(holdable: &Holdable) -> Vec<Candidate> {
    let splits: Vec<_> = candidate_splits(holdable).collect();
    let mut candidates: Vec<_> = splits.iter().map(|_| Candidate { carried: 0, weights: 0 }).collect();
    for (id, uses) in holdable.items() {
        let ([first, last], size) =
            ([uses.first, uses.last].map(|at| splits.partition_point(|&split| split <= at)), holdable.item(id).2.size);
        if uses.kind == Kind::Weight && first == last && first > 0 {
            candidates[first - 1].weights += size;
        } else if !matches!(uses.kind, Kind::Input | Kind::Exposed) {
            candidates[first..last].iter_mut().for_each(|candidate| candidate.carried += size);
        }
    }
    candidates
}

/// The bytes in which a segment's weights are uploaded while the segment before it computes. A layer's segments differ
/// much in their work, so there is room for three large weights too, as its feed-forward has.
pub(super) fn room_ahead(segments: &[u64], weights: impl Iterator<Item = u64>) -> u64 {
    let mut weights: Vec<_> = weights.collect();
    weights.sort_unstable();
    let three = weights.iter().rev().nth(2).map_or(0, |third| 3 * third);
    segments.windows(2).map(|two| two[0] + two[1]).chain(segments.iter().copied()).fold(three, u64::max)
}

impl Pattern {
    /// The pattern that takes the least memory for a full window. `None` if the weights cannot go to `lodging`.
    pub fn choose(holdable: &Holdable, lodging: Option<Vec<u64>>) -> Option<Self> {
        let candidates = candidates(holdable);
        let weights =
            || holdable.items().filter(|(_, uses)| uses.kind == Kind::Weight).map(|(id, _)| holdable.item(id));
        if weights().next().is_none() {
            return lodging.is_none().then_some(Self { starts: Vec::new(), lodging });
        }
        let starts = |most: u64| candidates.iter().zip(0..).map(move |(it, at)| at == 0 || it.carried <= most);
        let segments = |most| {
            let mut segments = Vec::new();
            for (candidate, starts) in candidates.iter().zip(starts(most)) {
                let before = if starts { None } else { segments.pop() };
                segments.push(before.unwrap_or(0) + candidate.weights);
            }
            segments
        };
        let mut limits = candidates.iter().map(|candidate| candidate.carried).collect::<BTreeSet<_>>().into_iter();
        let most = match &lodging {
            None => {
                let least = room_ahead(&[], weights().map(|(.., item)| item.size));
                let cost = |&most: &u64| room_ahead(&segments(most), [].into_iter()).max(least) + LONGEST as u64 * most;
                limits.rev().min_by_key(cost).unwrap_or(0)
            }
            Some(_) if needs_compute_buffers(holdable) => return None,
            Some(sizes) => {
                let room = weights().map(|(arena, ..)| sizes[arena]).min()?;
                limits.find(|&most| segments(most).iter().all(|&bytes| bytes <= room))?
            }
        };
        Some(Self { starts: starts(most).collect(), lodging })
    }

    /// By split: its segment.
    pub(super) fn segments(&self, holdable: &Holdable) -> Vec<usize> {
        let starts = self.starts.iter().chain(std::iter::repeat(&true));
        let cuts: Vec<_> = candidate_splits(holdable).zip(starts).filter(|(_, starts)| **starts).collect();
        (0..holdable.routing.splits.len()).map(|at| cuts.partition_point(|&(split, _)| split <= at)).collect()
    }
}

/// Whether a device's compute buffer may hold something that the graph does not write.
pub(super) fn needs_compute_buffers(holdable: &Holdable) -> bool {
    let arenas = holdable.devices.arenas.iter().zip(&holdable.memory.lifetimes.items);
    let mut items = arenas.filter(|(arena, _)| !arena.exposed).flat_map(|(_, items)| items);
    items.any(|item| item.content == Content::Given) || holdable.graph.tensors.iter().any(|it| it.storage.is_borrowed())
}
