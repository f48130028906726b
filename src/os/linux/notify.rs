//! Tells the `ferry` command what has happened in this process. The other end is cli/src/watch/.
//!
//! `FERRY_NOTIFY` lists local sockets. Each gets the plain notices, [`EFFECT`] and [`SIMULATOR`]. A *watcher*, whose name
//! starts with [`WATCHER`], also gets reports. The process waits until a watcher has dealt with a report, so the watcher
//! can look at the process meanwhile, and can print before it ends.

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use std::fs::File;
use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixStream};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Ferry's backend layer is in use.
pub const EFFECT: &str = "effect";
/// The simulated devices are loaded.
pub const SIMULATOR: &str = "simulator";

const WATCHER: &str = "ferry-watch-";
/// How long a process waits for a watcher, which may have been stopped.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(3));

/// They are read at load time, since a program may clear its environment, or sooner if a constructor calls ggml.
static WATCHERS: LazyLock<Vec<String>> =
    LazyLock::new(|| listeners().into_iter().filter(|name| name.starts_with(WATCHER)).collect());
/// The id of this process, if a watcher has asked to hear of its end. No other is reported: a program that is no engine
/// may by then be in a sandbox that kills it for opening a socket.
static FOLLOWED: AtomicU32 = AtomicU32::new(0);

fn listeners() -> Vec<String> {
    std::env::var("FERRY_NOTIFY").iter().flat_map(|names| names.split(':')).map(str::to_owned).collect()
}

fn connect(name: &str) -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::unbound()?;
    socket.connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    Ok(socket)
}

/// A failure is no news: a listener may end once it has heard from one process.
pub fn send(notice: &str) {
    for name in listeners() {
        let _ = connect(&name).and_then(|socket| {
            socket.set_nonblocking(true)?;
            socket.send(notice.as_bytes())
        });
    }
}

pub fn is_watched() -> bool {
    !WATCHERS.is_empty()
}

/// Returns when each watcher has dealt with the report, or has proved to be gone.
pub fn report(text: &str, attachment: Option<&File>) {
    for name in WATCHERS.iter() {
        if ask(name, text, attachment).is_ok_and(|answer| answer == b"follow") {
            FOLLOWED.store(std::process::id(), Relaxed);
        }
    }
}

/// The report carries a stream, which the watcher writes its answer to and then shuts.
fn ask(watcher: &str, text: &str, attachment: Option<&File>) -> io::Result<Vec<u8>> {
    let (socket, (mut ours, theirs)) = (connect(watcher)?, UnixStream::pair()?);
    socket.set_write_timeout(PATIENCE)?;
    ours.set_read_timeout(PATIENCE)?;
    let descriptors: Vec<_> = [theirs.as_fd()].into_iter().chain(attachment.map(File::as_fd)).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(&socket, &[IoSlice::new(text.as_bytes())], &mut control, SendFlags::NOSIGNAL)?;
    drop(theirs);
    let mut answer = Vec::new();
    ours.read_to_end(&mut answer).map(|_| answer)
}

/// Zeroed counters that a watcher can read through the file, however this process ends.
pub fn shared_counters<const N: usize>() -> io::Result<(&'static [AtomicU64; N], File)> {
    let file = File::from(memfd_create("ferry-tally", MemfdFlags::CLOEXEC)?);
    file.set_len(size_of::<[AtomicU64; N]>() as u64)?;
    let memory = std::mem::ManuallyDrop::new(memmap2::MmapRaw::map_raw(&file)?);
    // SAFETY: the mapping has that size, starts on a page and is never unmapped. Any bits are a valid counter.
    Ok((unsafe { &*memory.as_ptr().cast() }, file))
}

extern "C" fn at_load() {
    report(r#""loaded""#, None);
}

extern "C" fn at_unload() {
    if is_watched() && FOLLOWED.load(Relaxed) == std::process::id() {
        report(r#""ending""#, None);
    }
}

crate::os::at_load!(at_load);

/// It runs after the program's static destructors, and asks nothing of the loader.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_UNLOAD: extern "C" fn() = at_unload;
