//! Other processes, seen from outside.

use rustix::process::{Pid, Signal, getpid, kill_process, set_child_subreaper};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub struct Process {
    pub id: u32,
    /// Its executable, or only its name if it may not be looked into.
    pub program: PathBuf,
    /// It is setuid or the like, or may not be looked into.
    pub is_privileged: bool,
    mappings: Vec<Mapping>,
    /// As it was started with.
    environment: Vec<u8>,
}

struct Mapping {
    addresses: Range<u64>,
    is_code: bool,
    file: PathBuf,
}

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let (fields, file) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
        let mut fields = str::from_utf8(fields).ok()?.split(['-', ' ']);
        let mut address = || u64::from_str_radix(fields.next()?, 16).ok();
        let addresses = address()?..address()?;
        let is_code = fields.any(|field| field.starts_with('x'));
        Some(Self { addresses, is_code, file: OsStr::from_bytes(file).into() })
    }
}

fn entry(id: u32, name: &str) -> PathBuf {
    format!("/proc/{id}/{name}").into()
}

impl Process {
    /// `None` if it has ended, or is just becoming another program.
    pub fn look(id: u32) -> Option<Self> {
        let read = |name| fs::read(entry(id, name));
        let maps = read("maps");
        if maps.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
            let program = OsStr::from_bytes(read("comm").ok()?.trim_ascii_end()).into();
            return Some(Self { id, program, is_privileged: true, mappings: Vec::new(), environment: Vec::new() });
        }
        let mappings: Vec<_> = maps.ok()?.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect();
        let (environment, vector) = (read("environ").ok()?, read("auxv").ok()?);
        let secure = [libc::AT_SECURE, 1].map(libc::c_ulong::to_ne_bytes).concat();
        let is_privileged = vector.chunks(secure.len()).any(|pair| pair == secure);
        // The program is read last, so if it is still the one that is mapped, all of this is about that one.
        let program = fs::read_link(entry(id, "exe")).ok()?;
        let is_settled = mappings.iter().any(|mapping| mapping.file == program);
        is_settled.then_some(Self { id, program, is_privileged, mappings, environment })
    }

    /// The program, and the libraries that it has loaded.
    pub fn code_files(&self) -> BTreeSet<PathBuf> {
        self.mappings.iter().filter(|mapping| mapping.is_code).map(|mapping| mapping.file.clone()).collect()
    }

    /// Whether it was told of that listener.
    pub fn can_report(&self, listener: &OsStr) -> bool {
        self.was_given("FERRY_NOTIFY", listener)
    }

    pub fn was_to_preload(&self, library: &Path) -> bool {
        self.was_given("LD_PRELOAD", library.file_name().unwrap_or_default())
    }

    /// Whether the variable was set, and `part` was in its value.
    fn was_given(&self, variable: &str, part: &OsStr) -> bool {
        let settings = self.environment.split(|&byte| byte == 0);
        let mut values = settings.filter_map(|setting| setting.strip_prefix(variable.as_bytes())?.strip_prefix(b"="));
        values.any(|value| memchr::memmem::find(value, part.as_bytes()).is_some())
    }

    /// The file that it means by `path`.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        entry(self.id, "cwd").join(path).canonicalize().ok()
    }

    /// The file that a pointer leads into, which lies `offset` bytes after the start of `library`. Many systems let only
    /// root and a process's ancestors find that out.
    pub fn follow(&self, library: &Path, offset: u64) -> Option<&Path> {
        let start = self.mappings.iter().find(|mapping| mapping.file == library)?.addresses.start;
        let mut bytes = [0; size_of::<u64>()];
        File::open(entry(self.id, "mem")).ok()?.read_exact_at(&mut bytes, start.checked_add(offset)?).ok()?;
        let target = self.mappings.iter().find(|mapping| mapping.addresses.contains(&u64::from_ne_bytes(bytes)))?;
        Some(&target.file)
    }
}

/// Each process that has not ended, with its parent.
pub fn parents() -> Vec<(u32, u32)> {
    let parent_of = |id| {
        let status = fs::read(entry(id, "stat")).ok()?;
        // The name, in brackets, may hold anything.
        let mut fields = str::from_utf8(status.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace();
        fields.next().filter(|&state| state != "Z").and(fields.next())?.parse::<u32>().ok()
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    ids.filter_map(|id| Some((id, parent_of(id)?))).collect()
}

pub fn kill(id: u32) {
    // It may have ended, or be another user's.
    _ = Pid::from_raw(id as i32).map(|id| kill_process(id, Signal::KILL));
}

/// Has orphans stay among this process's descendants.
pub fn adopt_orphans() -> std::io::Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}
