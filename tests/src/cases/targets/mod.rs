//! Recording what sonde did not start.

mod cgroup;
mod namespaces;
mod pids;
mod service;
mod status;
mod system;

use std::process::Command;

use anyhow::Result;

use crate::harness::{Scratch, Suite, record_words};

pub fn register(suite: &mut Suite) {
    pids::register(suite);
    namespaces::register(suite);
    cgroup::register(suite);
    system::register(suite);
    status::register(suite);
}

/// `sonde record`, with a target among the options.
fn attach(scratch: &Scratch, collect: &str, options: &[&str]) -> Result<Command> {
    let mut command = scratch.sonde()?;
    command.args(record_words(collect, options).into_iter().filter(|&word| word != "--"));
    Ok(command)
}
