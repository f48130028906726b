//! One ggml in one process, as the Ferry there has reported it. The other end is src/ggml/summary.rs.

use super::obstacle::{Cause, Obstacle};
use crate::os::processes::Process;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Verdict {
    /// The library with the tensor core. `None` if the engine was built with Ferry.
    pub library: Option<String>,
    pub ggml_version: String,
    pub layout: Option<String>,
    pub hand_over_reason: Option<String>,
    /// The names of the counters, in their order.
    #[serde(skip_serializing)]
    counters: Vec<String>,
}

/// What the processes that run the same engine have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Identity {
    pub program: String,
    #[serde(flatten)]
    pub verdict: Verdict,
}

/// The counters of src/ggml/tally.rs, by name.
#[derive(Clone, Default)]
pub struct Counts(BTreeMap<String, u64>);

impl Counts {
    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// Adds those of another process.
    pub fn merge(&mut self, other: Self) {
        for (name, value) in other.0 {
            let merge = if name.ends_with("Peak") { u64::max } else { u64::saturating_add };
            let merged = merge(self.get(&name), value);
            self.0.insert(name, merged);
        }
    }
}

enum Tally {
    Live(File),
    Finished(Counts),
    /// The process could share no memory.
    Missing,
}

pub struct Engine {
    pub process: u32,
    pub identity: Identity,
    tally: Tally,
}

impl Engine {
    pub fn new(id: u32, process: Option<&Process>, mut verdict: Verdict, counters: Option<File>) -> Self {
        let resolved = verdict.library.as_ref().and_then(|library| process?.resolve(library.as_ref()));
        verdict.library = resolved.map(|path| path.display().to_string()).or(verdict.library);
        let program = process.map_or(format!("process {id}"), |process| process.program.display().to_string());
        Self {
            process: id,
            identity: Identity { program, verdict },
            tally: counters.map_or(Tally::Missing, Tally::Live),
        }
    }

    pub fn counts(&self) -> Option<Counts> {
        let mut file = match &self.tally {
            Tally::Live(file) => file,
            Tally::Finished(counts) => return Some(counts.clone()),
            Tally::Missing => return None,
        };
        file.rewind().ok()?;
        let read = |name: &String| {
            let mut bytes = [0; size_of::<u64>()];
            file.read_exact(&mut bytes).ok().map(|()| (name.clone(), u64::from_ne_bytes(bytes)))
        };
        self.identity.verdict.counters.iter().map(read).collect::<Option<_>>().map(Counts)
    }

    /// Closes the file of a process that ends, since a command may start any number of them.
    pub fn finish(&mut self) {
        self.tally = self.counts().map_or(Tally::Missing, Tally::Finished);
    }

    /// Whether it is the ggml in `file`.
    pub fn is_in(&self, file: &Path) -> bool {
        self.identity.verdict.library.as_ref().is_some_and(|library| *library == file.display().to_string())
    }

    /// `None` if it runs on Ferry.
    pub fn obstacle(&self) -> Option<Obstacle> {
        let Identity { program, verdict } = self.identity.clone();
        let version = verdict.ggml_version;
        let cause = match verdict.hand_over_reason {
            Some(reason) => Cause::HandedOver { version, reason },
            None => self.counts().filter(|counts| counts.get("InEffect") == 0).map(|_| Cause::NoBuffer { version })?,
        };
        Some(Obstacle { cause, program })
    }
}
