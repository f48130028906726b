//! The host's own part of a transfer: copies between addresses.

use super::grid::{Grid, joined};
use crate::memcpy::{self, Job, Jobs, Source, Strided, uncached};
use std::ptr::with_exposed_provenance_mut;

/// From this size on, the copy threads share a copy.
const SHARED_FROM: usize = 256 << 10;

fn rows(grid: Grid) -> impl Iterator<Item = *mut u8> {
    grid.starts().map(with_exposed_provenance_mut)
}

/// `from_uncached` says that the host does not cache the source.
///
/// # Safety
/// The grids are addresses, of one shape and apart. `from` must be readable and `to` writable.
pub unsafe fn copy(from: Grid, to: Grid, from_uncached: bool) {
    let [from, to] = joined([from, to]);
    if from.bytes() < SHARED_FROM {
        let copy = if from_uncached { uncached::read } else { std::ptr::copy_nonoverlapping::<u8> };
        // SAFETY: each row of `from` is readable, and that of `to` is writable and lies apart.
        return rows(from).zip(rows(to)).for_each(|(row, to)| unsafe { copy(row, to, from.size) });
    }
    memcpy::start();
    let end = |grid: Grid| Strided { address: grid.start, stride: grid.stride };
    let jobs = Jobs::default();
    // The threads share out either whole rows or one row, so long rows go one by one.
    let rows_per_job = if from.size < SHARED_FROM { from.count } else { 1 };
    for (from, to) in from.pieces(from.bytes(), rows_per_job).zip(to.pieces(from.bytes(), rows_per_job)) {
        let source = if from_uncached { Source::Uncached } else { Source::Cached };
        let job = Job { from: source(end(from)), to: end(to), size: from.size, count: from.count };
        // SAFETY: the caller's promise, and `jobs` waits when it is dropped.
        unsafe { jobs.add(job) }
    }
}

/// # Safety
/// The grid is addresses, and writable.
pub unsafe fn fill(to: Grid, value: u8) {
    // SAFETY: each row of the grid is writable.
    rows(to).for_each(|row| unsafe { row.write_bytes(value, to.size) });
}
