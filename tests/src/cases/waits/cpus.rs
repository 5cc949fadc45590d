//! Threads that could run, and wait for a CPU.

use anyhow::{Context, Result};
use serde_json::json;

use super::{expect_no_finding, part_ns};
use crate::cases::HOST;
use crate::harness::{Run, Scratch, Suite, Workload};

pub fn register(suite: &mut Suite) {
    suite.add(HOST.alone(), two_threads_on_one_cpu_are_bound_and_not_starved);
    suite.add(HOST.alone(), a_neighbour_on_the_cpu_starves_the_job);
}

fn first_cpu() -> Result<String> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    let list = list.context("no list of CPUs")?.trim();
    Ok(list.chars().take_while(char::is_ascii_digit).collect())
}

/// Each of the two threads computes for 0.3 s, so each waits about as long.
fn two_threads_on_one_cpu_are_bound_and_not_starved(scratch: &Scratch) -> Result<()> {
    let (cpu, program) = (first_cpu()?, Workload::new("gcc", "waiting.c").build()?);
    let mut record = scratch.record("waits,counters", &[])?;
    record.args(["taskset", "-c", &cpu]).arg(program).args(["lock", "cured"]).succeed()?;
    let report = scratch.report()?;
    report.one("processes", json!({"name": "waiting", "allowed_cpus": cpu}))?;
    report.one("findings", json!({"kind": "binding"}))?.within("seconds", 0.25..0.35)?;
    expect_no_finding(&report, &["starved", "oversubscription"])
}

/// The job computes for 0.3 s, and has half of its CPU.
fn a_neighbour_on_the_cpu_starves_the_job(scratch: &Scratch) -> Result<()> {
    let (cpu, program) = (first_cpu()?, Workload::new("gcc", "waiting.c").build()?);
    let _neighbour =
        scratch.command("taskset").args(["-c", &cpu, "sh", "-c", "while :; do :; done"]).start()?;
    let mut record = scratch.record("waits", &[])?;
    record.args(["taskset", "-c", &cpu]).arg(program).args(["sleep", "cured"]).succeed()?;
    let report = scratch.report()?;
    let queued_s = part_ns(&report, "runnable")? / 1e9;
    let finding = report.one("findings", json!({"kind": "starved"}))?;
    finding.within("seconds", 0.2..)?.within("seconds", 0.9 * queued_s..=1.01 * queued_s)?;
    expect_no_finding(&report, &["binding"])
}
