//! A quick check of the fast routes on a kind of device that they have not been measured on.

use super::batch::Direction::{self, Get, Set};
use super::lane::{Lane, Part};
use super::pinned::Pinned;
use super::ring::Ring;
use crate::driver::{Access, Context, Driver};
use std::time::{Duration, Instant};

pub const BYTES: usize = 8 << 20;
const ROUNDS: usize = 3;

/// The fast routes that a device may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Routes {
    pub staged_uploads: bool,
    pub staged_downloads: bool,
    pub locking: bool,
}

/// Each route's best time, or `None` if it moved a wrong byte.
pub struct Times {
    pub plain_upload: Option<Duration>,
    pub plain_download: Option<Duration>,
    pub staged_upload: Option<Duration>,
    pub staged_download: Option<Duration>,
    pub locked_upload: Option<Duration>,
}

impl Routes {
    pub const ALL: Self = Self { staged_uploads: true, staged_downloads: true, locking: true };

    pub fn stages(self, direction: Direction) -> bool {
        if direction == Set { self.staged_uploads } else { self.staged_downloads }
    }

    /// A route must win by a tenth, so that noise does not choose it.
    pub fn judge(times: &Times) -> Self {
        let beats = |fast: Option<Duration>, plain| fast.zip(plain).is_some_and(|(fast, plain)| fast * 11 / 10 < plain);
        Self {
            staged_uploads: beats(times.staged_upload, times.plain_upload),
            staged_downloads: beats(times.staged_download, times.plain_download),
            locking: beats(times.locked_upload, times.plain_upload),
        }
    }
}

/// # Safety
/// As for [`measure`].
pub unsafe fn run<L: Lane>(
    driver: &'static dyn Driver,
    context: Context,
    ring: &mut Ring,
    lane: &L,
    scratch: Part<L::Tensor>,
) -> Routes {
    // SAFETY: the caller's promise.
    Routes::judge(&unsafe { measure(driver, context, ring, lane, scratch) })
}

/// # Safety
/// The lane must be blocking, open and the ring's device's. The first [`BYTES`] of `scratch` on it are overwritten.
pub unsafe fn measure<L: Lane>(
    driver: &'static dyn Driver,
    context: Context,
    ring: &mut Ring,
    lane: &L,
    scratch: Part<L::Tensor>,
) -> Times {
    let at = |bytes: &mut [u8]| scratch.slice(0..1, 0..BYTES).packed_at(bytes.as_mut_ptr());
    // SAFETY: the caller's promise; every part below has `BYTES` of host memory, and the lane blocks.
    let plain = |direction, part| unsafe { lane.plain(direction, part) };
    // SAFETY: as for `plain`.
    let mut staged = |direction, part| unsafe { ring.carry(lane, direction, &[part]) };
    let (mut source, mut back, mut random) = (vec![0; BYTES], vec![0; BYTES], fastrand::Rng::with_seed(1));
    // Fresh bytes go to the device and back: in `timed` by the route on trial, the other way by the plain one.
    let mut time = |source: &mut [u8], timed, route: &mut dyn FnMut(Direction, Part<L::Tensor>)| {
        (0..ROUNDS).try_fold(Duration::MAX, |mut best, _| {
            random.fill(source);
            for (direction, part) in [(Set, at(source)), (Get, at(&mut back))] {
                let start = Instant::now();
                if direction == timed {
                    route(direction, part);
                    best = best.min(start.elapsed());
                } else {
                    plain(direction, part);
                }
            }
            (*source == *back).then_some(best)
        })
    };
    let locked = Pinned::new(driver, context, BYTES, Access::ReadWrite).ok();
    // SAFETY: the memory has this many bytes, all zero, and outlives the slice.
    let locked = locked.as_ref().map(|memory| unsafe { std::slice::from_raw_parts_mut(memory.data(), BYTES) });
    Times {
        plain_upload: time(&mut source, Set, &mut { plain }),
        plain_download: time(&mut source, Get, &mut { plain }),
        staged_upload: time(&mut source, Set, &mut staged),
        staged_download: time(&mut source, Get, &mut staged),
        locked_upload: locked.and_then(|source| time(source, Set, &mut { plain })),
    }
}
