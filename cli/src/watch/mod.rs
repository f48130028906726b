//! Finds out what Ferry does in a command and its children, or why it does nothing.
//!
//! Each process that has Ferry reports to a listener (src/os/notify.rs), and waits while it is looked at. A process that
//! Ferry is not in reports nothing, so the watch also looks at all of them now and then, until Ferry takes effect.

pub mod closing;
pub mod engine;
pub mod obstacle;
pub mod sightings;

use crate::launch::{self, Launch};
use crate::os::hand_over::DISMISSAL;
use crate::os::listener::{Listener, Reply};
use crate::os::processes::{self, Process};
use crate::os::{Ended, Message};
use engine::{Engine, Verdict};
use obstacle::Obstacle;
use serde::Deserialize;
use sightings::Sightings;
use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

/// The notice that Ferry has taken effect, which any listener gets.
pub const EFFECT: &[u8] = b"effect";
const SIMULATOR: &[u8] = b"simulator";
/// Looking at processes takes at most one part in this many of a core, and a pause is that share of the time so far.
const PAUSE_RATIO: u32 = 20;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Report {
    Loaded,
    Judged(Verdict),
    Ending,
}

/// With a [`Reply`], the process that it is about waits until the event is dropped.
pub enum Event {
    /// There may be new findings.
    Progress(#[expect(dead_code, reason = "it is kept to be dropped")] Reply),
    /// That process is about to end. Only an engine's process and the command's own say so.
    Ending(u32, Reply),
    Ended,
    Dismissed,
}

pub struct Watch {
    pub listener: Listener,
    pub engines: Vec<Engine>,
    pub sightings: Sightings,
    pub has_simulator: bool,
    has_effect: bool,
    start: Instant,
    next_look: Instant,
}

impl AsRef<Listener> for Watch {
    fn as_ref(&self) -> &Listener {
        &self.listener
    }
}

impl Watch {
    /// Has `command`, which is that of `launch`, report here.
    pub fn new(command: &mut Command, launch: &Launch) -> io::Result<Self> {
        let listener = Listener::bind("ferry-watch-")?;
        launch::extend(command, "FERRY_NOTIFY", listener.name.as_ref());
        let (sightings, start) = (Sightings::new(launch, &listener.name), Instant::now());
        let (engines, has_simulator, has_effect) = Default::default();
        Ok(Self { listener, engines, sightings, has_simulator, has_effect, start, next_look: start })
    }

    /// Waits for something to happen, for a second at most until Ferry takes effect. The command is the process `root`.
    pub fn next(&mut self, root: u32, ended: &Ended) -> Event {
        let pause = (!self.has_effect).then(|| self.next_look.saturating_duration_since(Instant::now()));
        let has_ended = self.listener.wait(ended, pause);
        if let Some(message) = self.listener.receive() {
            return self.hear(message, root);
        }
        if has_ended {
            return Event::Ended;
        }
        let before = Instant::now();
        let family = [root].into_iter().chain(processes::descendants(root, &[]));
        family.filter_map(Process::look).for_each(|process| self.sightings.add(&process));
        let pause = (self.start.elapsed() / PAUSE_RATIO).max(before.elapsed() * PAUSE_RATIO);
        self.next_look = Instant::now() + pause.min(Duration::from_secs(1));
        Event::Progress(Reply::default())
    }

    fn hear(&mut self, Message { sender, bytes, mut reply, attachment }: Message, root: u32) -> Event {
        match &bytes[..] {
            EFFECT => self.has_effect = true,
            SIMULATOR => self.has_simulator = true,
            DISMISSAL if sender == root => return Event::Dismissed,
            _ => {}
        }
        let Ok(report) = serde_json::from_slice(&bytes) else { return Event::Progress(reply) };
        let is_verdict = matches!(report, Report::Judged(_));
        let process = (is_verdict || !self.has_effect).then(|| Process::look(sender)).flatten();
        process.iter().for_each(|process| self.sightings.add_reporter(process, sender == root));
        if is_verdict || sender == root {
            reply.write(b"follow");
        }
        match report {
            Report::Loaded => {}
            Report::Judged(verdict) => self.engines.push(Engine::new(sender, process.as_ref(), verdict, attachment)),
            Report::Ending => {
                self.engines.iter_mut().filter(|engine| engine.process == sender).for_each(Engine::finish);
                process.iter().filter(|_| self.engines.is_empty()).for_each(|last| self.sightings.trace_calls(last));
                return Event::Ending(sender, reply);
            }
        }
        Event::Progress(reply)
    }

    /// What has kept Ferry from a ggml. There is at least one unless Ferry has taken effect.
    pub fn obstacles(&mut self) -> Vec<Obstacle> {
        let mut found: Vec<_> = self.engines.iter().filter_map(Engine::obstacle).collect();
        if self.has_effect {
            found.retain(|obstacle| matches!(obstacle.cause, obstacle::Cause::HandedOver { .. }));
        } else {
            found.extend(self.sightings.unjudged(&self.engines));
            found.extend(found.is_empty().then(|| self.sightings.without_ggml()));
        }
        found.sort();
        found.dedup();
        found
    }

    pub fn has_effect(&self) -> bool {
        self.has_effect
    }
}
