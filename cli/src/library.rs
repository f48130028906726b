//! Finds the shared library. `cargo install` installs only programs, so the command also carries a copy to unpack.

use crate::launch::variable;
use crate::os::loader::FERRY as FILE;
use crate::os::store;
use anyhow::{Context, Result, bail, ensure};
use std::env;
use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};

static CARRIED: &[u8] = ggml_ferry_carry::library_bytes!();

/// The library that `FERRY_LIBRARY` names, or the one that was built or installed with this command, or its own copy.
pub fn library() -> Result<PathBuf> {
    if let Some(chosen) = variable("FERRY_LIBRARY") {
        ensure!(Path::new(&chosen).is_file(), "FERRY_LIBRARY names {}, and there is no such file", chosen.display());
        return Ok(dunce::canonicalize(chosen)?);
    }
    let program = env::current_exe().context("cannot find the ferry command's own path")?;
    let prefix = program.with_file_name("..");
    let file = format!("{FILE}.{}", env!("CARGO_PKG_VERSION"));
    let installed = ["lib", "lib64", &format!("lib/{}-linux-gnu", env::consts::ARCH)];
    let installed = installed.map(|folder| prefix.join(folder).join(&file));
    let mut candidates = [program.with_file_name(FILE)].into_iter().chain(installed).chain(from_wheel(&prefix));
    candidates.find_map(|path| dunce::canonicalize(path).ok()).map_or_else(unpacked, Ok)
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
    let mut problems = String::new();
    for store in store::candidates() {
        match unpack_into(&store) {
            Ok(path) => return Ok(path),
            Err(problem) => problems += &format!("{}: {problem:#}; ", store.display()),
        }
    }
    bail!(
        "cannot unpack {FILE}: {problems}set {} to a folder of your own, or FERRY_LIBRARY to the library",
        store::VARIABLE
    )
}

fn unpack_into(store: &Path) -> Result<PathBuf> {
    store::open(store)?;
    let mut hash = DefaultHasher::new();
    hash.write(CARRIED);
    let folder = store.join(format!("{:016x}", hash.finish()));
    let path = folder.join(FILE);
    if !is_carried(&path) {
        store::create(&folder)?;
        // The rename shows a concurrent run the whole file or none, and leaves a running engine its old one.
        let mut partial = tempfile::NamedTempFile::new_in(&folder)?;
        partial.write_all(CARRIED)?;
        store::publish(partial.as_file())?;
        partial.persist(&path)?;
    }
    store::check_runnable(&path)?;
    Ok(dunce::canonicalize(path)?)
}
