//! Turns addresses into functions, files and lines, in a process for each binary.
//!
//! DWARF has many ways to ask for more stack, memory or time than there is: entries nest, and any
//! number of them can share one long list. A process under the kernel's limits meets them all, and
//! takes only that binary's lines with it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::SigSet;
use serde::Serialize;

pub use super::dwarf::Line;
use super::dwarf::Lookup;
use super::elf::Elf;
use crate::kernel::signals::ENDING;

/// The DWARF of one binary.
pub struct Source {
    reader: Child,
    socket: BufReader<UnixStream>,
}

impl Source {
    /// Runs `sonde dwarf`, whose three streams are a socket and the two files.
    pub fn start(debug: &Elf, supplement: Option<&Elf>) -> io::Result<Self> {
        let (socket, other_end) = UnixStream::pair()?;
        let supplement = supplement.map(|elf| elf.file.try_clone()).transpose()?;
        let reader = Command::new("/proc/self/exe")
            .arg0("sonde")
            .arg("dwarf")
            .stdin(OwnedFd::from(other_end))
            .stdout(debug.file.try_clone()?)
            .stderr(supplement.map_or_else(Stdio::null, Stdio::from))
            .spawn()?;
        Ok(Self { reader, socket: BufReader::new(socket) })
    }

    /// For each address: its inlined functions, innermost first, and last the one that holds them.
    pub fn lines(&mut self, addresses: &[u64]) -> io::Result<Vec<Vec<Line>>> {
        send(self.socket.get_ref(), &addresses)?;
        let mut answer = String::new();
        self.socket.read_line(&mut answer)?;
        Ok(serde_json::from_str(&answer)?)
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        let _ = self.reader.kill();
        let _ = self.reader.wait();
    }
}

/// The other end of a [`Source`].
pub fn serve() -> Result<()> {
    // Slurm signals every process of a step, and the last profile is still to be written.
    SigSet::from_iter(ENDING).thread_block()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let debug = Elf::open(File::from(io::stdout().as_fd().try_clone_to_owned()?))?;
    let supplement = Elf::open(File::from(io::stderr().as_fd().try_clone_to_owned()?)).ok();
    confine([&debug].into_iter().chain(&supplement).map(|elf| elf.stored_bytes >> 20).sum())?;
    let lookup = Lookup::read(&debug, supplement.as_ref()).context("it is no DWARF")?;
    for question in BufReader::new(&socket).lines() {
        let addresses: Vec<u64> = serde_json::from_str(&question?)?;
        let answer: Vec<_> = addresses.into_iter().map(|address| lookup.lines(address)).collect();
        send(&socket, &answer)?;
    }
    Ok(())
}

fn confine(file_mib: u64) -> Result<()> {
    let limits = [
        (Resource::RLIMIT_DATA, (512 + 64 * file_mib).saturating_mul(1 << 20)),
        (Resource::RLIMIT_CPU, 20 + 4 * file_mib),
        (Resource::RLIMIT_CORE, 0),
    ];
    for (resource, limit) in limits {
        let limit = limit.min(nix::sys::resource::getrlimit(resource)?.1);
        setrlimit(resource, limit, limit)?;
    }
    // A core pattern that is a pipe ignores the limit.
    Ok(nix::sys::prctl::set_dumpable(false)?)
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}
