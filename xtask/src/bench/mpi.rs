//! What the `mpi` collector costs.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use super::lab::Lab;
use super::mpi_job::Job;
use super::outcome::Outcome;
use super::pairing::{Series, interleave};
use super::table::Row;
use crate::setup::apt;

/// ROUNDS x CALLS in call_cost.c.
const SENDS: u64 = 100_000;

pub fn call(lab: &Lab) -> Result<Vec<Row>> {
    let job = call_cost(lab)?;
    let peer = || match &lab.mpip {
        Some(library) => job.under_mpip(library),
        None => job.under_bare_probes("PMPI_Send", SENDS),
    };
    let (name, target) = if lab.mpip.is_some() {
        ("mpiP", 0.75)
    } else {
        apt::install(&["bpftrace"])?;
        // The same target, for mpiP costs 1.75 to 2 times as much as the bare probes.
        ("bare probes", 1.3)
    };
    let [sonde, peer] = interleave(
        lab.rounds,
        [
            ("sonde", &mut || send_under_sonde(&job, 0)),
            (name, &mut || peer()?.number_after("send")),
        ],
    )?;
    Ok(vec![Row::compare(&sonde, &peer, "ns", Some(target))])
}

pub fn idle_ranks(lab: &Lab) -> Result<Vec<Row>> {
    lab.compile("mpicc.openmpi", "idle_ranks", &[])?;
    let send_among = |ranks| {
        // By default Open MPI would bind the lone rank to a core, and none of the many.
        let arguments = format!("--bind-to none -np {ranks} ./idle_ranks");
        send_under_sonde(&Job::new(lab, &arguments), ranks)
    };
    let [many, none] = interleave(
        lab.rounds,
        [("64 idle ranks", &mut || send_among(65)), ("none", &mut || send_among(1))],
    )?;
    Ok(vec![Row::compare(&many, &none, "ns", Some(1.3))])
}

/// What a job pays for the recording of another that uses the same library.
pub fn bystander(lab: &Lab) -> Result<Vec<Row>> {
    let job = call_cost(lab)?;
    let send = || job.plain()?.number_after("send");
    let mut beside = || {
        // The program's name on the command line is enough to have its library probed.
        let mut record = lab.command(&lab.sonde);
        record.args([
            "record",
            "-o",
            "/dev/null",
            "--collect",
            "mpi",
            "sh",
            "-c",
            "echo; cat",
            "./call_cost",
        ]);
        let mut sonde =
            record.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        sonde
            .stdout
            .as_mut()
            .context("no pipe")?
            .read_exact(&mut [0])
            .context("sonde did not start")?;
        let time_ns = send();
        sonde.wait()?;
        time_ns
    };
    let [beside, alone] =
        interleave(lab.rounds, [("beside sonde", &mut beside), ("alone", &mut || send())])?;
    Ok(vec![Row::compare(&beside, &alone, "ns", None)])
}

pub fn hpcc(lab: &Lab) -> Result<Vec<Row>> {
    lab.copy_input("hpccinf.txt")?;
    let job = Job::new(lab, "-np 2 hpcc");
    let mut plain = || hpcc_seconds(lab, job.plain()?);
    let mut sonde = || {
        let (outcome, profile) = job.under_sonde("mpi")?;
        // Two RandomAccess tests poll for each of 2^21 updates, and more while they wait.
        profile.expect_mpi_calls("Testany", 4_000_000..)?;
        hpcc_seconds(lab, outcome)
    };
    let Some(library) = &lab.mpip else {
        let [sonde, plain] =
            interleave(lab.rounds, [("sonde", &mut sonde), ("plain", &mut plain)])?;
        return Ok(vec![
            Row::skipped("sonde / mpiP", "MPIP_LIB is not set"),
            Row::compare(&sonde, &plain, "s", None),
        ]);
    };
    let mut mpip = || hpcc_seconds(lab, job.under_mpip(library)?);
    let [sonde, mpip, plain] = interleave(
        lab.rounds,
        [("sonde", &mut sonde), ("mpiP", &mut mpip), ("plain", &mut plain)],
    )?;
    Ok(vec![
        Row::compare(&sonde, &mpip, "s", Some(0.55)),
        Row::compare(&sonde, &plain, "s", None),
        Row::compare(&mpip, &plain, "s", None),
    ])
}

pub fn lammps(lab: &Lab) -> Result<Vec<Row>> {
    lab.copy_input("melt.lammps")?;
    let (job, one_call) = (Job::new(lab, "-np 2 lmp -in melt.lammps -log none"), call_cost(lab)?);
    let loop_time = |outcome: Outcome| outcome.number_after("Loop time of");
    let mut hits_a_rank = 0.0;
    let mut sonde = || {
        let (outcome, profile) = job.under_sonde("mpi")?;
        for op in ["Send", "Irecv", "Wait"] {
            // The header of melt.lammps has the counts of one version; others differ a little.
            profile.expect_mpi_calls(op, 8_000..)?;
        }
        hits_a_rank = profile.mpi_calls() as f64 / 2.0;
        loop_time(outcome)
    };
    let [sonde, plain, hit] = interleave(
        lab.rounds,
        [
            ("sonde", &mut sonde),
            ("plain", &mut || loop_time(job.plain()?)),
            ("ns a hit", &mut || send_under_sonde(&one_call, 0)),
        ],
    )?;
    // Two plain runs can differ by more than the target, so the overhead is also worked out.
    let rounds = plain.values.iter().zip(&hit.values);
    let values = rounds.map(|(seconds, hit_ns)| seconds + hits_a_rank * hit_ns / 1e9).collect();
    let modelled = Series { name: "(plain + hits x cost)", values };
    eprintln!("{hits_a_rank} hits a rank x {:.0} ns", hit.spread().median);
    Ok([sonde, modelled].iter().map(|arm| Row::compare(arm, &plain, "s", Some(1.03))).collect())
}

fn call_cost(lab: &Lab) -> Result<Job<'_>> {
    lab.compile("mpicc.openmpi", "call_cost", &["-DMPI"])?;
    Ok(Job::new(lab, "-np 1 ./call_cost"))
}

/// The nanoseconds of one send. Each rank of idle_ranks.c shows that it is profiled by a barrier.
fn send_under_sonde(job: &Job, barriers: u64) -> Result<f64> {
    let (outcome, profile) = job.under_sonde("mpi")?;
    profile.expect_mpi_calls("Send", SENDS..=SENDS)?;
    profile.expect_mpi_calls("Barrier", barriers..=barriers)?;
    outcome.number_after("send")
}

/// HPCC exits with 0 whatever its own checks found, and appends its results to the last run's.
fn hpcc_seconds(lab: &Lab, outcome: Outcome) -> Result<f64> {
    let path = lab.folder().join("hpccoutf.txt");
    let results = fs::read_to_string(&path).context("HPCC left no results")?;
    fs::remove_file(path)?;
    ensure!(results.lines().any(|line| line == "Success=1"), "HPCC's own checks failed");
    Ok(outcome.seconds)
}
