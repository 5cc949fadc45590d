//! What a running process has mapped and open, and where its code differs from its files.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use object::Endianness;
use object::elf::{FileHeader64, PF_X, PT_LOAD};
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader};

/// How the path of the agent's file starts.
pub const AGENT: &str = "/memfd:sonde-agent-";

const PAGE: usize = 4096;

/// A byte of code that differs from its file's.
pub struct Change {
    pub path: String,
    pub address: u64,
    pub byte: u8,
    /// Whether the byte lies in the unused end of the last page, where the stub that loads the
    /// agent stays.
    pub is_past_the_segment: bool,
}

/// Keeps the MPI libraries from rewriting some of libc's code.
pub fn without_hooks(command: &mut Command) -> &mut Command {
    command.envs([
        ("UCX_MEM_EVENTS", "no"),
        ("UCX_MEM_MMAP_HOOK_MODE", "none"),
        ("OMPI_MCA_memory", "^patcher"),
    ])
}

pub fn mappings(pid: Pid) -> Result<String> {
    Ok(fs::read_to_string(format!("/proc/{pid}/maps"))?)
}

/// Each open descriptor's number, with what it leads to.
pub fn descriptors(pid: Pid) -> Result<Vec<(u32, String)>> {
    let mut all = Vec::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
        let entry = entry?;
        // It may have been closed since it was listed.
        if let Ok(target) = entry.path().read_link() {
            all.push((entry.file_name().to_string_lossy().parse()?, target.display().to_string()));
        }
    }
    Ok(all)
}

/// The changes in the binaries whose paths contain one of `names`. Each must be mapped.
pub fn changes(pid: Pid, names: &[&str]) -> Result<Vec<Change>> {
    let memory = File::open(format!("/proc/{pid}/mem"))?;
    let (mut missing, mut changes) = (names.to_vec(), Vec::new());
    for line in mappings(pid)?.lines() {
        let [range, "r-xp", offset, _, _, path] = line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            continue;
        };
        if !names.iter().any(|name| path.contains(name)) {
            continue;
        }
        missing.retain(|name| !path.contains(name));
        let hex = |text| u64::from_str_radix(text, 16);
        let (start, end) = range.split_once('-').context("no range")?;
        let (start, offset, file) = (hex(start)?, hex(offset)?, File::open(path)?);
        let mut mapped = vec![0; usize::try_from(hex(end)? - start)?];
        let mut stored = mapped.clone();
        memory.read_exact_at(&mut mapped, start)?;
        file.read_exact_at(&mut stored, offset)?;
        let segment_end = start + end_of_code(file)? - offset;
        // Whole pages compare much faster than bytes.
        let pages = (start..).step_by(PAGE).zip(mapped.chunks(PAGE).zip(stored.chunks(PAGE)));
        for (page, (mapped, stored)) in pages.filter(|(_, (mapped, stored))| mapped != stored) {
            let pairs = (page..).zip(mapped.iter().zip(stored));
            let changed = pairs.filter(|(_, (mapped, stored))| mapped != stored);
            changes.extend(changed.map(|(address, (&byte, _))| Change {
                path: path.into(),
                address,
                byte,
                is_past_the_segment: address >= segment_end,
            }));
        }
    }
    ensure!(missing.is_empty(), "{missing:?} are not mapped");
    Ok(changes)
}

/// Returns those [`changes`] that are in code which the binaries themselves have.
pub fn changed_code(pid: Pid, names: &[&str]) -> Result<Vec<Change>> {
    let mut changes = changes(pid, names)?;
    changes.retain(|change| !change.is_past_the_segment);
    Ok(changes)
}

pub fn expect_none(changes: &[Change]) -> Result<()> {
    let Some(Change { path, address, byte, .. }) = changes.first() else { return Ok(()) };
    anyhow::bail!("{} bytes differ, such as {byte:#x} at {address:#x} in {path}", changes.len())
}

/// The offset in an ELF file at which its last executable segment ends.
fn end_of_code(file: File) -> Result<u64> {
    let data = &ReadCache::new(file);
    let header = FileHeader64::<Endianness>::parse(data)?;
    let endian = header.endian()?;
    let segments = header.program_headers(endian, data)?.iter();
    let code = segments.filter(|segment| {
        segment.p_type(endian) == PT_LOAD && segment.p_flags(endian).contains(PF_X)
    });
    code.map(|segment| segment.p_offset(endian) + segment.p_filesz(endian)).max().context("no code")
}
