//! A count of unfinished work.

use super::atomic::{Acquire, AtomicUsize, Relaxed, Release};

/// A thread that finds nothing left comes after all that the others did before they finished their parts.
#[derive(Default)]
pub struct Countdown(AtomicUsize);

impl Countdown {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn finish(&self, amount: usize) {
        self.0.fetch_sub(amount, Release);
    }

    #[inline]
    pub fn is_zero(&self) -> bool {
        self.0.load(Acquire) == 0
    }
}
