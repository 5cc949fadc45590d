//! Call stacks, which share their outer parts.

use serde::{Deserialize, Serialize};

use super::code::{Code, Location};
use super::{Id, List};

/// A location, under its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack(pub Id<Location>, pub Option<Id<Stack>>);

impl List<Stack> {
    /// Innermost first.
    pub fn locations(&self, stack: Option<Id<Stack>>) -> impl Iterator<Item = Id<Location>> {
        std::iter::successors(stack, |&node| self[node].1).map(|node| self[node].0)
    }

    pub(super) fn has_or_none(&self, stack: Option<Id<Stack>>) -> bool {
        stack.is_none_or(|id| self.has(id))
    }

    /// Callers come first, so there is no cycle.
    pub(super) fn is_whole(&self, code: &Code) -> bool {
        self.with_ids().all(|(id, &Stack(location, callers))| {
            code.locations.has(location) && callers < Some(id)
        })
    }
}
