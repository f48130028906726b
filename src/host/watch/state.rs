//! The process's one observer: turning it on, and telling what it finds.

use crate::config::Source;
use crate::config::observe::ObserveSettings;
use crate::observe::Observer;
use crate::observe::sanitizer::{Counts, Findings, Race, Tally};
use crate::observe::timeline::Timeline;
use crate::warning;
use parking_lot::Mutex;
use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Once};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Off,
    Abort,
    Continue,
}

pub type Callback = Arc<dyn Fn(&Race) + Send + Sync>;

#[derive(Default)]
struct State {
    observer: Observer,
    settings: ObserveSettings,
    aborts: bool,
    /// `None` if the sanitizer has never been on.
    tally: Option<Tally>,
    callback: Option<Callback>,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

/// What is on, for the calls that must not take the lock.
static ON: AtomicU8 = AtomicU8::new(UNREAD);
const SANITIZER: u8 = 1;
const TIMELINE: u8 = 2;
const UNREAD: u8 = 4;

impl State {
    fn set_mode(&mut self, mode: Mode) {
        self.aborts = mode == Mode::Abort;
        if mode == Mode::Off {
            self.observer.stop_sanitizer();
        } else {
            self.observer.sanitizer.get_or_insert_default().traces_edges = self.settings.sanitize == 2;
            self.tally.get_or_insert_default();
        }
        self.publish();
    }

    fn publish(&self) {
        let Observer { sanitizer, timeline, .. } = &self.observer;
        ON.store(sanitizer.as_ref().map_or(0, |_| SANITIZER) | timeline.as_ref().map_or(0, |_| TIMELINE), Relaxed);
    }

    /// What is new since the last call, counted and with the repeats taken out.
    fn take_findings(&mut self, thread: u32) -> Findings {
        let (Some(sanitizer), Some(tally)) = (&mut self.observer.sanitizer, &mut self.tally) else {
            return Findings::default();
        };
        let mut findings = std::mem::take(&mut sanitizer.findings);
        if self.aborts {
            findings.races.truncate(1);
        }
        tally.count(&mut findings);
        if let Some(timeline) = &mut self.observer.timeline {
            findings.races.iter().for_each(|race| timeline.race(thread, race));
        }
        findings
    }

    fn drop_failed_timeline(&mut self) -> Option<String> {
        let error = self.observer.timeline.as_ref()?.error()?;
        let message = format!("the timeline ends here: cannot write the file of FERRY_TRACE: {error}");
        self.observer.timeline = None;
        self.publish();
        Some(message)
    }
}

/// False until the settings have been read.
#[inline]
pub(super) fn is_off() -> bool {
    ON.load(Relaxed) == 0
}

/// Whether anything is on, without reading the settings.
pub(super) fn is_started() -> bool {
    ON.load(Relaxed) & (SANITIZER | TIMELINE) != 0
}

pub(super) fn sanitizes() -> bool {
    ON.load(Relaxed) & SANITIZER != 0
}

/// Reads the settings, the first time. Returns whether anything is on.
pub fn start() -> bool {
    static READ: Once = Once::new();
    let mut warnings = Vec::new();
    READ.call_once(|| {
        let (mut source, mut state) = (Source::environment(), STATE.lock());
        let settings = ObserveSettings::read(&mut source);
        warnings = source.warnings;
        if let Some(path) = &settings.trace {
            let refuse = |error| warnings.push(format!("no timeline: cannot write FERRY_TRACE={path:?}: {error}"));
            state.observer.timeline = Timeline::create(path).map_err(refuse).ok();
        }
        let on = if settings.nonfatal { Mode::Continue } else { Mode::Abort };
        let mode = if settings.sanitize == 0 { Mode::Off } else { on };
        state.settings = settings;
        state.set_mode(mode);
    });
    crate::host::settings::warn(&warnings);
    !is_off()
}

/// Lets `change` work on the observer, and then tells what that found. No lock is held over the engine's callbacks.
/// The timeline shows a race on the track of `thread`.
pub(super) fn update<T>(thread: u32, change: impl FnOnce(&mut Observer) -> T) -> T {
    let mut state = STATE.lock();
    let result = change(&mut state.observer);
    let (findings, failure) = (state.take_findings(thread), state.drop_failed_timeline());
    findings.edges.iter().for_each(print);
    findings.races.iter().for_each(print);
    let (callback, aborts) = (state.callback.clone(), state.aborts);
    drop(state);
    failure.into_iter().for_each(|message| warning!("{message}"));
    callback.into_iter().for_each(|callback| findings.races.iter().for_each(&*callback));
    if aborts && !findings.races.is_empty() {
        print("aborting at the first race; GGML_SCHED_SANITIZE_NONFATAL=1 goes on");
        print_closing_line();
        std::process::abort();
    }
    result
}

/// One write, so that other threads' output cannot part a report's lines.
fn print(message: impl Display) {
    let lines: String = message.to_string().lines().map(|line| format!("ggml-sched-sanitize: {line}\n")).collect();
    std::io::stderr().write_all(lines.as_bytes()).ok();
}

extern "C" fn print_closing_line() {
    // A forked child may have inherited the lock from a thread that it does not have.
    let state = STATE.try_lock_for(std::time::Duration::from_secs(1));
    if let Some(counts) = state.and_then(|state| state.tally.as_ref().map(|tally| tally.whole_run)) {
        // The engine may have left its last line open, as llama-imatrix does.
        std::io::stderr().write_all(b"\n").ok();
        print(counts);
    }
}

/// This runs after the engine's static destructors, which may free what is still in flight.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = print_closing_line;

fn lock_started() -> impl std::ops::DerefMut<Target = State> {
    start();
    STATE.lock()
}

pub fn set_mode(mode: Mode) {
    lock_started().set_mode(mode);
}

pub fn set_callback(callback: Option<Callback>) {
    lock_started().callback = callback;
}

pub fn counts() -> Counts {
    lock_started().tally.as_ref().map(|tally| tally.since_reset).unwrap_or_default()
}

pub fn reset() {
    lock_started().tally.iter_mut().for_each(Tally::reset);
}
