//! Finds the ggml libraries of whatever the user calls the engine.

use crate::os::loader::{self, GGML};
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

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
        let path = dunce::canonicalize(path)?;
        let ggml = if path.is_dir() {
            let found =
                ["", "lib", "lib64", "bin"].iter().find_map(|folder| file_in(&path.join(folder), loader::is_ggml));
            found.with_context(|| format!("there is no {GGML} in {}, nor in its lib or bin", path.display()))?
        } else if is_named(&path, loader::is_ggml) {
            path.clone()
        } else {
            loader::linked_ggml(&path)?.with_context(|| {
                format!(
                    "{} is not linked to a shared libggml. If ggml is linked statically, no preload reaches it: build the \
                     engine with Ferry's inject.cmake. If ggml is loaded at run time, as in Python or behind a script, use \
                     `ferry doctor -- CMD`.",
                    path.display()
                )
            })?
        };
        Self::used_by(&path, &ggml)
    }

    /// `path` is the program, library or folder through which `ggml` was found.
    pub fn used_by(path: &Path, ggml: &Path) -> Result<Self> {
        // The file's own name stays, since the rest of ggml lies beside a link and not always beside its target.
        let ggml = dunce::canonicalize(ggml.with_file_name(""))?.join(ggml.file_name().unwrap_or_default());
        let folders = [path.with_file_name(""), ggml.with_file_name(""), ggml.with_file_name("../bin")];
        let mut folders = folders.into_iter().skip(path.is_dir().into());
        Ok(Self {
            backends: folders.find(|folder| {
                file_in(folder, |name| name.trim_start_matches("lib").starts_with("ggml-cpu")).is_some()
            }),
            ggml,
        })
    }
}

/// Whether it is a folder or a library, which can be examined but not run.
pub fn cannot_be_run(path: &Path) -> bool {
    path.exists() && (path.is_dir() || is_named(path, loader::is_library))
}

fn is_named(path: &Path, test: fn(&str) -> bool) -> bool {
    test(&path.file_name().unwrap_or_default().to_string_lossy())
}

fn file_in(folder: &Path, test: fn(&str) -> bool) -> Option<PathBuf> {
    folder.read_dir().ok()?.flatten().map(|entry| entry.path()).filter(|path| is_named(path, test)).min()
}
