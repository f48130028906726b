//! Locks that a `fork` cannot strand.
//!
//! A child has only the thread that forked, so a lock that another thread held would stay locked for ever, over data
//! that is half changed. The forking thread therefore holds every [`Lock`] across the fork.
//!
//! The mutexes are the standard library's. parking_lot's may hand a lock straight to a waiter, which a child lacks.

#![cfg_attr(windows, expect(dead_code, reason = "nothing forks there"))]

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

const MAX_LOCKS: usize = 32;

/// A mutex that lives as long as the process. It never allocates.
pub struct Lock<T> {
    mutex: Mutex<T>,
    is_listed: AtomicBool,
    in_child: fn(&mut T),
}

impl<T: Send + Default> Default for Lock<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: Send> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self::with_child_hook(value, |_| {})
    }

    /// `in_child` runs in each forked child, to drop what is the parent's alone. It may take no other [`Lock`].
    pub const fn with_child_hook(value: T, in_child: fn(&mut T)) -> Self {
        Self { mutex: Mutex::new(value), is_listed: AtomicBool::new(false), in_child }
    }

    pub fn lock(&'static self) -> MutexGuard<'static, T> {
        self.list();
        self.mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn try_lock(&'static self) -> Option<MutexGuard<'static, T>> {
        self.list();
        try_lock(&self.mutex)
    }

    fn list(&'static self) {
        if !self.is_listed.load(Ordering::Acquire) {
            let mut listed = LISTED.lock().unwrap_or_else(PoisonError::into_inner);
            if !self.is_listed.swap(true, Ordering::AcqRel) {
                *listed.iter_mut().find(|slot| slot.is_none()).expect("MAX_LOCKS counts every lock") = Some(self);
            }
        }
    }
}

fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Keeps a lock until it is dropped. A child calls it instead.
pub(super) type Hold = Box<dyn FnOnce()>;

pub(super) trait AnyLock: Sync {
    fn try_hold(&'static self) -> Option<Hold>;
}

impl<T: Send> AnyLock for Lock<T> {
    fn try_hold(&'static self) -> Option<Hold> {
        let mut guard = try_lock(&self.mutex)?;
        Some(Box::new(move || (self.in_child)(&mut guard)))
    }
}

/// The locks that have ever been taken.
pub(super) static LISTED: Mutex<[Option<&dyn AnyLock>; MAX_LOCKS]> = Mutex::new([None; MAX_LOCKS]);
