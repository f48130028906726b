//! The folder that the carried library is unpacked into.

use crate::launch::variable;
use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};
use rustix::process::geteuid;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// It names the first choice.
pub const VARIABLE: &str = "XDG_CACHE_HOME";
/// Others may read what is unpacked, since the command that is run may change its user.
const MODE: u32 = 0o755;

/// In the user's cache, and then among the temporary files.
pub fn candidates() -> impl Iterator<Item = PathBuf> {
    let folder = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = folder(VARIABLE).or_else(|| Some(folder("HOME").filter(|home| home.is_dir())?.join(".cache")));
    let parents = cache.into_iter().chain([folder("TMPDIR").unwrap_or("/tmp".into())]);
    parents.map(|parent| parent.join(format!("ggml-ferry-{}", geteuid().as_raw())))
}

/// Whoever can write to the store chooses the code that the user's engines run.
pub fn open(store: &Path) -> Result<()> {
    create(store)?;
    let found = fs::symlink_metadata(store)?;
    ensure!(found.is_dir() && found.uid() == geteuid().as_raw(), "it is a link, or another user's");
    ensure!(found.mode() & 0o022 == 0, "other users can write to it");
    Ok(())
}

pub fn create(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(MODE).create(folder)
}

pub fn publish(file: &File) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(MODE))
}

/// On a `noexec` mount the loader would only warn, and run the engine on stock.
pub fn check_runnable(library: &Path) -> Result<()> {
    access(library, Access::EXEC_OK).context("code cannot be run from there")
}
