//! Whether Ferry is to take the engine's calls at all.

use super::{Source, switch};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EngineSettings {
    pub disable: bool,
}

impl EngineSettings {
    pub fn read(source: &mut Source) -> Self {
        Self { disable: source.get("FERRY_DISABLE", "on or off", switch).unwrap_or(false) }
    }
}
