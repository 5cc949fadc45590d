//! The error for something that this machine cannot get.

use std::error::Error;
use std::fmt;

/// Unlike other errors it is no fault of the code, so `cargo xtask test` skips the step.
#[derive(Debug)]
pub struct Unavailable(pub String);

impl fmt::Display for Unavailable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Error for Unavailable {}
