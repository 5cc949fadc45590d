//! The two ways in which sonde counts calls, and which one a profile came by.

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
    /// Checks that there are ranks or counted functions, and that all of them were counted in this way.
    pub fn expect_probes(&self, probes: Probes) -> Result<()> {
        let (ranks, notes) = (self.rows("mpi_ranks")?, self.show("notes")?);
        ensure!(!notes.contains(FALLBACK), "a process fell back: {notes}");
        let calls = self.rows("call_summary")?;
        ensure!(
            !ranks.is_empty() || !calls.is_empty(),
            "the profile has no rank and no calls: {notes}"
        );
        for functions in calls {
            let other = if probes == Probes::Agent { "by_probes" } else { "by_agent" };
            ensure!(functions.whole(other)? == 0, "{}\n{notes}", self.show("call_summary")?);
        }
        for rank in ranks {
            let process = json!({"pid": rank.value("pid")?, "probes": probes.name()});
            let is_counted_so = !self.select("processes", process.clone())?.is_empty();
            ensure!(is_counted_so, "expected {process} in {}", self.show("processes")?);
        }
        Ok(())
    }
}
