//! Turns a graph into a plan: where each node runs, where each tensor lives, and the steps that compute it.
//!
//! Planning has three parts:
//!
//! 1. [`route`] decides what runs where and what must be copied: [`place`], [`split`] and [`connect`]. Backends then
//!    get to reorder each split.
//! 2. A [`MemoryMap`] gives the final order its addresses: [`lifetimes`], [`baseline`] and [`reserve`].
//! 3. [`Plan::new`] lists the [`steps`] of a submission. It alone knows of optional memory ([`stage`], [`stream`]), and
//!    moves none of the caller's tensors, so an allocated graph can gain and lose that memory between submissions.
//!
//! Each step declares the bytes that it reads and writes. No wait is written down: [`submit`] derives them from
//! those bytes and from what each queue still has in flight ([`ledger`]), so one rule orders work within a
//! submission and across successive ones.
#![forbid(unsafe_code)]

/// Declares a dense id, which indexes vectors directly.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $int:ty) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $int);

        impl $name {
            #[inline]
            pub fn new(index: usize) -> Self {
                Self(index as $int)
            }

            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl<T> std::ops::Index<$name> for Vec<T> {
            type Output = T;
            #[inline]
            fn index(&self, id: $name) -> &T {
                &self[id.index()]
            }
        }

        impl<T> std::ops::IndexMut<$name> for Vec<T> {
            #[inline]
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.index()]
            }
        }
    };
}

mod adapt;
mod baseline;
#[cfg(any(test, feature = "fuzzing"))]
mod check;
mod connect;
pub mod devices;
pub mod fusion;
pub mod graph;
pub mod hold;
pub mod ledger;
pub mod lifetimes;
pub mod memory;
pub mod outline;
pub mod pack;
pub mod packing;
pub mod place;
pub mod ranges;
pub mod reserve;
pub mod resize;
pub mod routing;
mod search;
pub mod share;
pub mod split;
pub mod stage;
pub mod steps;
pub mod stock;
pub mod stream;
pub mod submit;
#[cfg(any(test, feature = "fuzzing"))]
pub mod tests;
pub mod window;

use crate::config::Choice;
use devices::Devices;
use graph::{Graph, TensorId};
use memory::{Address, MemoryMap};
use place::{Oracle, Unsupported};
use routing::Routing;
use stage::Staging;
use steps::{Region, Steps};
use stream::Stream;

/// `in_place` says whether devices read volatile host memory where it lies.
pub fn route(graph: &Graph, devices: &Devices, in_place: Choice, oracle: &impl Oracle) -> Result<Routing, Unsupported> {
    let placement = place::place(graph, devices, in_place, oracle)?;
    let splits = split::split(graph, devices, &placement);
    Ok(connect::connect(graph, devices, in_place, placement, splits))
}

/// What the backends made of the splits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// Every node, in the order in which it runs. A node stays inside its split.
    pub order: Vec<TensorId>,
    /// Tensors that must outlive a node which does not read them.
    pub keep_until: Vec<(TensorId, TensorId)>,
}

impl Schedule {
    /// The graph's own order.
    pub fn unchanged(graph: &Graph) -> Self {
        Self { order: graph.nodes().collect(), keep_until: Vec::new() }
    }
}

/// One way to submit a graph that has its memory.
pub struct Plan {
    /// With the stages, aliases and upload queues that this variant uses.
    pub routing: Routing,
    /// By tensor and stand-in.
    pub addresses: Vec<Address>,
    pub steps: Steps<Region>,
}

impl Plan {
    /// Unless it `prefetches`, each copy comes right before the split that reads it.
    pub fn new<'a>(
        graph: &Graph,
        devices: &Devices,
        routing: &Routing,
        memory: &MemoryMap,
        staging: Option<&Staging>,
        streams: impl Iterator<Item = &'a Stream>,
        prefetches: bool,
    ) -> Self {
        let (mut routing, mut addresses) = (routing.clone(), memory.addresses.clone());
        routing.copies.iter_mut().for_each(|copy| copy.early &= prefetches);
        staging.into_iter().for_each(|staging| staging.apply(graph, &mut routing, &mut addresses));
        streams.for_each(|stream| stream.apply(&mut routing, &mut addresses));
        Self { steps: steps::steps(graph, devices, &routing, memory, &addresses), routing, addresses }
    }
}
