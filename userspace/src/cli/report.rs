//! `sonde report`.

use std::path::PathBuf;

use anyhow::Result;

use super::pricing::Prices;
use super::show::Show;
use crate::profile::file;

#[derive(clap::Args)]
pub struct Arguments {
    /// A profile that `sonde record` stored
    #[arg(default_value = "sonde.profile")]
    file: PathBuf,
    #[command(flatten)]
    show: Show,
    #[command(flatten)]
    prices: Prices,
    /// Show the MPI figures as they were when MPI_Pcontrol asked for its Nth report
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    snapshot: Option<u32>,
    /// Refuse a profile that unpacks to more than this
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 30)]
    max_size: u64,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let shower = arguments.show.check(&[], Some(&arguments.file))?;
    let mut profile = file::load(&arguments.file, arguments.max_size)?;
    arguments.prices.apply(&mut profile.counters.pricing)?;
    if let Some(number) = arguments.snapshot {
        profile = profile.at_snapshot(number as usize)?;
    }
    shower.show(&profile)
}
