//! Tells the `ferry` command what has happened in this process. The other end is cli/src/watch/.
//!
//! `FERRY_NOTIFY` lists the names of listeners. Each gets the plain notices, [`EFFECT`] and [`SIMULATOR`]. A *watcher*, whose name
//! starts with [`WATCHER`], also gets reports. The process waits until a watcher has dealt with a report, so the watcher
//! can look at the process meanwhile, and can print before it ends.

use super::system::channel;
use std::fs::File;
use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Ferry's backend layer is in use.
pub const EFFECT: &str = "effect";
/// The simulated devices are loaded.
pub const SIMULATOR: &str = "simulator";

const WATCHER: &str = "ferry-watch-";
/// How long a process waits for a watcher, which may have been stopped.
const PATIENCE: Duration = Duration::from_secs(3);

/// They are read at load time, since a program may clear its environment, or sooner if a constructor calls ggml.
static WATCHERS: LazyLock<Vec<String>> =
    LazyLock::new(|| listeners().into_iter().filter(|name| name.starts_with(WATCHER)).collect());
/// The id of this process, if a watcher has asked to hear of its end. No other is reported: a program that is no engine
/// may by then be in a sandbox that kills it for opening a socket.
static FOLLOWED: AtomicU32 = AtomicU32::new(0);

fn listeners() -> Vec<String> {
    std::env::var("FERRY_NOTIFY").iter().flat_map(|names| names.split(':')).map(str::to_owned).collect()
}

/// A failure is no news: a listener may end once it has heard from one process.
pub fn send(notice: &str) {
    for name in listeners() {
        _ = channel::tell(&name, notice);
    }
}

pub fn is_watched() -> bool {
    !WATCHERS.is_empty()
}

/// Returns when each watcher has dealt with the report, or has proved to be gone.
pub fn report(text: &str, attachment: Option<&File>) {
    for name in WATCHERS.iter() {
        if channel::ask(name, text, attachment, PATIENCE).is_ok_and(|answer| answer == b"follow") {
            FOLLOWED.store(std::process::id(), Relaxed);
        }
    }
}

/// Zeroed counters that a watcher can read through the file, however this process ends.
pub fn shared_counters<const N: usize>() -> io::Result<(&'static [AtomicU64; N], File)> {
    let file = channel::attachment(&WATCHERS)?;
    file.set_len(size_of::<[AtomicU64; N]>() as u64)?;
    let memory = std::mem::ManuallyDrop::new(memmap2::MmapRaw::map_raw(&file)?);
    // SAFETY: the mapping has that size, starts on a page and is never unmapped. Any bits are a valid counter.
    Ok((unsafe { &*memory.as_ptr().cast() }, file))
}

extern "C" fn at_load() {
    #[cfg(windows)]
    // SAFETY: the handler takes no argument and cannot unwind. A DLL's own run as it is detached.
    unsafe {
        libc::atexit(at_unload)
    };
    report(r#""loaded""#, None);
}

#[cfg_attr(target_os = "macos", expect(dead_code, reason = "nothing listens there"))]
extern "C" fn at_unload() {
    if is_watched() && FOLLOWED.load(Relaxed) == std::process::id() {
        report(r#""ending""#, None);
    }
}

crate::os::at_load!(at_load);

/// It runs after the program's static destructors, and asks nothing of the loader.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_UNLOAD: extern "C" fn() = at_unload;
