//! The thread that gives back idle memory, and takes what is slow to take. An engine that waits for its next request
//! makes no call to do that in.

use super::Cause;
use crate::ggml::backend_calls;
use crate::os::{catch, process};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// Taking the memory again costs milliseconds, which is nothing against a pause of this length.
pub const LIMIT: Duration = Duration::from_secs(5);
const INTERVAL: Duration = Duration::from_secs(1);
/// A driver answers nobody else while it locks pages, so that starts only after this long without work.
const QUIET: Duration = Duration::from_millis(100);

static THREAD: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
/// The process that started it. A child of a fork has no such thread, and no use of its parent's devices.
static PROCESS: AtomicU32 = AtomicU32::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);

/// Says that something now holds memory, or wants more.
pub fn watch() {
    match PROCESS.compare_exchange(0, std::process::id(), SeqCst, SeqCst) {
        Ok(_) => start(),
        Err(process) if process == std::process::id() => THREAD.lock().iter().for_each(|known| known.thread().unpark()),
        Err(_) => {}
    }
}

fn start() {
    let mut thread = THREAD.lock();
    // The caller goes on only once the thread has made its allocations, so that later submissions see none.
    let started = Arc::new(Barrier::new(2));
    let run = {
        let started = started.clone();
        move || {
            started.wait();
            run();
        }
    };
    // Without the thread, memory is still given back in a shortage.
    *thread = std::thread::Builder::new().name("ferry-idle".into()).spawn(run).ok();
    if thread.is_some() {
        started.wait();
        process::at_exit(stop);
    }
}

fn run() {
    let (mut pause, mut calls, mut since) = (QUIET, backend_calls(), Instant::now());
    loop {
        std::thread::park_timeout(pause);
        if EXITING.load(SeqCst) {
            return;
        }
        pause = Duration::MAX;
        for optional in super::all().filter(|optional| optional.can_expire()) {
            catch::succeeds(|| optional.give_back(Cause::Idle));
            pause = INTERVAL;
        }
        if calls != backend_calls() {
            (calls, since) = (backend_calls(), Instant::now());
        }
        if let Some(optional) = super::all().find(|optional| optional.wants_more()) {
            pause = QUIET.saturating_sub(since.elapsed());
            if pause.is_zero() {
                catch::succeeds(|| optional.take_more());
            }
        }
    }
}

extern "C" fn stop() {
    if PROCESS.load(SeqCst) == std::process::id() {
        EXITING.store(true, SeqCst);
        let thread = THREAD.lock().take();
        if let Some(thread) = thread.filter(|thread| thread.thread().id() != std::thread::current().id()) {
            thread.thread().unpark();
            thread.join().ok();
        }
    }
}
