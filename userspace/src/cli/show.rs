//! The options that say how tables are shown, and where.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;

use super::output::{Output, USUAL};
use crate::analyze::{Analysis, table_names};
use crate::profile::Profile;
use crate::render::text::{self, Extent};
use crate::render::{self, json};

const DEFAULT_ROWS: usize = 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// One table
    Csv,
}

#[derive(clap::Args)]
pub struct Show {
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
}

/// Options that have been checked.
pub struct Shower<'a> {
    show: &'a Show,
    format: Format,
    tables: Vec<&'static str>,
    output: Option<Output>,
}

impl Show {
    /// `usual` are the command's tables, or empty for all; CSV shows the first. `input` is kept safe.
    pub fn check(&self, usual: &[&'static str], input: Option<&Path>) -> Result<Shower<'_>> {
        let output = self.output.as_deref();
        if let Some(Ok(path)) = output.map(Path::canonicalize) {
            ensure!(
                Some(path) != input.and_then(|input| input.canonicalize().ok()),
                "-o would overwrite the input"
            );
        }
        let by_extension = || clap::ValueEnum::from_str(output?.extension()?.to_str()?, true).ok();
        let format = self.format.or_else(by_extension).unwrap_or(Format::Text);
        let tables = match (&self.table[..], usual) {
            ([], []) => table_names().collect(),
            ([], _) => usual[..if format == Format::Csv { 1 } else { usual.len() }].to_vec(),
            (chosen, _) => table_names()
                .filter(|name| chosen.iter().any(|own| own == name))
                .collect::<Vec<_>>(),
        };
        ensure!(
            format != Format::Csv || tables.len() == 1,
            "CSV holds one table; name it with --table"
        );
        Ok(Shower {
            show: self,
            format,
            tables,
            output: output.map(|path| Output::check(path, USUAL)).transpose()?,
        })
    }
}

impl Shower<'_> {
    pub fn show(&self, profile: &Profile) -> Result<u8> {
        let analysis = Analysis::new(profile);
        let extent = match self.show.table.is_empty() {
            true => Extent::Report { rows: self.show.rows.unwrap_or(DEFAULT_ROWS) },
            false => {
                Extent::Tables { names: &self.tables, rows: self.show.rows.unwrap_or(usize::MAX) }
            }
        };
        let render = |out: &mut dyn Write| match self.format {
            Format::Text => text::write(&analysis, &extent, out),
            Format::Json => json::write(&analysis, &self.tables, out),
            Format::Csv => self
                .tables
                .iter()
                .try_for_each(|name| render::csv::write(&analysis.table(name), out)),
        };
        match &self.output {
            Some(output) => output.write(render)?,
            None => {
                let mut out = BufWriter::new(io::stdout().lock());
                render(&mut out).and_then(|()| out.flush())?;
            }
        }
        Ok(0)
    }
}
