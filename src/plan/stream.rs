//! Streamed offload: weights that stay on the host are uploaded while earlier splits compute.
//!
//! A device's *lane* is a second queue with an arena of its own. Streaming a weight only changes where its copy lives
//! and which queue uploads it; the order of the steps stays. The host runs ahead of both queues, so each upload starts
//! as soon as its bytes are free, and the derived waits do the rest. Early births in the lane's arena make sure that
//! those bytes are free early.

use super::devices::{Devices, Lane, Streaming};
use super::graph::Graph;
use super::lifetimes::Item;
use super::routing::{Route, Routing};
use rustc_hash::FxHashSet;

/// Moves the uploads of host weights to their device's lane.
pub fn assign(graph: &Graph, devices: &Devices, limits: Streaming, routing: &mut Routing) {
    // A copy that several splits read would hold its slot for most of the graph.
    let reread: FxHashSet<_> = routing.copies.iter().filter(|copy| copy.repeat).map(|copy| copy.to).collect();
    for lane in &devices.lanes {
        let bytes = |index: usize| graph.shape(routing.copies[index].from).bytes;
        let eligible = |&index: &usize| {
            let copy = &routing.copies[index];
            // Two must fit, or one could not be uploaded while the other is read.
            copy.offer
                && is_on(copy.route, devices, lane)
                && !reread.contains(&copy.to)
                && bytes(index) <= limits.memory / 2
        };
        let streamed: Vec<_> = (0..routing.copies.len()).filter(eligible).collect();
        if streamed.len() < 2 || streamed.iter().all(|&index| bytes(index) < limits.min_weight) {
            continue;
        }
        for index in streamed {
            let copy = &mut routing.copies[index];
            copy.route = Route::Upload(lane.queue);
            routing.homes[copy.to] = Some(lane.arena);
        }
        routing.streamed.push((lane.arena, limits));
    }
}

fn is_on(route: Route, devices: &Devices, lane: &Lane) -> bool {
    devices.queue(lane.backend).is_some_and(|queue| route == Route::Upload(queue))
}

/// Brings each birth in a lane's arena forward, as far as the slots allow.
pub fn look_ahead(items: &mut [Item], limits: Streaming) {
    let largest = items.iter().map(|item| item.size).max().unwrap_or(0);
    let room = largest.saturating_mul(limits.slots.into()).min(limits.memory);
    let births: Vec<_> = items.iter().map(|item| item.birth).collect();
    // The window holds the items from `oldest` to the present one, which are all alive when `oldest` is read.
    let (mut oldest, mut held) = (0, 0u64);
    for index in 0..items.len() {
        held = held.saturating_add(items[index].size);
        while oldest < index && held > room {
            held -= items[oldest].size;
            oldest += 1;
        }
        items[index].birth = births[oldest];
    }
}
