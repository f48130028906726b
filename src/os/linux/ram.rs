//! How much RAM this process can still use: the least of what the machine and each enclosing cgroup have left.
//!
//! The page cache counts as available, since mapped weights lie in it. So do the pages that a GPU's driver keeps for
//! reuse, which the kernel takes back just as readily.

use crate::os::ram::Ram;
use crate::os::{Figures, Read, read_file};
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

/// `None` if the system does not say. An `assumed` size is one more limit, against which only this process counts.
pub fn measure(assumed: Option<usize>) -> Option<Ram> {
    measure_in(&read_file, assumed)
}

fn measure_in(read: Read, assumed: Option<usize>) -> Option<Ram> {
    let kibibytes = |text: &str, name| field(text, name).map(|count| count.saturating_mul(1024));
    let meminfo = read(Path::new("/proc/meminfo"));
    let (free, installed) = (kibibytes(&meminfo, "MemAvailable:")?, kibibytes(&meminfo, "MemTotal:")?);
    // Some kernels miscount the GPU's pages, to more than the machine has.
    let reclaimed = kibibytes(&meminfo, "GPUReclaim:").and_then(|pool| free.checked_add(pool));
    let free = reclaimed.filter(|&sum| sum <= installed).unwrap_or(free.min(installed));
    let used = || {
        let status = read(Path::new("/proc/self/status"));
        ["RssAnon:", "RssShmem:"].into_iter().filter_map(|name| kibibytes(&status, name)).sum()
    };
    let membership = read(Path::new("/proc/self/cgroup"));
    let groups = HIERARCHIES.iter().filter_map(|hierarchy| Some((hierarchy, hierarchy.group(&membership)?)));
    let limits =
        groups.flat_map(|(hierarchy, group)| group.ancestors().filter_map(move |group| hierarchy.room(group, read)));
    Some(Ram::within(Figures { free, total: installed }, assumed.map(|total| (total, used())), limits))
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

    fn room(&self, group: &Path, read: Read) -> Option<Figures> {
        let text = |name: &str| read(&Path::new(self.root).join(group).join(name));
        let number = |name: &str| text(name).trim().parse::<usize>().ok();
        let limit = self.limits.iter().filter_map(|name| number(name)).min()?;
        let statistics = text("memory.stat");
        let cache: usize = self.cache.iter().filter_map(|name| field(&statistics, name)).sum();
        let used = number(self.usage).unwrap_or(0).saturating_sub(cache);
        Some(Figures { free: limit.saturating_sub(used), total: limit })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::reader;

    const MACHINE: (&str, &str) = ("/proc/meminfo", "MemTotal: 2000 kB\nMemFree: 1 kB\nMemAvailable:   1000 kB\n");

    fn with(files: &[(&str, &str)]) -> Option<(usize, usize)> {
        measure_in(&reader(files), None).map(|ram| (ram.free, ram.total))
    }

    #[test]
    fn without_a_limit_the_machine_decides() {
        assert_eq!(
            with(&[MACHINE, ("/proc/self/cgroup", "0::/\n"), ("/sys/fs/cgroup/memory.max", "max\n")]),
            Some((1024000, 2048000))
        );
        assert_eq!(with(&[]), None);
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
        assert_eq!(with(&files), Some((4000, 5000)));
    }

    #[test]
    fn a_container_on_the_first_version_sees_its_group_at_the_root() {
        let files = [
            MACHINE,
            ("/proc/self/cgroup", "5:cpu,cpuacct:/x\n4:memory:/docker/1f\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n"),
            ("/sys/fs/cgroup/memory/memory.usage_in_bytes", "1500\n"),
        ];
        assert_eq!(with(&files), Some((3500, 5000)));
    }

    #[test]
    fn an_assumed_size_is_less_what_the_process_cannot_give_back() {
        let files = [MACHINE, ("/proc/self/status", "RssAnon:\t 3 kB\nRssFile:\t 50 kB\nRssShmem:\t 1 kB\n")];
        let machine = Figures { free: 6 << 10, total: 10 << 10 };
        let expected = Ram { free: 6 << 10, total: 10 << 10, installed: 2000 << 10, machine };
        assert_eq!(measure_in(&reader(&files), Some(10 << 10)), Some(expected));
        assert_eq!(measure_in(&reader(&files), Some(1 << 40)), measure_in(&reader(&files), None));
    }
}
