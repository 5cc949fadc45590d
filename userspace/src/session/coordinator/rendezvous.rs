//! How the ranks of a host find their coordinator.
//!
//! They all derive the same socket name from the user, the job and the output file. The rank that
//! binds it first starts the coordinator and hands it the socket. The others connect.

use std::io::ErrorKind;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr, getsockopt};
use nix::unistd::Uid;

use crate::kernel::daemon;
use crate::profile::job::Job;
use crate::session::privileges;
use crate::target::launch::digest;

/// Another user could have taken an abstract name, so all ranks try this many names, in the same
/// order.
const NAMES: u32 = 16;

/// If a name is bound but still refuses connections after this many pauses, no coordinator has it.
const PAUSES: u32 = 200;
const PAUSE: Duration = Duration::from_millis(10);

/// Connects to the coordinator that writes `file` for `job`, and starts it if there is none.
pub fn enter(job: &Job, file: &Path) -> Result<UnixStream> {
    let uid = Uid::effective().as_raw();
    for name in (0..NAMES).map(|n| format!("host-{}", digest((uid, &job.id, file, n)))) {
        for _ in 0..PAUSES {
            match UnixListener::bind_addr(&privileges::address(&name)?) {
                Ok(listener) => {
                    // This rank connects before the coordinator starts. So even if the rank is
                    // killed now, the coordinator sees a connection close, and exits.
                    let socket = connect(&name)?;
                    return start(listener).map(|()| socket);
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                Err(error) => return Err(error).context("cannot make a socket for the ranks"),
            }
            match connect(&name) {
                Ok(socket) if getsockopt(&socket, PeerCredentials)?.uid() == uid => {
                    return Ok(socket);
                }
                Ok(_) => break,
                Err(_) => std::thread::sleep(PAUSE),
            }
        }
    }
    bail!("other users hold all the sockets on which this host's ranks could meet")
}

/// Connects without blocking, since another user's listener might never accept.
fn connect(name: &str) -> Result<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    let address = UnixAddr::new_abstract(privileges::full_name(name).as_bytes())?;
    socket::connect(socket.as_raw_fd(), &address)?;
    let socket = UnixStream::from(socket);
    socket.set_nonblocking(false)?;
    Ok(socket)
}

fn start(listener: UnixListener) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("coordinator").stdin(OwnedFd::from(listener));
    daemon::detach(command.stdout(Stdio::null()).stderr(Stdio::null()));
    command.spawn().map(drop).context("cannot start this host's coordinator")
}
