//! Writes JSON: one object with a version, and each table as a list of flat rows.

use std::io::{self, Write};

use serde::Serializer;
use serde_json::ser::Formatter;

use super::words::is_terminal_control;
use crate::analyze::diff::{Diff, DiffTableId};
use crate::analyze::table::Table;
use crate::analyze::{Analysis, TableId};

/// Tables and columns are added without a change of version.
const VERSION: u32 = 1;

pub fn write<'a>(
    analysis: &'a Analysis<'a>,
    tables: &[TableId],
    out: &mut dyn Write,
) -> io::Result<()> {
    write_tables(tables.iter().map(|&id| (id.name(), analysis.table(id))), out)
}

pub fn write_diff(diff: &Diff, tables: &[DiffTableId], out: &mut dyn Write) -> io::Result<()> {
    write_tables(tables.iter().map(|&id| (id.name(), diff.table(id))), out)
}

pub fn write_tables<'a>(
    tables: impl Iterator<Item = (&'static str, Table<'a>)>,
    out: &mut dyn Write,
) -> io::Result<()> {
    write!(out, "{{\"version\":{VERSION}")?;
    for (name, table) in tables {
        write!(out, ",\n\"{name}\":[")?;
        for row in table.rows() {
            out.write_all(if row.index == 0 { b"\n " } else { b",\n " })?;
            serde_json::Serializer::with_formatter(&mut *out, ControlEscaper)
                .collect_map(row.cells())?;
        }
        out.write_all(b"]")?;
    }
    writeln!(out, "}}")
}

/// Escapes every character that a terminal acts on. JSON itself escapes only the first 32.
struct ControlEscaper;

impl Formatter for ControlEscaper {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        for piece in text.split_inclusive(is_terminal_control) {
            match piece.char_indices().next_back().filter(|&(_, last)| is_terminal_control(last)) {
                Some((at, last)) => write!(out, "{}\\u{:04x}", &piece[..at], u32::from(last))?,
                None => out.write_all(piece.as_bytes())?,
            }
        }
        Ok(())
    }
}
