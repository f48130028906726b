//! Blocking reads of an integrated device whose backend pins memory, which is ggml-vulkan's.
//!
//! That backend reads mapped memory with `memcpy`, by a rule that ignores the size. Where the host does not cache the
//! memory, a device copy into pinned memory is far faster for all but small reads. The backend shows neither the
//! mapping nor its kind, so its own read stands for the direct route, and is given up only for a measured gain.

use super::by_backend::{can_be_queued, is_busy};
use super::device::{ReadRule, Record};
use super::read_timer;
use super::staging::RING_PAYS_AFTER;
use super::threshold::{self, Evidence, Found};
use crate::ggml::family::Pinning;
use crate::ggml::raw::DEVICE_IGPU;
use crate::ggml::{Transfer, settings, watch};
use crate::{info, warning};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// The bytes of reads after which the threshold is measured, until a gain is found. A search may run out of time, and a
/// later buffer may have slower memory: the backend falls back on another kind when its first choice is full.
const SEARCH_AFTER: [usize; 3] = [1 << 20, 64 << 20, 1 << 30];
/// About what it takes to pin a ring.
const RING_COST: Duration = Duration::from_millis(10);
/// In a batch the backend pays its constant only once, but a device copy still needs a barrier for each get.
const MIN_IN_BATCH: usize = 4 << 10;

const NEVER: ReadRule = ReadRule { threshold: usize::MAX, ring_pays_after: usize::MAX };

/// Completes a blocking get by a device copy, if that is the faster route.
pub fn stage(get: Transfer) -> bool {
    record_for(get).is_some_and(|record| suits(get) && download(record, &[get]))
}

/// The same for a batch of one buffer type. If it has completed any of `singles`, it returns the others.
pub fn stage_some(singles: &[Transfer]) -> Option<Vec<Transfer>> {
    let record = record_for(singles[0])?;
    let (suited, left): (Vec<_>, Vec<_>) =
        Transfer::joined(singles).partition(|&(run, _)| run.bytes() >= MIN_IN_BATCH && suits(run));
    let runs: Vec<_> = suited.into_iter().map(|(run, _)| run).collect();
    download(record, &runs).then(|| left.into_iter().flat_map(|(_, singles)| singles).copied().collect())
}

/// The record of the device, if this is a get that may be staged there.
fn record_for(transfer: Transfer) -> Option<&'static Record> {
    let buffer = transfer.tensor().storage().filter(|_| !transfer.is_set())?;
    let device = buffer.buffer_type().main_type_of(|family| family.pinning == Pinning::Backend)?;
    (device.kind() == DEVICE_IGPU && settings::transfer().staging).then(|| Record::of(device))
}

/// The device copies each row by itself, and nothing is known of rows narrower than the smallest timed read.
fn suits(get: Transfer) -> bool {
    let rows = get.rows();
    (rows.count == 1 || (threshold::MIN_BYTES..=rows.host_stride).contains(&rows.size)) && can_be_queued(get)
}

/// Completes all of `gets`, or leaves all to the plain route.
fn download(record: &Record, gets: &[Transfer]) -> bool {
    let bytes: usize = gets.iter().map(|get| get.bytes()).sum();
    let known = known_rule(record);
    // The device's one queue would put the copy behind kernels that a direct read need not wait for.
    if bytes <= known.map_or(0, |rule| rule.threshold) || is_busy(record.device) {
        return false;
    }
    let Some(rule) = known.or_else(|| measure_if_due(record, gets[0], bytes)).filter(|rule| bytes > rule.threshold)
    else {
        return false;
    };
    // While one thread uses the ring, another takes the plain route.
    let Some(mut staging) = record.staging.try_enter() else { return false };
    if !staging.provide_by_backend(bytes, rule.ring_pays_after) {
        return false;
    }
    staging.renew();
    let is_done = staging.download(gets);
    drop(staging);
    record.free_ring_at_exit();
    if is_done {
        watch::route("staged");
    } else {
        warning!("a device copy failed, so reads of {} take the plain route from now on", record.device);
    }
    is_done
}

fn known_rule(record: &Record) -> Option<ReadRule> {
    let fixed = settings::vulkan().read_threshold.map(|threshold| ReadRule { threshold, ring_pays_after: 0 });
    fixed.or(record.reads.rule.get().copied())
}

/// `first` is the first of gets with `bytes` in all.
fn measure_if_due(record: &Record, first: Transfer, bytes: usize) -> Option<ReadRule> {
    let (buffer, reads, device) = (first.tensor().required_storage(), &record.reads, record.device);
    if buffer.size() < threshold::MAX_BYTES || reads.no_gain.load(Relaxed) == buffer.as_ptr().addr() {
        return None;
    }
    let before = reads.unmeasured.fetch_add(bytes, Relaxed);
    let due = SEARCH_AFTER.into_iter().rfind(|&due| before < due && due - before <= bytes)?;
    let started = Instant::now();
    let outcome = read_timer::search(device, first).and_then(|found| match found {
        Some(Found { bytes: threshold, evidence: Evidence::StagingGains(each) }) => {
            let ring_pays_after = RING_PAYS_AFTER.min((RING_COST.as_secs_f64() / each) as usize);
            Ok(ReadRule { threshold, ring_pays_after })
        }
        Some(Found { evidence: Evidence::NoGain, .. }) => {
            reads.no_gain.store(buffer.as_ptr().addr(), Relaxed);
            Err("staging gains nothing".to_owned())
        }
        _ => Err("the time ran out".to_owned()),
    });
    let took = started.elapsed().as_secs_f64() * 1e3;
    let last_resort = (SEARCH_AFTER.last() == Some(&due)).then_some(NEVER);
    let rule = outcome.as_ref().ok().copied().or(last_resort).map(|rule| *reads.rule.get_or_init(|| rule));
    let verdict = match outcome {
        Ok(rule) => format!("staged above {} bytes", rule.threshold),
        Err(why) => format!("left to the backend: {why}"),
    };
    info!("after {took:.1} ms of calibration, reads of {device} are {verdict}");
    rule
}
