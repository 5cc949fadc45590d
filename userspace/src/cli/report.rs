//! `sonde report`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;

use super::output::{Output, USUAL};
use crate::analyze::{Analysis, table_names};
use crate::profile::file;
use crate::render::json;
use crate::render::text::{self, Extent};

const DEFAULT_ROWS: usize = 20;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// A profile that `sonde record` stored
    #[arg(default_value = "sonde.profile")]
    file: PathBuf,
    /// By default the extension of -o decides, or else text
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Show only this table, whole; repeatable
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(table_names()))]
    table: Vec<String>,
    /// The most rows of each table in text
    #[arg(long, value_name = "N")]
    rows: Option<usize>,
    /// Write to this file, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Refuse a profile that unpacks to more than this
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 30)]
    max_size: u64,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let output = arguments.output.as_deref();
    if let Some(Ok(path)) = output.map(|path| path.canonicalize()) {
        ensure!(Some(path) != arguments.file.canonicalize().ok(), "-o would overwrite the profile");
    }
    let by_extension = || clap::ValueEnum::from_str(output?.extension()?.to_str()?, true).ok();
    let format = arguments.format.or_else(by_extension).unwrap_or(Format::Text);
    let output = output.map(|path| Output::check(path, USUAL)).transpose()?;

    let profile = file::load(&arguments.file, arguments.max_size)?;
    let analysis = Analysis::new(&profile);
    let is_chosen =
        |name: &&str| arguments.table.is_empty() || arguments.table.iter().any(|own| own == name);
    let names: Vec<_> = table_names().filter(is_chosen).collect();
    let extent = match arguments.table.is_empty() {
        true => Extent::Report { rows: arguments.rows.unwrap_or(DEFAULT_ROWS) },
        false => Extent::Tables { names: &names, rows: arguments.rows.unwrap_or(usize::MAX) },
    };
    let render = |out: &mut dyn Write| match format {
        Format::Text => text::write(&analysis, &extent, out),
        Format::Json => json::write(&analysis, &names, out),
    };
    match output {
        Some(output) => output.write(render)?,
        None => {
            let mut out = BufWriter::new(io::stdout().lock());
            render(&mut out).and_then(|()| out.flush())?;
        }
    }
    Ok(0)
}
