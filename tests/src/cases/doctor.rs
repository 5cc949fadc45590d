//! `sonde doctor`.

use anyhow::{Result, ensure};

use super::HOST;
use crate::harness::user::User;
use crate::harness::{Run, Scratch, Suite};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, says_that_root_can_measure_mpi);
    suite.add(HOST, tells_a_user_how_to_get_privileges);
}

fn says_that_root_can_measure_mpi(scratch: &Scratch) -> Result<()> {
    let outcome = scratch.sonde()?.arg("doctor").succeed()?;
    ensure!(outcome.stdout.to_lowercase().contains("mpi"), "MPI is not mentioned: {outcome}");
    ensure!(outcome.stderr.is_empty(), "expected no complaint: {outcome}");
    Ok(())
}

fn tells_a_user_how_to_get_privileges(scratch: &Scratch) -> Result<()> {
    let user = User::new(scratch)?;
    let outcome = user.without_sudo()?.arg(&user.sonde).arg("doctor").finish()?.exited()?;
    ensure!(outcome.stdout.contains("sudo"), "sudo is not mentioned: {outcome}");
    Ok(())
}
