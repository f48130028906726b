//! This process: its C heap, its standard error and its end.

use crate::os::library::Library;
use std::ffi::c_int;
use std::io::Write;
use std::ptr::{null_mut, without_provenance};
use std::sync::OnceLock;
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::Threading::GetCurrentProcess;

/// The C heap, for objects that C++ code may free.
pub use libc::{free, malloc};

pub fn write_to_stderr(text: &str) {
    std::io::stderr().write_all(text.as_bytes()).ok();
}

/// Has `handler` run at exit, while the other threads still live. A program with a static C runtime never runs it.
///
/// A DLL's own `atexit` would run it as the DLL is detached, when they have been killed.
pub fn at_exit(handler: extern "C" fn()) {
    type Register = extern "C" fn(extern "C" fn()) -> c_int;
    let (runtime, name) =
        if cfg!(target_env = "msvc") { ("ucrtbase.dll", "_crt_atexit") } else { ("msvcrt.dll", "atexit") };
    // SAFETY: the type is that of the function, and this library is linked to that runtime.
    let register = Library::open(runtime).and_then(|runtime| unsafe { runtime.function::<Register>(name) }.ok());
    register.inspect(|register| _ = register(handler));
}

/// Has `handler` run as this library is detached, after the program's static destructors. Only the first one counts.
pub fn after_destructors(handler: fn()) {
    static LAST_WORDS: OnceLock<fn()> = OnceLock::new();
    extern "C" fn run() {
        LAST_WORDS.get().inspect(|handler| handler());
    }
    if LAST_WORDS.set(handler).is_ok() {
        // SAFETY: the handler takes no argument and cannot unwind.
        unsafe { libc::atexit(run) };
    }
}

/// This process's memory, read through the kernel, which answers with an error where a load would fault.
pub struct OwnMemory;

impl OwnMemory {
    pub fn open() -> Result<Self, String> {
        Ok(Self)
    }

    pub fn word(&self, address: usize) -> Option<usize> {
        let (mut word, source) = (0usize, without_provenance(address));
        // SAFETY: the call checks the source, and writes at most one word.
        let is_read = unsafe {
            ReadProcessMemory(GetCurrentProcess(), source, (&raw mut word).cast(), size_of::<usize>(), null_mut())
        };
        (is_read != 0).then_some(word)
    }
}
