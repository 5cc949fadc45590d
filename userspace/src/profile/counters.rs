//! Counts of hardware and software events.

use serde::{Deserialize, Serialize};

use super::code::Location;
use super::costs::Costs;
use super::{Id, Process, Profile};

/// Reports show these two as an event's status, in the words of `perf stat`.
pub const NOT_SUPPORTED: &str = "not supported";
pub const NOT_COUNTED: &str = "not counted";

/// These two events tell how long the target ran, and at which clock rate.
pub const CYCLES: &str = "cycles";
pub const TASK_CLOCK: &str = "task-clock";

/// This limit is above the number of tracepoints that a kernel has.
pub const MAX_EVENTS: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    pub events: Vec<CountedEvent>,
    /// Each row has a reading for each of `events`.
    pub rows: Vec<(Owner, Vec<Reading>)>,
    /// Counts from `perf stat` have no rows, and are here instead. Each is scaled already, and
    /// comes with the share of the time for which it was counted.
    pub totals: Vec<Option<(u64, f64)>>,
    /// Only the cycles of user space were counted, or only those of the kernel.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lacks_some_cycles: bool,
    /// Samples have put this much of each event at each location. Only the proportions matter.
    pub by_location: Vec<(Id<Location>, Vec<u64>)>,
    /// Threads waited this long for a CPU after losing theirs to another thread of the target.
    pub queued_ns: Option<u64>,
    pub pricing: Pricing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CountedEvent {
    /// The name is the one that `perf list` has.
    pub name: String,
    /// If the event could not be counted, this says why.
    pub missing: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub process: Id<Process>,
    pub tid: u32,
    pub cpu: u32,
}

/// A count, the nanoseconds for which its event was enabled, and those for which it was running on
/// a counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading(pub u64, pub u64, pub u64);

/// The cost table and the facts about the processor that turn counts into seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pricing {
    pub cpu: Option<String>,
    pub line_bytes: Option<u64>,
    pub costs: Costs,
    /// This and `element_bytes` come from the user's options.
    pub mhz: Option<f64>,
    pub element_bytes: Option<u64>,
}

/// Tells whether the event of this name is a clock, whose count is in nanoseconds.
pub fn is_clock(event: &str) -> bool {
    event.contains("-clock")
}

impl Reading {
    pub fn add(&mut self, other: &Self) {
        *self = Self(
            self.0.saturating_add(other.0),
            self.1.saturating_add(other.1),
            self.2.saturating_add(other.2),
        );
    }

    /// Returns the count, scaled up to the whole time, and the share of that time for which it was
    /// counted. It returns `None` if the event never ran.
    pub fn scaled(&self) -> Option<(u64, f64)> {
        let Self(count, enabled, running) = *self;
        let whole = u128::from(count) * u128::from(enabled.max(running));
        Some((
            whole.checked_div(running.into())?.try_into().unwrap_or(u64::MAX),
            running as f64 / enabled.max(running) as f64,
        ))
    }
}

impl Counters {
    pub(super) fn ids_are_valid(&self, profile: &Profile) -> bool {
        self.rows.iter().all(|(owner, _)| profile.processes.has(owner.process))
            && self.by_location.iter().all(|&(location, _)| profile.code.locations.has(location))
    }
}
