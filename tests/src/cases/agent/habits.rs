//! Jobs that are hard on an agent end as they would without one, with the right figures.

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use serde_json::json;

use crate::cases::HOST;
use crate::harness::{
    Mpi, PROFILE, Probes, Run, Scratch, Skip, Suite, ledger, machine, record_words,
};

pub fn register(suite: &mut Suite) {
    suite.with_probes(&[Probes::Agent], |suite| {
        let moves = ["own before", "own after", "library before", "library after"];
        suite.add_for_each(HOST, moves, moving_code_to_anonymous_memory);
        suite.add(HOST, under_sched_fifo_on_the_collectors_cpu);
        suite.add(HOST, many_cheap_calls_get_no_finding);
    });
    // Each pair is a seed and a number N: the workload overwrites one word in N.
    let noises = ["1 1", "2 7", "3 61", "4 251"];
    suite.add_for_each(HOST, noises, overwriting_the_shared_memory);
}

fn moving_code_to_anonymous_memory(scratch: &Scratch, words: &str) -> Result<()> {
    let job = Mpi::Mpich.job(2, "moved_code.c")?;
    scratch.record("mpi,cpu", &[])?.args(job).args(words.split(' ')).succeed()?;
    let report = scratch.report()?;
    let figures = json!({"op": "Allreduce", "calls": 2 * (5 + 13), "sent_bytes": 2 * (5 + 13) * 4});
    report.one("mpi_ops", json!({}))?.expect(figures)?;
    report.expect_rows("losses", 0)
}

/// A rank that spun while it waited for the collector would keep the collector from running.
fn under_sched_fifo_on_the_collectors_cpu(scratch: &Scratch) -> Result<()> {
    let chrt = machine::program("chrt")?;
    let trial = scratch.command(&chrt).args(["-f", "1", "true"]).succeed();
    trial.ok().context(Skip("SCHED_FIFO is not allowed here".into()))?;
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    let cpu =
        (0..CpuSet::count()).find(|&cpu| allowed.is_set(cpu) == Ok(true)).context("no CPU")?;

    let mut record = scratch.command(machine::program("taskset")?);
    record.args(["-c", &cpu.to_string()]).arg(machine::sonde()?);
    record.args(record_words("mpi", &["--depth", "2"]));
    // The kernel kills a rank that runs for 3 s without a pause, so it cannot starve the machine.
    record.arg(machine::program("prlimit")?).arg("--rttime=3000000").arg(chrt).args(["-f", "1"]);
    record.arg(Mpi::Mpich.workload("sites.c").build()?).succeed()?;
    let report = scratch.report()?;
    for (op, calls) in [("Scatter", 1), ("Bcast", 5), ("Barrier", 3), ("Allreduce", 1)] {
        report.one("mpi_ops", json!({"op": op}))?.expect(json!({"calls": calls, "exact": true}))?;
    }
    let total = ledger::Ledger::read(scratch)?.calls().count() as u64;
    ensure!(report.sum("mpi_sites", json!({}), "calls")? == total, report.show("mpi_sites")?);
    report.expect_rows("losses", 0)
}

fn many_cheap_calls_get_no_finding(scratch: &Scratch) -> Result<()> {
    let job = Mpi::Open.job(1, "cheap_calls.c")?;
    scratch.sonde()?.args(["record", "-o", PROFILE, "--"]).args(job).succeed()?;
    let report = scratch.report()?;
    report.one("mpi_ops", json!({"op": "Allreduce", "calls": 100_003}))?;
    // The other cases do take this one's CPU.
    report.expect_rows("findings", report.select("findings", json!({"kind": "starved"}))?.len())
}

fn overwriting_the_shared_memory(scratch: &Scratch, noise: &str) -> Result<()> {
    let job = Mpi::Mpich.job(2, "scribbler.c")?;
    let outcome = scratch.record("mpi", &[])?.args(job).args(noise.split(' ')).succeed()?;
    ensure!(outcome.stdout.trim().parse::<u32>()? > 0, "no page was overwritten: {outcome}");
    scratch.sonde()?.args(["report", PROFILE]).succeed()?;

    // The other rank may claim any number and any site, so this one is known by its Sends.
    let report = scratch.report()?;
    let send = json!({"op": "Send", "rank": 0, "calls": 101, "sent_bytes": 101 * 28});
    let pid = report.one("mpi_site_ranks", send)?.value("pid")?;
    let bcast = report.one("mpi_site_ranks", json!({"op": "Bcast", "pid": pid}))?;
    bcast.expect(json!({"calls": 101, "sent_bytes": 101 * 12}))?;
    let calls = report.sum("mpi_site_ranks", json!({"pid": pid}), "calls")?;
    ensure!(calls == 2 * 101, "rank 0 has other calls in {}", report.show("mpi_site_ranks")?);
    let peer = json!({"from": 0, "to": 1, "messages": 101, "bytes": 101 * 28});
    report.one("mpi_peers", peer).map(drop)
}
