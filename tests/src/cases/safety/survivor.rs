//! A running survivor.c, and whether anything has been done to it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;

use super::{eventually, state};
use crate::harness::{Mpi, Running, Scratch};

pub struct Survivor {
    pub pid: Pid,
    beats: PathBuf,
}

/// A byte of code that differs from its file's.
pub struct Change {
    pub path: String,
    pub address: u64,
    pub byte: u8,
}

/// With an MPI library of its own, since the probes in one are every recording's.
pub fn install(scratch: &Scratch) -> Result<PathBuf> {
    let program = scratch.copy(&Mpi::Mpich.workload("survivor.c").build()?, "survivor")?;
    let library = Mpi::library_of(&program)?;
    scratch.copy(&library, &library.file_name().context("no name")?.to_string_lossy())?;
    Ok(program)
}

pub fn with_library(scratch: &Scratch, mut command: Command) -> Command {
    // UCX would rewrite some of libc's code.
    command
        .env("LD_LIBRARY_PATH", scratch.folder())
        .envs([("UCX_MEM_EVENTS", "no"), ("UCX_MEM_MMAP_HOOK_MODE", "none")]);
    command
}

pub fn expect_right_results(scratch: &Scratch, running: Running) -> Result<()> {
    fs::write(scratch.path("stop"), "")?;
    let outcome = running.with_new_deadline().finish()?.exited_with(0)?;
    ensure!(outcome.stdout == "all right\n", "{outcome}");
    Ok(())
}

impl Survivor {
    pub fn find(scratch: &Scratch, name: &str) -> Result<Self> {
        let beats = scratch.path(&format!("{name}.beats"));
        eventually("the target starts", || Ok(beats.metadata().is_ok_and(|file| file.len() > 0)))?;
        Ok(Self {
            pid: Pid::from_raw(fs::read_to_string(scratch.path(&format!("{name}.pid")))?.parse()?),
            beats,
        })
    }

    pub fn memory(&self) -> Result<File> {
        Ok(File::open(format!("/proc/{}/mem", self.pid))?)
    }

    pub fn expect_to_go_on(&self) -> Result<()> {
        let before = self.beats.metadata()?.len();
        eventually("the target goes on", || {
            self.expect_running()?;
            Ok(self.beats.metadata()?.len() > before + 1)
        })
    }

    pub fn expect_unharmed(&self) -> Result<()> {
        self.expect_to_go_on()?;
        let mut changes = Vec::new();
        let restored = eventually("its code has no breakpoint", || {
            self.expect_running()?;
            changes = self.changes()?;
            Ok(changes.is_empty())
        });
        restored.with_context(|| match changes.first() {
            Some(Change { path, byte, .. }) => {
                format!("{} bytes differ, such as {byte:#x} in {path}", changes.len())
            }
            None => "its code cannot be read".into(),
        })
    }

    fn expect_running(&self) -> Result<()> {
        let state = state(self.pid);
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid)).unwrap_or_default();
        let status = stat.split_whitespace().last().unwrap_or_default();
        let is_running = state.is_some_and(|state| !"TtZ".contains(state));
        ensure!(is_running, "the target is {state:?}, with the wait status {status}");
        Ok(())
    }

    /// In the program, the MPI library, libc and the loader.
    pub fn changes(&self) -> Result<Vec<Change>> {
        let (maps, memory) = (format!("/proc/{}/maps", self.pid), self.memory()?);
        let (mut missing, mut changes) =
            (vec!["/survivor", "/libmpich", "/libc.so", "/ld-"], vec![]);
        for line in fs::read_to_string(maps)?.lines() {
            let [range, "r-xp", offset, _, _, path] =
                line.split_whitespace().collect::<Vec<_>>()[..]
            else {
                continue;
            };
            let Some(index) = missing.iter().position(|name| path.contains(name)) else { continue };
            missing.remove(index);
            let hex = |text| u64::from_str_radix(text, 16);
            let (start, end) = range.split_once('-').context("no range")?;
            let mut mapped = vec![0; usize::try_from(hex(end)? - hex(start)?)?];
            let mut stored = mapped.clone();
            memory.read_exact_at(&mut mapped, hex(start)?)?;
            File::open(path)?.read_exact_at(&mut stored, hex(offset)?)?;
            if mapped != stored {
                let pairs = (hex(start)?..).zip(mapped.into_iter().zip(stored));
                let changed = pairs.filter(|(_, (mapped, stored))| mapped != stored);
                let change = |(address, (byte, _))| Change { path: path.into(), address, byte };
                changes.extend(changed.map(change));
            }
        }
        ensure!(missing.is_empty(), "{missing:?} are not mapped");
        Ok(changes)
    }
}
