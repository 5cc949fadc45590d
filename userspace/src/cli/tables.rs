//! How the command line names tables, and the options of the commands that have only a few.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Arg, ValueEnum};

use super::destination::{Destination, Sink};
use crate::analyze::diff::DiffTableId;
use crate::analyze::scaling::ScalingTableId;
use crate::analyze::{Analysis, TableId};
use crate::profile::Profile;
use crate::render::text::{self, Extent};
use crate::render::{csv, html, json};

macro_rules! values_of_table_option {
    ($($id:ty),*) => {$(
        impl ValueEnum for $id {
            fn value_variants<'a>() -> &'a [Self] {
                Self::ALL
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                Some(self.name().into())
            }
        }
    )*};
}

values_of_table_option!(TableId, DiffTableId, ScalingTableId);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    /// One table
    Csv,
    /// One page that works offline
    Html,
}

#[derive(clap::Args)]
pub struct TableOptions<T: ValueEnum + Send + Sync + 'static> {
    /// By default the extension of -o decides, or else text
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Show only this table, whole; repeatable
    #[arg(long, value_name = "NAME", value_enum)]
    table: Vec<T>,
    #[command(flatten)]
    destination: Destination,
}

/// Makes `--table` take only these tables.
pub fn offer(tables: &'static [TableId]) -> impl FnOnce(Arg) -> Arg {
    let names = PossibleValuesParser::new(tables.iter().map(|id| id.name()));
    |option| option.value_parser(names.try_map(|name| TableId::from_str(&name, false)))
}

/// What to show and where, by options that have been checked.
pub struct Choice<T> {
    pub format: Format,
    /// These tables were asked for.
    pub named: Vec<T>,
    /// These are those, or else the command's usual ones.
    pub tables: Vec<T>,
    pub rows: usize,
    pub sink: Sink,
}

impl<T: ValueEnum + Send + Sync + Copy + PartialEq> TableOptions<T> {
    /// CSV shows the first of the `usual` tables. The output may not replace any of `inputs`.
    pub fn check(&self, usual: &[T], inputs: &[PathBuf]) -> Result<Choice<T>> {
        let format = self.format.or(self.destination.format()).unwrap_or(Format::Text);
        let named: Vec<_> =
            T::value_variants().iter().copied().filter(|id| self.table.contains(id)).collect();
        ensure!(
            format != Format::Html || named.is_empty() && self.destination.rows.is_none(),
            "the HTML page has fixed sections; leave out --table and --rows"
        );
        ensure!(
            format != Format::Csv || named.len() <= 1,
            "CSV holds one table; name it with --table"
        );
        let usual = &usual[..if format == Format::Csv { 1 } else { usual.len() }];
        let tables = if named.is_empty() { usual.to_vec() } else { named.clone() };
        let (rows, sink) = (self.destination.most_rows(&named), self.destination.open(inputs)?);
        Ok(Choice { format, named, tables, rows, sink })
    }
}

impl Choice<TableId> {
    pub fn show(&self, profile: &Profile) -> Result<u8> {
        let (analysis, Self { tables, rows, .. }) = (Analysis::new(profile), self);
        let extent = match self.named.is_empty() {
            true => Extent::Everything { rows: *rows },
            false => Extent::Tables { ids: tables, rows: *rows },
        };
        self.sink.write(|out| match self.format {
            Format::Text => text::write(&analysis, &extent, self.sink.palette(), out),
            Format::Json => json::write(&analysis, tables, out),
            Format::Csv => tables.iter().try_for_each(|&id| csv::write(&analysis.table(id), out)),
            Format::Html => html::write(&analysis, out),
        })?;
        Ok(0)
    }
}
