//! The search for the size at which a direct read of mapped memory stops being faster than a staged one. It serves
//! ggml-vulkan's integrated devices and the `ferry_vk_*` calls.
//!
//! Both routes cost about a constant plus a time per byte, so their difference is close to a line. The search grows the
//! size until the direct route loses, and then closes in on where that line crosses zero.
#![forbid(unsafe_code)]

use std::time::Duration;

/// A calibration may take 25 ms. This leaves the rest for freeing its memory, and for a late wake-up.
pub const BUDGET: Duration = Duration::from_millis(20);
pub const MIN_BYTES: usize = 256;
pub const MAX_BYTES: usize = 1 << 20;
const GROWTH: usize = 4;
const REFINEMENTS: usize = 2;
/// More than a direct read of `MIN_BYTES` takes on any bus.
const FIRST_READ: Duration = Duration::from_micros(500);
/// Samples for each median.
const REPEATS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Read {
    Direct,
    Staged,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Found {
    /// The largest size to read directly. Unless staging was seen to gain, it is a guess that suits uncached memory.
    pub bytes: usize,
    pub evidence: Evidence,
}

/// What the samples show of large reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence {
    /// Staging saves this many seconds on each further byte.
    StagingGains(f64),
    NoGain,
    OutOfTime,
}

pub trait Probe {
    /// The time of one read, from the call to the last byte in the caller's memory. `None` if it failed.
    fn time(&mut self, route: Read, bytes: usize) -> Option<Duration>;

    /// What is left of the time for the whole search.
    fn left(&self) -> Duration;
}

#[derive(Clone, Copy)]
struct Sample {
    bytes: usize,
    /// The direct route's time less the staged one's, in seconds.
    loss: f64,
    /// The direct route's time.
    direct: Duration,
}

impl Sample {
    /// By a tenth, which is more than noise.
    fn loses_clearly(self) -> bool {
        self.loss > self.direct.as_secs_f64() / 10.0
    }
}

/// `None` if there is no time left for it, going by the sample `before`.
fn measure(probe: &mut impl Probe, bytes: usize, before: Option<Sample>) -> Option<Sample> {
    // A staged read gives up at the deadline. A direct one cannot, so it starts only if it will end in time.
    let expected = before.map_or(FIRST_READ, |before| before.direct * bytes.div_ceil(before.bytes) as u32);
    let mut times = [Vec::new(), Vec::new()];
    // Neither route always runs in the other's wake.
    for route in [Read::Direct, Read::Staged, Read::Staged, Read::Direct].into_iter().cycle().take(2 * REPEATS) {
        if probe.left() <= expected {
            return None;
        }
        times[route as usize].push(probe.time(route, bytes)?);
    }
    let [direct, staged] = times.map(|mut times| *times.select_nth_unstable(REPEATS / 2).1);
    Some(Sample { bytes, loss: direct.as_secs_f64() - staged.as_secs_f64(), direct })
}

/// Where the line through two samples crosses zero; `usize::MAX` if it does not rise.
fn crossing(low: Sample, high: Sample) -> usize {
    let slope = (high.loss - low.loss) / (high.bytes - low.bytes) as f64;
    if slope > 0.0 { (low.bytes as f64 - low.loss / slope) as usize } else { usize::MAX }
}

/// `None` if too little could be measured.
pub fn search(probe: &mut impl Probe) -> Option<Found> {
    let mut samples = vec![measure(probe, MIN_BYTES, None)?];
    let mut is_complete = false;
    while !is_complete {
        let before = samples[samples.len() - 1];
        let Some(next) = measure(probe, before.bytes * GROWTH, Some(before)) else { break };
        // While its constant is most of a direct read's time, a loss says nothing about larger reads.
        is_complete = next.bytes == MAX_BYTES || (next.loses_clearly() && next.direct >= 2 * before.direct);
        samples.push(next);
    }
    let (&last, earlier) = samples.split_last()?;
    let bytes = match samples.iter().rposition(|sample| sample.loss <= 0.0) {
        None => 0,
        Some(at) if at < earlier.len() => refine(probe, samples[at], samples[at + 1]),
        Some(_) if is_complete => crossing(*earlier.last()?, last),
        // Small samples are mostly noise, so their line is not followed far.
        Some(_) => crossing(*earlier.last()?, last).min(last.bytes * GROWTH * GROWTH),
    };
    let evidence = match earlier.last() {
        Some(before) if is_complete && last.loses_clearly() && last.loss > before.loss => {
            Evidence::StagingGains((last.loss - before.loss) / (last.bytes - before.bytes) as f64)
        }
        _ if is_complete => Evidence::NoGain,
        _ => Evidence::OutOfTime,
    };
    Some(Found { bytes, evidence })
}

fn refine(probe: &mut impl Probe, mut low: Sample, mut high: Sample) -> usize {
    for _ in 0..REFINEMENTS {
        let margin = (high.bytes - low.bytes) / 8;
        let bytes = crossing(low, high).clamp(low.bytes + margin, high.bytes - margin);
        let Some(middle) = measure(probe, bytes, Some(high)) else { break };
        *if middle.loss > 0.0 { &mut high } else { &mut low } = middle;
    }
    crossing(low, high)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A device whose routes each take some microseconds plus some nanoseconds a byte.
    struct Model {
        direct: (f64, f64),
        staged: (f64, f64),
        /// Every seventh read takes this much longer.
        hiccup: Duration,
        reads: usize,
        spent: Duration,
    }

    impl Probe for Model {
        fn time(&mut self, route: Read, bytes: usize) -> Option<Duration> {
            let (fixed, each) = if route == Read::Direct { self.direct } else { self.staged };
            self.reads += 1;
            let hiccup = self.hiccup * u32::from(self.reads.is_multiple_of(7));
            let time = Duration::from_secs_f64(fixed * 1e-6 + each * 1e-9 * bytes as f64) + hiccup;
            let gave_up = route == Read::Staged && time > self.left();
            self.spent += if gave_up { self.left() } else { time };
            (!gave_up).then_some(time)
        }

        fn left(&self) -> Duration {
            BUDGET.saturating_sub(self.spent)
        }
    }

    fn model(direct: f64, staged: (f64, f64)) -> Model {
        Model { direct: (0.1, direct), staged, hiccup: Duration::ZERO, reads: 0, spent: Duration::ZERO }
    }

    fn threshold(model: &mut Model) -> Option<usize> {
        search(model).map(|found| found.bytes)
    }

    #[test]
    fn the_crossing_is_found_through_noise() {
        for (direct, staged) in [(50.0, (20.0, 0.1)), (5.0, (60.0, 0.2)), (0.5, (100.0, 0.15)), (0.2, (150.0, 0.1))] {
            let found = threshold(&mut Model { hiccup: Duration::from_micros(300), ..model(direct, staged) }).unwrap();
            let exact = (staged.0 - 0.1) * 1e3 / (direct - staged.1);
            assert!((found as f64 / exact - 1.0).abs() < 0.02, "{found} for {exact}");
        }
    }

    #[test]
    fn a_route_that_always_wins_is_always_taken() {
        assert_eq!(threshold(&mut model(0.1, (30.0, 0.2))), Some(usize::MAX));
        assert_eq!(threshold(&mut model(200.0, (10.0, 0.1))), Some(0));
    }

    #[test]
    fn a_gain_counts_only_if_it_was_seen_to_grow_with_the_size() {
        let evidence = |direct, staged| search(&mut Model { direct, ..model(0.0, staged) }).unwrap().evidence;
        let Evidence::StagingGains(each) = evidence((60.0, 5.0), (30.0, 0.1)) else { panic!("no gain was seen") };
        assert!((each / 4.9e-9 - 1.0).abs() < 0.01, "{each}");
        // Cached memory, where the direct read sleeps in a barrier and the staged one spins.
        assert_eq!(evidence((150.0, 0.1), (30.0, 0.15)), Evidence::NoGain);
        // Both routes are the same device copy.
        assert_eq!(evidence((31.0, 0.21), (30.0, 0.2)), Evidence::NoGain);
        assert_eq!(evidence((0.1, 0.1), (1500.0, 0.2)), Evidence::OutOfTime);
    }

    #[test]
    fn no_device_keeps_the_search_past_its_budget() {
        let mut rng = fastrand::Rng::with_seed(9);
        let mut between = |low: f64, high: f64| low * (high / low).powf(rng.f64());
        for _ in 0..2000 {
            let mut device = model(between(0.05, 500.0), (between(5.0, 50_000.0), between(0.05, 5.0)));
            threshold(&mut device);
            assert!(device.spent <= BUDGET, "{:?} {:?} {:?}", device.spent, device.direct, device.staged);
        }
        assert_eq!(threshold(&mut model(1.0, (5000.0, 0.1))), None);
    }
}
