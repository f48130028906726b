//! Holds every [`Lock`](crate::os::fork::Lock) across a `fork`.

use crate::os::fork::{Hold, LISTED};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

/// How long a fork waits for the locks. A crash handler that forks a debugger may hold one itself.
const PATIENCE: Duration = Duration::from_secs(5);

thread_local! {
    /// It has no destructor, so an exit handler can still fork.
    static HOLDS: Cell<ManuallyDrop<Vec<Hold>>> = const { Cell::new(ManuallyDrop::new(Vec::new())) };
}

/// Takes all locks or none, so the order in which other threads nest them does not matter.
extern "C" fn before_fork() {
    let start = Instant::now();
    loop {
        let listed = LISTED.lock().unwrap_or_else(PoisonError::into_inner);
        let mut holds: Vec<_> = listed.iter().flatten().map(|lock| lock.try_hold()).collect();
        if holds.iter().all(Option::is_some) || start.elapsed() > PATIENCE {
            holds.push(Some(Box::new(move || drop(listed))));
            return HOLDS.set(ManuallyDrop::new(holds.into_iter().flatten().collect()));
        }
        drop((holds, listed));
        std::thread::yield_now();
    }
}

extern "C" fn in_parent() {
    drop(ManuallyDrop::into_inner(HOLDS.take()));
}

extern "C" fn in_child() {
    ManuallyDrop::into_inner(HOLDS.take()).into_iter().for_each(|hold| hold());
}

extern "C" fn install() {
    // SAFETY: the handlers take no arguments and do not unwind. libc removes them if this library is unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
}

// At load time, since a later start could itself be cut short by a fork.
crate::os::at_load!(install);
