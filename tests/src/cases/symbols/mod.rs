//! The names that functions have, in counts and in samples alike.

mod builds;
mod debug_files;
mod debuginfod;
mod generated;
mod languages;

use crate::harness::Suite;

pub fn register(suite: &mut Suite) {
    builds::register(suite);
    debug_files::register(suite);
    debuginfod::register(suite);
    generated::register(suite);
    languages::register(suite);
}
