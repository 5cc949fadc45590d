//! Reads a profile back, to show that a fast run did not simply miss its calls.

use std::fmt::Debug;
use std::fs;
use std::ops::RangeBounds;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::lab::Lab;
use crate::process::Run;

/// Where `sonde record` is to write, in the scratch folder.
pub const FILE: &str = "bench.sonde";

pub struct Profile(Value);

impl Profile {
    /// Reads `FILE` and removes it, so that it cannot vouch for a later run.
    pub fn take(lab: &Lab) -> Result<Self> {
        let report = lab.command(&lab.sonde).args(["report", FILE, "--format", "json"]).read()?;
        fs::remove_file(lab.folder().join(FILE))?;
        serde_json::from_str(&report).map(Self).context("sonde's report is not JSON")
    }

    pub fn mpi_calls(&self) -> u64 {
        self.mpi_sites().filter_map(|site| site["calls"].as_u64()).sum()
    }

    pub fn expect_mpi_calls(
        &self,
        op: &str,
        expected: impl RangeBounds<u64> + Debug,
    ) -> Result<()> {
        let sites = self.mpi_sites().filter(|site| site["op"] == op);
        let calls = sites.filter_map(|site| site["calls"].as_u64()).sum();
        ensure!(expected.contains(&calls), "the profile has {calls} of {op}, not {expected:?}");
        Ok(())
    }

    fn mpi_sites(&self) -> impl Iterator<Item = &Value> {
        self.0["mpi_sites"].as_array().into_iter().flatten()
    }
}
