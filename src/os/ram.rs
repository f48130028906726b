//! How much RAM this process can still use.

use super::Figures;
pub use super::system::ram::measure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ram {
    /// Both within the limits on this process.
    pub free: usize,
    pub total: usize,
    /// All that the kernel manages.
    pub installed: usize,
    /// Without the limits of cgroups or of a job.
    pub machine: Figures,
}

impl Ram {
    /// `assumed` is a size to take the machine for, with how much this process uses.
    pub(super) fn within(
        real: Figures,
        assumed: Option<(usize, usize)>,
        limits: impl IntoIterator<Item = Figures>,
    ) -> Self {
        let least = |one: Figures, other: Figures| Figures {
            free: one.free.min(other.free),
            total: one.total.min(other.total),
        };
        let assumed = assumed.map(|(total, used)| Figures { free: total.saturating_sub(used), total });
        let machine = assumed.into_iter().fold(real, least);
        let Figures { free, total } = limits.into_iter().fold(machine, least);
        Self { free, total, installed: real.total, machine }
    }
}

/// In bytes; 0 if the system does not say.
pub fn available() -> usize {
    measure(None).map_or(0, |ram| ram.free)
}

/// The bytes of weights to page-lock where nobody set a limit. The other half is left for what cannot be foreseen,
/// and for paging the rest of a model that is larger than RAM.
pub fn default_pin_limit() -> usize {
    available() / 2
}
