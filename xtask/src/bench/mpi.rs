//! What recording costs whole MPI applications.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::lab::Lab;
use super::mpi_calls;
use super::mpi_job::{Job, NO_SITES};
use super::outcome::Outcome;
use super::pairing::{Arms, Series, interleave};
use super::table::Row;

const HPCC_RESULTS: &str = "hpccoutf.txt";

pub fn hpcc(lab: &Lab) -> Result<Vec<Row>> {
    lab.copy_input("hpccinf.txt")?;
    let (job, mut arms) = (Job::new(lab, "-np 2 hpcc"), Arms::default());
    arms.add("plain", || hpcc_seconds(lab, &job.plain()?));
    arms.add("sonde", || {
        let (outcome, profile) = job.recorded(&[])?;
        // Two RandomAccess tests poll for each of 2^21 updates, and more while they wait.
        profile.expect_mpi_calls("Testany", 4_000_000..)?;
        hpcc_seconds(lab, &outcome)
    });
    if let Some(library) = &lab.mpip {
        arms.add("mpiP -k 0", || hpcc_seconds(lab, &job.under_mpip(library, NO_SITES)?));
    }
    let [own, whole] = arms.run(lab.rounds)?;
    let mut rows = vec![Row::compare(&own[1], &own[0], "s", Some(1.15)).about("own time")];
    rows.extend(own.get(2).map(|mpip| Row::compare(mpip, &own[0], "s", None).about("own time")));
    rows.push(Row::compare(&whole[1], &whole[0], "s", None).about("whole command"));
    Ok(rows)
}

pub fn lammps(lab: &Lab) -> Result<Vec<Row>> {
    lab.copy_input("melt.lammps")?;
    mpi_calls::compile(lab)?;
    let job = Job::new(lab, "-np 2 lmp -in melt.lammps -log none");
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
            ("ns a hit", &mut || mpi_calls::send_ns(lab)),
        ],
    )?;
    // Two plain runs can differ by more than the target, so the overhead is also worked out.
    let rounds = plain.values.iter().zip(&hit.values);
    let values = rounds.map(|(seconds, hit_ns)| seconds + hits_a_rank * hit_ns / 1e9).collect();
    let modelled = Series { name: "(plain + hits x cost)", values };
    eprintln!("{hits_a_rank} hits a rank x {:.0} ns", hit.spread().median);
    Ok([sonde, modelled].iter().map(|arm| Row::compare(arm, &plain, "s", Some(1.03))).collect())
}

/// Gives HPCC's own time, and that of the whole command.
///
/// HPCC prints its times in whole seconds. But it creates its results right after `MPI_Init` and
/// ends them right before `MPI_Finalize`, so the file's times tell, under any profiler or none.
fn hpcc_seconds(lab: &Lab, outcome: &Outcome) -> Result<[f64; 2]> {
    let path = lab.folder().join(HPCC_RESULTS);
    let results = fs::read_to_string(&path).context("HPCC left no results")?;
    let file = fs::metadata(path)?;
    // HPCC would append to them, and it exits with 0 whatever its own checks found.
    lab.remove(HPCC_RESULTS)?;
    ensure!(results.lines().any(|line| line == "Success=1"), "HPCC's own checks failed");
    let start = file.created().context("the file system keeps no times of creation")?;
    Ok([file.modified()?.duration_since(start)?.as_secs_f64(), outcome.seconds])
}
