//! Call stacks, which share their outer parts.

use serde::{Deserialize, Serialize};

use super::code::{Code, Location};
use super::{Id, List};

/// A stack, as its innermost location and the stack of that location's callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack(pub Id<Location>, pub Option<Id<Stack>>);

impl List<Stack> {
    /// Returns the locations of a stack, innermost first.
    pub fn locations(&self, stack: Option<Id<Stack>>) -> impl Iterator<Item = Id<Location>> {
        std::iter::successors(stack, |&node| self[node].1).map(|node| self[node].0)
    }

    pub(super) fn has_or_none(&self, stack: Option<Id<Stack>>) -> bool {
        stack.is_none_or(|id| self.has(id))
    }

    /// Checks the ids, and that each stack comes after its callers, which rules out a cycle.
    pub(super) fn ids_are_valid(&self, code: &Code) -> bool {
        self.with_ids().all(|(id, &Stack(location, callers))| {
            code.locations.has(location) && callers < Some(id)
        })
    }
}
