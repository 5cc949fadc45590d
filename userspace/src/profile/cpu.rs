//! CPU time, as samples of call stacks.

use serde::{Deserialize, Serialize};

use super::code::Location;
use super::{Id, List, Profile, Thread};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cpu {
    /// The CPU time that a sample stands for.
    pub period_ns: u64,
    /// Stacks share their outer parts.
    pub stacks: List<Stack>,
    pub samples: Vec<(Sample, u64)>,
}

/// A location, under its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack(pub Id<Location>, pub Option<Id<Stack>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Sample {
    pub thread: Id<Thread>,
    /// `None` for a thread of the kernel.
    pub stack: Option<Id<Stack>>,
    pub in_kernel: bool,
    /// Its outer callers are missing.
    pub truncated: bool,
}

impl Cpu {
    /// Innermost first.
    pub fn locations(&self, stack: Option<Id<Stack>>) -> impl Iterator<Item = Id<Location>> {
        let nodes = std::iter::successors(stack, |&node| self.stacks[node].1);
        nodes.map(|node| self.stacks[node].0)
    }

    pub(super) fn is_whole(&self, profile: &Profile) -> bool {
        let code = &profile.code;
        // Callers come first, so there is no cycle.
        let stack = |(id, Stack(location, callers)): (_, &Stack)| {
            code.locations.has(*location) && *callers < Some(id)
        };
        let sample = |Sample { thread, stack, .. }| {
            profile.threads.has(thread) && stack.is_none_or(|id| self.stacks.has(id))
        };
        self.stacks.with_ids().all(stack) && self.samples.iter().all(|&(each, _)| sample(each))
    }
}
