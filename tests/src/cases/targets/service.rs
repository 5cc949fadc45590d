//! Drives `service.c`, which waits to be attached to.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::harness::{PROFILE, Place, Report, Run, Running, Scratch, Workload, machine};

/// The functions that call `tick`, and how often.
pub const CALLERS: [(&str, u64); 6] = [
    ("main_thread", 101),
    ("old_thread", 103),
    ("old_child", 107),
    ("new_thread", 109),
    ("new_child", 113),
    ("new_program", 127),
];

/// Copies the program, so that no other recording's probes are in it.
pub fn install(scratch: &Scratch) -> Result<PathBuf> {
    scratch.copy(&Workload::new("gcc", "service.c").build()?, "service")
}

/// Starts a command line that ends with the service, and waits until it is ready.
pub fn start(scratch: &Scratch, command: &mut Command, name: &str) -> Result<Running> {
    let mut service = command.arg(name).start()?;
    service.wait_for_file(&scratch.path(&format!("{name}.ready")))?;
    Ok(service)
}

/// Lets every service work, once those in `names` have been probed.
pub fn release(scratch: &Scratch, sonde: &mut Running, names: &[&str]) -> Result<()> {
    for name in names {
        sonde.wait_for_file(&scratch.path(&format!("{name}.probed")))?;
    }
    // The first breakpoint is not the end of attaching, but the first profile comes after it.
    sonde.wait_for_file(&scratch.path(PROFILE))?;
    Ok(fs::write(scratch.path("go"), "")?)
}

/// Releases the only service, and checks the profile once it and sonde have ended.
pub fn check_alone(scratch: &Scratch, service: Running, mut sonde: Running) -> Result<Report> {
    release(scratch, &mut sonde, &["target"])?;
    service.finish()?.exited_with(0)?;
    sonde.finish()?.exited_with(0)?;
    check(scratch, 1)
}

/// Checks that the profile has all the work of this many services.
pub fn check(scratch: &Scratch, services: u64) -> Result<Report> {
    let report = scratch.report()?;
    report.expect_edges(&CALLERS.map(|(caller, calls)| (caller, "tick", calls * services)))?;
    // Each spins for 200 ms, which is 40 samples at the default rate. A guest's CPUs miss most.
    let least = if machine::place() == Place::Host { 30.0 * services as f64 } else { 5.0 };
    for (caller, _) in CALLERS {
        report.function(caller)?.within("self_samples", least..)?;
    }
    report.expect_rows("cpu_processes", 4 * usize::try_from(services)?)?;
    Ok(report)
}
