//! The settings of this process, and the warnings about them.

use super::engine::recognised;
use crate::config::catalog::{self, Entry};

pub fn entries() -> Vec<Entry> {
    let mut variables = catalog::environment();
    let ops = recognised().map(|engine| engine.op_names()).unwrap_or_else(|_| {
        // Only an engine can tell whether these are ops.
        variables.remove("FERRY_SIM_REFUSE");
        Vec::new()
    });
    catalog::entries(&variables, &ops)
}

/// Settings are read at Ferry's first use, and again by whatever they govern, so most warnings come here twice.
pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| super::once::warn_once(warning));
}

/// Also covers near misses, and the settings of hardware that this process never uses.
pub(super) fn warn_about_all() {
    warn(&entries().into_iter().filter_map(|entry| entry.warning).collect::<Vec<_>>());
}
