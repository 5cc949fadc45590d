//! The choice of a source, and the hardware's path with page faults standing in for loads.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{DATA, allocated_at, build, checked_report, object_of};
use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{PROFILE, Report, Run, Scratch, Suite, machine, record_words};

const DEVICES: &str = "/sys/bus/event_source/devices";

/// Type 1 is the software PMU, and its event 2 the page fault.
const STAND_IN: &[(&str, &str)] = &[
    ("cpu/type", "1"),
    ("cpu/events/mem-loads", "event=2"),
    ("cpu/format/event", "config:0-7"),
    ("cpu/format/ldlat", "config1:0-15"),
    ("cpu/caps/max_precise", "0"),
];

pub fn register(suite: &mut Suite) {
    suite.add(EVERYWHERE, hardware_is_chosen_where_it_exists);
    suite.add(HOST, the_timer_takes_over_from_a_sampler_that_never_fires);
    suite.add(HOST, the_timer_can_be_forced);
    suite.add(HOST, the_timer_is_chosen_without_hardware);
    suite.add(HOST, missing_hardware_cannot_be_forced);
}

fn hardware_is_chosen_where_it_exists(scratch: &Scratch) -> Result<()> {
    record_with(scratch, STAND_IN, &[])?.succeed()?;
    let report = checked_report(scratch)?;
    report.one("memory_summary", json!({"source": "hardware", "approximate_samples": 0}))?;
    object_of(&report, "fill", allocated_at(DATA, "faulted")?).map(drop)
}

/// The software event 9 counts nothing.
fn the_timer_takes_over_from_a_sampler_that_never_fires(scratch: &Scratch) -> Result<()> {
    record_with(scratch, &[STAND_IN, &[("cpu/events/mem-loads", "event=9")]].concat(), &[])?
        .succeed()?;
    let report = checked_report(scratch)?;
    report.note("took no sample")?;
    expect_timer(&report)
}

fn the_timer_can_be_forced(scratch: &Scratch) -> Result<()> {
    record_with(scratch, STAND_IN, &["--memory-source", "timer"])?.succeed()?;
    expect_timer(&checked_report(scratch)?)
}

fn the_timer_is_chosen_without_hardware(scratch: &Scratch) -> Result<()> {
    record_with(scratch, &[], &[])?.succeed()?;
    expect_timer(&checked_report(scratch)?)
}

fn missing_hardware_cannot_be_forced(scratch: &Scratch) -> Result<()> {
    record_with(scratch, &[], &["--memory-source", "hardware"])?.finish()?.refused("PEBS")?;
    ensure!(!scratch.has(PROFILE), "a refused recording left a profile");
    Ok(())
}

fn expect_timer(report: &Report) -> Result<()> {
    let summary = report.one("memory_summary", json!({"source": "timer"}))?;
    ensure!(summary.text("meaning")?.contains("time"), "expected a meaning in {summary}");
    object_of(report, "reader", allocated_at(DATA, "faulted")?).map(drop)
}

/// A recording that sees these files in place of the machine's hardware PMUs.
fn record_with(scratch: &Scratch, files: &[(&str, &str)], options: &[&str]) -> Result<Command> {
    let devices = scratch.path("devices");
    fs::create_dir(&devices)?;
    for name in ["software", "tracepoint", "uprobe"] {
        symlink(Path::new(DEVICES).join(name).canonicalize()?, devices.join(name))?;
    }
    for (name, text) in files {
        let path = devices.join(name);
        fs::create_dir_all(path.parent().context("a file has a folder")?)?;
        fs::write(path, format!("{text}\n"))?;
    }
    let mut command = scratch.command(machine::program("unshare")?);
    command.args(["--mount", "--propagation=private", "sh", "-c"]);
    command.args([r#"mount --bind devices "$0" && exec "$@""#, DEVICES]).arg(machine::sonde()?);
    command.args(record_words("memory", &[&["-F", "2000"], options].concat()));
    command.arg(build(DATA)?).arg("faults");
    Ok(command)
}
