//! SIGKILL of either half of sonde, or of both, at random moments.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{collectors, eventually, state};
use crate::cases::EVERYWHERE;
use crate::harness::{Mpi, PROFILE, Place, Run, Scratch, Suite, machine};

pub fn register(suite: &mut Suite) {
    suite.add(EVERYWHERE, the_target_goes_on_and_no_probe_stays);
}

fn moments() -> Result<u32> {
    let usual = if machine::place() == Place::Host { 24 } else { 4 };
    std::env::var("SONDE_TEST_KILLS").map_or(Ok(usual), |text| Ok(text.parse()?))
}

struct Target {
    pid: Pid,
    beats: PathBuf,
}

fn the_target_goes_on_and_no_probe_stays(scratch: &Scratch) -> Result<()> {
    // A library of its own, since the probes in one are every recording's.
    let program = scratch.copy(&Mpi::Mpich.workload("survivor.c").build()?, "survivor")?;
    let library = Mpi::library_of(&program)?;
    scratch.copy(&library, &library.file_name().context("no name")?.to_string_lossy())?;
    let with_library = |mut command: Command| {
        // UCX would rewrite some of libc's code.
        command
            .env("LD_LIBRARY_PATH", scratch.folder())
            .envs([("UCX_MEM_EVENTS", "no"), ("UCX_MEM_MMAP_HOOK_MODE", "none")]);
        command
    };
    let old = with_library(scratch.command(&program)).arg("old").start()?;
    let target = Target::find(scratch, "old")?;
    let record = |launches: bool| -> Result<Command> {
        let mut record = with_library(scratch.sonde()?);
        record.args([
            "record",
            "-o",
            PROFILE,
            "--calls",
            "tick",
            "--depth",
            "2",
            "-F",
            "99",
            "--duration",
            "300ms",
        ]);
        match launches {
            true => record.arg(&program).arg("new"),
            false => record.args(["-p", &target.pid.to_string()]),
        };
        Ok(record)
    };
    let start = Instant::now();
    record(false)?.succeed()?;
    eventually("the first collector ends", || Ok(collectors(scratch)?.is_empty()))?;
    let (whole, mut random, mut programs) =
        (start.elapsed(), fastrand::Rng::with_seed(8), BTreeSet::new());

    for moment in 0..moments()? {
        let (delay, launches, victims) =
            (whole.mul_f64(random.f64()), moment % 4 == 3, random.u8(1..=3));
        let mut attempt = || -> Result<()> {
            let _ = fs::remove_file(scratch.path("new.pid"));
            let sonde = record(launches)?.start()?;
            sleep(delay);
            for collector in collectors(scratch)? {
                programs.extend(programs_of(collector));
                let _ = (victims & 1 != 0).then(|| kill(collector, Signal::SIGKILL));
            }
            let _ = (victims & 2 != 0).then(|| kill(sonde.pid(), Signal::SIGKILL));
            eventually("no collector is left", || Ok(collectors(scratch)?.is_empty()))?;
            target.expect_unharmed()?;
            // The command writes this at once, if it was started at all.
            sleep(Duration::from_millis(if launches { 200 } else { 0 }));
            if launches && scratch.has("new.pid") {
                let new = Target::find(scratch, "new")?;
                new.expect_unharmed()?;
                kill(new.pid, Signal::SIGKILL)?;
            }
            Ok(())
        };
        attempt().with_context(|| {
            format!("moment {moment}: victims {victims}, after {delay:?} of {whole:?}")
        })?;
    }
    ensure!(!programs.is_empty(), "no collector lived to load a program");
    eventually("the kernel has none of their programs", || {
        let listing =
            scratch.command(machine::program("bpftool")?).args(["prog", "list"]).succeed()?.stdout;
        Ok(listing
            .lines()
            .filter_map(|line| line.split_once(':'))
            .all(|(id, _)| !programs.contains(id)))
    })?;
    fs::write(scratch.path("stop"), "")?;
    let outcome = old.with_new_deadline().finish()?.exited_with(0)?;
    ensure!(outcome.stdout == "all right\n", "{outcome}");
    Ok(())
}

fn programs_of(pid: Pid) -> Vec<String> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
    let facts: String =
        descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok()).collect();
    facts.lines().filter_map(|line| Some(line.strip_prefix("prog_id:")?.trim().into())).collect()
}

impl Target {
    fn find(scratch: &Scratch, name: &str) -> Result<Self> {
        let beats = scratch.path(&format!("{name}.beats"));
        eventually("the target starts", || Ok(beats.metadata().is_ok_and(|file| file.len() > 0)))?;
        Ok(Self {
            pid: Pid::from_raw(fs::read_to_string(scratch.path(&format!("{name}.pid")))?.parse()?),
            beats,
        })
    }

    fn expect_unharmed(&self) -> Result<()> {
        let before = self.beats.metadata()?.len();
        let expect_running = || {
            let state = state(self.pid);
            let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid)).unwrap_or_default();
            let status = stat.split_whitespace().last().unwrap_or_default();
            let is_running = state.is_some_and(|state| !"TtZ".contains(state));
            ensure!(is_running, "the target is {state:?}, with the wait status {status}");
            Ok(())
        };
        eventually("the target goes on", || {
            expect_running()?;
            Ok(self.beats.metadata()?.len() > before + 1)
        })?;
        let mut changes = Vec::new();
        let restored = eventually("its code has no breakpoint", || {
            expect_running()?;
            changes = self.changes_to_its_code()?;
            Ok(changes.is_empty())
        });
        restored.with_context(|| changes.join(", "))
    }

    /// In the program, the MPI library, libc and the loader.
    fn changes_to_its_code(&self) -> Result<Vec<String>> {
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.pid))?;
        let memory = File::open(format!("/proc/{}/mem", self.pid))?;
        let (mut missing, mut changes) =
            (vec!["/survivor", "/libmpich", "/libc.so", "/ld-"], vec![]);
        for line in maps.lines() {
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
                let pairs = (hex(offset)?..).zip(mapped.iter().zip(&stored));
                let changed = pairs.filter(|(_, (mapped, stored))| mapped != stored).take(4);
                changes
                    .extend(changed.map(|(at, (byte, _))| format!("{path}+{at:#x} is {byte:#x}")));
            }
        }
        changes.extend(missing.iter().map(|name| format!("{name} is not mapped")));
        Ok(changes)
    }
}
