//! How an address of this process is mapped.

use crate::os::{Mapped, read_file};
use std::ops::Range;
use std::path::Path;

/// `None` unless all of `bytes` lie in one mapping of a file. The answer is never kept: mappings change.
pub fn of(bytes: Range<usize>) -> Option<Mapped> {
    find(&read_file(Path::new("/proc/self/maps")), bytes, Path::is_file)
}

/// Whether all of `bytes` are mapped, and none of them can be written.
pub fn is_read_only(bytes: Range<usize>) -> bool {
    find_read_only(&read_file(Path::new("/proc/self/maps")), bytes)
}

/// Each mapping's addresses in order, with the rest of its line from the permissions on.
fn entries(maps: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    maps.lines().filter_map(|line| {
        let (range, rest) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        Some((usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?, rest))
    })
}

fn find_read_only(maps: &str, bytes: Range<usize>) -> bool {
    let read_only = entries(maps).filter(|(_, rest)| rest.starts_with("r-"));
    read_only.fold(bytes.start, |reached, (range, _)| if range.contains(&reached) { range.end } else { reached })
        >= bytes.end
}

fn find(maps: &str, bytes: Range<usize>, is_regular: impl Fn(&Path) -> bool) -> Option<Mapped> {
    let (Range { end, .. }, rest) = entries(maps).find(|(range, _)| range.contains(&bytes.start))?;
    let (permissions, _) = rest.split_once(' ')?;
    let path = Path::new(rest.splitn(5, ' ').nth(4)?.trim_start());
    // A driver's pages may not come back once they are unmapped.
    let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    let mapped = if permissions.ends_with('s') && is_regular(path) { Mapped::SharedFile } else { Mapped::OtherFile };
    (bytes.end <= end && path.is_absolute() && !is_device).then_some(mapped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shared_regular_file_may_be_unmapped() {
        let maps = "1000-3000 r--s 00000000 fe:01 12     /models/a model.gguf\n\
                    3000-4000 rw-p 00000000 fe:01 12     /models/a model.gguf\n\
                    4000-5000 r--s 00000000 fe:01 13     /models/b.gguf (deleted)\n\
                    5000-6000 rw-s 00000000 00:05 14     /dev/nvidiactl\n\
                    6000-7000 rw-p 00000000 00:00 0      [heap]\n\
                    7000-8000 rw-p 00000000 00:00 0 \n";
        let kind = |bytes| find(maps, bytes, |path| path == Path::new("/models/a model.gguf"));
        assert_eq!(kind(0x1800..0x3000), Some(Mapped::SharedFile));
        assert_eq!([0x3000..0x3100, 0x4000..0x4100].map(kind), [Some(Mapped::OtherFile); 2]);
        assert_eq!([0x1800..0x3001, 0x5000..0x5100, 0x6000..0x6100, 0x7000..0x7100, 0..1].map(kind), [None; 5]);
    }

    #[test]
    fn bytes_are_read_only_if_every_mapping_under_them_is() {
        let maps =
            "1000-2000 r--s 0 0:0 1 /a\n2000-3000 r--p 0 0:0 1 /a\n3000-4000 rw-p 0 0:0 0\n5000-6000 r--p 0 0:0 0\n";
        let read_only = |bytes| find_read_only(maps, bytes);
        assert_eq!([0x1800..0x3000, 0x5000..0x5001].map(read_only), [true; 2]);
        assert_eq!([0x1800..0x3001, 0x3000..0x3001, 0x4000..0x5001].map(read_only), [false; 3]);
    }
}
