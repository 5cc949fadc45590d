//! One table as comma-separated values.

use std::io::{self, Write};

use super::words::inert;
use crate::analyze::table::{Cell, Table};

pub fn write(table: &Table, out: &mut dyn Write) -> io::Result<()> {
    // The csv crate would hide a closed pipe in an error of its own.
    let unwrap = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(table.columns.iter().map(|column| column.name())).map_err(unwrap)?;
    for row in table.rows() {
        writer.write_record(row.cells().map(|(_, cell)| field(&cell))).map_err(unwrap)?;
    }
    writer.flush()
}

fn field(cell: &Cell) -> String {
    match cell {
        Cell::Null => String::new(),
        Cell::Flag(value) => value.to_string(),
        Cell::Integer(value) => value.to_string(),
        Cell::Real(value) => value.to_string(),
        // A spreadsheet would take such text for a formula.
        Cell::Text(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", inert(text))
        }
        Cell::Text(text) => inert(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::columns::Col;

    #[test]
    fn text_stays_text() {
        let table = Table::of([Some("=1+1"), Some("a,\"b\"\n"), None])
            .column(Col::Name, |name| name)
            .column(Col::Count, |_| 1u32)
            .build();
        let mut out = Vec::new();
        write(&table, &mut out).unwrap();
        assert_eq!(
            String::from_utf8(out).unwrap(),
            "name,count\n'=1+1,1\n\"a,\"\"b\"\"\\n\",1\n,1\n"
        );
    }
}
