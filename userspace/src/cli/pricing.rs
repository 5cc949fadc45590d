//! The options that say what events cost.

use std::path::PathBuf;

use crate::console;
use crate::costs::pricing::{Overrides, parse_mhz};

#[derive(clap::Args)]
#[command(next_help_heading = "Costs")]
pub struct Prices {
    /// A cost table that overrides the events that it names; repeatable
    #[arg(long, value_name = "FILE")]
    costs: Vec<PathBuf>,
    /// The clock rate
    #[arg(long, value_name = "N", value_parser = parse_mhz)]
    mhz: Option<f64>,
    /// The size of the program's array elements, for the data reuse statistics
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..))]
    element_size: Option<u64>,
}

impl Prices {
    pub fn overrides(&self) -> Overrides {
        Overrides {
            tables: self.costs.clone(),
            mhz: self.mhz,
            element_bytes: self.element_size,
            warn: console::say,
        }
    }
}
