//! Turns addresses into functions, files and lines, in child processes.
//!
//! DWARF has many ways to ask for more stack, memory or time than there is: entries nest, and any
//! number of them can share one long list. The kernel's limits on a process cover all of those, and
//! if it dies only that binary's lines are lost.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};

use super::debug_file::SplitFile;
use super::dwarf::DwarfContext;
pub use super::dwarf::{Answer, Line, Question};
use super::elf::Elf;
use super::sandbox::{self, Sandbox};

/// Starting a child takes longer than reading a file of up to this size anew for each request.
const SMALL_BYTES: u64 = 64 << 10;

/// A shared child is replaced after this many requests, long before it could use up its CPU time.
const REQUESTS_A_CHILD: u32 = 500;

/// The collector's handle on one binary's DWARF.
pub struct DwarfReader {
    host: Host,
    find_split: FindSplit,
    /// This names a file that the DWARF refers to, and that has not been found.
    pub missing: Option<String>,
}

/// This opens the files that may be the wanted one.
pub type FindSplit = Box<dyn Fn(SplitFile) -> Vec<File> + Send>;

/// A large binary has a child to itself.
enum Host {
    Large(Sandbox),
    Small(File),
}

/// The child that reads all small binaries, and how many requests it has had.
#[derive(Default)]
pub struct SharedChild(Option<(Sandbox, u32)>);

impl DwarfReader {
    pub fn start(debug: &Elf, supplement: Option<&Elf>, find_split: FindSplit) -> io::Result<Self> {
        let file = debug.file.try_clone()?;
        let host = if supplement.is_none() && file.metadata()?.len() <= SMALL_BYTES {
            Host::Small(file)
        } else {
            let supplement = supplement.map(|elf| elf.file.try_clone()).transpose()?;
            let files = [file.into(), supplement.map_or_else(Stdio::null, Stdio::from)];
            Host::Large(Sandbox::start("dwarf", files)?)
        };
        Ok(Self { host, find_split, missing: None })
    }

    pub fn ask(&mut self, question: &Question, shared: &mut SharedChild) -> io::Result<Answer> {
        let answer = self.request(question, shared)?;
        self.missing = self.missing.take().or_else(|| answer.missing.clone());
        Ok(answer)
    }

    fn request(&mut self, question: &Question, shared: &mut SharedChild) -> io::Result<Answer> {
        let file = match &mut self.host {
            Host::Large(child) => return child.request_with_files(question, &self.find_split),
            Host::Small(file) => file,
        };
        let mut bytes = vec![0; file.metadata()?.len().min(SMALL_BYTES) as usize];
        file.read_exact_at(&mut bytes, 0)?;
        let (mut child, requests) = match shared.0.take() {
            Some((child, requests @ ..REQUESTS_A_CHILD)) => (child, requests),
            _ => (Sandbox::start("dwarf", [Stdio::null(), Stdio::null()])?, 0),
        };
        let answer: Option<_> = child.request_with_files((bytes, question), &self.find_split)?;
        shared.0 = Some((child, requests + 1));
        answer.ok_or(io::ErrorKind::InvalidData.into())
    }
}

/// Runs `sonde dwarf`, the child's side. Without a binary for its output, it is the shared child.
pub fn serve() -> Result<()> {
    let open = |stream: &dyn AsFd| Elf::open(stream.as_fd().try_clone_to_owned().ok()?.into()).ok();
    let (debug, supplement) = (open(&io::stdout()), open(&io::stderr()));
    let mib: u64 = debug.iter().chain(&supplement).map(|elf| elf.stored_bytes >> 20).sum();
    sandbox::confine(512 + 64 * mib, 20 + 4 * mib)?;
    let fetch = |wanted: &SplitFile| sandbox::fetch(wanted).unwrap_or_default();
    let Some(debug) = debug else {
        return sandbox::serve(|(bytes, question): (Vec<u8>, _)| {
            let mut file = File::from(memfd_create("binary", MemfdFlags::CLOEXEC).ok()?);
            file.write_all(&bytes).ok()?;
            Some(DwarfContext::read(&Elf::open(file).ok()?, None, fetch)?.answer(question))
        });
    };
    let context =
        DwarfContext::read(&debug, supplement.as_ref(), fetch).context("it is no DWARF")?;
    sandbox::serve(|question| context.answer(question))
}
