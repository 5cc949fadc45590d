//! One object: a version, and each table as a list of flat rows.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;

use super::words::is_active;
use crate::analyze::Analysis;
use crate::analyze::table::{Cell, Table};

/// Tables and columns are added without a change of version.
const VERSION: u32 = 1;

pub fn write<'a>(
    analysis: &'a Analysis<'a>,
    tables: &[&str],
    out: &mut dyn Write,
) -> io::Result<()> {
    write_tables(tables, |name| analysis.table(name), out)
}

pub fn write_tables<'a>(
    tables: &[&str],
    table: impl Fn(&str) -> Table<'a>,
    out: &mut dyn Write,
) -> io::Result<()> {
    write!(out, "{{\"version\":{VERSION}")?;
    for name in tables {
        write!(out, ",\n\"{name}\":[")?;
        let table = table(name);
        for row in 0..table.rows {
            out.write_all(if row == 0 { b"\n " } else { b",\n " })?;
            Row(&table, row)
                .serialize(&mut serde_json::Serializer::with_formatter(&mut *out, Inert))?;
        }
        out.write_all(b"]")?;
    }
    writeln!(out, "}}")
}

/// JSON itself escapes only the first 32 of the characters that a terminal acts on.
struct Inert;

impl Formatter for Inert {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        for piece in text.split_inclusive(is_active) {
            match piece.char_indices().next_back().filter(|&(_, last)| is_active(last)) {
                Some((at, last)) => write!(out, "{}\\u{:04x}", &piece[..at], u32::from(last))?,
                None => out.write_all(piece.as_bytes())?,
            }
        }
        Ok(())
    }
}

struct Row<'t, 'a>(&'t Table<'a>, usize);

impl Serialize for Row<'_, '_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.0.columns.iter().map(|column| (column.name, column.cell(self.1))))
    }
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => to.serialize_none(),
            Self::Flag(value) => value.serialize(to),
            Self::Whole(value) => value.serialize(to),
            Self::Real(value) => value.serialize(to),
            Self::Text(value) => value.serialize(to),
        }
    }
}
