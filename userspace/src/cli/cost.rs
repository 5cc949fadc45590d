//! `sonde cost`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::slice;

use anyhow::{Context, Result};

use super::pricing::Prices;
use super::tables::{TableOptions, offer};
use crate::analyze::TableId;
use crate::costs::perf_stat::{self, Counts};
use crate::costs::pricing::read_text;
use crate::profile::Profile;
use crate::profile::counters::Counters;
use crate::target::user::User;

const MAX_BYTES: u64 = 256 << 20;

/// The first three are shown by default.
const TABLES: &[TableId] = &[
    TableId::Counters,
    TableId::Statistics,
    TableId::CostBasis,
    TableId::Findings,
    TableId::Notes,
];

#[derive(clap::Args)]
#[command(mut_arg("table", offer(TABLES)))]
pub struct Arguments {
    /// What `perf stat` wrote, as text or with -x or -j; - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Print the cost table in force, in the form that --costs reads
    #[arg(long, conflicts_with = "file")]
    print_table: bool,
    #[command(flatten)]
    show: TableOptions<TableId>,
    #[command(flatten)]
    prices: Prices,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let mut pricing = arguments.prices.overrides().here(User::behind_sudo().as_ref())?;
    if arguments.print_table {
        pricing.costs.mhz = pricing.mhz.or(pricing.costs.mhz);
        write!(io::stdout(), "{}", pricing.costs)?;
        return Ok(0);
    }
    let presenter = arguments.show.check(&TABLES[..3], slice::from_ref(&arguments.file))?;
    let is_piped = arguments.file == Path::new("-");
    let read = || {
        let text = if is_piped {
            read_text(io::stdin(), MAX_BYTES)
        } else {
            read_text(File::open(&arguments.file)?, MAX_BYTES)
        };
        perf_stat::read(&text?)
    };
    let name = if is_piped { Path::new("standard input") } else { &arguments.file };
    let Counts { counters, notes } =
        read().with_context(|| format!("cannot read {}", name.display()))?;
    presenter.show(&Profile {
        counters: Counters { pricing, ..counters },
        notes,
        ..Profile::default()
    })
}
