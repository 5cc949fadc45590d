//! Calls, counted by caller.

use serde::{Deserialize, Serialize};

use super::code::{Code, Location};
use super::{Id, List};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Calls {
    /// This lists every function that a pattern has matched, whether it was called or not.
    pub callees: List<Callee>,
    pub edges: Vec<Edge>,
    /// Some calls were lost, so every count is a lower bound.
    pub incomplete: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Callee {
    pub entry: Id<Location>,
    /// The user asked for the function by this name, which is not its usual one.
    pub alias: Option<String>,
    pub shortfall: Option<Shortfall>,
    /// This is the size of the function's code.
    #[serde(default)]
    pub bytes: Option<u64>,
    /// These say what has counted its calls, in any process.
    #[serde(default)]
    pub by_agent: bool,
    #[serde(default = "in_the_first_release")]
    pub by_probes: bool,
}

/// Only probes counted then.
fn in_the_first_release() -> bool {
    true
}

/// Why a function's counts are lower bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortfall {
    /// The function may have run before its probe went in.
    Late,
    /// The overhead guard removed the function's probe.
    TooHot,
    /// The kernel would not probe the function.
    Refused,
    /// Its probe could not be put in, or could not be replaced. A note of the profile says why.
    Unprobed,
    /// The function has no place for a patch that is known to be safe.
    Unpatchable,
    /// Another tool's probe or patch was in the way.
    Occupied,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub caller: Caller,
    pub callee: Id<Callee>,
    pub calls: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller {
    /// This is the call instruction, or the jump of a tail call.
    pub location: Id<Location>,
    pub is_tail_call: bool,
    /// This is false if a tail call may have come from another jump of the same function.
    pub line_is_known: bool,
    /// This is false if the caller is a guess.
    pub is_certain: bool,
}

impl Calls {
    pub(super) fn ids_are_valid(&self, code: &Code) -> bool {
        self.callees.iter().all(|callee| code.locations.has(callee.entry))
            && self.edges.iter().all(|edge| {
                self.callees.has(edge.callee) && code.locations.has(edge.caller.location)
            })
    }
}
