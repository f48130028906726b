//! What has been seen of a command's processes from outside, and what that says of the ggmls that Ferry never met.
//!
//! A sighting only notes paths. Files are read when there is something to explain.

use super::engine::Engine;
use super::obstacle::{Absence, Cause, Obstacle};
use crate::launch::{self, Launch};
use crate::os::code::{Code, Core};
use crate::os::loader;
use crate::os::processes::Process;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Each file is read once.
#[derive(Default)]
struct Files(HashMap<PathBuf, Rc<Code>>);

impl Files {
    fn get(&mut self, path: &Path) -> Rc<Code> {
        self.0.entry(path.to_owned()).or_insert_with(|| Code::read(path).unwrap_or_default().into()).clone()
    }
}

pub struct Sightings {
    command: Vec<OsString>,
    library: PathBuf,
    listener: OsString,
    /// The code of each program, for its processes with Ferry and for those without.
    programs: BTreeMap<(PathBuf, Option<Absence>), BTreeSet<PathBuf>>,
    /// The processes that have reported, each with the program that it then was.
    reporters: HashSet<(u32, PathBuf)>,
    has_root_reported: bool,
    /// The ggmls that some library's calls go straight to.
    bypassed: BTreeSet<PathBuf>,
    files: Files,
}

impl Sightings {
    pub fn new(launch: &Launch, listener: &str) -> Self {
        let (command, library, listener) = (launch.words.to_vec(), launch.library.clone(), listener.into());
        let (programs, reporters, has_root_reported, bypassed, files) = Default::default();
        Self { command, library, listener, programs, reporters, has_root_reported, bypassed, files }
    }

    pub fn add_reporter(&mut self, process: &Process, is_root: bool) {
        self.has_root_reported |= is_root;
        self.reporters.insert((process.id, process.program.clone()));
        self.add(process);
    }

    pub fn add(&mut self, process: &Process) {
        let files = process.code_files();
        let has_ferry = files.iter().any(|file| launch::is_ferry(file, &self.library));
        let absence = if self.reporters.contains(&(process.id, process.program.clone())) {
            None
        } else if has_ferry {
            (!process.can_report(&self.listener)).then_some(Absence::Unheard)
        } else if process.is_privileged {
            Some(Absence::Privileged)
        } else if process.was_to_preload(&self.library) {
            // So is any process for a moment, but the loader maps a preload ahead of any ggml.
            Some(Absence::Refused)
        } else {
            Some(Absence::Cleared)
        };
        self.programs.entry((process.program.clone(), absence)).or_default().extend(files);
    }

    /// Looks where the loader has bound the process's calls to ggml.
    pub fn trace_calls(&mut self, process: &Process) {
        for caller in process.code_files() {
            let imports = &self.files.get(&caller).imports;
            // A call that is not bound yet leads into the caller.
            let targets = imports.iter().filter_map(|&at| process.follow(&caller, at)).filter(|&file| file != caller);
            let stock = targets.filter(|target| self.files.get(target).core == Some(Core::Exported));
            self.bypassed.extend(stock.map(Path::to_owned));
        }
    }

    /// The library with the registry of backends for the ggml in `core`.
    pub fn registry_of(&mut self, core: &Path) -> Option<PathBuf> {
        let users = self.programs.values().filter(|files| files.contains(core));
        let mut beside = users.flatten().filter(|file| file.parent() == core.parent());
        beside.find(|file| self.files.get(file).has_registry).cloned()
    }

    /// An obstacle for each ggml that has been seen, and is none of `judged`.
    pub fn unjudged(&mut self, judged: &[Engine]) -> Vec<Obstacle> {
        let mut found = Vec::new();
        for ((program, absence), files) in &self.programs {
            let name = program.display().to_string();
            let judged = || judged.iter().filter(|engine| engine.identity.program == name);
            let is_called_by_name = files.iter().any(|file| !self.files.get(file).imports.is_empty());
            for file in files.iter().filter(|file| absence.is_some() || !judged().any(|engine| engine.is_in(file))) {
                let (Some(core), path) = (self.files.get(file).core, file.clone()) else { continue };
                let cause = match (core, *absence) {
                    (Core::WithFerry, _) if judged().any(|engine| engine.identity.verdict.library.is_none()) => {
                        continue;
                    }
                    (Core::WithFerry, Some(Absence::Cleared)) => Cause::Absent(Absence::Unheard, Some(path)),
                    (Core::WithFerry, _) => Cause::Uncalled(path),
                    _ if core == Core::Hidden || file == program => Cause::Static(path),
                    (_, Some(absence)) => Cause::Absent(absence, Some(path)),
                    _ if self.bypassed.contains(file) => Cause::DeepBound(path),
                    _ if is_called_by_name => Cause::Uncalled(path),
                    _ => Cause::SelfBound(path),
                };
                found.push(Obstacle { cause, program: name.clone() });
            }
        }
        found
    }

    /// The obstacle of a command in which no ggml has been seen.
    ///
    /// A program without Ferry may have ended before it was looked at, so this goes by the files that the command names.
    pub fn without_ggml(&mut self) -> Obstacle {
        let obstacle = |cause, program: &OsStr| Obstacle { cause, program: program.display().to_string() };
        let privileged = Cause::Absent(Absence::Privileged, None);
        if let Some((program, _)) = self.programs.keys().find(|key| key.1 == Some(Absence::Privileged)) {
            return obstacle(privileged, program.as_ref());
        }
        let named = self.command.iter().enumerate().skip(self.has_root_reported.into());
        let mut programs =
            named.filter_map(|(at, word)| Some((at, which::which(loader::command(word).get_program()).ok()?)));
        let cause = programs.find_map(|(at, file)| match &*self.files.get(&file) {
            Code { core: Some(Core::Hidden), .. } => Some(Cause::Static(file)),
            Code { is_setuid: true, .. } if at == 0 => Some(privileged.clone()),
            Code { is_static: true, .. } if at == 0 => Some(Cause::StaticProgram),
            Code { needs_ggml: true, .. } if at == 0 => Some(Cause::NotStarted),
            Code { needs_ggml: true, .. } => Some(Cause::Unreached(file)),
            _ => None,
        });
        obstacle(cause.unwrap_or(Cause::NoGgml), &self.command[0])
    }
}
