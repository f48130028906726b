//! A listener of the `ferry` command's, as a local socket. The other end is cli/src/os/linux/listener.rs.

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use std::fs::File;
use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixStream};
use std::time::Duration;

fn connect(name: &str) -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::unbound()?;
    socket.connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    Ok(socket)
}

pub fn tell(listener: &str, notice: &str) -> io::Result<()> {
    let socket = connect(listener)?;
    socket.set_nonblocking(true)?;
    socket.send(notice.as_bytes()).map(drop)
}

/// The report carries a stream, which the watcher writes its answer to and then shuts.
pub fn ask(watcher: &str, text: &str, attachment: Option<&File>, patience: Duration) -> io::Result<Vec<u8>> {
    let (socket, (mut ours, theirs)) = (connect(watcher)?, UnixStream::pair()?);
    socket.set_write_timeout(Some(patience))?;
    ours.set_read_timeout(Some(patience))?;
    let descriptors: Vec<_> = [theirs.as_fd()].into_iter().chain(attachment.map(File::as_fd)).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(&socket, &[IoSlice::new(text.as_bytes())], &mut control, SendFlags::NOSIGNAL)?;
    drop(theirs);
    let mut answer = Vec::new();
    ours.read_to_end(&mut answer).map(|_| answer)
}

/// An empty file that a report can carry.
pub fn attachment(_watchers: &[String]) -> io::Result<File> {
    Ok(memfd_create("ferry-tally", MemfdFlags::CLOEXEC)?.into())
}
