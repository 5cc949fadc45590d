//! A running batches.c, which makes known calls each time that it is told to.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use nix::unistd::Pid;
use serde_json::json;

use super::{Mpi, Report, Run, Running, Scratch};

pub struct Batches<'a> {
    scratch: &'a Scratch,
    running: Running,
    /// The id that the process has in its own namespace.
    pub pid: Pid,
    done: u32,
}

impl<'a> Batches<'a> {
    pub fn program() -> Result<PathBuf> {
        Mpi::Mpich.workload("batches.c").build()
    }

    /// `command` runs the [`program`](Self::program).
    pub fn start_by(scratch: &'a Scratch, command: &mut Command) -> Result<Self> {
        Self::when_ready(scratch, command.start()?)
    }

    /// Waits until the program, which has been started already, is ready for its first batch.
    pub fn when_ready(scratch: &'a Scratch, mut running: Running) -> Result<Self> {
        let pid = running.wait_for_pid(&scratch.path("ready.0"))?;
        Ok(Self { scratch, running, pid, done: 0 })
    }

    pub fn start(scratch: &'a Scratch) -> Result<Self> {
        Self::start_by(scratch, &mut scratch.command(Self::program()?))
    }

    /// Starts a recording of the process into `file`, and returns once that is under way.
    pub fn attach(&self, file: &str, options: &[&str]) -> Result<Running> {
        let mut sonde = self.scratch.sonde()?;
        sonde.args(["record", "-o", file, "-p", &self.running.pid().to_string()]).args(options);
        let mut sonde = sonde.start()?;
        sonde.wait_for_file(&self.scratch.path(file))?;
        Ok(sonde)
    }

    pub fn run_one(&mut self) -> Result<()> {
        self.done += 1;
        fs::write(self.scratch.path(&format!("go-{}", self.done)), "")?;
        self.running.wait_for_file(&self.scratch.path(&format!("done-{}.0", self.done)))
    }

    /// Ends the process, and checks that all its results were right.
    pub fn finish(self) -> Result<()> {
        fs::write(self.scratch.path("stop"), "")?;
        self.running.finish()?.exited_with(0).map(drop)
    }

    /// Checks that a profile has the calls of this many batches, and no others.
    pub fn expect(report: &Report, batches: u64) -> Result<()> {
        let calls = 101 * batches;
        for (op, bytes) in [("Irecv", 0), ("Send", 28), ("Wait", 0)] {
            let figures =
                json!({"calls": calls, "sent_bytes": calls * bytes, "calls_estimated": false});
            report.one("mpi_ops", json!({"op": op}))?.expect(figures)?;
        }
        report.expect_rows("mpi_ops", 3)?;
        report.expect_rows("losses", 0)
    }
}
