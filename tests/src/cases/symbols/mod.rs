//! The names that functions have, in counts and in samples alike.

mod debug_files;
mod languages;

use crate::harness::Suite;

pub fn register(suite: &mut Suite) {
    debug_files::register(suite);
    languages::register(suite);
}
