//! sonde trusts nothing that it reads. The property tests are in `userspace/src/properties/`.

mod binaries;
mod fixtures;
mod outputs;
mod profiles;
mod secrets;

use std::process::Command;

use anyhow::Result;

use crate::harness::{Run, Scratch, Suite, machine};

pub fn register(suite: &mut Suite) {
    binaries::register(suite);
    fixtures::register(suite);
    outputs::register(suite);
    profiles::register(suite);
    secrets::register(suite);
}

/// The command for sonde, with this much memory and a generous amount of CPU time for each of its
/// processes.
fn capped(scratch: &Scratch, mib: u64) -> Result<Command> {
    let mut command = scratch.command(machine::program("prlimit")?);
    command.args([&format!("--data={}", mib << 20), "--cpu=30"]).arg(machine::sonde()?);
    Ok(command)
}

fn shell(scratch: &Scratch, script: &str) -> Result<String> {
    Ok(scratch.command("sh").args(["-ec", script]).succeed()?.stdout)
}
