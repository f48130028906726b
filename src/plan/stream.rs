//! Streamed offload: weights that stay on the host are uploaded while earlier splits compute.
//!
//! A device's *upload queue* is a second queue with an arena of its own. Streaming a weight only changes where its copy
//! lives and which queue uploads it; the order of the steps stays. The host runs ahead of both queues, so each upload
//! starts as soon as its bytes are free, and the derived waits do the rest. Early births in the upload queue's arena
//! make sure that those bytes are free early.
//!
//! The copy keeps its place in the device's own arena too, which is where it goes when the upload queue has no memory.

use super::devices::{Devices, UploadQueue};
use super::graph::Graph;
use super::lifetimes::{Item, Lifetimes, Time};
use super::memory::Address;
use super::pack::{Layout, MAX_CHUNKS, Rules, in_birth_order};
use super::routing::{CopyId, Route, Routing};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

/// How far ahead of its readers an upload queue may upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The arena holds this many of the largest weight, but no more than `memory` bytes.
    pub slots: u8,
    pub memory: u64,
    /// A graph whose host weights are all smaller is not streamed: an event costs more than such an upload.
    pub min_weight: u64,
}

impl UploadQueue {
    pub(super) fn route(self) -> Route {
        if self.by_host { Route::Blocking } else { Route::Upload(self.queue) }
    }
}

/// The uploads of one upload queue, and where each lands in its arena.
#[derive(Debug)]
pub struct Stream {
    upload_queue: UploadQueue,
    copies: Vec<CopyId>,
    pub layout: Layout,
}

impl Stream {
    /// `None` if too little would be streamed within `limits`.
    pub fn new(
        graph: &Graph,
        devices: &Devices,
        routing: &Routing,
        lifetimes: &Lifetimes,
        upload_queue: UploadQueue,
        limits: Limits,
        rules: Rules,
    ) -> Option<Self> {
        let upload = Route::Upload(devices.queue(upload_queue.backend)?);
        // A copy that several splits read would hold its slot for most of the graph.
        let reread: FxHashSet<_> = routing.copies.iter().filter(|copy| copy.repeat).map(|copy| copy.to).collect();
        let eligible = |id: CopyId| {
            let copy = &routing.copies[id];
            let (arena, item) = lifetimes.item_of[copy.to]?;
            let item = Item { parents: [None; 2], ..lifetimes.items[arena][item] };
            // Two must fit, or one could not be uploaded while the other is read.
            let fits = item.size <= limits.memory / 2;
            // The device fetches pinned bytes faster than the host can write them.
            let is_pinned =
                || devices.given_memory(graph.storage(copy.from)).is_some_and(|it| it.kind == devices.ring.kind);
            let gains = copy.offer && !(upload_queue.by_host && is_pinned());
            (gains && copy.route == upload && !reread.contains(&copy.to) && fits).then_some((id, item))
        };
        let (copies, mut items): (Vec<_>, Vec<_>) =
            (0..routing.copies.len()).map(CopyId::new).filter_map(eligible).unzip();
        let bytes = |&copy: &CopyId| graph.shape(routing.copies[copy].from).bytes;
        if copies.len() < 2 || copies.iter().all(|copy| bytes(copy) < limits.min_weight) {
            return None;
        }
        even_out(&mut items);
        let largest = items.iter().map(|item| item.size).max()?;
        let most = largest.saturating_mul(limits.slots.into()).min(limits.memory);
        let layout = lay_out_ahead(&items, most, limits.memory, rules)?;
        Some(Self { upload_queue, copies, layout })
    }

    pub(super) fn apply(&self, routing: &mut Routing, addresses: &mut [Address]) {
        for (&id, &spot) in self.copies.iter().zip(&self.layout.spots) {
            let copy = &mut routing.copies[id];
            copy.route = self.upload_queue.route();
            routing.homes[copy.to] = Some(self.upload_queue.arena);
            addresses[copy.to.index()] = Address::of(self.upload_queue.arena, spot);
        }
    }
}

/// A layout of at most `limit` bytes in which each weight has its place as early as `most` bytes of them allow.
pub(super) fn lay_out_ahead(items: &[Item], most: u64, limit: u64, rules: Rules) -> Option<Layout> {
    let largest = items.iter().map(|item| item.size).max().filter(|&largest| largest > 0)?;
    // Weights of different sizes leave gaps, so the layout can be larger than what is alive in it.
    let rooms = std::iter::successors(Some(most), |room| room.checked_sub(largest.div_ceil(4)));
    rooms
        .take_while(|&room| room > largest)
        .map(|room| in_birth_order(&look_ahead(items, room), rules, MAX_CHUNKS).largest_first())
        .find(|layout| layout.total() <= limit)
}

/// Gives weights that differ only in their padding one size, or the larger would not fit where the smaller had been.
pub(super) fn even_out(items: &mut [Item]) {
    let sizes: BTreeSet<_> = items.iter().map(|item| item.size).collect();
    for item in items {
        item.size = *sizes.range(..=item.size.saturating_add(item.size / 64)).next_back().unwrap_or(&item.size);
    }
}

/// Brings each birth forward, as far as `room` bytes allow.
fn look_ahead(items: &[Item], room: u64) -> Vec<Item> {
    let mut alive: BinaryHeap<Reverse<(Time, u64)>> = BinaryHeap::new();
    let (mut earliest, mut held) = (0, 0u64);
    let bring_forward = |&item: &Item| {
        held = held.saturating_add(item.size);
        while held > room
            && let Some(Reverse((death, size))) = alive.pop()
        {
            (earliest, held) = (death.saturating_add(1).max(earliest), held - size);
        }
        alive.push(Reverse((item.death, item.size)));
        Item { birth: earliest.min(item.birth), ..item }
    };
    items.iter().map(bring_forward).collect()
}
