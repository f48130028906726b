//! Other processes, by snapshots of the system's lists.

use super::loader::FERRY;
use super::owned;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use windows_sys::Win32::Foundation::{FILETIME, HANDLE, HMODULE};
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, MODULEENTRY32W, Module32FirstW, Module32NextW, PROCESSENTRY32W, Process32FirstW,
    Process32NextW, TH32CS_SNAPMODULE, TH32CS_SNAPPROCESS, TH32CS_SNAPTHREAD, THREADENTRY32, Thread32First,
    Thread32Next,
};
use windows_sys::Win32::System::Threading::{
    GetProcessTimes, OpenProcess, PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_TERMINATE, TerminateProcess,
};

/// The processes that Ferry has been queued for.
static INJECTED: Mutex<Vec<u32>> = Mutex::new(Vec::new());

pub(super) fn note_injected(id: u32) {
    INJECTED.lock().expect("no holder panics").push(id);
}

pub struct Process {
    pub id: u32,
    pub program: PathBuf,
    /// Never: one that may not be looked into is not seen.
    pub is_privileged: bool,
    files: BTreeSet<PathBuf>,
}

impl Process {
    /// `None` if it has ended, or is still to load Ferry.
    pub fn look(id: u32) -> Option<Self> {
        let files: Vec<_> = modules(id).ok()?.into_iter().map(|module| module.1).collect();
        let has_ferry = files.iter().any(|file| file.ends_with(FERRY));
        let is_settled = has_ferry || !INJECTED.lock().expect("no holder panics").contains(&id);
        let program = files.first().filter(|_| is_settled)?.clone();
        Some(Self { id, program, is_privileged: false, files: files.into_iter().collect() })
    }

    /// The program, and the libraries that it has loaded.
    pub fn code_files(&self) -> BTreeSet<PathBuf> {
        self.files.clone()
    }

    /// Its environment cannot be read, and is taken to be inherited.
    pub fn can_report(&self, _listener: &OsStr) -> bool {
        true
    }

    pub fn was_to_preload(&self, _library: &Path) -> bool {
        false
    }

    /// The file that it means by `path`, which the loader has made absolute.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        Some(path.to_owned())
    }

    /// No call gets past Ferry, which changes stock's functions themselves, so no pointer is followed.
    pub fn follow(&self, _library: &Path, _offset: u64) -> Option<&Path> {
        None
    }
}

type Step<Entry> = unsafe extern "system" fn(HANDLE, *mut Entry) -> i32;

/// The entries of a snapshot of that kind. `entry` says its own size.
fn snapshot<Entry: Copy>(kind: u32, id: u32, mut entry: Entry, mut steps: [Step<Entry>; 2]) -> io::Result<Vec<Entry>> {
    // SAFETY: the call takes numbers, and the steps are those for its kind of entry.
    unsafe {
        let (list, mut entries) = (owned(CreateToolhelp32Snapshot(kind, id))?, Vec::new());
        while steps[0](list.as_raw_handle(), &mut entry) != 0 {
            entries.push(entry);
            steps[0] = steps[1];
        }
        Ok(entries)
    }
}

/// The program, and then its libraries in load order.
pub(super) fn modules(id: u32) -> io::Result<Vec<(HMODULE, PathBuf)>> {
    let entry = MODULEENTRY32W { dwSize: size_of::<MODULEENTRY32W>() as u32, ..Default::default() };
    let path = |letters: &[u16]| OsString::from_wide(letters.split(|&letter| letter == 0).next().unwrap_or(letters));
    let entries = snapshot(TH32CS_SNAPMODULE, id, entry, [Module32FirstW, Module32NextW])?;
    Ok(entries.iter().map(|entry| (entry.hModule, path(&entry.szExePath).into())).collect())
}

pub(super) fn first_thread(id: u32) -> io::Result<u32> {
    let entry = THREADENTRY32 { dwSize: size_of::<THREADENTRY32>() as u32, ..Default::default() };
    let threads = snapshot(TH32CS_SNAPTHREAD, 0, entry, [Thread32First, Thread32Next])?;
    let first = threads.iter().find(|thread| thread.th32OwnerProcessID == id);
    first.map(|thread| thread.th32ThreadID).ok_or_else(|| io::Error::other("its thread cannot be found"))
}

/// Each process whose parent is still known, with that parent.
pub fn parents() -> Vec<(u32, u32)> {
    let entry = PROCESSENTRY32W { dwSize: size_of::<PROCESSENTRY32W>() as u32, ..Default::default() };
    let all = snapshot(TH32CS_SNAPPROCESS, 0, entry, [Process32FirstW, Process32NextW]).unwrap_or_default();
    // An orphan keeps the id of its parent, which a later process may have been given.
    let is_child = |&(id, parent): &(u32, u32)| birth(parent).is_some_and(|parent| birth(id) >= Some(parent));
    all.iter().map(|entry| (entry.th32ProcessID, entry.th32ParentProcessID)).filter(is_child).collect()
}

fn birth(id: u32) -> Option<(u32, u32)> {
    let [mut created, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the handle is open, and the call fills in four times.
    let is_known = unsafe {
        let process = owned(OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, 0, id)).ok()?;
        GetProcessTimes(process.as_raw_handle(), &mut created, &mut ended, &mut kernel, &mut user) != 0
    };
    is_known.then_some((created.dwHighDateTime, created.dwLowDateTime))
}

pub fn kill(id: u32) {
    // SAFETY: the calls take numbers and an open handle. The process may have ended, or be another user's.
    _ = unsafe {
        owned(OpenProcess(PROCESS_TERMINATE, 0, id)).map(|process| TerminateProcess(process.as_raw_handle(), 1))
    };
}

/// No process is given another parent.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}
