//! Tells the `ferry` command what Ferry has made of a ggml, and done for it.

use super::tally::{self, Count};
use crate::os::notify;
use serde_json::json;
use std::path::Path;

/// A ggml of this process, and what becomes of its calls.
pub struct Verdict<'a> {
    /// The library that holds its tensor core. `None` in an engine that was built with Ferry.
    pub library: Option<&'a Path>,
    pub version: &'a str,
    /// The name of its layout, or why its calls go to stock.
    pub outcome: Result<&'a str, &'a str>,
}

/// Once for each ggml, at its first call or when the process is asked about it.
pub fn judged(Verdict { library, version, outcome }: Verdict) {
    if notify::is_watched() {
        // A Ferry serves one ggml, so the counters are that one's.
        let counters = outcome.ok().and_then(|_| tally::start());
        let report = json!({ "judged": {
            "library": library.map(Path::to_string_lossy),
            "ggml_version": version,
            "layout": outcome.ok(),
            "hand_over_reason": outcome.err(),
            "counters": &tally::NAMES[..],
        }});
        notify::report(&report.to_string(), counters.as_ref());
    }
}

/// Once, at the first buffer.
pub(super) fn in_effect() {
    super::judge();
    tally::raise(Count::InEffect, 1);
    notify::send(notify::EFFECT);
}
