//! Calls, counted by caller.

use serde::{Deserialize, Serialize};

use super::code::{Code, Location};
use super::{Id, List};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Calls {
    /// Every function that was probed, called or not.
    pub callees: List<Callee>,
    pub edges: Vec<Edge>,
    /// Some calls were lost, so every count is a lower bound.
    pub incomplete: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Callee {
    pub entry: Id<Location>,
    /// The name by which it was asked for, if that is not its usual one.
    pub alias: Option<String>,
    pub shortfall: Option<Shortfall>,
    /// The size of its code.
    #[serde(default)]
    pub bytes: Option<u64>,
}

/// Why a function's counts are lower bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortfall {
    /// Its code may have run before the probe went in.
    Late,
    /// The overhead guard removed its probe.
    TooHot,
    /// The kernel would not probe it.
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub caller: Caller,
    pub callee: Id<Callee>,
    pub calls: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller {
    /// The call, or the jump of a tail call.
    pub location: Id<Location>,
    pub is_tail_call: bool,
    /// False if it may have been another jump of that function.
    pub line_is_known: bool,
    /// False if it may have been a jump of another function.
    pub is_certain: bool,
}

impl Calls {
    pub(super) fn is_whole(&self, code: &Code) -> bool {
        self.callees.iter().all(|callee| code.locations.has(callee.entry))
            && self.edges.iter().all(|edge| {
                self.callees.has(edge.callee) && code.locations.has(edge.caller.location)
            })
    }
}
