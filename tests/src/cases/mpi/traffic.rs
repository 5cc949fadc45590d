//! Messages by peer and by size.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{Mpi, Probes, Report, Run, Scratch, Suite};

pub fn register(suite: &mut Suite) {
    suite.add_for_all_mpi(HOST, peers_are_world_ranks);
    suite.add_for_these(HOST, Mpi::DESCENDANTS, peers_are_world_ranks);
    suite.add(EVERYWHERE, calls_are_binned_by_communicator_and_message_size);
    suite.add(HOST, peers_that_do_not_fit_are_counted_as_lost);
}

/// Only the agent can ask the library.
pub fn register_for_the_agent(suite: &mut Suite) {
    let libraries = [Mpi::Open, Mpi::Mpich, Mpi::Abi, Mpi::Intel];
    suite.add_for_these(HOST, &libraries, communicators_made_before_an_attach_have_their_peers);
}

/// The messages and the bytes that one rank has sent to another.
type Pairs = BTreeMap<(i64, i64), (u64, u64)>;

/// Each rank's lines go to a file, since a launcher may cut lines apart.
fn job(scratch: &Scratch, mpi: Mpi, mode: &str) -> Result<Vec<OsString>> {
    let script = scratch.script("each", r#"exec "$@" >sent.$$"#)?;
    let program = mpi.workload("peers.c").build()?;
    Ok([&mpi.launch(4, script)?[..], &[program.into(), mode.into()]].concat())
}

fn record_peers(scratch: &Scratch, mpi: Mpi, options: &[&str]) -> Result<Pairs> {
    let mode = if scratch.probes == Some(Probes::Kernel) { "unasked" } else { "asked" };
    scratch.record("mpi", options)?.args(job(scratch, mpi, mode)?).succeed()?;
    printed_pairs(scratch)
}

fn printed_pairs(scratch: &Scratch) -> Result<Pairs> {
    let mut pairs = BTreeMap::<_, (u64, u64)>::new();
    for line in scratch.read_all("sent")?.lines() {
        let [from, to, bytes] = line.split(' ').collect::<Vec<_>>()[..] else { bail!("{line}") };
        let pair = pairs.entry((from.parse()?, to.parse()?)).or_default();
        *pair = (pair.0 + 1, pair.1 + bytes.parse::<u64>()?);
    }
    Ok(pairs)
}

fn peers_are_world_ranks(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    expect_pairs(&record_peers(scratch, mpi, &[])?, &scratch.report()?)
}

fn communicators_made_before_an_attach_have_their_peers(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let mut job = scratch.command("env").args(job(scratch, mpi, "late")?).start()?;
    (0..4).try_for_each(|rank| job.wait_for_file(&scratch.path(&format!("ready.{rank}"))))?;
    let sonde = scratch.attach("mpi", &["-p", &job.pid().to_string()])?.start()?;
    scratch.wait_for_profile(|report| {
        report.one("mpi_sites", json!({"op": "Bcast", "ranks": 4})).map(drop)
    })?;
    fs::write(scratch.path("go"), "")?;
    job.finish()?.exited_with(0)?;
    sonde.finish()?.exited_with(0)?;
    expect_pairs(&printed_pairs(scratch)?, &scratch.report()?)
}

fn expect_pairs(pairs: &Pairs, report: &Report) -> Result<()> {
    ensure!(!pairs.is_empty(), "the job has sent nothing");
    for (&(from, to), (messages, bytes)) in pairs {
        let row = report.one("mpi_peers", json!({"from": from, "to": u32::try_from(to).ok()}))?;
        row.expect(json!({"messages": messages, "bytes": bytes, "unsized_calls": 0}))?;
    }
    report.expect_rows("losses", 0)?;
    report.expect_rows("mpi_peers", pairs.len())
}

fn peers_that_do_not_fit_are_counted_as_lost(scratch: &Scratch) -> Result<()> {
    let (pairs, report) =
        (record_peers(scratch, Mpi::Open, &["--max-sites", "11"])?, scratch.report()?);
    let lost = pairs.values().map(|pair| pair.0).sum::<u64>()
        - report.sum("mpi_peers", json!({}), "messages")?;
    let cause = "MPI messages not counted by peer: too many pairs (raise --max-sites)";
    report.one("losses", json!({"cause": cause, "count": lost})).map(drop)
}

fn calls_are_binned_by_communicator_and_message_size(scratch: &Scratch) -> Result<()> {
    scratch.run_once(scratch.record("mpi", &[])?.args(Mpi::Mpich.job(2, "sites.c")?))?;
    let report = scratch.report()?;
    // Each rank's Bcasts are three of 20 bytes and two of 28.
    let bin = json!({"ranks_from": 2, "ranks_to": 3, "bytes_from": 16, "bytes_to": 31, "collective": true});
    report
        .one("mpi_sizes", json!({"op": "Bcast"}))?
        .expect(bin)?
        .expect(json!({"calls": 10, "bytes": 232}))?;
    report
        .one("mpi_sizes", json!({"op": "Barrier"}))?
        .expect(json!({"bytes_from": 0, "bytes_to": 0}))?;
    for op in ["Bcast", "Barrier", "Scatter", "Allreduce"] {
        let sum = |column| report.sum("mpi_sizes", json!({"op": op}), column);
        let totals = json!({"calls": sum("calls")?, "sent_bytes": sum("bytes")?, "time_ns": sum("time_ns")?});
        report.one("mpi_ops", json!({"op": op}))?.expect(totals)?;
    }
    Ok(())
}
