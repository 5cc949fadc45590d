//! End-to-end tests: the `sonde` binary, run on programs whose profiles are known.

mod cases;
mod harness;

use std::process::ExitCode;

use anyhow::Result;
use harness::{Suite, runner};

fn main() -> Result<ExitCode> {
    let mut suite = Suite::default();
    cases::register(&mut suite);
    runner::run(&suite)
}
