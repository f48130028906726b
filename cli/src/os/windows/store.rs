//! The folder that the carried library is unpacked into. It lies in the user's profile, which no other user can write.

use crate::launch::variable;
use anyhow::Result;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// It names the only choice.
pub const VARIABLE: &str = "LOCALAPPDATA";

pub fn candidates() -> impl Iterator<Item = PathBuf> {
    variable(VARIABLE).map(|parent| Path::new(&parent).join("ggml-ferry")).into_iter()
}

pub fn open(store: &Path) -> Result<()> {
    Ok(create(store)?)
}

pub fn create(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)
}

pub fn publish(_file: &File) -> io::Result<()> {
    Ok(())
}

pub fn check_runnable(_library: &Path) -> Result<()> {
    Ok(())
}
