//! Recording what sonde did not start.

mod cgroup;
mod containers;
mod namespaces;
mod pids;
mod service;
mod status;
mod system;

use crate::harness::Suite;

pub fn register(suite: &mut Suite) {
    pids::register(suite);
    containers::register(suite);
    namespaces::register(suite);
    cgroup::register(suite);
    system::register(suite);
    status::register(suite);
}
