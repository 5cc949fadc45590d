//! End-to-end tests: the `sonde` binary, run as root on programs whose profiles are known.

mod cases;
mod harness;

use std::process::ExitCode;

use harness::Suite;

fn main() -> ExitCode {
    let mut suite = Suite::default();
    cases::register(&mut suite);
    suite.run()
}
