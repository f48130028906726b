//! A routed graph that has its addresses, and the variants of its plan that have been planned so far.

use super::planner::Routed;
use crate::plan::Plan;
use crate::plan::devices::{Devices, UploadQueue};
use crate::plan::hold::{Holding, Pattern};
use crate::plan::lifetimes::Content;
use crate::plan::memory::MemoryMap;
use crate::plan::pack::Rules;
use crate::plan::stage::{Manner, Staging};
use crate::plan::stream::{Limits, Stream};
use crate::plan::submit::Program;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

/// How many variants are kept. An engine uses one with a slot and one without, and each with whatever an upload queue
/// can have.
const MAX_VARIANTS: usize = 4;

/// What a variant's real addresses were worked out for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LocatedFor {
    pub fingerprint: u64,
    pub workspace: u64,
    pub streams: u64,
}

/// One way to submit a graph: with or without each kind of optional memory.
pub struct Variant {
    pub staging: Option<Rc<Staging>>,
    /// By upload queue.
    streams: Vec<Option<Rc<Stream>>>,
    prefetches: bool,
    pub plan: Plan,
    /// Its steps at the addresses that it last had. A rebuilt graph usually gets those again.
    pub located: RefCell<Option<(LocatedFor, Rc<Program>)>>,
}

type KnownStream = (UploadQueue, Limits, Option<Rc<Stream>>);

pub struct Arranged {
    pub routed: Rc<Routed>,
    pub memory: MemoryMap,
    /// The bytes of the largest result, which measure the batch.
    pub largest_result: u64,
    stagings: RefCell<Vec<Rc<Staging>>>,
    streams: RefCell<Vec<KnownStream>>,
    variants: RefCell<Vec<Rc<Variant>>>,
    holdings: RefCell<Vec<(Pattern, Option<Arc<Holding>>)>>,
}

fn same<T>(a: &Option<Rc<T>>, b: &Option<Rc<T>>) -> bool {
    a.as_ref().map(Rc::as_ptr) == b.as_ref().map(Rc::as_ptr)
}

impl Arranged {
    pub fn new(routed: Rc<Routed>, memory: MemoryMap) -> Self {
        let (stagings, streams, variants, holdings) = Default::default();
        let results =
            memory.lifetimes.items.iter().flatten().filter(|item| item.content == Content::Result && !item.multiplied);
        let largest_result = results.map(|item| item.size).max().unwrap_or(0);
        Self { routed, memory, largest_result, stagings, streams, variants, holdings }
    }

    pub fn staging(&self, manner: Manner, alignment: u64) -> Rc<Staging> {
        let known = self.stagings.borrow().iter().find(|staging| staging.manner == manner).cloned();
        known.unwrap_or_else(|| {
            let staging = Rc::new(Staging::new(&self.routed.graph, &self.routed.routing, manner, alignment));
            self.stagings.borrow_mut().push(staging.clone());
            staging
        })
    }

    /// The first limits asked for an upload queue are remembered, which are the settings', and the last.
    pub fn stream(
        &self,
        devices: &Devices,
        upload_queue: UploadQueue,
        limits: Limits,
        rules: Rules,
    ) -> Option<Rc<Stream>> {
        let mut streams = self.streams.borrow_mut();
        if let Some((.., stream)) = streams.iter().find(|known| (known.0, known.1) == (upload_queue, limits)) {
            return stream.clone();
        }
        let Routed { graph, routing, .. } = &*self.routed;
        let stream =
            Stream::new(graph, devices, routing, &self.memory.lifetimes, upload_queue, limits, rules).map(Rc::new);
        let second = streams.iter().enumerate().filter(|(_, known)| known.0 == upload_queue).nth(1).map(|(at, _)| at);
        second.into_iter().for_each(|at| _ = streams.remove(at));
        streams.push((upload_queue, limits, stream.clone()));
        stream
    }

    /// How it is held in a window of this pattern. The last two are remembered.
    pub fn holding(&self, pattern: &Pattern, plan: impl FnOnce() -> Option<Holding>) -> Option<Arc<Holding>> {
        let mut holdings = self.holdings.borrow_mut();
        if let Some((_, holding)) = holdings.iter().find(|(known, _)| known == pattern) {
            return holding.clone();
        }
        holdings.truncate(1);
        holdings.insert(0, (pattern.clone(), plan().map(Arc::new)));
        holdings[0].1.clone()
    }

    pub fn variant(
        &self,
        devices: &Devices,
        staging: Option<Rc<Staging>>,
        streams: &[Option<Rc<Stream>>],
        prefetches: bool,
    ) -> Rc<Variant> {
        let mut variants = self.variants.borrow_mut();
        let matches = |variant: &&Rc<Variant>| {
            variant.prefetches == prefetches
                && same(&variant.staging, &staging)
                && variant.streams.iter().zip(streams).all(|(a, b)| same(a, b))
        };
        if let Some(variant) = variants.iter().find(matches) {
            return variant.clone();
        }
        let Routed { graph, routing, .. } = &*self.routed;
        let used = streams.iter().filter_map(Option::as_deref);
        let plan = Plan::new(graph, devices, routing, &self.memory, staging.as_deref(), used, prefetches);
        let variant =
            Rc::new(Variant { staging, streams: streams.to_vec(), prefetches, plan, located: RefCell::default() });
        variants.truncate(MAX_VARIANTS - 1);
        variants.insert(0, variant.clone());
        variant
    }
}
