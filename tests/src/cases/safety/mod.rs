//! The promises of docs/safety.md.

mod endurance;
mod files;
mod habits;
mod kills;
mod load;
mod signals;
mod survivor;
mod waits;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::unistd::Pid;
use serde_json::json;

use crate::harness::{Report, Scratch, Suite, Workload, machine};

const ALL: &str = "mpi,cpu,memory,counters";

/// What oddities.c ends with.
const STATUS: i32 = 42;
const OUTPUT: &str = "the end\n";

pub fn register(suite: &mut Suite) {
    kills::register(suite);
    endurance::register(suite);
    habits::register(suite);
    signals::register(suite);
    waits::register(suite);
    files::register(suite);
    load::register(suite);
}

fn oddities() -> Result<PathBuf> {
    Workload::new("gcc", "oddities.c").build()
}

/// With every collector, and with its ticks counted. The mode is still to be added.
fn record_oddities(scratch: &Scratch, options: &[&str]) -> Result<Command> {
    let mut record = scratch.record(ALL, &[&["--calls", "tick"], options].concat())?;
    record.arg(oddities()?);
    Ok(record)
}

fn expect_ticks(report: &Report, calls: u64) -> Result<()> {
    report.one("call_edges", json!({"caller": "ticks"}))?.expect(json!({"calls": calls})).map(drop)
}

/// How often to repeat something: what the environment's `variable` says, or else `usual`.
fn rounds(variable: &str, usual: u32) -> Result<u32> {
    std::env::var(variable).map_or(Ok(usual), |text| Ok(text.parse()?))
}

fn eventually(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + machine::patience();
    while !holds()? {
        ensure!(Instant::now() < deadline, "it never came true that {what}");
        sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// The letter that `ps` would show; `None` once it has ended.
fn state(pid: Pid) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| !"ZX".contains(*state))
}

/// Those that this case has started: they have its folder in their environment.
fn collectors(scratch: &Scratch) -> Result<Vec<Pid>> {
    let mark = format!("TMPDIR={}", scratch.folder().display());
    let has = |pid: &Pid, file: &str, word: &str| {
        let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        bytes.split(|&byte| byte == 0).any(|own| own == word.as_bytes())
    };
    let pids = fs::read_dir("/proc")?
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(pids
        .map(Pid::from_raw)
        .filter(|pid| has(pid, "cmdline", "collector") && has(pid, "environ", &mark))
        .filter(|pid| !has(pid, "comm", "probe-keeper\n"))
        .collect())
}
