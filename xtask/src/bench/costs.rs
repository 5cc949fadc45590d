//! What the `counters` collector costs, and whether `sonde cache` and `sonde calibrate` are right.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::lab::Lab;
use super::mpi_job::Job;
use super::pairing::{Series, interleave};
use super::table::Row;
use crate::process::Run;

const LOOP_TIME: &str = "Loop time of";

pub fn counters(lab: &Lab) -> Result<Vec<Row>> {
    lammps(lab, "counters", 1.01)
}

pub fn defaults(lab: &Lab) -> Result<Vec<Row>> {
    lammps(lab, "mpi,cpu,waits,memory,counters", 1.02)
}

fn lammps(lab: &Lab, collectors: &str, target: f64) -> Result<Vec<Row>> {
    lab.copy_input("melt.lammps")?;
    let (job, mut costs) = (Job::new(lab, "-np 2 lmp -in melt.lammps -log none"), Vec::new());
    let mut sonde = || {
        let (outcome, profile) = job.under_sonde(collectors)?;
        let seconds = outcome.number_after(LOOP_TIME)?;
        ensure!(
            profile.count("task-clock") as f64 > seconds * 1e9,
            "the profile lacks the ranks' CPU time"
        );
        costs.push(profile.overhead_ns() as f64 / 1e9 / 2.0);
        Ok(seconds)
    };
    let mut plain = || job.plain()?.number_after(LOOP_TIME);
    let [sonde, plain] = interleave(lab.rounds, [("sonde", &mut sonde), ("plain", &mut plain)])?;
    let values = plain.values.iter().zip(costs).map(|(seconds, cost)| seconds + cost).collect();
    let modelled = Series { name: "(plain + hits x cost)", values };
    Ok([sonde, modelled].iter().map(|arm| Row::compare(arm, &plain, "s", Some(target))).collect())
}

pub fn cache(lab: &Lab) -> Result<Vec<Row>> {
    lab.compile("gcc", "latency", &[])?;
    let tables = |options: &[&str]| -> Result<Value> {
        Ok(serde_json::from_str(
            &lab.command(&lab.sonde).args(["cache", "--format", "json"]).args(options).read()?,
        )?)
    };
    let start = Instant::now();
    let whole = tables(&[])?;
    let [took, limit] = [("default run", start.elapsed().as_secs_f64()), ("limit", 30.0)]
        .map(|(name, value)| Series { name, values: vec![value] });
    let mut rows = vec![Row::compare(&took, &limit, "s", Some(1.0))];
    let size = |level: usize| {
        whole["cache_levels"][level]["bytes"].as_u64().context("a cache size is missing")
    };
    // A quarter of a level fits it well, and is well beyond the level before.
    for (level, name) in ["L1", "L2"].into_iter().enumerate() {
        let (most, bytes) = (size(1)?.to_string(), (size(level)? / 4).to_string());
        let mut sonde = || {
            tables(&["--max-size", &most])?["cache_levels"][level]["ns"]
                .as_f64()
                .context("a latency is missing")
        };
        let mut plain =
            || Ok(lab.command(lab.folder().join("latency")).arg(&bytes).read()?.parse()?);
        let [sonde, plain] =
            interleave(lab.rounds, [("sonde", &mut sonde), ("plain chase", &mut plain)])?;
        rows.extend(
            [(&sonde, &plain), (&plain, &sonde)]
                .map(|(arm, base)| Row::compare(arm, base, "ns", Some(1.15)).about(name)),
        );
    }
    Ok(rows)
}

pub fn page_fault(lab: &Lab) -> Result<Vec<Row>> {
    lab.compile("gcc", "latency", &[])?;
    let table = lab.command(&lab.sonde).args(["calibrate", "-o", "calibrated.toml"]).read()?;
    let cost = |name| -> Result<Series> {
        let line = table
            .lines()
            .skip_while(|&line| line != "[page-faults]")
            .find(|line| line.starts_with(name));
        let ns = line.and_then(|line| line.split(['"', ' ']).find_map(|word| word.parse().ok()));
        Ok(Series { name, values: vec![ns.context("the table has no page fault")?; lab.rounds] })
    };
    let [real] = interleave(
        lab.rounds,
        [("system time", &mut || Ok(lab.command(lab.folder().join("latency")).read()?.parse()?))],
    )?;
    Ok(vec![
        Row::compare(&cost("min")?, &real, "ns", Some(1.0)),
        Row::compare(&real, &cost("max")?, "ns", Some(1.0)),
    ])
}
