//! A child process that parses hostile input for the collector. It runs under limits on memory and
//! CPU time, so such input can kill only the child.
//!
//! The child gives up root before it gets here: see `session::privileges::drop_all`.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::kernel::signals::ENDING;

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
        send(self.socket.get_ref(), &request)?;
        let mut answer = String::new();
        self.socket.read_line(&mut answer)?;
        Ok(serde_json::from_str(&answer)?)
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
        send(&socket, &answer(serde_json::from_str(&request?)?))?;
    }
    Ok(())
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}
