//! This process: its C heap, its standard error and its end.

use std::fs::File;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::sync::OnceLock;

/// The C heap, for objects that C++ code may free.
pub use libc::{free, malloc};

/// Unlike `std::io::stderr`, this takes no lock, which a fork could strand.
pub fn write_to_stderr(text: &str) {
    // SAFETY: the descriptor is only written to, and never closed here.
    let mut stderr = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    stderr.write_all(text.as_bytes()).ok();
}

/// Has `handler` run at exit, ahead of the exit handlers of every library that is in use by now.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler takes no argument and cannot unwind.
    unsafe { libc::atexit(handler) };
}

static LAST_WORDS: OnceLock<fn()> = OnceLock::new();

/// Has `handler` run after the program's static destructors. Only the first one counts.
pub fn after_destructors(handler: fn()) {
    extern "C" fn run() {
        LAST_WORDS.get().inspect(|handler| handler());
    }
    #[used]
    #[cfg_attr(target_os = "linux", unsafe(link_section = ".fini_array"))]
    #[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_term_func"))]
    static AT_UNLOAD: extern "C" fn() = run;
    LAST_WORDS.get_or_init(|| handler);
}
