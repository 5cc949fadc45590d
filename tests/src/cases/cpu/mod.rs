//! The CPU collector.

mod shares;
mod stacks;

use crate::harness::Suite;

pub fn register(suite: &mut Suite) {
    shares::register(suite);
    stacks::register(suite);
}
