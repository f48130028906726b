//! The settings of Vulkan transfers.

use super::sizes::Sizes;
use super::{Source, switch};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VulkanSettings {
    /// The largest direct read from memory that is not known to be cached. `None` leaves it to calibration.
    pub read_threshold: Option<usize>,
    /// ggml-vulkan's buffers are host memory that Ferry imports.
    pub import: bool,
}

impl VulkanSettings {
    pub fn read(source: &mut Source) -> Self {
        let threshold = |sizes: &Sizes, text: &str| match text {
            "auto" => Some(None),
            "off" => Some(Some(0)),
            _ => sizes.any(text).map(Some),
        };
        Self {
            read_threshold: source
                .get_size("GGML_VK_UMA_NON_CACHED_DIRECT_READ_THRESHOLD", "a size such as 16K, auto or off", threshold)
                .flatten(),
            import: source.get("FERRY_VK_IMPORT", "on or off", switch).unwrap_or(false),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THRESHOLD: &str = "GGML_VK_UMA_NON_CACHED_DIRECT_READ_THRESHOLD";

    fn read(name: &str, value: &str) -> (VulkanSettings, Vec<String>) {
        let mut source = Source::of_one(name, value);
        (VulkanSettings::read(&mut source), source.warnings)
    }

    #[test]
    fn the_threshold_works_as_people_type_it() {
        for (typed, bytes) in [("16384", 16384), ("64k", 65536), ("1 MiB", 1 << 20), ("0", 0), ("OFF", 0)] {
            assert_eq!(read(THRESHOLD, typed).0.read_threshold, Some(bytes), "{typed:?}");
        }
        assert_eq!(read(THRESHOLD, "Auto"), read("", ""));
    }

    #[test]
    fn a_mistyped_value_keeps_the_default_and_is_named() {
        for name in [THRESHOLD, "FERRY_VK_IMPORT"] {
            let (settings, warnings) = read(name, "-3");
            assert_eq!(settings, VulkanSettings::default());
            assert!(warnings[0].contains(name), "{warnings:?}");
        }
    }
}
