//! MPI calls, summed by rank and site.

use serde::{Deserialize, Serialize};
use sonde_common::mpi::SiteSums;

use super::code::Location;
use super::{Id, List, Process, Profile};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mpi {
    /// Messages of at least this many bytes are counted as large.
    pub message_threshold: u64,
    /// Some calls were lost, so every count is a lower bound.
    pub incomplete: bool,
    pub sites: List<Site>,
    pub ranks: Vec<Rank>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    /// Without `MPI_`.
    pub op: String,
    pub volume: Option<Volume>,
    /// The caller, then its callers.
    pub stack: Vec<Id<Location>>,
    /// Only some of the calls were timed.
    pub polls: bool,
}

/// What a site's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Volume {
    Sent,
    Io,
    Rma,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    pub process: Id<Process>,
    /// In `MPI_COMM_WORLD`.
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    pub app_ns: u64,
    /// It was past `MPI_Init` when the probes came, so its counts are lower bounds.
    pub late: bool,
    pub sites: Vec<(Id<Site>, Sums)>,
    pub in_flight: Vec<InFlight>,
}

/// A call that had not returned when its thread or the recording ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InFlight {
    pub site: Id<Site>,
    pub waited_ns: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sums {
    pub calls: u64,
    /// The calls that were timed.
    pub timed: Spread,
    pub squared_ns: f64,
    /// From the first call's start to the last one's end, summed over threads.
    pub span_ns: u64,
    /// The calls whose size is known.
    pub sized: Spread,
    pub large: u64,
}

/// Some numbers, summed up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub count: u64,
    pub sum: u64,
    pub min: u64,
    pub max: u64,
}

impl Spread {
    fn add(&mut self, other: &Self) {
        if other.count > 0 {
            self.min = if self.count == 0 { other.min } else { self.min.min(other.min) };
            self.max = self.max.max(other.max);
            self.count = self.count.saturating_add(other.count);
            self.sum = self.sum.saturating_add(other.sum);
        }
    }
}

impl Sums {
    pub fn add(&mut self, other: &Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.timed.add(&other.timed);
        self.squared_ns += other.squared_ns;
        self.span_ns = self.span_ns.saturating_add(other.span_ns);
        self.sized.add(&other.sized);
        self.large = self.large.saturating_add(other.large);
    }
}

impl From<&SiteSums> for Sums {
    fn from(sums: &SiteSums) -> Self {
        let spread = |count, sum, min, max| Spread { count, sum, min, max };
        let [low, high] = sums.squared_ns;
        Self {
            calls: sums.calls,
            timed: spread(sums.timed, sums.time_ns, sums.min_ns, sums.max_ns),
            squared_ns: (u128::from(high) << 64 | u128::from(low)) as f64,
            span_ns: sums.last_ns.saturating_sub(sums.first_ns),
            sized: spread(sums.sized, sums.bytes, sums.min_bytes, sums.max_bytes),
            large: sums.large,
        }
    }
}

impl Mpi {
    pub(super) fn is_whole(&self, profile: &Profile) -> bool {
        let mut callers = self.sites.iter().flat_map(|site| &site.stack);
        callers.all(|&id| profile.code.locations.has(id))
            && self.ranks.iter().all(|rank| {
                profile.processes.has(rank.process)
                    && rank.sites.iter().all(|&(site, _)| self.sites.has(site))
                    && rank.in_flight.iter().all(|call| self.sites.has(call.site))
            })
    }
}
