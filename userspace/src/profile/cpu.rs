//! CPU time, as samples of call stacks.

use serde::{Deserialize, Serialize};

use super::code::Location;
use super::stack::Stack;
use super::waits::Activity;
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
    /// These are the kernel's own frames, if the user could see them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_stack: Option<Id<Stack>>,
    /// The stack lacks its outer callers.
    pub truncated: bool,
    #[serde(default, skip_serializing_if = "Activity::is_program")]
    pub activity: Activity,
    /// The thread was at this place in the function of an OpenMP region.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<Id<Location>>,
}

impl Cpu {
    pub(super) fn ids_are_valid(&self, profile: &Profile) -> bool {
        self.samples.iter().all(|(sample, _)| {
            profile.threads.has(sample.thread)
                && profile.stacks.has_or_none(sample.stack)
                && profile.stacks.has_or_none(sample.kernel_stack)
                && sample.region.is_none_or(|region| profile.code.locations.has(region))
        })
    }
}
