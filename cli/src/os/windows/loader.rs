//! Loading Ferry into a new process, and the names of libraries.

use super::{owned, processes, succeeded};
use anyhow::Result;
use libloading::os::windows::{LOAD_WITH_ALTERED_SEARCH_PATH, Library};
use std::ffi::{CStr, OsStr, c_void};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::ptr::{NonNull, null, null_mut};
use std::{env, io};
use windows_sys::Win32::System::Diagnostics::Debug::WriteProcessMemory;
use windows_sys::Win32::System::LibraryLoader::GetProcAddress;
use windows_sys::Win32::System::Memory::{MEM_COMMIT, MEM_RESERVE, PAGE_READWRITE, VirtualAllocEx};
use windows_sys::Win32::System::Threading::{
    CREATE_SUSPENDED, IsWow64Process, OpenThread, QueueUserAPC, ResumeThread, THREAD_SET_CONTEXT, THREAD_SUSPEND_RESUME,
};

pub const FERRY: &str = "ggml_ferry.dll";
/// The library with the registry of backends.
pub const GGML: &str = "ggml.dll";
/// What Ferry leaves out on this system, for the doctor to say.
pub const LIMITS: &[&str] = &[
    "on Windows, Ferry serves the first ggml of the process that `ferry run` starts, and none of its children",
    "on Windows, weights are uploaded as stock does unless FERRY_STREAM or FERRY_WINDOW is on",
];
/// Why a process may lack Ferry, as a predicate, and the way out.
pub const UNREACHED: &str = "was started by another program, and on Windows Ferry does not follow. Put `ferry run` directly ahead of the engine.";

/// It names the library that [`spawn`] is to load, and tells that library why it has been.
const INJECTED: &str = "FERRY_INJECTED";

pub fn is_library(name: &str) -> bool {
    name.to_lowercase().ends_with(".dll")
}

/// Some have a version in their name, and MinGW's may start with `lib`.
pub fn is_ggml(name: &str) -> bool {
    is_library(name) && name.to_lowercase().trim_start_matches("lib").starts_with("ggml.")
}

/// The program that the command prompt would take `name` for, which looks in the current folder first.
pub fn command(name: &OsStr) -> Command {
    let here = which::which_in(Path::new(".").join(name), None::<&str>, ".");
    Command::new(here.as_ref().map_or(name, |file| file.as_os_str()))
}

pub fn preload(command: &mut Command, library: &Path) -> Result<()> {
    command.env(INJECTED, library);
    Ok(())
}

/// No process passes a preload on, so there is none to take away.
pub fn unload(_command: &mut Command, _is_unwanted: impl Fn(&Path) -> bool) {}

/// Starts `command` with what it was to [`preload`]. That is loaded after the program's own libraries, ahead of `main`.
pub fn spawn(command: &mut Command) -> io::Result<Child> {
    let Some(library) = command.get_envs().find(|setting| setting.0 == INJECTED).and_then(|setting| setting.1) else {
        return command.spawn();
    };
    let library = library.to_owned();
    let mut child = command.creation_flags(CREATE_SUSPENDED).spawn()?;
    processes::note_injected(child.id());
    let resumed = processes::first_thread(child.id()).and_then(|id| {
        // SAFETY: the calls take numbers and an open handle.
        unsafe {
            let thread = owned(OpenThread(THREAD_SET_CONTEXT | THREAD_SUSPEND_RESUME, 0, id))?;
            if let Err(why) = inject(&child, &thread, &library) {
                eprintln!("ferry: warning: running on stock, since Ferry cannot be loaded into the program: {why}");
            }
            succeeded((ResumeThread(thread.as_raw_handle()) != u32::MAX).into())
        }
    });
    resumed.inspect_err(|_| _ = child.kill()).map(|()| child)
}

/// Queues a call of `LoadLibraryW` on `thread`, which has not started.
fn inject(child: &Child, thread: &OwnedHandle, library: &OsStr) -> io::Result<()> {
    let (process, path) = (child.as_raw_handle(), library.encode_wide().chain([0]).collect::<Vec<_>>());
    let (bytes, mut is_32_bit) = (size_of_val(&*path), 0);
    // SAFETY: the handles are open, and the path is written to memory that was allocated for it. kernel32.dll lies at one
    // address in every 64-bit process, and its function takes one word.
    unsafe {
        succeeded(IsWow64Process(process, &mut is_32_bit))?;
        if is_32_bit != 0 {
            return Err(io::Error::other("it is a 32-bit program"));
        }
        let load = Library::open_already_loaded("kernel32.dll").and_then(|kernel| kernel.get("LoadLibraryW"));
        let load: unsafe extern "system" fn(usize) = *load.map_err(io::Error::other)?;
        let remote = VirtualAllocEx(process, null(), bytes, MEM_COMMIT | MEM_RESERVE, PAGE_READWRITE);
        succeeded(WriteProcessMemory(process, remote, path.as_ptr().cast(), bytes, null_mut()))?;
        succeeded(QueueUserAPC(Some(load), thread.as_raw_handle(), remote.addr()) as i32)
    }
}

/// Has `command` look for libraries in `folder` too.
pub fn search_also(command: &mut Command, folder: &Path) {
    let folders = env::var_os("PATH").unwrap_or_default();
    _ = env::join_paths([folder.to_owned()].into_iter().chain(env::split_paths(&folders)))
        .map(|all| command.env("PATH", all));
}

/// Loads a library for good, with its dependencies from its own folder.
///
/// # Safety
/// Its initialisers must be fit to run.
pub unsafe fn load(library: &Path) -> Result<()> {
    // SAFETY: by this function's contract.
    Ok(unsafe { Library::load_with_flags(library, LOAD_WITH_ALTERED_SEARCH_PATH) }.map(std::mem::forget)?)
}

/// The first definition of `name` in the process.
pub fn find_symbol(name: &CStr) -> Option<NonNull<c_void>> {
    let mut modules = processes::modules(std::process::id()).ok()?.into_iter();
    // SAFETY: each is a module of this process, which unloads none.
    let function = modules.find_map(|(module, _)| unsafe { GetProcAddress(module, name.as_ptr().cast()) })?;
    NonNull::new(function as *mut c_void)
}

/// The library with the registry that lies beside a program or a library, where the loader looks first.
pub fn linked_ggml(file: &Path) -> Result<Option<PathBuf>> {
    let beside = file.with_file_name("").read_dir()?.flatten();
    Ok(beside.filter(|entry| is_ggml(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).min())
}
