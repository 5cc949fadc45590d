//! The two ways in which sonde counts MPI calls, and which one a profile came by.

use anyhow::{Result, ensure};
use serde_json::json;

use super::Report;

/// What the note says of a process that the agent could not enter.
pub const FALLBACK: &str = "entry probes in place of the agent";

#[derive(Clone, Copy, PartialEq)]
pub enum Probes {
    Agent,
    Kernel,
}

impl Probes {
    pub const BOTH: &[Self] = &[Self::Agent, Self::Kernel];

    /// The name that the column `probes` shows.
    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Kernel => "kernel",
        }
    }

    /// The agent is the default, so it needs no option.
    pub fn options(self) -> &'static [&'static str] {
        match self {
            Self::Agent => &[],
            Self::Kernel => &["--probes", "kernel"],
        }
    }
}

impl Report {
    /// Checks that there are ranks, and that all of them were counted in this way.
    pub fn expect_probes(&self, probes: Probes) -> Result<()> {
        let (ranks, notes) = (self.rows("mpi_ranks")?, self.show("notes")?);
        ensure!(!notes.contains(FALLBACK), "a process fell back: {notes}");
        ensure!(!ranks.is_empty(), "the profile has no rank: {notes}");
        for rank in ranks {
            let process = json!({"pid": rank.value("pid")?, "probes": probes.name()});
            let is_counted_so = !self.select("processes", process.clone())?.is_empty();
            ensure!(is_counted_so, "expected {process} in {}", self.show("processes")?);
        }
        Ok(())
    }
}
