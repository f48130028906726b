//! The local socket that Ferry's notices and reports come to. The other end is src/os/linux/channel.rs.

use super::Ended;
use crate::os::Message;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg, sockopt};
use std::fs::File;
use std::io::{self, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixStream};
use std::process;
use std::time::{Duration, UNIX_EPOCH};

pub struct Listener {
    socket: UnixDatagram,
    /// For `FERRY_NOTIFY`.
    pub name: String,
}

/// The sender of a report waits until this is dropped.
#[derive(Default)]
pub struct Reply(Option<UnixStream>);

impl Reply {
    pub fn write(&mut self, answer: &[u8]) {
        // The sender may have been killed.
        _ = self.0.as_mut().map(|stream| stream.write_all(answer));
    }
}

impl Drop for Reply {
    /// Closing would not do, since a fork of the sender's may hold this end too.
    fn drop(&mut self) {
        _ = self.0.as_ref().map(|stream| stream.shutdown(Shutdown::Both));
    }
}

impl Listener {
    pub fn bind(prefix: &str) -> io::Result<Self> {
        // Containers that share a network also share these names, and may repeat a process id.
        let name = format!("{prefix}{}-{}", process::id(), UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos());
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        sockopt::set_socket_passcred(&socket, true)?;
        Ok(Self { socket, name })
    }

    /// Sends a message to the listener of that name.
    pub fn tell(name: &str, bytes: &[u8]) -> io::Result<()> {
        UnixDatagram::unbound()?.send_to_addr(bytes, &SocketAddr::from_abstract_name(name)?).map(drop)
    }

    /// Blocks until there is a message, the command has ended or the time is up. Says whether it has ended.
    pub fn wait(&self, ended: &Ended, time: Option<Duration>) -> bool {
        super::wait_for_any([self.as_fd(), ended.as_fd()], time)[1]
    }

    /// The next message, if there is one already.
    pub fn receive(&self) -> Option<Message> {
        let mut bytes = vec![0; 1 << 15];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2), ScmCredentials(1))];
        let (mut control, flags) =
            (RecvAncillaryBuffer::new(&mut space), RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC);
        let length = recvmsg(&self.socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags).ok()?.bytes;
        bytes.truncate(length);
        let mut message = Message { sender: 0, bytes, reply: Reply::default(), attachment: None };
        for part in control.drain() {
            match part {
                RecvAncillaryMessage::ScmCredentials(sender) => message.sender = sender.pid.as_raw_pid() as u32,
                RecvAncillaryMessage::ScmRights(mut descriptors) => {
                    message.reply = Reply(descriptors.next().map(UnixStream::from));
                    message.attachment = descriptors.next().map(File::from);
                }
                _ => {}
            }
        }
        Some(message)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
