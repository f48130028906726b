//! A backend may replay a graph whose uid it has seen, without reading it. Its addresses must then be the same.

use super::race::Race;
use super::shadow::Issued;
use crate::observe::QueueKey;
use crate::observe::order::Stamp;
use crate::plan::ranges::Space;
use rustc_hash::FxHashMap;

/// At least the latest graphs with this many operands in all are remembered, and at most twice that.
const OPERANDS: usize = 1 << 16;
/// What a graph's entry takes, in operands.
const OVERHEAD: usize = 16;

pub struct Known {
    pub stamp: Stamp,
    pub split: Option<u32>,
    addresses: Vec<(Space, u64)>,
}

#[derive(Default)]
pub struct Uids {
    recent: FxHashMap<(QueueKey, u64), Known>,
    older: FxHashMap<(QueueKey, u64), Known>,
    weight: usize,
}

impl Uids {
    pub fn submit(&mut self, queue: QueueKey, uid: u64, issued: &Issued) -> Option<Race> {
        if self.weight > OPERANDS {
            self.older = std::mem::take(&mut self.recent);
            self.weight = 0;
        }
        let accesses = &issued.work.accesses;
        let addresses: Vec<_> = accesses.iter().map(|it| (it.bytes.hull.base, it.bytes.hull.start)).collect();
        let recent = self.recent.remove(&(queue, uid));
        self.weight += if recent.is_none() { addresses.len() + OVERHEAD } else { 0 };
        let race = recent.or_else(|| self.older.remove(&(queue, uid))).and_then(|known| {
            let moved = known.addresses.iter().zip(&addresses).position(|(old, new)| old != new)?;
            Some(Race::stale_uid(uid, &known, known.addresses[moved].1, issued, &accesses[moved]))
        });
        self.recent.insert((queue, uid), Known { stamp: issued.stamp.clone(), split: issued.split, addresses });
        race
    }

    pub fn close(&mut self, queue: QueueKey) {
        self.recent.retain(|&(key, _), _| key != queue);
        self.older.retain(|&(key, _), _| key != queue);
    }
}
