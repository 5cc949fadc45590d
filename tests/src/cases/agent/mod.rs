//! The agent that counts MPI calls inside the target: where it goes, and what it leaves alone.

mod arguments;
mod detours;
mod entry;
mod fallback;
mod habits;
mod sharing;

use crate::harness::Suite;

pub fn register(suite: &mut Suite) {
    arguments::register(suite);
    detours::register(suite);
    entry::register(suite);
    fallback::register(suite);
    habits::register(suite);
    sharing::register(suite);
}
