//! The frame, by the Itanium ABI's base rules. MinGW carries those over Windows's own unwinder.

use super::{Call, run};
use std::ffi::{c_int, c_void};

const SEARCH_PHASE: c_int = 1;
const FORCED_UNWIND: c_int = 8;
const HANDLER_FOUND: c_int = 6;
const INSTALL_CONTEXT: c_int = 7;
const CONTINUE_UNWIND: c_int = 8;
/// DWARF's number for `rax`, and for `x0`.
const RESULT_REGISTER: c_int = 0;

unsafe extern "C" {
    fn _Unwind_SetGR(context: *mut c_void, register: c_int, value: *mut c_void);
    fn _Unwind_DeleteException(exception: *mut c_void);
}

pub fn succeeds(mut call: Call) -> bool {
    let exception = catching_frame(&mut call);
    if !exception.is_null() {
        // SAFETY: the exception was caught, so nothing else refers to it.
        unsafe { _Unwind_DeleteException(exception) }
    }
    exception.is_null()
}

/// Returns what `run` returns, or the exception that it throws.
// SAFETY: the body keeps the stack aligned and the C convention, and describes its frame to the unwinder.
#[cfg(all(unix, target_arch = "x86_64"))]
#[unsafe(naked)]
extern "C-unwind" fn catching_frame(call: &mut Call) -> *mut c_void {
    std::arch::naked_asm!(
        ".cfi_startproc",
        // A signed 32-bit offset from here.
        ".cfi_personality 0x1b, {personality}",
        "sub rsp, 8",
        ".cfi_adjust_cfa_offset 8",
        "call {run}",
        // The unwinder comes here by an indirect jump.
        "endbr64",
        "add rsp, 8",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        personality = sym personality,
        run = sym run,
    )
}

/// Returns what `run` returns, or the exception that it throws.
// SAFETY: the body keeps the stack aligned and the C convention, and describes its frame to the unwinder.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
extern "C-unwind" fn catching_frame(call: &mut Call) -> *mut c_void {
    std::arch::naked_asm!(
        ".cfi_startproc",
        // A signed 32-bit offset from here.
        ".cfi_personality 0x1b, {personality}",
        // `bti c`: a linker's veneer comes here by an indirect jump.
        "hint #34",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        "bl {run}",
        // `bti j`: so does the unwinder.
        "hint #36",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        personality = sym personality,
        run = sym run,
    )
}

#[cfg(windows)]
super::seh_frame!(handler);

/// libgcc turns what Windows tells a handler into calls of a personality routine.
#[cfg(windows)]
unsafe extern "C" fn handler(record: *mut c_void, frame: usize, context: *mut c_void, state: *mut c_void) -> c_int {
    type Personality = unsafe extern "C" fn(c_int, c_int, u64, *mut c_void, *mut c_void) -> c_int;
    unsafe extern "C" {
        fn _GCC_specific_handler(_: *mut c_void, _: usize, _: *mut c_void, _: *mut c_void, _: Personality) -> c_int;
    }
    // SAFETY: these are the unwinder's own arguments.
    unsafe { _GCC_specific_handler(record, frame, context, state, personality) }
}

/// Resumes the frame after its call, as if that had returned the exception. Panics and a thread's cancellation
/// pass.
unsafe extern "C" fn personality(
    _version: c_int,
    actions: c_int,
    class: u64,
    exception: *mut c_void,
    context: *mut c_void,
) -> c_int {
    // A class is four letters for the vendor, then four for the language.
    if !class.to_be_bytes()[4..].starts_with(b"C++") || actions & FORCED_UNWIND != 0 {
        return CONTINUE_UNWIND;
    }
    if actions & SEARCH_PHASE != 0 {
        return HANDLER_FOUND;
    }
    // SAFETY: the unwinder passed this context, and the register is one that a personality routine may set.
    unsafe { _Unwind_SetGR(context, RESULT_REGISTER, exception) };
    INSTALL_CONTEXT
}
