//! One object: a version, and each table as a list of flat rows.

use std::io::{self, Write};

use serde::{Serialize, Serializer};

use crate::analyze::Analysis;
use crate::analyze::table::{Cell, Table};

/// Tables and columns are added without a change of version.
const VERSION: u32 = 1;

pub fn write<'a>(
    analysis: &'a Analysis<'a>,
    tables: &[&str],
    out: &mut dyn Write,
) -> io::Result<()> {
    write!(out, "{{\"version\":{VERSION}")?;
    for name in tables {
        write!(out, ",\n\"{name}\":[")?;
        let table = analysis.table(name);
        for row in 0..table.rows {
            out.write_all(if row == 0 { b"\n " } else { b",\n " })?;
            serde_json::to_writer(&mut *out, &Row(&table, row))?;
        }
        out.write_all(b"]")?;
    }
    writeln!(out, "}}")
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
