//! What the `cpu` collector costs.

use anyhow::{Result, ensure};

use super::lab::Lab;
use super::mpi_job::Job;
use super::pairing::{Series, interleave};
use super::table::Row;

/// sonde's default, in samples a second.
const RATE: u32 = 199;
const RANKS: u32 = 2;
const LOOP_TIME: &str = "Loop time of";

pub fn lammps(lab: &Lab) -> Result<Vec<Row>> {
    lab.copy_input("melt.lammps")?;
    let arguments = format!("-np {RANKS} lmp -in melt.lammps -log none");
    let job = Job::new(lab, &arguments);
    let (mut costs, mut sizes, mut perf_sizes) = (Vec::new(), Vec::new(), Vec::new());
    let mut sonde = || {
        let (outcome, profile) = job.under_sonde("cpu")?;
        let seconds = outcome.number_after(LOOP_TIME)?;
        // A rank is sampled only while it runs, so this leaves room for a busy machine.
        let least = (seconds * f64::from(RATE * RANKS) / 4.0) as u64;
        let (samples, cost_ns) = (profile.cpu_samples(), profile.overhead_ns());
        ensure!(samples > least, "the profile has {samples} samples, not over {least}");
        ensure!(cost_ns > 0, "the profile does not say what its samples cost");
        eprintln!("{samples} samples x {} ns", cost_ns / samples);
        costs.push(cost_ns as f64 / 1e9 / f64::from(RANKS));
        sizes.push(profile.bytes as f64 / 1e3);
        Ok(seconds)
    };
    let mut perf = || {
        let (outcome, bytes) =
            job.under_perf(&["-F", &RATE.to_string(), "--call-graph", "dwarf"])?;
        perf_sizes.push(bytes as f64 / 1e3);
        outcome.number_after(LOOP_TIME)
    };
    let mut plain = || job.plain()?.number_after(LOOP_TIME);
    let [sonde, plain, perf] = interleave(
        lab.rounds,
        [("sonde", &mut sonde), ("plain", &mut plain), ("perf", &mut perf)],
    )?;
    // Two plain runs can differ by more than the target, so the overhead is also worked out.
    let values = plain.values.iter().zip(costs).map(|(seconds, cost)| seconds + cost).collect();
    let modelled = Series { name: "(plain + hits x cost)", values };
    let size = Series { name: "sonde", values: sizes };
    let perf_size = Series { name: "perf", values: perf_sizes };
    Ok(vec![
        Row::compare(&sonde, &plain, "s", Some(1.03)),
        Row::compare(&modelled, &plain, "s", Some(1.03)),
        Row::compare(&perf, &plain, "s", None),
        Row::compare(&size, &perf_size, "kB", Some(0.1)).about("file size"),
    ])
}
