//! Runs code at the moments when a library is ready, and nothing has called it yet.

use super::detour::{self, Code};
use super::image::Image;
use crate::os::fork::Lock;
use crate::os::library::Library;
use std::ffi::{CStr, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::OnceLock;
use windows_sys::Win32::System::Threading::{GetCurrentThread, QueueUserAPC};

/// `ferry run` sets it for the process that it loads Ferry into.
const INJECTED: &str = "FERRY_INJECTED";
const LOADED: u32 = 1;

/// `LDR_DLL_LOADED_NOTIFICATION_DATA`.
#[repr(C)]
struct Notification {
    flags: u32,
    names: [*const c_void; 2],
    base: usize,
}

type Ready = fn(usize);

static AWAITED: OnceLock<(&CStr, Ready)> = OnceLock::new();
/// The base of each library whose entry point jumps to [`initialise`], with what the jump has overwritten.
static ARRIVING: Lock<Vec<(usize, (usize, Code))>> = Lock::new(Vec::new());

/// Whether `ferry run` has loaded this library, ahead of the program's `main`. A child of the program is not told so.
pub fn was_injected() -> bool {
    let was_injected = std::env::var_os(INJECTED).is_some();
    // SAFETY: on Windows the environment has a lock of its own.
    unsafe { std::env::remove_var(INJECTED) };
    was_injected
}

/// Has `ready` run once the libraries that the program was linked to are all initialised, ahead of its `main`.
pub fn after_start_up(ready: extern "system" fn(usize)) {
    // SAFETY: the loader runs this thread's queued calls as it finishes.
    unsafe { QueueUserAPC(Some(ready), GetCurrentThread(), 0) };
}

/// Has `ready` run, with the library's base, whenever a library that exports `name` has been initialised, and before any
/// library that depends on it is. It runs under the loader's lock. This library must stay loaded.
pub fn await_exporters(name: &'static CStr, ready: Ready) -> Option<()> {
    type Notify = extern "system" fn(u32, &Notification, *mut c_void);
    type Register = extern "system" fn(u32, Notify, *mut c_void, &mut *mut c_void) -> i32;
    AWAITED.set((name, ready)).ok()?;
    // SAFETY: the type is that of the function, and that library never goes.
    let register = unsafe { Library::open("ntdll.dll")?.function::<Register>("LdrRegisterDllNotification") }.ok()?;
    (register(0, notice, null_mut(), &mut null_mut()) == 0).then_some(())
}

/// The library is mapped and has yet to be initialised, and the loader may not be called.
extern "system" fn notice(reason: u32, &Notification { base, .. }: &Notification, _context: *mut c_void) {
    let Some((name, _)) = AWAITED.get().filter(|_| reason == LOADED) else { return };
    // SAFETY: the loader has mapped it.
    let library = unsafe { Image::read(base, PathBuf::new()) };
    let Some(entry) = library.find(name).and(library.entry_point()) else { return };
    // SAFETY: nothing has entered it yet, and `initialise` puts the bytes back before anything does.
    let earlier = unsafe { detour::overwrite(&[(entry, detour::jump_to(initialise as *const () as usize))]) };
    ARRIVING.lock().extend(earlier.into_iter().flatten().map(|piece| (base, piece)));
}

extern "system" fn initialise(base: usize, reason: u32, reserved: *mut c_void) -> i32 {
    type Entry = extern "system" fn(usize, u32, *mut c_void) -> i32;
    let piece = ARRIVING.lock().extract_if(.., |arriving| arriving.0 == base).last().expect("`notice` has listed it").1;
    // SAFETY: this thread has left those bytes, and they then hold the library's entry point again.
    let entry = unsafe {
        detour::overwrite(&[piece]).expect("they could be written before");
        std::mem::transmute::<*const (), Entry>(std::ptr::with_exposed_provenance(piece.0))
    };
    let status = entry(base, reason, reserved);
    AWAITED.get().filter(|_| status != 0).inspect(|(_, ready)| ready(base));
    status
}
