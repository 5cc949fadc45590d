//! What sonde's defaults cost a Python program, with its frames read. The workload is python_cost.py.

use anyhow::Result;

use super::lab::Lab;
use super::mpi_job::Job;
use super::outcome::Outcome;
use super::pairing::{Series, interleave};
use super::profile::Profile;
use super::table::Row;

const PYTHON: &str = "/usr/bin/python3";
const SCRIPT: &str = "python_cost.py";

/// An MPI call from Python may take this much longer.
const ALLOWANCE_NS: f64 = 300.0;

pub fn pure(lab: &Lab) -> Result<Vec<Row>> {
    lab.copy_input(SCRIPT)?;
    let mut costs = Vec::new();
    let mut sonde = || {
        let (outcome, profile) = Profile::record(lab, &[], &[PYTHON, SCRIPT])?;
        profile.expect_row("lines", "fibonacci", SCRIPT)?;
        costs.push(profile.overhead_ns() as f64 / 1e9);
        outcome.number_after("loop seconds")
    };
    let mut plain = || Outcome::of(lab.command(PYTHON).arg(SCRIPT))?.number_after("loop seconds");
    let [sonde, plain] = interleave(lab.rounds, [("sonde", &mut sonde), ("plain", &mut plain)])?;
    let values = plain.values.iter().zip(costs).map(|(seconds, cost)| seconds + cost).collect();
    let modelled = Series { name: "(plain + hits x cost)", values };
    Ok([sonde, modelled].iter().map(|own| Row::compare(own, &plain, "s", Some(1.02))).collect())
}

pub fn mpi_call(lab: &Lab) -> Result<Vec<Row>> {
    lab.copy_input(SCRIPT)?;
    let arguments = format!("--bind-to none -np 1 {PYTHON} {SCRIPT} mpi");
    let job = Job::new(lab, &arguments);
    let mut sonde = || {
        let (outcome, profile) = job.recorded(&[])?;
        profile.expect_timed_mpi_calls("Send", outcome.number_after("send calls")? as u64)?;
        profile.expect_row("mpi_sites", "send", SCRIPT)?;
        outcome.number_after("send ns")
    };
    let mut plain = || job.plain()?.number_after("send ns");
    let [sonde, plain] = interleave(lab.rounds, [("sonde", &mut sonde), ("plain", &mut plain)])?;
    let allowance = Series { name: "allowance", values: vec![ALLOWANCE_NS; lab.rounds] };
    Ok(vec![
        Row::compare(&sonde.less(&plain), &allowance, "ns added", Some(1.0)),
        Row::compare(&sonde, &plain, "ns", None),
    ])
}
