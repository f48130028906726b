//! Counts what Ferry does for its ggml, for the closing lines of `ferry run`.
//!
//! The counters lie in memory that the command shares, and exist only if it watches. Without it, counting is one load.

use super::{Buffer, Holder, Tensor, Transfer};
use crate::os::notify;
use std::fs::File;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy)]
        pub enum Count {
            $($(#[$doc])* $name,)*
        }

        /// In the order of the counters. The command finds each by its name.
        pub(super) const NAMES: [&str; [$(Count::$name),*].len()] = [$(stringify!($name)),*];
    };
}

counts! {
    /// 1 from the first buffer on.
    InEffect,
    /// The graphs that schedulers were given to compute.
    Graphs,
    /// Bytes, each with those of them that blocking calls moved, and with the time of those calls.
    ToDevices, ToDevicesTimed, ToDevicesNanos,
    FromDevices, FromDevicesTimed, FromDevicesNanos,
    InHost, InHostTimed, InHostNanos,
    /// Bytes that a backend copied from one tensor to another, neither in host memory.
    BetweenDevices,
    /// The uploads that a window skipped, since an earlier graph's copy of the weight was still in place.
    ReusedUploads, ReusedBytes,
    /// The copies that schedulers queued, and before which stock synchronizes a backend.
    QueuedCopies,
    /// How often schedulers made the host wait in order to run their plans.
    HostWaits,
    /// Bytes held now, each with its peak.
    DeviceBuffers, DeviceBuffersPeak,
    HostBuffers, HostBuffersPeak,
    Optional, OptionalPeak,
    PageLockedPeak,
}

use Count::*;

static COUNTERS: OnceLock<&[AtomicU64; NAMES.len()]> = OnceLock::new();

/// Starts counting, and gives the file that shows the counters.
pub(super) fn start() -> Option<File> {
    let (counters, file) = notify::shared_counters().ok()?;
    COUNTERS.set(counters).ok().map(|()| file)
}

#[inline]
fn counter(count: Count) -> Option<&'static AtomicU64> {
    COUNTERS.get().map(|counters| &counters[count as usize])
}

#[inline]
pub fn add(count: Count, amount: u64) {
    counter(count).map(|counter| counter.fetch_add(amount, Relaxed));
}

pub fn raise(peak: Count, value: u64) {
    counter(peak).map(|peak| peak.fetch_max(value, Relaxed));
}

/// Something that held `before` bytes now holds `after`.
fn resize([held, peak]: [Count; 2], before: usize, after: usize) {
    if let Some(held) = counter(held).filter(|_| before != after) {
        let change = after.wrapping_sub(before) as u64;
        let now = held.fetch_add(change, Relaxed).wrapping_add(change);
        // A forked child shares the counters, and may free what its parent frees too.
        raise(peak, if now.cast_signed() < 0 { 0 } else { now });
    }
}

#[inline]
pub fn resize_optional(before: usize, after: usize) {
    resize([Optional, OptionalPeak], before, after);
}

/// Counts the bytes of one of the engine's buffers for as long as it lives.
pub struct HeldBuffer([Count; 2], usize);

impl HeldBuffer {
    pub fn new(holder: Holder, bytes: usize) -> Self {
        let counts = if holder.is_some() { [DeviceBuffers, DeviceBuffersPeak] } else { [HostBuffers, HostBuffersPeak] };
        resize(counts, 0, bytes);
        Self(counts, bytes)
    }
}

impl Drop for HeldBuffer {
    fn drop(&mut self) {
        resize(self.0, self.1, 0);
    }
}

/// Whether there are counters, and the tensor's bytes are its own. A meta buffer's are counted as those of its parts.
#[inline]
fn is_counted(tensor: Tensor) -> bool {
    COUNTERS.get().is_some() && !tensor.storage().is_some_and(Buffer::is_meta)
}

fn counts_of(transfer: Transfer) -> [Count; 3] {
    match (transfer.tensor().is_on_host(), transfer.is_set()) {
        (true, _) => [InHost, InHostTimed, InHostNanos],
        (false, true) => [ToDevices, ToDevicesTimed, ToDevicesNanos],
        (false, false) => [FromDevices, FromDevicesTimed, FromDevicesNanos],
    }
}

/// Counts and times `body`, which completes `transfers`. They have one direction and one buffer type.
#[inline]
pub(super) fn blocking(transfers: &[Transfer], body: impl FnOnce()) {
    let start = is_counted(transfers[0].tensor()).then(Instant::now);
    body();
    if let Some(start) = start {
        let (nanos, [all, timed, time]) = (start.elapsed().as_nanos() as u64, counts_of(transfers[0]));
        let bytes = transfers.iter().map(|transfer| transfer.bytes() as u64).sum();
        [(all, bytes), (timed, bytes), (time, nanos)].into_iter().for_each(|(count, amount)| add(count, amount));
    }
}

/// Counts a transfer if `body` queues it.
#[inline]
pub(super) fn queued(transfer: Transfer, body: impl FnOnce() -> bool) -> bool {
    let is_queued = body();
    if is_queued && is_counted(transfer.tensor()) {
        add(counts_of(transfer)[0], transfer.bytes() as u64);
    }
    is_queued
}

/// Counts a backend's own copies, each from the first tensor to the second, if `body` makes or queues them.
#[inline]
pub(super) fn copies(pairs: &[(Tensor, Tensor)], body: impl FnOnce() -> bool) -> bool {
    let is_done = body();
    for &(from, to) in pairs.iter().filter(|&&(from, to)| is_done && is_counted(from) && is_counted(to)) {
        let count = match (from.is_on_host(), to.is_on_host()) {
            (true, true) => InHost,
            (true, false) => ToDevices,
            (false, true) => FromDevices,
            (false, false) => BetweenDevices,
        };
        add(count, from.nbytes() as u64);
    }
    is_done
}
