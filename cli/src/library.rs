//! Finds the shared library. `cargo install` installs only programs, so the command also carries a copy to unpack.

use crate::launch::variable;
use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, access};
use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::hash::{DefaultHasher, Hasher};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const FILE: &str = "libggml_ferry.so";
/// Others may read what is unpacked, since the command that is run may change its user.
const MODE: u32 = 0o755;
static CARRIED: &[u8] = ggml_ferry_carry::library_bytes!();

/// The library that `FERRY_LIBRARY` names, or the one that was built or installed with this command, or its own copy.
pub fn library() -> Result<PathBuf> {
    if let Some(chosen) = variable("FERRY_LIBRARY") {
        ensure!(Path::new(&chosen).is_file(), "FERRY_LIBRARY names {}, and there is no such file", chosen.display());
        return Ok(Path::new(&chosen).canonicalize()?);
    }
    let program = env::current_exe().context("cannot find the ferry command's own path")?;
    let prefix = program.with_file_name("..");
    let file = format!("{FILE}.{}", env!("CARGO_PKG_VERSION"));
    let installed = ["lib", "lib64", &format!("lib/{}-linux-gnu", env::consts::ARCH)];
    let installed = installed.map(|folder| prefix.join(folder).join(&file));
    let mut candidates = [program.with_file_name(FILE)].into_iter().chain(installed).chain(from_wheel(&prefix));
    candidates.find_map(|path| path.canonicalize().ok()).map_or_else(unpacked, Ok)
}

/// The Python package's library. Several Pythons may share a prefix, each with its own release of Ferry.
fn from_wheel(prefix: &Path) -> impl Iterator<Item = PathBuf> {
    let pythons = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
    pythons.map(|python| python.path().join("site-packages/ggml_ferry").join(FILE)).filter(|path| is_carried(path))
}

fn is_carried(path: &Path) -> bool {
    fs::read(path).is_ok_and(|bytes| bytes == CARRIED)
}

/// The carried library, in the user's cache, or among the temporary files if the cache cannot take it.
fn unpacked() -> Result<PathBuf> {
    ensure!(!CARRIED.is_empty(), "this ferry was built without {FILE}: set FERRY_LIBRARY to its path");
    let folder = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME").filter(|home| home.is_dir())?.join(".cache")));
    let user = rustix::process::geteuid().as_raw();
    let mut problems = String::new();
    for parent in cache.into_iter().chain([folder("TMPDIR").unwrap_or("/tmp".into())]) {
        let store = parent.join(format!("ggml-ferry-{user}"));
        match unpack_into(&store, user) {
            Ok(path) => return Ok(path),
            Err(problem) => problems += &format!("{}: {problem:#}; ", store.display()),
        }
    }
    bail!("cannot unpack {FILE}: {problems}set XDG_CACHE_HOME to a folder of your own, or FERRY_LIBRARY to the library")
}

fn unpack_into(store: &Path, user: u32) -> Result<PathBuf> {
    let create = |folder: &Path| DirBuilder::new().recursive(true).mode(MODE).create(folder);
    create(store)?;
    // Whoever can write to the store chooses the code that the user's engines run.
    let found = fs::symlink_metadata(store)?;
    ensure!(found.is_dir() && found.uid() == user, "it is a link, or another user's");
    ensure!(found.mode() & 0o022 == 0, "other users can write to it");

    let mut hash = DefaultHasher::new();
    hash.write(CARRIED);
    let folder = store.join(format!("{:016x}", hash.finish()));
    let path = folder.join(FILE);
    if !is_carried(&path) {
        create(&folder)?;
        // The rename shows a concurrent run the whole file or none, and leaves a running engine its old one.
        let mut partial = tempfile::NamedTempFile::new_in(&folder)?;
        partial.write_all(CARRIED)?;
        partial.as_file().set_permissions(Permissions::from_mode(MODE))?;
        partial.persist(&path)?;
    }
    // On a `noexec` mount the loader would only warn, and run the engine on stock.
    access(&path, Access::EXEC_OK).context("code cannot be run from there")?;
    Ok(path.canonicalize()?)
}
