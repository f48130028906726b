//! Copies within host memory, shared among a few threads: one core cannot fill the memory bus.
//!
//! The helpers start when there is first such work, and sleep when there is none. Whoever waits for a job works too,
//! so a job ends even if no helper exists.

pub mod uncached;

use crate::config;
use crate::lockless::Countdown;
use crate::os::fork::Lock;
use std::collections::VecDeque;
use std::ops::Range;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::Condvar;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// On a smaller single copy, waking the helpers costs about what they save.
const MIN_BYTES: usize = 16 << 20;
/// How much of a copy a thread takes at a time.
const GRAIN: usize = 128 << 10;
/// A huge page, so that no two threads fault on the same one.
const LARGE_GRAIN: usize = 2 << 20;
const MAX_THREADS: usize = 12;
const MAX_JOBS: usize = 256;
/// How long a helper looks for more work before it sleeps. Tensors come in quick succession, and waking is slow.
const LINGER: Duration = Duration::from_micros(200);

/// Where rows lie. The address is a number so that threads can share it.
#[derive(Clone, Copy)]
pub struct Strided {
    pub address: usize,
    pub stride: usize,
}

/// What fills a job's rows.
#[derive(Clone, Copy)]
pub enum Source {
    Cached(Strided),
    /// Memory that the host does not cache.
    Uncached(Strided),
    /// The one row is fresh, zeroed memory, and is only faulted in.
    Zeros,
    /// The address of a [`Part`], to which the one row is a range of numbers.
    Call(usize),
}

type Part<'a> = &'a (dyn Fn(Range<usize>) + Sync);

/// Fills `count` rows of `size` bytes.
#[derive(Clone, Copy)]
pub struct Job {
    pub from: Source,
    pub to: Strided,
    pub size: usize,
    pub count: usize,
}

impl Job {
    fn bytes(&self) -> usize {
        self.size * self.count
    }

    /// Takes a thread's share off the front.
    fn take(&mut self) -> Job {
        let mut share = *self;
        let (from, grain) = match &mut self.from {
            Source::Cached(from) | Source::Uncached(from) => (Some(from), GRAIN),
            Source::Zeros | Source::Call(_) => (None, LARGE_GRAIN),
        };
        let ends = from.into_iter().chain([&mut self.to]);
        if share.count > 1 {
            share.count = (GRAIN / share.size).clamp(1, share.count);
            self.count -= share.count;
            ends.for_each(|end| end.address += share.count * end.stride);
        } else {
            share.size = share.size.min(grain);
            self.size -= share.size;
            ends.for_each(|end| end.address += share.size);
        }
        share
    }

    /// # Safety
    /// As for [`Jobs::add`].
    unsafe fn run(self) {
        let at = |end: Strided, row: usize| with_exposed_provenance_mut::<u8>(end.address + row * end.stride);
        // SAFETY: a job's rows are valid and lie apart until it has run, and this share of them is no other thread's.
        unsafe {
            match self.from {
                Source::Uncached(from) => {
                    (0..self.count).for_each(|row| uncached::read(at(from, row), at(self.to, row), self.size))
                }
                Source::Cached(from) => {
                    uncached::copy((0..self.count).map(|row| (at(from, row).cast_const(), at(self.to, row), self.size)))
                }
                Source::Zeros => {
                    (0..self.size).step_by(4096).for_each(|page| at(self.to, 0).add(page).write_volatile(0))
                }
                Source::Call(part) => {
                    (*with_exposed_provenance::<Part>(part))(self.to.address..self.to.address + self.size)
                }
            }
        }
    }
}

/// The unfinished bytes of some jobs. Dropping it waits for them, also when a backend's exception passes.
#[derive(Default)]
pub struct Jobs(Countdown);

struct Board {
    /// Each with the address of its [`Jobs`]. The capacity is fixed.
    jobs: VecDeque<(Job, usize)>,
    sleepers: usize,
}

impl Board {
    /// A forked child has neither the helpers nor the threads whose jobs these are.
    fn leave_parent(&mut self) {
        self.jobs.clear();
        self.sleepers = 0;
        HAS_JOBS.store(false, Ordering::Relaxed);
        HAS_HELPERS.store(false, Ordering::Relaxed);
    }
}

static BOARD: Lock<Board> = Lock::with_child_hook(Board { jobs: VecDeque::new(), sleepers: 0 }, Board::leave_parent);
static POSTED: Condvar = Condvar::new();
/// Whether the board has a job, for those who poll.
static HAS_JOBS: AtomicBool = AtomicBool::new(false);
static HAS_HELPERS: AtomicBool = AtomicBool::new(false);

impl Jobs {
    /// # Safety
    /// Until the next [`Self::wait`] or the drop, `self` must not move, the job's source must be readable, and its
    /// target, which lies apart, must be writable and used by nothing else.
    pub unsafe fn add(&self, job: Job) {
        let mut board = BOARD.lock();
        if job.bytes() <= GRAIN || board.jobs.len() == board.jobs.capacity() {
            drop(board);
            // SAFETY: the job's rows are valid, and it is done before this returns.
            return unsafe { job.run() };
        }
        self.0.add(job.bytes());
        board.jobs.push_back((job, std::ptr::from_ref(&self.0).expose_provenance()));
        HAS_JOBS.store(true, Ordering::Relaxed);
        let sleepers = std::mem::take(&mut board.sleepers);
        drop(board);
        if sleepers > 0 {
            POSTED.notify_all();
        }
    }

    pub fn wait(&self) {
        while !self.0.is_zero() {
            work_or_yield();
        }
    }
}

impl Drop for Jobs {
    fn drop(&mut self) {
        self.wait();
    }
}

/// Does one share of the oldest job, and says whether it got one.
fn work_or_yield() -> bool {
    let share = HAS_JOBS.load(Ordering::Relaxed).then(|| BOARD.try_lock()).flatten().and_then(|mut board| {
        let (job, unfinished) = board.jobs.front_mut()?;
        let share = (job.take(), *unfinished);
        if job.bytes() == 0 {
            board.jobs.pop_front();
            HAS_JOBS.store(!board.jobs.is_empty(), Ordering::Relaxed);
        }
        Some(share)
    });
    let Some((share, unfinished)) = share else {
        std::thread::yield_now();
        return false;
    };
    // SAFETY: the promise made to `Jobs::add`, which holds until this share is counted. No other thread has it.
    unsafe {
        share.run();
        (*with_exposed_provenance::<Countdown>(unfinished)).finish(share.bytes());
    }
    true
}

fn help() {
    loop {
        let mut worked = Instant::now();
        while worked.elapsed() < LINGER {
            if work_or_yield() {
                worked = Instant::now();
            }
        }
        let mut board = BOARD.lock();
        if board.jobs.is_empty() {
            board.sleepers += 1;
            drop(POSTED.wait(board));
        }
    }
}

/// Starts the helpers. Until then, each job is done by the thread that adds it.
pub fn start() {
    if !HAS_HELPERS.load(Ordering::Relaxed) && !HAS_HELPERS.swap(true, Ordering::Relaxed) {
        BOARD.lock().jobs.reserve(MAX_JOBS);
        let cores = || std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        for _ in 1..config::transfer::from_environment().0.threads.unwrap_or_else(cores) {
            // A helper that cannot be started only leaves more to the others.
            drop(std::thread::Builder::new().name("ferry-copy".into()).spawn(help));
        }
    }
}

/// Starts the helpers if a [`copy`] of `bytes` would use them.
pub fn prepare(bytes: usize) {
    if bytes >= MIN_BYTES {
        start();
    }
}

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
pub unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: both ends have `bytes` bytes, and lie apart.
    unsafe { if bytes < MIN_BYTES { to.copy_from_nonoverlapping(from, bytes) } else { share_copy(from, to, bytes) } }
}

/// A [`copy`] that is worth sharing at any size, as one onto untouched pages is.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
pub unsafe fn share_copy(from: *const u8, to: *mut u8, bytes: usize) {
    let row = |address| Strided { address, stride: 0 };
    let (source, target) = (row(from.expose_provenance()), row(to.expose_provenance()));
    let job = Job { from: Source::Cached(source), to: target, size: bytes, count: 1 };
    // SAFETY: the caller's promise, and the temporary waits for the job.
    unsafe { Jobs::default().add(job) }
}

/// Calls `part`, which must not unwind, on several threads and with ranges that make up `0..bytes`.
pub fn share(bytes: usize, part: Part) {
    start();
    let (from, to) = (Source::Call((&raw const part).expose_provenance()), Strided { address: 0, stride: 0 });
    // SAFETY: the job has no rows in memory, and `part` lives until the temporary has waited for it.
    unsafe { Jobs::default().add(Job { from, to, size: bytes, count: 1 }) }
}

/// Gives every page of a fresh, zeroed mapping its memory.
pub fn fault_in(fresh: &mut [u8]) {
    start();
    let to = Strided { address: fresh.as_mut_ptr().expose_provenance(), stride: 0 };
    // SAFETY: the bytes are borrowed until the temporary has waited for the job.
    unsafe { Jobs::default().add(Job { from: Source::Zeros, to, size: fresh.len(), count: 1 }) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn concurrent_copies_of_odd_sizes_are_whole() {
        prepare(MIN_BYTES);
        std::thread::scope(|scope| {
            for bytes in [17, MIN_BYTES, MIN_BYTES + 1, 3 * MIN_BYTES - 5] {
                scope.spawn(move || {
                    let mut source = vec![0; bytes];
                    fastrand::Rng::with_seed(bytes as u64).fill(&mut source);
                    for _ in 0..8 {
                        let mut target = vec![7; bytes + 1];
                        // SAFETY: two vectors of at least `bytes` bytes.
                        unsafe { copy(source.as_ptr(), target.as_mut_ptr(), bytes) };
                        assert!(target[..bytes] == source && target[bytes] == 7);
                    }
                });
            }
        });
    }
}
