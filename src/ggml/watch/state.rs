//! The process's one observer: turning it on, and telling what it finds.

use crate::config::Source;
use crate::config::observe::ObserveSettings;
use crate::ggml::attached;
use crate::observe::sanitizer::{Counts, Findings, Race, Sanitizer, Tally};
use crate::observe::timeline::Timeline;
use crate::observe::{Observer, Work};
use crate::os::fork::Lock;
use crate::os::process::{self, write_to_stderr};
use crate::os::trace_file::TraceFile;
use crate::warning;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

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
    /// What each of the backends' graph plans does, by its address.
    plans: BTreeMap<usize, Work>,
    /// This process is a fork of one that had read the settings.
    is_child: bool,
}

/// `None` until the first call.
static STATE: Lock<Option<State>> = Lock::with_child_hook(None, |state| state.iter_mut().for_each(State::leave_parent));

/// What is on, for the calls that must not take the lock.
static ON: AtomicU8 = AtomicU8::new(UNREAD);
const SANITIZER: u8 = 1;
const TIMELINE: u8 = 2;
const UNREAD: u8 = 4;

/// Each ggml of a process has a timeline of its own. The second one's has `.2` ahead of its extension, and so on.
fn create_trace(path: &Path) -> io::Result<TraceFile> {
    let numbered = |number| path.with_extension(format!("{number}.{}", path.extension().unwrap_or_default().display()));
    let next = |file: io::Result<TraceFile>, number| file.or_else(|_| TraceFile::create(&numbered(number)));
    (2..2 + attached::other_ferries()).fold(TraceFile::create(path), next)
}

impl State {
    /// Returns the warnings. A child keeps its parent's mode, which a call may have chosen.
    fn read_settings(&mut self) -> Vec<String> {
        let mut source = Source::environment();
        let settings = ObserveSettings::read(&mut source);
        if let Some(path) = &settings.trace {
            let file = if self.settings.trace == settings.trace {
                Err(crate::os::timeline_is_taken())
            } else {
                create_trace(path)
            };
            let refuse =
                |error| source.warnings.push(format!("no timeline: cannot write FERRY_TRACE={path:?}: {error}"));
            self.observer.timeline = file.and_then(|file| Timeline::start(Box::new(file))).map_err(refuse).ok();
        }
        let on = if settings.nonfatal { Mode::Continue } else { Mode::Abort };
        let mode = if settings.sanitize == 0 { Mode::Off } else { on };
        self.settings = settings;
        self.set_mode(if self.is_child { self.mode() } else { mode });
        source.warnings
    }

    /// A forked child starts with nothing in flight and nothing counted. Its first call reads the settings again.
    fn leave_parent(&mut self) {
        let Observer { sanitizer, timeline, .. } = std::mem::take(&mut self.observer);
        timeline.into_iter().for_each(Timeline::abandon);
        self.observer.sanitizer = sanitizer.map(|_| Sanitizer::default());
        (self.tally, self.is_child) = (None, true);
        super::TICK.set(0);
        ON.store(UNREAD, Relaxed);
    }

    fn mode(&self) -> Mode {
        match self.observer.sanitizer {
            None => Mode::Off,
            Some(_) if self.aborts => Mode::Abort,
            Some(_) => Mode::Continue,
        }
    }

    fn set_mode(&mut self, mode: Mode) {
        self.aborts = mode == Mode::Abort;
        if mode == Mode::Off {
            self.observer.stop_sanitizer();
        } else {
            self.observer.sanitizer.get_or_insert_default().traces_edges = self.settings.sanitize == 2;
            self.tally.get_or_insert_default();
            // The engine's static destructors may free what is still in flight.
            process::after_destructors(print_closing_line);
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

fn with_state<T>(body: impl FnOnce(&mut State) -> T) -> T {
    body(STATE.lock().get_or_insert_default())
}

/// Reads the settings, the first time. Returns whether anything is on.
pub fn start() -> bool {
    if ON.load(Relaxed) == UNREAD {
        let warnings = with_state(|state| if ON.load(Relaxed) == UNREAD { state.read_settings() } else { Vec::new() });
        crate::ggml::settings::warn(&warnings);
    }
    !is_off()
}

/// Lets `change` work on the observer, and then tells what that found. No lock is held over the engine's callbacks.
/// The timeline shows a race on the track of `thread`.
pub(super) fn update<T>(thread: u32, change: impl FnOnce(&mut Observer) -> T) -> T {
    let mut guard = STATE.lock();
    let state = guard.get_or_insert_default();
    let result = change(&mut state.observer);
    let (findings, failure) = (state.take_findings(thread), state.drop_failed_timeline());
    findings.edges.iter().for_each(print);
    findings.races.iter().for_each(print);
    let (callback, aborts) = (state.callback.clone(), state.aborts);
    drop(guard);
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
    write_to_stderr(&lines);
}

fn print_closing_line() {
    // A signal handler may call `exit` on a thread that holds the lock.
    let start = Instant::now();
    let mut state = STATE.try_lock();
    while state.is_none() && start.elapsed() < Duration::from_secs(1) {
        std::thread::yield_now();
        state = STATE.try_lock();
    }
    let counts = |state: &State| {
        // A child that has checked nothing leaves the line to its parent.
        state.tally.as_ref().map(|tally| tally.whole_run).filter(|counts| !state.is_child || counts.accesses > 0)
    };
    if let Some(counts) = state.and_then(|state| state.as_ref().and_then(counts)) {
        // The engine may have left its last line open, as llama-imatrix does.
        write_to_stderr("\n");
        print(counts);
    }
}

pub(super) fn with_plans<T>(body: impl FnOnce(&mut BTreeMap<usize, Work>) -> T) -> T {
    with_state(|state| body(&mut state.plans))
}

fn with_started<T>(body: impl FnOnce(&mut State) -> T) -> T {
    start();
    with_state(body)
}

pub fn set_mode(mode: Mode) {
    with_started(|state| state.set_mode(mode));
}

pub fn set_callback(callback: Option<Callback>) {
    with_started(|state| state.callback = callback);
}

pub fn counts() -> Counts {
    with_started(|state| state.tally.as_ref().map(|tally| tally.since_reset).unwrap_or_default())
}

pub fn reset() {
    with_started(|state| state.tally.iter_mut().for_each(Tally::reset));
}
