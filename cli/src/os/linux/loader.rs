//! The dynamic loader, and the names of libraries.

use crate::launch::{extend, variable};
use anyhow::{Context, Result, bail, ensure};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use std::ffi::{CStr, OsStr, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::ptr::NonNull;

pub const FERRY: &str = "libggml_ferry.so";
/// The library with the registry of backends.
pub const GGML: &str = "libggml.so";
/// What Ferry leaves out on this system, for the doctor to say.
pub const LIMITS: &[&str] = &[];
/// Why a process may lack Ferry, as a predicate, and the way out.
pub const UNREACHED: &str = "was started without Ferry in LD_PRELOAD: something cleared or replaced that variable. Put \
                             `ferry run` directly ahead of the engine, or have the launcher keep the environment.";

pub fn is_library(name: &str) -> bool {
    name.ends_with(".so") || name.contains(".so.")
}

pub fn is_ggml(name: &str) -> bool {
    name.starts_with(GGML)
}

/// The program that a shell would take `name` for.
pub fn command(name: &OsStr) -> Command {
    Command::new(name)
}

pub fn preload(command: &mut Command, library: &Path) -> Result<()> {
    let (path, folder) = (library.to_string_lossy(), library.parent().unwrap_or(library));
    if path.contains([':', ';']) {
        bail!("the dynamic loader cannot preload {path}: move it to a path without ':' or ';'");
    }
    // The loader splits LD_PRELOAD at spaces, but not its search path.
    if let Some(name) = library.file_name().filter(|_| path.contains(' ')) {
        extend(command, "LD_LIBRARY_PATH", folder.as_os_str());
        extend(command, "LD_PRELOAD", name);
    } else {
        extend(command, "LD_PRELOAD", library.as_os_str());
    }
    Ok(())
}

/// Takes each preload for which `is_unwanted` holds away from `command`.
pub fn unload(command: &mut Command, is_unwanted: impl Fn(&Path) -> bool) {
    let list = variable("LD_PRELOAD").unwrap_or_default();
    let files =
        list.as_bytes().split(|byte| b": ".contains(byte)).filter(|file| !file.is_empty()).map(OsStr::from_bytes);
    command.env_remove("LD_PRELOAD");
    files.filter(|file| !is_unwanted(file.as_ref())).for_each(|file| extend(command, "LD_PRELOAD", file));
}

/// Starts `command` with what it was to [`preload`].
pub fn spawn(command: &mut Command) -> io::Result<Child> {
    command.spawn()
}

/// Has `command` look for libraries in `folder` too.
pub fn search_also(command: &mut Command, folder: &Path) {
    extend(command, "LD_LIBRARY_PATH", folder.as_os_str());
}

/// Loads a library for good, where [`find_symbol`] sees it and its dependencies.
///
/// # Safety
/// Its initialisers must be fit to run.
pub unsafe fn load(library: &Path) -> Result<()> {
    // SAFETY: by this function's contract.
    Ok(unsafe { Library::open(Some(library), RTLD_LAZY | RTLD_GLOBAL) }.map(std::mem::forget)?)
}

/// The first definition of `name` in the process.
pub fn find_symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: `name` is a C string.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}

/// The `libggml` that the dynamic loader gives to a program or a library.
pub fn linked_ggml(file: &Path) -> Result<Option<PathBuf>> {
    let output = Command::new("ldd").arg(file).env("LC_ALL", "C").output().context("cannot run ldd")?;
    let listing = String::from_utf8_lossy(&output.stdout);
    let mut needed = listing.lines().filter_map(|line| line.trim().split_once(" => "));
    let Some((name, place)) = needed.find(|(name, _)| is_ggml(name)) else { return Ok(None) };
    ensure!(place != "not found", "{} needs {name}, which the dynamic loader does not find", file.display());
    Ok(Some(place.rsplit_once(" (0x").map_or(place, |(path, _)| path).into()))
}
