//! Several recordings of one process. A function in it is patched or probed, never both.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cases::HOST;
use crate::harness::image::{self, AGENT};
use crate::harness::{Batches, FALLBACK, Probes, Report, Scratch, Suite};

const MPI: &[&str] = &["--collect", "mpi"];
const LIBRARY: &[&str] = &["/libmpich"];

pub fn register(suite: &mut Suite) {
    suite.add(HOST, two_recordings_at_once_agree);
    suite.add(HOST, a_later_recording_uses_the_same_agent);
    suite.add_for_each(HOST, ["kernel", "calls"], probes_keep_out_of_patched_functions);
    suite.add_for_each(HOST, ["kernel", "calls"], patches_keep_out_of_probed_functions);
}

/// The options of a recording that wants uprobes in the MPI library.
fn probing(kind: &str) -> &'static [&'static str] {
    match kind {
        "kernel" => &["--collect", "mpi", "--probes", "kernel"],
        _ => &["--collect", "none", "--probes", "kernel", "--calls", "libmpi*:PMPI_Send"],
    }
}

fn expect_from_agent(report: &Report, batches: u64) -> Result<()> {
    report.expect_probes(Probes::Agent)?;
    Batches::expect(report, batches)
}

/// Checks that the job has its own code back, and that it still works.
fn finish_restored(mut job: Batches) -> Result<()> {
    image::expect_none(&image::changed_code(job.pid, LIBRARY)?)?;
    job.run_one()?;
    job.finish()
}

/// The recording that patched the job ends first, so the others must keep the patches.
fn two_recordings_at_once_agree(scratch: &Scratch) -> Result<()> {
    let mut job = Batches::start(scratch)?;
    let (first, second) = (job.attach("first", MPI)?, job.attach("second", MPI)?);
    job.run_one()?;
    let third = job.attach("third", MPI)?;
    job.run_one()?;
    first.interrupt()?;
    job.run_one()?;
    second.interrupt()?;
    third.interrupt()?;
    finish_restored(job)?;
    for (file, batches) in [("first", 2), ("second", 3), ("third", 2)] {
        expect_from_agent(&scratch.report_of(file)?, batches)?;
    }
    Ok(())
}

fn a_later_recording_uses_the_same_agent(scratch: &Scratch) -> Result<()> {
    let mut job = Batches::start(scratch)?;
    let mut record = |file| -> Result<Vec<String>> {
        let sonde = job.attach(file, MPI)?;
        job.run_one()?;
        sonde.interrupt()?;
        // No recording has this batch.
        job.run_one()?;
        expect_from_agent(&scratch.report_of(file)?, 1)?;
        let maps = image::mappings(job.pid)?;
        Ok(maps.lines().filter(|line| line.contains(AGENT)).map(Into::into).collect())
    };
    let (first, second) = (record("first")?, record("second")?);
    ensure!(!first.is_empty() && first == second, "the agent was {first:#?}, and is {second:#?}");
    finish_restored(job)
}

fn probes_keep_out_of_patched_functions(scratch: &Scratch, kind: &str) -> Result<()> {
    let mut job = Batches::start(scratch)?;
    let patcher = job.attach("patched", MPI)?;
    job.run_one()?;
    let prober = job.attach("probed", probing(kind))?;
    job.run_one()?;
    prober.interrupt()?;
    job.run_one()?;
    patcher.interrupt()?;
    finish_restored(job)?;
    scratch.report_of("probed")?.note("has patched")?;
    expect_from_agent(&scratch.report_of("patched")?, 3)
}

fn patches_keep_out_of_probed_functions(scratch: &Scratch, kind: &str) -> Result<()> {
    let mut job = Batches::start(scratch)?;
    let prober = job.attach("probed", probing(kind))?;
    let latecomer = job.attach("late", MPI)?;
    job.run_one()?;
    ensure!(!image::mappings(job.pid)?.contains(AGENT), "the agent has entered");
    prober.interrupt()?;
    job.run_one()?;
    latecomer.interrupt()?;
    finish_restored(job)?;

    let (probed, late) = (scratch.report_of("probed")?, scratch.report_of("late")?);
    let note = late.note(FALLBACK)?;
    ensure!(note.contains("a probe"), "the note gives another reason: {note}");
    Batches::expect(&late, 2)?;
    match kind {
        "kernel" => Batches::expect(&probed, 1),
        _ => probed.one("call_edges", json!({}))?.expect(json!({"calls": 101})).map(drop),
    }
}
