//! Overwrites the start of a function with a jump to another.
//!
//! Unlike a forwarding DLL or a rewritten import table, this also turns the calls that a library makes to itself, as
//! ggml's meta backend and its optimizer do.

use super::image::Image;
use std::io;
use std::ops::Range;
use std::ptr::{with_exposed_provenance as at, with_exposed_provenance_mut as at_mut};
use windows_sys::Win32::System::Diagnostics::Debug::FlushInstructionCache;
use windows_sys::Win32::System::Memory::{PAGE_EXECUTE_READWRITE, VirtualProtect};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

pub(super) type Code = [u8; 12];

/// `mov rax, target` and `jmp rax`. No call passes anything in that register.
pub(super) fn jump_to(target: usize) -> Code {
    let mut code = [0x48, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xe0];
    code[2..10].copy_from_slice(&target.to_le_bytes());
    code
}

/// Has each export of `library` jump to the export of that name in `replacement`: all of them, or none.
///
/// # Safety
/// Each must stand in for its namesake, for good. No thread may be in one of `library`'s.
pub unsafe fn replace_exports(library: &Image, replacement: &Image) -> Result<(), String> {
    let exports: Vec<_> = library.definitions().collect();
    let mut exported: Vec<_> = exports.iter().map(|export| export.1).collect();
    exported.sort_unstable();
    // The unwinder needs these sorted.
    let functions: Vec<_> = library.functions().collect();
    let mut jumps = Vec::new();
    for &(name, start) in &exports {
        let Some(target) = replacement.find(name) else { continue };
        let next_export = exported.get(exported.partition_point(|&other| other < start) + 1).copied();
        // A linker gives functions with the same code one address. Those only return a field or a constant.
        if next_export == Some(start) {
            continue;
        }
        let end = start + size_of::<Code>();
        let (earlier, later) = functions.split_at(functions.partition_point(|function| function.start <= start));
        let is_long = earlier.last().is_some_and(|function| function.start == start && function.end >= end);
        let mut nexts = next_export.into_iter().chain(later.first().map(|function| function.start));
        let is_padded = start.is_multiple_of(16) && nexts.all(|next| next >= end);
        if !is_long && !is_padded {
            return Err(format!(
                "{} has no room for a jump, as in an incrementally linked build",
                name.to_string_lossy()
            ));
        }
        jumps.push((start, jump_to(target.addr().get())));
    }
    // SAFETY: each jump lies within its function, or the padding after it.
    unsafe { overwrite(&jumps) }.map(drop).map_err(|why| format!("its code cannot be changed: {why}"))
}

/// Writes each piece of code at its address, and returns the pieces that were there.
///
/// # Safety
/// All must lie in one section of code, and no thread may be running any of those bytes.
pub(super) unsafe fn overwrite(pieces: &[(usize, Code)]) -> io::Result<Vec<(usize, Code)>> {
    let spans = pieces.iter().map(|piece| piece.0..piece.0 + size_of::<Code>());
    let Some(Range { start, end }) = spans.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end))
    else {
        return Ok(Vec::new());
    };
    let mut protection = 0;
    // SAFETY: the pages stay executable, and end with the protection that they had.
    unsafe {
        if VirtualProtect(at(start), end - start, PAGE_EXECUTE_READWRITE, &mut protection) == 0 {
            return Err(io::Error::last_os_error());
        }
        let earlier = pieces.iter().map(|&(address, code)| (address, at_mut::<Code>(address).replace(code))).collect();
        VirtualProtect(at(start), end - start, protection, &mut protection);
        FlushInstructionCache(GetCurrentProcess(), at(start), end - start);
        Ok(earlier)
    }
}
