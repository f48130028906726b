//! The two ways in which a thread hands its work to another without a lock.
//!
//! x86-64 orders every load and store as these need, so no test there can show a fault. `tests/lockless` therefore
//! compiles the two files against a model checker, whose atomics take the place of `atomic`.

#![forbid(unsafe_code)]

mod countdown;
mod stamp;

pub use countdown::Countdown;
pub use stamp::Stamp;

mod atomic {
    pub use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
    pub use std::sync::atomic::{AtomicU64, AtomicUsize};
}
