//! How much RAM this process can still use: the least of what the machine and each enclosing cgroup have left.
//!
//! The page cache counts as available, since mapped weights lie in it.

use std::path::Path;

/// Where one version of cgroups keeps its figures.
struct Hierarchy {
    controller: &'static str,
    root: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    cache: [&'static str; 2],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        controller: "",
        root: "/sys/fs/cgroup",
        limits: &["memory.max", "memory.high"],
        usage: "memory.current",
        cache: ["active_file", "inactive_file"],
    },
    Hierarchy {
        controller: "memory",
        root: "/sys/fs/cgroup/memory",
        limits: &["memory.limit_in_bytes"],
        usage: "memory.usage_in_bytes",
        cache: ["total_active_file", "total_inactive_file"],
    },
];

/// In bytes; 0 if the system does not say.
pub fn available() -> usize {
    available_in(&|path| std::fs::read_to_string(path).unwrap_or_default())
}

/// The bytes of weights to page-lock where nobody set a limit. The other half is left for what cannot be foreseen,
/// and for paging the rest of a model that is larger than RAM.
pub fn default_pin_limit() -> usize {
    available() / 2
}

type Read<'a> = &'a dyn Fn(&Path) -> String;

fn available_in(read: Read) -> usize {
    let machine = field(&read(Path::new("/proc/meminfo")), "MemAvailable:").unwrap_or(0).saturating_mul(1024);
    let membership = read(Path::new("/proc/self/cgroup"));
    let groups = HIERARCHIES.iter().filter_map(|hierarchy| Some((hierarchy, hierarchy.group(&membership)?)));
    groups
        .flat_map(|(hierarchy, group)| group.ancestors().filter_map(move |group| hierarchy.room(group, read)))
        .fold(machine, usize::min)
}

fn field(text: &str, name: &str) -> Option<usize> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}

impl Hierarchy {
    /// The process's group, relative to the root.
    fn group<'a>(&self, membership: &'a str) -> Option<&'a Path> {
        membership.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == self.controller).then(|| Path::new(path.trim_start_matches('/')))
        })
    }

    fn room(&self, group: &Path, read: Read) -> Option<usize> {
        let text = |name: &str| read(&Path::new(self.root).join(group).join(name));
        let number = |name: &str| text(name).trim().parse::<usize>().ok();
        let limit = self.limits.iter().filter_map(|name| number(name)).min()?;
        let statistics = text("memory.stat");
        let cache: usize = self.cache.iter().filter_map(|name| field(&statistics, name)).sum();
        Some(limit.saturating_sub(number(self.usage).unwrap_or(0).saturating_sub(cache)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MACHINE: (&str, &str) = ("/proc/meminfo", "MemFree: 1 kB\nMemAvailable:   1000 kB\n");

    fn with(files: &[(&str, &str)]) -> usize {
        available_in(&|path| files.iter().filter(|file| Path::new(file.0) == path).map(|file| file.1).collect())
    }

    #[test]
    fn without_a_limit_the_machine_decides() {
        assert_eq!(with(&[MACHINE, ("/proc/self/cgroup", "0::/\n"), ("/sys/fs/cgroup/memory.max", "max\n")]), 1024000);
        assert_eq!(with(&[]), 0);
    }

    #[test]
    fn the_tightest_enclosing_group_decides_and_its_cache_is_free() {
        let files = [
            MACHINE,
            ("/proc/self/cgroup", "0::/slice/job\n"),
            ("/sys/fs/cgroup/slice/job/memory.max", "9000\n"),
            ("/sys/fs/cgroup/slice/memory.max", "8000\n"),
            ("/sys/fs/cgroup/slice/memory.high", "5000\n"),
            ("/sys/fs/cgroup/slice/memory.current", "4000\n"),
            ("/sys/fs/cgroup/slice/memory.stat", "anon 1000\ninactive_file 2000\nactive_file 1000\n"),
        ];
        assert_eq!(with(&files), 4000);
    }

    #[test]
    fn a_container_on_the_first_version_sees_its_group_at_the_root() {
        let files = [
            MACHINE,
            ("/proc/self/cgroup", "5:cpu,cpuacct:/x\n4:memory:/docker/1f\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n"),
            ("/sys/fs/cgroup/memory/memory.usage_in_bytes", "1500\n"),
        ];
        assert_eq!(with(&files), 3500);
    }
}
