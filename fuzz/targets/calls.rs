//! Sequences of API calls: see c-tests/support/calls.h.
#![no_main]

use ggml_ferry as _;

#[link(name = "calls", kind = "static", modifiers = "+whole-archive")]
unsafe extern "C" {
    safe fn capture_messages();
    safe fn rig_open();
    fn run_calls(bytes: *const u8, size: usize);
}

libfuzzer_sys::fuzz_target!(
    init: {
        capture_messages();
        rig_open();
    },
    // SAFETY: the rig is open, and the pointer and the size are those of one slice.
    |bytes: &[u8]| unsafe { run_calls(bytes.as_ptr(), bytes.len()) }
);
