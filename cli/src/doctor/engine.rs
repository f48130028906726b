//! Finds the ggml libraries of whatever the user calls the engine.

use anyhow::{Context, Result, bail, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;

const USUAL_PROGRAMS: [&str; 5] = ["llama-cli", "llama-server", "llama-completion", "llama-bench", "whisper-cli"];

pub struct Engine {
    /// `libggml`, which holds the backend registry.
    pub ggml: PathBuf,
    /// The folder of its loadable backends, unless it is the one that ggml was built to search.
    pub backends: Option<PathBuf>,
}

impl Engine {
    pub fn find(given: Option<&Path>) -> Result<Self> {
        let path = match given {
            Some(path) if path.exists() => path.to_owned(),
            Some(name) => which::which(name)
                .ok()
                .with_context(|| format!("{} is neither a file, a folder nor a program on PATH", name.display()))?,
            None => USUAL_PROGRAMS.iter().find_map(|name| which::which(name).ok()).with_context(|| {
                format!(
                    "no engine is named, and none of {} is on PATH: run `ferry doctor ENGINE` or `ferry doctor -- CMD`",
                    USUAL_PROGRAMS.join(", ")
                )
            })?,
        };
        let path = path.canonicalize()?;
        let ggml = if path.is_dir() {
            let found = ["", "lib", "lib64", "bin"].iter().find_map(|folder| file_in(&path.join(folder), "libggml.so"));
            found.with_context(|| format!("there is no libggml.so in {}, nor in its lib or bin", path.display()))?
        } else if is_named(&path, "libggml.so") {
            path.clone()
        } else {
            linked_ggml(&path)?
        };
        Self::used_by(&path, &ggml)
    }

    /// `path` is the program, library or folder through which `ggml` was found.
    pub fn used_by(path: &Path, ggml: &Path) -> Result<Self> {
        // The file's own name stays, since the rest of ggml lies beside a link and not always beside its target.
        let ggml = ggml.with_file_name("").canonicalize()?.join(ggml.file_name().unwrap_or_default());
        let folders = [path.with_file_name(""), ggml.with_file_name(""), ggml.with_file_name("../bin")];
        let mut folders = folders.into_iter().skip(path.is_dir().into());
        Ok(Self { backends: folders.find(|folder| file_in(folder, "libggml-cpu").is_some()), ggml })
    }
}

/// Whether it is a folder or a library, which can be examined but not run.
pub fn cannot_be_run(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.exists() && (path.is_dir() || name.ends_with(".so") || name.contains(".so."))
}

fn is_named(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

fn file_in(folder: &Path, prefix: &str) -> Option<PathBuf> {
    folder.read_dir().ok()?.flatten().map(|entry| entry.path()).filter(|path| is_named(path, prefix)).min()
}

/// The `libggml` that the dynamic loader gives to a program or a library.
fn linked_ggml(file: &Path) -> Result<PathBuf> {
    let output = Command::new("ldd").arg(file).env("LC_ALL", "C").output().context("cannot run ldd")?;
    let listing = String::from_utf8_lossy(&output.stdout);
    let mut needed = listing.lines().filter_map(|line| line.trim().split_once(" => "));
    let Some((name, place)) = needed.find(|(name, _)| name.starts_with("libggml.so")) else {
        bail!(
            "{} is not linked to a shared libggml. If ggml is linked statically, no preload reaches it: build the \
             engine with Ferry's inject.cmake. If ggml is loaded at run time, as in Python or behind a script, use \
             `ferry doctor -- CMD`.",
            file.display()
        );
    };
    ensure!(place != "not found", "{} needs {name}, which the dynamic loader does not find", file.display());
    Ok(place.rsplit_once(" (0x").map_or(place, |(path, _)| path).into())
}
