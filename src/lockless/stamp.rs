//! A number that says what has been done, so that another thread need not do it again.

use super::atomic::{Acquire, AtomicU64, Release};

/// A thread that finds a number comes after all that was done before that was [set](Self::set).
pub struct Stamp(AtomicU64);

impl From<u64> for Stamp {
    fn from(number: u64) -> Self {
        Self(AtomicU64::new(number))
    }
}

impl Stamp {
    pub fn set(&self, number: u64) {
        self.0.store(number, Release);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Acquire)
    }

    /// Gets the number, and leaves one that vouches for nothing more than that did.
    pub fn replace(&self, number: u64) -> u64 {
        self.0.swap(number, Acquire)
    }
}
