//! The settings of this process, and the warnings about them.

use super::engine::recognised;
use crate::config::Source;
use crate::config::catalog::{self, Entry};
use crate::config::transfer::TransferSettings;
use crate::config::vulkan::VulkanSettings;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub fn entries() -> Vec<Entry> {
    let mut variables = catalog::environment();
    let ops = recognised().map(|engine| engine.ops.names.clone()).unwrap_or_else(|_| {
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

/// Reads some settings from the environment as it is now.
pub fn read<T>(read: impl FnOnce(&mut Source) -> T) -> T {
    let mut source = Source::environment();
    let settings = read(&mut source);
    warn(&source.warnings);
    settings
}

/// The same, once for `cell`. The warnings come only after it is filled, because the log callback may ask again.
#[inline]
pub fn read_once<T>(cell: &OnceLock<T>, once: impl FnOnce(&mut Source) -> T) -> &T {
    cell.get().unwrap_or_else(|| read(|source| cell.get_or_init(|| once(source))))
}

/// Every large transfer asks for these, so only the first to ask looks at the warnings.
pub fn transfer() -> &'static TransferSettings {
    static IS_ASKED: AtomicBool = AtomicBool::new(false);
    let (settings, warnings) = crate::config::transfer::from_environment();
    if !warnings.is_empty() && !IS_ASKED.swap(true, Relaxed) {
        warn(warnings);
    }
    settings
}

/// For ggml-vulkan. A context of the `ferry_vk_*` calls reads its own.
pub fn vulkan() -> &'static VulkanSettings {
    static SETTINGS: OnceLock<VulkanSettings> = OnceLock::new();
    read_once(&SETTINGS, VulkanSettings::read)
}

/// Also covers near misses, and the settings of hardware that this process never uses.
pub(super) fn warn_about_all() {
    warn(&entries().into_iter().filter_map(|entry| entry.warning).collect::<Vec<_>>());
}
