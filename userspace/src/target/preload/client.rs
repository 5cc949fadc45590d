//! Gives the preloaded library to the command that `sonde record` starts.

use std::io::{IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::io::FdFlags;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use sonde_common::preload::{ENTRY, LOWEST_DESCRIPTOR, Occasion, Request, VARIABLE};

/// Asks the collector at `socket` as the library would. The result must stay open until the command has started.
/// It is `None` if the command is to run as it is, and then the profile says why.
pub fn add_library(command: &mut Command, socket: &str) -> Option<OwnedFd> {
    let path = which::which(command.get_program()).ok()?;
    let program = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let request = Request {
        occasion: Occasion::EXEC,
        program: program.as_raw_fd() as u64,
        ..bytemuck::zeroed()
    };
    let mut connection =
        UnixStream::connect_addr(&SocketAddr::from_abstract_name(socket).ok()?).ok()?;
    let peer = rustix::net::sockopt::socket_peercred(&connection).ok()?.uid;
    (peer.is_root() || peer == rustix::process::geteuid()).then_some(())?;
    connection.write_all(bytemuck::bytes_of(&request)).ok()?;

    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut room);
    let flags = RecvFlags::CMSG_CLOEXEC;
    rustix::net::recvmsg(&connection, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)
        .ok()?;
    let RecvAncillaryMessage::ScmRights(mut sent) = control.drain().next()? else { return None };
    let library = rustix::io::fcntl_dupfd_cloexec(sent.next()?, LOWEST_DESCRIPTOR as i32).ok()?;
    rustix::io::fcntl_setfd(&library, FdFlags::empty()).ok()?;

    let mut value = std::env::var_os(VARIABLE).unwrap_or_default();
    value.push(format!("{ENTRY}{}", library.as_raw_fd()));
    command.env(VARIABLE, value);
    Some(library)
}
