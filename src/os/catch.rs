//! Catches a backend's C++ exception, where letting it through would end the process: in the calls that engines make
//! from destructors, and while another exception unwinds.
//!
//! Rust cannot catch a foreign exception, and a `try` in C++ would load a C++ runtime into every process that Ferry is
//! preloaded into. So this is one stack frame with a handler of its own.

#[cfg(has_stubs)]
#[cfg_attr(target_env = "msvc", path = "catch/msvc.rs")]
#[cfg_attr(not(target_env = "msvc"), path = "catch/itanium.rs")]
mod frame;

/// Runs `call`, and returns whether it ended without throwing. On a target for which Ferry has no machine code, the
/// exception passes.
///
/// The exception is destroyed as by any foreign runtime, so `std::uncaught_exceptions` may go on counting it.
pub fn succeeds(mut call: impl FnMut()) -> bool {
    #[cfg(has_stubs)]
    return frame::succeeds(&mut call);
    #[cfg(not(has_stubs))]
    run(&mut (&mut call as Call)).is_null()
}

type Call<'a> = &'a mut dyn FnMut();

extern "C-unwind" fn run(call: &mut Call) -> *mut std::ffi::c_void {
    call();
    std::ptr::null_mut()
}

/// Defines `catching_frame` on Windows. It returns what `run` returns, or what `$handler` has it resume with.
#[cfg(windows)]
macro_rules! seh_frame {
    ($handler:ident) => {
        // SAFETY: the body keeps the stack aligned and the C convention, and describes its frame to the unwinder.
        #[unsafe(naked)]
        extern "C-unwind" fn catching_frame(call: &mut Call) -> *mut c_void {
            std::arch::naked_asm!(
                ".seh_proc {frame}",
                ".seh_handler {handler}, @unwind, @except",
                "sub rsp, 40",
                ".seh_stackalloc 40",
                ".seh_endprologue",
                "call {run}",
                // A frame that has reached its epilogue has no handler.
                "nop",
                "add rsp, 40",
                "ret",
                ".seh_endproc",
                frame = sym catching_frame,
                handler = sym $handler,
                run = sym run,
            )
        }
    };
}
#[cfg(windows)]
use seh_frame;

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_passes_through() {
        assert!(super::succeeds(|| ()));
        assert!(std::panic::catch_unwind(|| super::succeeds(|| panic!("passes"))).is_err());
    }
}
