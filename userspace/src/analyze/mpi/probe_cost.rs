//! What sonde adds to one MPI call, which findings must not put down to the program.

use crate::analyze::overhead::cost_ns;
use crate::analyze::table::total;
use crate::profile::mpi::{Probes, Rank};
use crate::profile::{OverheadSource, Run};

/// The costs of MPI probes, as one host measured them.
pub struct ProbeCost {
    entry_ns: u64,
    return_ns: u64,
}

impl ProbeCost {
    pub fn of(run: &Run) -> Self {
        let row = |source| run.overhead.iter().find(|row| row.source == source);
        let each_ns = |source| row(source).map_or(0, |row| row.each_ns);
        // The profile does not say which operations were single-stepped, so all share that cost.
        let stepping_ns =
            Option::zip(row(OverheadSource::MpiStepped), row(OverheadSource::MpiEntry))
                .and_then(|(stepped, entries)| cost_ns(stepped).checked_div(entries.hits));
        Self {
            entry_ns: total([each_ns(OverheadSource::MpiEntry), stepping_ns.unwrap_or(0)]),
            return_ns: each_ns(OverheadSource::MpiReturn),
        }
    }

    /// Returns what the probes add to the time of one of the rank's calls. This is an upper bound,
    /// since a part of the cost lies outside the time that is measured.
    pub fn per_call_ns(&self, rank: &Rank) -> u64 {
        match rank.probes {
            // The agent does its work outside the time that it measures.
            Probes::Agent => 0,
            // Most of this rank's calls met no probe, and bursts cost too little to cause a
            // finding.
            Probes::Kernel if rank.in_bursts => 0,
            Probes::Kernel if rank.sampled => self.entry_ns,
            Probes::Kernel => self.entry_ns.saturating_add(self.return_ns),
        }
    }
}
