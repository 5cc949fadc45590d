//! The socket on which the preloaded libraries of a job reach their collector.

use std::fs::File;
use std::io::{IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::Uid;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown};
use sonde_common::holds::HOLD_LIMIT_NS;
use sonde_common::preload::{ADMIT, Occasion, PRELOAD, Request};
use sonde_common::task::Pid;

use super::{library, suitability};
use crate::kernel::memory::Memory;
use crate::kernel::system::now_ns;
use crate::target::user::User;

/// A thread that waits until this is dropped, or until [`HOLD_LIMIT_NS`] has passed.
pub struct Hold {
    pub pid: Pid,
    pub request: Request,
    pub since_ns: u64,
    _connection: UnixStream,
}

pub enum News {
    Held(Hold),
    /// The process is about to run a program, which gets the library unless there is a reason against that.
    Exec(Pid, Result<()>),
}

/// It stops listening when it is dropped.
pub struct Server {
    pub name: String,
    pub library: File,
    listener: UnixListener,
}

struct Service {
    library: File,
    user: Option<User>,
    tell: Box<dyn Fn(News) + Send + Sync>,
}

impl Server {
    /// Serves the processes of `user`, or those of this process's own.
    pub fn start(user: Option<User>, tell: impl Fn(News) + Send + Sync + 'static) -> Result<Self> {
        let name = format!("sonde/holds-{:020}", fastrand::u64(..));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        let library = library::create(name.as_bytes().try_into()?)?;
        let service = Service { library: library.try_clone()?, user, tell: Box::new(tell) };
        let (service, own) = (Arc::new(service), listener.try_clone()?);
        std::thread::Builder::new().spawn(move || {
            // To look at a program can take long, and must keep no other process waiting.
            while let Some(connection) = accept(&own) {
                let service = service.clone();
                let _ = std::thread::Builder::new().spawn(move || service.serve(connection));
            }
        })?;
        Ok(Self { name, library, listener })
    }
}

/// It is `None` once the socket has been shut down.
fn accept(listener: &UnixListener) -> Option<UnixStream> {
    loop {
        match listener.accept() {
            Ok((connection, _)) => return Some(connection),
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => return None,
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.listener, Shutdown::Both);
    }
}

impl Service {
    fn serve(&self, mut connection: UnixStream) -> Result<()> {
        let peer = rustix::net::sockopt::socket_peercred(&connection)?;
        let own = self.user.as_ref().map_or_else(Uid::effective, |user| user.uid);
        anyhow::ensure!(peer.uid.as_raw() == own.as_raw());
        connection.set_read_timeout(Some(Duration::from_nanos(HOLD_LIMIT_NS)))?;
        let (pid, mut request) = (Pid(peer.pid.as_raw_pid() as u32), bytemuck::zeroed::<Request>());
        connection.read_exact(bytemuck::bytes_of_mut(&mut request))?;
        if request.occasion == Occasion::EXEC {
            let verdict = suitability::check(pid, request.program, self.user.as_ref());
            let Some(verdict) = verdict else { return Ok(()) };
            let is_suitable = verdict.is_ok();
            (self.tell)(News::Exec(pid, verdict));
            return if is_suitable { self.send_library(&connection) } else { Ok(()) };
        }
        if Memory::open(pid).is_err() {
            connection.write_all(&[ADMIT])?;
            connection.read_exact(&mut [0])?;
        }
        (self.tell)(News::Held(Hold { pid, request, since_ns: now_ns(), _connection: connection }));
        Ok(())
    }

    fn send_library(&self, connection: &UnixStream) -> Result<()> {
        let (library, mut room) =
            ([self.library.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut control = SendAncillaryBuffer::new(&mut room);
        control.push(SendAncillaryMessage::ScmRights(&library));
        let answer = [IoSlice::new(&[PRELOAD])];
        let sent = rustix::net::sendmsg(connection, &answer, &mut control, SendFlags::NOSIGNAL);
        sent.map(drop).context("it has ended")
    }
}
