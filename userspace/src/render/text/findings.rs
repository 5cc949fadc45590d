//! The findings, as paragraphs.

use std::io::{self, Write};

use super::field::{cell_text, source_line};
use super::palette::Palette;
use crate::analyze::columns::Col;
use crate::analyze::table::{Cell, Table};
use crate::render::words::shortened;

/// A line and a function of this width fit a line together.
const PLACE_WIDTH: usize = 45;

pub fn write(table: &Table, palette: Palette, out: &mut dyn Write) -> io::Result<()> {
    for row in table.rows() {
        let (show, has) = (|col| cell_text(row, col), |col| row.cell(col) != Cell::Null);
        let mut head = format!("{}. {}", row.index + 1, show(Col::Title));
        if has(Col::Seconds) {
            head += &format!(": about {} ({} of the run)", show(Col::Seconds), show(Col::Percent));
        }
        let line = Some(source_line(row)).filter(|line| has(Col::Module) && !line.is_empty());
        let mut place =
            line.map(|line| format!(" at {}", shortened(&line, PLACE_WIDTH))).unwrap_or_default();
        if has(Col::Function) {
            place += &format!(" in {}", shortened(&show(Col::Function), PLACE_WIDTH));
        }
        if head.chars().count() + place.chars().count() > super::WIDTH {
            place.insert_str(0, "\n  ");
        }
        let head = if has(Col::Seconds) { palette.finding(&head) } else { palette.warning(&head) };
        writeln!(out, "{head}{place}")?;
        for text in [show(Col::Evidence), format!("Try: {}", show(Col::Advice))] {
            writeln!(out, "{}", super::wrapped(&text, "   ", "   "))?;
        }
    }
    Ok(())
}
