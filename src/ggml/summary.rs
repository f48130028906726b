//! Tells the `ferry` command what Ferry has made of a ggml, and done for it.

use crate::os::notify;
use std::path::Path;

/// A ggml of this process, and what becomes of its calls.
#[allow(dead_code)]
pub struct Verdict<'a> {
    /// The library that holds its tensor core. `None` in an engine that was built with Ferry.
    pub library: Option<&'a Path>,
    pub version: &'a str,
    /// The name of its layout, or why its calls go to stock.
    pub outcome: Result<&'a str, &'a str>,
}

/// Once for each ggml, at its first call or when the process is asked about it.
pub fn judged(_verdict: Verdict) {}

/// Once, at the first buffer.
pub(super) fn in_effect() {
    notify::send(notify::EFFECT);
}
