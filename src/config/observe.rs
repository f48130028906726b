//! The settings of the sanitizer and the timeline.

use super::{Source, count, switch};
use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObserveSettings {
    /// 0 is off, and 2 also traces each edge.
    pub sanitize: u8,
    pub nonfatal: bool,
    pub trace: Option<PathBuf>,
}

impl ObserveSettings {
    pub fn read(source: &mut Source) -> Self {
        // Nobody who types `FERRY_TRACE=off` wants a file of that name.
        let path = |typed: &str| match switch(&typed.to_lowercase()) {
            Some(on) => on.then(|| "ferry-trace.json".into()),
            None => Some(typed.replace("%p", &std::process::id().to_string()).into()),
        };
        Self {
            sanitize: source.get("GGML_SCHED_SANITIZE", "0, 1 or 2", |text| count(text, 0..=2, 1)).unwrap_or(0),
            nonfatal: source.get("GGML_SCHED_SANITIZE_NONFATAL", "on or off", switch).unwrap_or(false),
            trace: source.get_as_typed("FERRY_TRACE", "a file's path, on or off", |typed| Some(path(typed))).flatten(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, value: &str) -> (ObserveSettings, Vec<String>) {
        let mut source = Source::of_one(name, value);
        (ObserveSettings::read(&mut source), source.warnings)
    }

    #[test]
    fn the_switches_work_as_people_type_them() {
        for (typed, level) in [("1", 1), ("ON", 1), (" 2\r\n", 2), ("false", 0)] {
            assert_eq!(read("GGML_SCHED_SANITIZE", typed).0.sanitize, level, "{typed:?}");
        }
        assert!(read("GGML_SCHED_SANITIZE_NONFATAL", "TRUE").0.nonfatal);
        assert!(read("GGML_SCHED_SANITIZE", "3").1[0].contains("0, 1 or 2"));
    }

    #[test]
    fn a_path_keeps_its_case_and_may_name_the_process() {
        let trace = |typed| read("FERRY_TRACE", typed).0.trace;
        assert_eq!(trace("My Runs/A-%p.json"), Some(format!("My Runs/A-{}.json", std::process::id()).into()));
        assert_eq!((trace("Off"), trace("1")), (None, Some("ferry-trace.json".into())));
    }
}
