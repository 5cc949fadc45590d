//! Turns addresses into functions, files and lines, in a process for each binary.
//!
//! DWARF has many ways to ask for more stack, memory or time than there is: entries nest, and any
//! number of them can share one long list. The kernel's limits on a process cover all of those, and
//! if it dies only that binary's lines are lost.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::Stdio;

use anyhow::{Context, Result};

use super::dwarf::DwarfContext;
pub use super::dwarf::Line;
use super::elf::Elf;
use super::sandbox::{self, Sandbox};

/// The collector's handle on the child that reads one binary's DWARF.
pub struct DwarfReader(Sandbox);

impl DwarfReader {
    pub fn start(debug: &Elf, supplement: Option<&Elf>) -> io::Result<Self> {
        let supplement = supplement.map(|elf| elf.file.try_clone()).transpose()?;
        let files =
            [debug.file.try_clone()?.into(), supplement.map_or_else(Stdio::null, Stdio::from)];
        Sandbox::start("dwarf", files).map(Self)
    }

    /// Returns the inlined functions at each address, innermost first, and last the function that
    /// holds them.
    pub fn lines(&mut self, addresses: &[u64]) -> io::Result<Vec<Vec<Line>>> {
        self.0.request(addresses)
    }
}

/// Runs `sonde dwarf`, the child's side.
pub fn serve() -> Result<()> {
    let debug = Elf::open(File::from(io::stdout().as_fd().try_clone_to_owned()?))?;
    let supplement = Elf::open(File::from(io::stderr().as_fd().try_clone_to_owned()?)).ok();
    let mib: u64 = [&debug].into_iter().chain(&supplement).map(|elf| elf.stored_bytes >> 20).sum();
    sandbox::confine(512 + 64 * mib, 20 + 4 * mib)?;
    let context = DwarfContext::read(&debug, supplement.as_ref()).context("it is no DWARF")?;
    sandbox::serve(|addresses: Vec<u64>| {
        Vec::from_iter(addresses.into_iter().map(|at| context.lines(at)))
    })
}
