//! Turns a graph into a plan: where each node runs, where each tensor lives, and the steps that compute it.
//!
//! Planning has two halves, because backends get to reorder each split in between:
//!
//! 1. [`route`] decides what runs where and what must be copied: [`place`], [`split`], [`connect`] and [`stream`].
//! 2. [`Plan::new`] takes the final order and gives it memory ([`lifetimes`], [`reserve`]) and [`steps`].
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

#[cfg(any(test, feature = "fuzzing"))]
mod check;
mod connect;
pub mod devices;
pub mod graph;
pub mod ledger;
pub mod lifetimes;
pub mod memory;
pub mod pack;
pub mod place;
pub mod ranges;
pub mod reserve;
pub mod routing;
mod search;
pub mod split;
pub mod steps;
mod stream;
pub mod submit;
#[cfg(any(test, feature = "fuzzing"))]
pub mod tests;

use devices::{Devices, Policy};
use graph::{Graph, TensorId};
use memory::MemoryMap;
use place::{Oracle, Unsupported};
use routing::Routing;
use steps::{Region, Steps};

/// The first half of planning.
pub fn route(graph: &Graph, devices: &Devices, policy: Policy, oracle: &impl Oracle) -> Result<Routing, Unsupported> {
    let placement = place::place(graph, devices, oracle)?;
    let splits = split::split(graph, devices, &placement);
    let mut routing = connect::connect(graph, devices, policy, placement, splits);
    if let Some(limits) = policy.streaming {
        stream::assign(graph, devices, limits, &mut routing);
    }
    Ok(routing)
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

/// The second half of planning: memory and steps for a routed graph.
pub struct Plan {
    pub memory: MemoryMap,
    pub steps: Steps<Region>,
}

impl Plan {
    pub fn new(graph: &Graph, devices: &Devices, routing: &Routing, memory: MemoryMap) -> Self {
        Self { steps: steps::steps(graph, devices, routing, &memory), memory }
    }
}
