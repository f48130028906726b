//! RAM that the firmware keeps for an integrated GPU. The kernel does not count it, so nothing on the host competes.

use super::{Figures, Read, read_file};
use std::path::Path;

/// The part of a backend's `report` that is carved out, on the device at `pci_address` in a machine whose kernel
/// manages `installed` bytes.
pub fn within(report: Figures, pci_address: Option<&str>, installed: usize) -> Figures {
    find(&read_file, report, pci_address, installed)
}

pub(super) fn find(read: Read, report: Figures, pci_address: Option<&str>, installed: usize) -> Figures {
    // Where the kernel's driver does not tell, a size well beyond RAM cannot be RAM.
    let evident = || if report.total > installed + installed / 2 { report } else { Figures::default() };
    let found = pci_address.and_then(|address| of_amdgpu(read, report, address)).unwrap_or_else(evident);
    Figures { free: found.free.min(report.free), total: found.total.min(report.total) }
}

fn of_amdgpu(read: Read, report: Figures, address: &str) -> Option<Figures> {
    // ggml marks each of several devices on one GPU with a suffix.
    let folder = Path::new("/sys/bus/pci/devices").join(address.split('-').next()?);
    let number = |name| read(&folder.join(name)).trim().parse::<usize>().ok();
    let (total, used) = (number("mem_info_vram_total")?, number("mem_info_vram_used")?);
    let window = number("mem_info_gtt_total")?;
    // Vulkan reports the carve-out plus the GPU's window on RAM. ROCm reports, and allocates from, one of the two.
    let distance = |size: usize| size.abs_diff(report.total);
    let is_reported = distance(total).min(distance(total.saturating_add(window))) <= distance(window);
    Some(if is_reported { Figures { free: total.saturating_sub(used), total } } else { Figures::default() })
}
