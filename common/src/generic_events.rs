//! The events that every architecture may have, by the names that `perf list` gives them.

use core::fmt;

/// The events are in the kernel's order, each with its other names after its usual one.
const HARDWARE: [&str; 10] = [
    "cycles cpu-cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches branch-instructions",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend idle-cycles-frontend",
    "stalled-cycles-backend idle-cycles-backend",
    "ref-cycles",
];
const SOFTWARE: [&str; 9] = [
    "cpu-clock",
    "task-clock",
    "page-faults faults",
    "context-switches cs",
    "cpu-migrations migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const CACHE_EVENTS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// One of those events. The numbers are indexes in the lists above.
#[derive(Clone, Copy)]
pub enum GenericEvent {
    Hardware(usize),
    Software(usize),
    Cache { cache: usize, operation: usize, result: usize },
}

impl GenericEvent {
    pub fn all() -> impl Iterator<Item = Self> {
        let cache = |index: usize| Self::Cache {
            cache: index / 6,
            operation: index / 2 % 3,
            result: index % 2,
        };
        let listed =
            (0..HARDWARE.len()).map(Self::Hardware).chain((0..SOFTWARE.len()).map(Self::Software));
        listed.chain((0..CACHES.len() * 6).map(cache))
    }

    /// Finds an event by any of its names, in any letter case.
    pub fn find(name: &str) -> Option<Self> {
        let is_among = |names: &str| names.split(' ').any(|own| own.eq_ignore_ascii_case(name));
        Self::all().find(|event| match *event {
            Self::Hardware(index) => is_among(HARDWARE[index]),
            Self::Software(index) => is_among(SOFTWARE[index]),
            Self::Cache { cache, operation, result } => {
                let parts = [CACHES[cache], "-", CACHE_EVENTS[operation][result]];
                let lower = |letter: u8| letter.to_ascii_lowercase();
                parts.into_iter().flat_map(str::bytes).map(lower).eq(name.bytes().map(lower))
            }
        })
    }
}

/// Shows the event's usual name.
impl fmt::Display for GenericEvent {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let names = match *self {
            Self::Hardware(index) => HARDWARE[index],
            Self::Software(index) => SOFTWARE[index],
            Self::Cache { cache, operation, result } => {
                return write!(formatter, "{}-{}", CACHES[cache], CACHE_EVENTS[operation][result]);
            }
        };
        formatter.write_str(names.split(' ').next().unwrap_or(names))
    }
}
