//! Slurm, for the tests that run a cluster of their own.

use std::path::PathBuf;

use anyhow::Result;

use super::apt;
use crate::cache;

const PACKAGES: [&str; 5] =
    ["munge", "slurm-client", "slurm-wlm-basic-plugins", "slurmctld", "slurmd"];

/// Returns the folder that Slurm is unpacked in. Installing it would add users and start services.
pub fn slurm() -> Result<PathBuf> {
    cache::entry("slurm", |root| {
        let plans = PACKAGES.map(apt::with_missing_dependencies);
        let mut packages = plans.into_iter().collect::<Result<Vec<_>>>()?.concat();
        packages.sort();
        packages.dedup();
        apt::Source::system().unpack(&packages, root)
    })
}
