//! The plan of a graph that is held in a [window](super::window).
//!
//! The graph is cut into [*segments*](pattern), each starting with a split that uploads weights. Segments of other
//! graphs run between them, so whatever is alive across a segment's end is *carried* in memory of this graph's own. The
//! rest is *scratch*, in memory that all graphs use in turn. The graphs share the weights' memory too.

mod layout;
mod pattern;
mod uses;

pub use pattern::Pattern;
pub use uses::Holdable;

use super::Plan;
use super::devices::ArenaId;
use super::graph::{TensorId, ids};
use super::memory::Address;
use super::pack::Rules;
use super::routing::{CopyId, Role, Route, Routing, StandIn, Transfer};
use super::split::SplitId;
use super::steps::{self, Action};
use layout::Places;
use std::ops::Range;
use uses::Kind;

/// The memory behind one [`Base::Held`](super::memory::Base::Held).
#[derive(Clone, Copy, Debug)]
pub struct HeldChunk {
    /// Its buffer type is this arena's.
    pub arena: ArenaId,
    pub bytes: u64,
    /// Its position among the chunks of this arena that all graphs of a window may share.
    pub shared: Option<usize>,
}

pub struct Holding {
    pub plan: Plan,
    /// Into the plan's steps.
    pub segments: Vec<Range<usize>>,
    /// How many segments run at once, to keep the device busy: those whose weights all have room together.
    pub head: usize,
    pub chunks: Vec<HeldChunk>,
    /// The roots that the caller has filled, and may rewrite. Their bytes are copied to their new address at once.
    pub inputs: Vec<TensorId>,
    /// By copy: whether it uploads a weight that another graph may have left in place.
    pub is_shared: Vec<bool>,
}

/// Where some bytes lie in a held graph.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// They are the caller's, or nothing touches them, or the first segment is done with them.
    Stays,
    Scratch,
    Carried,
    /// Scratch that is copied to carried memory and back, since moving it would change how kernels fuse.
    Saved,
    Input,
    Weight,
}

/// A copy that comes before a split, or after it.
struct Extra {
    split: SplitId,
    is_after: bool,
    copy: Transfer,
}

impl Holding {
    /// `None` if the weights do not fit where `pattern` wants them.
    pub fn new(holdable: &Holdable, pattern: &Pattern, rules: impl Fn(ArenaId) -> Rules) -> Option<Self> {
        let Holdable { graph, devices, memory, .. } = *holdable;
        let segment_of = pattern.segments(holdable);
        let last = *segment_of.last()?;
        let fates = fates(holdable, &segment_of);
        let Places { moved, saved, chunks, first_reuse } = Places::new(holdable, pattern, &segment_of, &fates, rules)?;

        let mut routing = holdable.routing.clone();
        let address = |id| {
            let (holder, offset) = routing.holder(graph, id);
            moved[holder].map_or(memory.addresses[id], |start| Address { offset: start.offset + offset, ..start })
        };
        let mut addresses: Vec<_> = ids(0..fates.len()).map(address).collect();
        let (mut extras, end) = (Vec::new(), SplitId::new(segment_of.len() - 1));
        for (id, uses) in holdable.items() {
            let mut twin_at = |address| {
                addresses.push(address);
                copy_of(holdable, &mut routing, id)
            };
            if let Some(out) = saved[id].map(&mut twin_at) {
                let back = Transfer { from: out.to, to: id, ..out };
                let is_cut = |&split: &usize| segment_of[split - 1] != segment_of[split];
                let cuts = (uses.first + 1..segment_of.len()).filter(is_cut);
                for (number, split) in cuts.take_while(|&split| split <= uses.last).enumerate() {
                    let may_differ = number == 0 || uses.writes > 1;
                    extras.extend(may_differ.then(|| Extra {
                        split: SplitId::new(split - 1),
                        is_after: true,
                        copy: out,
                    }));
                    extras.push(Extra { split: SplitId::new(split), is_after: false, copy: back });
                }
            }
            if uses.kind == Kind::Result && moved[id].is_some() {
                extras.push(Extra { split: end, is_after: true, copy: twin_at(memory.addresses[id]) });
            }
        }
        insert(&mut routing, extras);
        routing.volatile.clear();
        let mut is_shared = Vec::new();
        for copy in &mut routing.copies {
            let is_weight = copy.needed && fates.get(copy.to.index()) == Some(&Fate::Weight);
            let mut upload_queues = devices.upload_queues.iter().filter(|_| is_weight);
            let upload_queue =
                upload_queues.find(|it| Some(copy.route) == devices.queue(it.backend).map(Route::Upload));
            (copy.route, copy.early) = (upload_queue.map_or(copy.route, |it| it.route()), false);
            is_shared.push(is_weight);
        }

        let steps = steps::steps(graph, devices, &routing, memory, &addresses);
        let segment = |action| match action {
            Action::Compute(split) => segment_of[split],
            Action::Copy(CopyId(copy)) => {
                segment_of[routing.traffic.partition_point(|traffic| traffic.outbound.end <= copy as usize)]
            }
            Action::Stage(_) => unreachable!("a held graph has no slot of the ring"),
        };
        let start = |first| steps.steps.partition_point(|step| segment(step.action) < first);
        let segments = (0..=last).map(|at| start(at)..start(at + 1)).collect();
        let inputs = graph.ids().filter(|&id| fates[id] == Fate::Input).collect();
        let head = if is_shared.contains(&true) { first_reuse } else { 1 }.min(last);
        Some(Self { plan: Plan { routing, addresses, steps }, segments, head, chunks, inputs, is_shared })
    }
}

/// By tensor and stand-in.
fn fates(holdable: &Holdable, segment_of: &[usize]) -> Vec<Fate> {
    let (mut fates, is_one_segment) = (vec![Fate::Stays; holdable.routing.homes.len()], segment_of.last() == Some(&0));
    for (id, uses) in holdable.items() {
        let (first, last) = (segment_of[uses.first], segment_of[uses.last]);
        fates[id] = match uses.kind {
            // The first segment has been queued by the time that the caller writes its next inputs.
            Kind::Input | Kind::Exposed if last == 0 && !is_one_segment => Fate::Stays,
            Kind::Input => Fate::Input,
            Kind::Exposed => Fate::Carried,
            Kind::Weight if first == last => Fate::Weight,
            _ if first == last => Fate::Scratch,
            _ if uses.is_tangled => Fate::Saved,
            _ => Fate::Carried,
        };
    }
    fates
}

/// Makes a new stand-in for the root `id`, and a copy to it.
fn copy_of(holdable: &Holdable, routing: &mut Routing, id: TensorId) -> Transfer {
    let (graph, devices) = (holdable.graph, holdable.devices);
    let backend = routing.stand_in(graph, id).map_or_else(|| routing.placement[id].backend, |it| it.backend);
    let arena = routing.homes[id].expect("an item has an arena");
    let queue = devices.queue(backend).filter(|_| devices.arenas[arena].memory.native_to.has(backend));
    let route = queue.map_or(Route::Blocking, |queue| Route::Peer { from: queue, to: queue });
    let copy = Transfer { needed: true, ..Transfer::new(id, TensorId::new(routing.homes.len()), route) };
    routing.stand_ins.push(StandIn { of: routing.original(graph, id), backend, role: Role::Copy });
    routing.homes.push(Some(arena));
    copy
}

fn insert(routing: &mut Routing, mut extras: Vec<Extra>) {
    extras.sort_by_key(|extra| (extra.split, extra.is_after));
    let (mut extras, mut copies) = (extras.into_iter().peekable(), Vec::new());
    for (split, traffic) in routing.split_ids().zip(&mut routing.traffic) {
        let mut add_extras = |is_after, copies: &mut Vec<_>| {
            let next = || extras.next_if(|extra| (extra.split, extra.is_after) == (split, is_after));
            copies.extend(std::iter::from_fn(next).map(|extra| extra.copy));
        };
        let start = copies.len();
        add_extras(false, &mut copies);
        copies.extend(&routing.copies[traffic.inbound.clone()]);
        let middle = copies.len();
        copies.extend(&routing.copies[traffic.outbound.clone()]);
        add_extras(true, &mut copies);
        (traffic.inbound, traffic.outbound) = (start..middle, middle..copies.len());
    }
    routing.copies = copies;
}
