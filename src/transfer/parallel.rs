//! Large copies within host memory, shared among a few threads: one core cannot fill the memory bus.
//!
//! The threads start when a plan first has such a copy and sleep between copies. The caller copies too and waits only
//! for pieces that a helper has begun, so a copy ends even if no helper exists, as after a `fork`.

use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};

/// On a smaller copy, waking the helpers costs about what they save.
const MIN_BYTES: usize = 16 << 20;
const PIECE: usize = 1 << 20;
const MAX_THREADS: usize = 8;

/// The copy in progress, with addresses as numbers so that it can be shared.
struct Job {
    from: usize,
    to: usize,
    bytes: usize,
    /// How many bytes have been handed out, and how many of those are done.
    taken: usize,
    done: usize,
}

// These are the standard library's, which unlike parking_lot's never allocate.
static JOB: Mutex<Option<Job>> = Mutex::new(None);
static STARTED: Condvar = Condvar::new();
static FINISHED: Condvar = Condvar::new();

type Guard = MutexGuard<'static, Option<Job>>;

fn lock() -> Guard {
    JOB.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the helpers if a copy of `bytes` would use them.
pub fn prepare(bytes: usize) {
    static HELPERS: Once = Once::new();
    if bytes >= MIN_BYTES {
        HELPERS.call_once(|| {
            for _ in 1..std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS) {
                // A helper that cannot be started only leaves more to the others.
                drop(std::thread::Builder::new().name("ferry-copy".into()).spawn(help));
            }
        });
    }
}

fn help() {
    let mut job = lock();
    loop {
        job = STARTED.wait(work(job)).unwrap_or_else(PoisonError::into_inner);
    }
}

/// Copies pieces until none is left to take.
fn work(mut guard: Guard) -> Guard {
    while let Some(job) = guard.as_mut().filter(|job| job.taken < job.bytes) {
        let (from, to, size) = (job.from + job.taken, job.to + job.taken, PIECE.min(job.bytes - job.taken));
        job.taken += size;
        drop(guard);
        // SAFETY: `copy` does not return before this piece is counted as done, and no other thread takes it.
        unsafe {
            std::ptr::with_exposed_provenance_mut::<u8>(to)
                .copy_from_nonoverlapping(std::ptr::with_exposed_provenance(from), size);
        }
        guard = lock();
        if let Some(job) = guard.as_mut() {
            job.done += size;
            if job.done == job.bytes {
                FINISHED.notify_one();
            }
        }
    }
    guard
}

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
pub unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    // While the helpers serve another thread, this one copies alone.
    let Some(mut guard) = (bytes >= MIN_BYTES).then(lock).filter(|job| job.is_none()) else {
        // SAFETY: the caller's promise.
        return unsafe { std::ptr::copy_nonoverlapping(from, to, bytes) };
    };
    *guard = Some(Job { from: from.expose_provenance(), to: to.expose_provenance(), bytes, taken: 0, done: 0 });
    STARTED.notify_all();
    let unfinished = |job: &mut Option<Job>| job.as_ref().is_some_and(|job| job.done < job.bytes);
    *FINISHED.wait_while(work(guard), unfinished).unwrap_or_else(PoisonError::into_inner) = None;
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
