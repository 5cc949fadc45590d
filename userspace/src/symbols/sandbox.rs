//! A child process that parses hostile input for the collector. It runs under limits on memory and
//! CPU time, so such input can kill only the child.
//!
//! The child gives up root before it gets here: see `session::privileges::drop_all`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::kernel::signals::ENDING;

/// A line from the child that starts with this asks for files, and is no answer yet.
const WANT_MARK: &str = "?";

/// One want gets at most this many files.
const MAX_FILES: usize = 16;

pub struct Sandbox {
    process: Child,
    socket: BufReader<UnixStream>,
}

impl Sandbox {
    /// Starts `sonde SUBCOMMAND`. Its standard input is the socket, so the other two streams can
    /// carry files.
    pub fn start(subcommand: &str, [out, error]: [Stdio; 2]) -> io::Result<Self> {
        let (socket, other_end) = UnixStream::pair()?;
        let process = Command::new("/proc/self/exe")
            .arg0("sonde")
            .arg(subcommand)
            .stdin(OwnedFd::from(other_end))
            .stdout(out)
            .stderr(error)
            .spawn()?;
        Ok(Self { process, socket: BufReader::new(socket) })
    }

    pub fn request<A: DeserializeOwned>(&mut self, request: impl Serialize) -> io::Result<A> {
        self.request_with_files(request, |(): ()| Vec::new())
    }

    /// The child cannot open the user's files, so `supply` does that for each [`fetch`].
    pub fn request_with_files<W: DeserializeOwned, A: DeserializeOwned>(
        &mut self,
        request: impl Serialize,
        supply: impl Fn(W) -> Vec<File>,
    ) -> io::Result<A> {
        send(self.socket.get_ref(), "", &request)?;
        loop {
            let mut line = String::new();
            self.socket.read_line(&mut line)?;
            let Some(want) = line.strip_prefix(WANT_MARK) else {
                return Ok(serde_json::from_str(&line)?);
            };
            let files = supply(serde_json::from_str(want)?);
            let files: Vec<_> = files.iter().take(MAX_FILES).map(AsFd::as_fd).collect();
            let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
            let mut rights = SendAncillaryBuffer::new(&mut room);
            rights.push(SendAncillaryMessage::ScmRights(&files));
            let byte = [IoSlice::new(&[0])];
            rustix::net::sendmsg(self.socket.get_ref(), &byte, &mut rights, SendFlags::NOSIGNAL)?;
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Sets the limits. The child calls this before it reads anything costly.
pub fn confine(mib: u64, cpu_seconds: u64) -> Result<()> {
    // Slurm signals every process of a step, and the last profile is still to be written.
    SigSet::from_iter(ENDING).thread_block()?;
    let limits =
        [(Resource::RLIMIT_DATA, mib.saturating_mul(1 << 20)), (Resource::RLIMIT_CPU, cpu_seconds)];
    for (resource, limit) in limits {
        let limit = limit.min(getrlimit(resource)?.1);
        setrlimit(resource, limit, limit)?;
    }
    // A child that dies of a limit should leave no core file.
    Ok(nix::sys::prctl::set_dumpable(false)?)
}

/// Answers each [`Sandbox::request`] in the child, until the collector closes the socket.
pub fn serve<Q: DeserializeOwned, A: Serialize>(answer: impl Fn(Q) -> A) -> Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    for request in BufReader::new(&socket).lines() {
        send(&socket, "", &answer(serde_json::from_str(&request?)?))?;
    }
    Ok(())
}

/// Asks the collector for files, in the middle of a request.
pub fn fetch(want: &impl Serialize) -> io::Result<Vec<File>> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    send(&socket, WANT_MARK, want)?;
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let (mut rights, mut byte) = (RecvAncillaryBuffer::new(&mut room), [0]);
    let mut data = [IoSliceMut::new(&mut byte)];
    rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(&socket, &mut data, &mut rights, RecvFlags::CMSG_CLOEXEC)
    })?;
    Ok(match rights.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(files)) => files.map(File::from).collect(),
        _ => Vec::new(),
    })
}

fn send(mut socket: &UnixStream, mark: &str, message: &impl Serialize) -> io::Result<()> {
    let mut line = Vec::from(mark);
    serde_json::to_writer(&mut line, message)?;
    line.push(b'\n');
    socket.write_all(&line)
}
