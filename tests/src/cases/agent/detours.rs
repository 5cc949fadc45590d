//! A job that leaves MPI calls by other ways than a return behaves as it does alone.

use std::fs;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use serde_json::json;

use crate::cases::{HOST, USER};
use crate::harness::{Mpi, PROFILE, Probes, Run, Running, Scratch, Suite, image};

/// What each rank of detours.cpp writes.
const SEEN: &str = "\
errno: kept 1009 times, passed on 1
fibers: 11 and 11 returns, 0 astray
handler: 3 caught
operator: 5 caught
longjmp: 7 landed
backtrace: main found 1
cancel: cancelled 1, destructed 1
";

/// The calls that each rank makes.
const CALLS: [(&str, u64); 9] = [
    ("Recv", 1009),
    ("Waitsome", 1),
    ("Wait", 2 * 11),
    ("Send", 3),
    ("Allreduce", 5),
    ("Ssend", 7),
    ("Bcast", 7 * 3),
    ("Waitany", 1),
    ("Waitall", 1),
];

pub fn register(suite: &mut Suite) {
    suite.add_for_each_mpi(USER, alone);
    suite.with_probes(&[Probes::Agent], |suite| {
        suite.add_for_each_mpi(HOST, launched);
        suite.add_for_each_mpi(HOST, attached_to);
    });
    suite.with_probes(Probes::BOTH, |suite| suite.add_for_each_mpi(HOST, as_a_bystander));
}

/// A running detours.cpp.
struct Job<'a> {
    scratch: &'a Scratch,
    running: Running,
    ranks: [Pid; 2],
}

impl<'a> Job<'a> {
    /// Adds the job's words to `command`, and returns once its ranks are past Init.
    fn start(scratch: &'a Scratch, mut command: Command, mpi: Mpi) -> Result<Self> {
        // The cache may be closed to an ordinary user.
        let program = scratch.copy(&mpi.workload("detours.cpp").build()?, "detours")?;
        let mut running =
            image::without_hooks(&mut command).args(mpi.launch(2, program)?).start()?;
        let mut pid = |name| running.wait_for_pid(&scratch.path(name));
        let ranks = [pid("ready.0")?, pid("ready.1")?];
        Ok(Self { scratch, running, ranks })
    }

    fn start_alone(scratch: &'a Scratch, mpi: Mpi) -> Result<Self> {
        Self::start(scratch, scratch.command("env"), mpi)
    }

    fn take_detours(&mut self) -> Result<()> {
        fs::write(self.scratch.path("go"), "")?;
        for rank in 0..2 {
            let done = self.running.wait_for_file(&self.scratch.path(&format!("done.{rank}")));
            let seen = fs::read_to_string(self.scratch.path(&format!("seen.{rank}")))?;
            done.with_context(|| format!("rank {rank} saw only:\n{seen}"))?;
            ensure!(seen == SEEN, "rank {rank} saw:\n{seen}");
        }
        Ok(())
    }

    fn finish(self) -> Result<()> {
        fs::write(self.scratch.path("stop"), "")?;
        self.running.finish()?.exited_with(0).map(drop)
    }
}

fn expect_calls(scratch: &Scratch) -> Result<()> {
    let report = scratch.report()?;
    let calls = |op| -> Result<u64> {
        // Nothing sees the end of a call that longjmp leaves, so it may be reported as lost instead.
        let lost = if op == "Ssend" { report.lost_to("long jump")? } else { 0 };
        Ok(report.sum("mpi_ops", json!({"op": op}), "calls")? + lost)
    };
    let found = CALLS.iter().map(|&(op, _)| Ok((op, calls(op)?))).collect::<Result<Vec<_>>>()?;
    let wanted = CALLS.map(|(op, calls)| (op, 2 * calls));
    ensure!(
        found == wanted,
        "expected {wanted:?},\nbut found {found:?}\n{}",
        report.show("losses")?
    );
    let all =
        report.sum("mpi_ops", json!({}), "calls")? + report.sum("losses", json!({}), "count")?;
    let made: u64 = wanted.iter().map(|(_, calls)| calls).sum();
    ensure!(
        all == made,
        "{all} calls were counted or lost, of {made}: {}",
        report.show("mpi_ops")?
    );
    Ok(())
}

fn alone(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let mut job = Job::start_alone(scratch, mpi)?;
    job.take_detours()?;
    job.finish()
}

fn launched(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let mut job = Job::start(scratch, scratch.record("mpi,cpu", &[])?, mpi)?;
    job.take_detours()?;
    job.finish()?;
    expect_calls(scratch)
}

fn attached_to(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let mut job = Job::start_alone(scratch, mpi)?;
    let mut sonde = scratch.attach("mpi,cpu", &["-p", &job.running.pid().to_string()])?.start()?;
    sonde.wait_for_file(&scratch.path(PROFILE))?;
    job.take_detours()?;
    sonde.interrupt()?;
    job.finish()?;
    expect_calls(scratch)
}

/// One bystander is there before the recording. Another loads the library while that goes on.
fn as_a_bystander(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let (early_folder, late_folder) = (Scratch::new()?, Scratch::new()?);
    let mut early = Job::start_alone(&early_folder, mpi)?;
    let watched = early.ranks[0];
    let mut record = || {
        let mut sonde = scratch.record("mpi,cpu", &[])?.args(mpi.job(2, "steady.c")?).start()?;
        sonde.wait_for_file(&scratch.path("ready"))?;
        let mut late = Job::start_alone(&late_folder, mpi)?;
        for job in [&mut early, &mut late] {
            job.take_detours()?;
            job.ranks.into_iter().try_for_each(expect_untouched)?;
        }
        fs::write(scratch.path("stop"), "")?;
        sonde.finish()?.exited_with(0)?;
        late.finish()
    };
    thread::scope(|scope| {
        let recording = scope.spawn(&mut record);
        while !recording.is_finished() {
            expect_untouched(watched)?;
            thread::sleep(Duration::from_millis(10));
        }
        recording.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    early.finish()?;
    let report = scratch.report()?;
    report.one("mpi_ops", json!({"op": "Barrier", "calls": 26}))?;
    report.expect_rows("mpi_ranks", 2)
}

fn expect_untouched(pid: Pid) -> Result<()> {
    let maps = image::mappings(pid)?;
    // The kernel maps a page into a process that has hit a uprobe.
    let is_clean = !maps.contains("/memfd:sonde") && !maps.contains("[uprobes");
    ensure!(is_clean, "a bystander has the mappings\n{maps}");
    image::expect_none(&image::changes(pid, &["/detours", "/libmpi", "/libc.so", "/ld-"])?)
}
