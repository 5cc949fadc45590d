//! The MPI collector. Each case runs with the agent and with `--probes kernel`, to the same figures.

mod balance;
mod depth;
mod figures;
mod hangs;
mod jobs;
mod languages;
mod libraries;
mod limits;
mod operations;
mod processes;
mod sites;
mod traffic;
mod worlds;

use anyhow::Result;

use crate::harness::{Mpi, Probes, Report, Scratch, Suite, ledger};

pub fn register(suite: &mut Suite) {
    suite.with_probes(Probes::BOTH, |suite| {
        jobs::register(suite);
        operations::register(suite);
        figures::register(suite);
        sites::register(suite);
        processes::register(suite);
        libraries::register(suite);
        limits::register(suite);
        depth::register(suite);
        languages::register(suite);
        traffic::register(suite);
        balance::register(suite);
        hangs::register(suite);
        worlds::register(suite);
    });
    suite.with_probes(&[Probes::Agent], traffic::register_for_the_agent);
}

/// Records a workload, and checks the profile against its ledger.
fn check_workload(scratch: &Scratch, mpi: Mpi, ranks: u32, name: &str) -> Result<Report> {
    scratch.run_once(scratch.record("mpi", &[])?.args(mpi.job(ranks, name)?))?;
    ledger::check(scratch)
}
