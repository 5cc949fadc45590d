//! CPU time, as samples of call stacks.

use serde::{Deserialize, Serialize};

use super::stack::Stack;
use super::{Id, Profile, Thread};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cpu {
    /// Each sample stands for this much CPU time.
    pub period_ns: u64,
    pub samples: Vec<(Sample, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Sample {
    pub thread: Id<Thread>,
    /// A kernel thread has no stack.
    pub stack: Option<Id<Stack>>,
    pub in_kernel: bool,
    /// The stack lacks its outer callers.
    pub truncated: bool,
}

impl Cpu {
    pub(super) fn ids_are_valid(&self, profile: &Profile) -> bool {
        self.samples.iter().all(|(sample, _)| {
            profile.threads.has(sample.thread) && profile.stacks.has_or_none(sample.stack)
        })
    }
}
