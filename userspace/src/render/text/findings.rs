//! The findings, as paragraphs.

use std::io::{self, Write};

use super::field::{cell_text, source_line};
use super::palette::Palette;
use crate::analyze::columns::Col;
use crate::analyze::table::{Cell, Table};
use crate::render::words::shortened;

pub fn write(table: &Table, palette: Palette, out: &mut dyn Write) -> io::Result<()> {
    for row in table.rows() {
        let (show, has) = (|col| cell_text(row, col), |col| row.cell(col) != Cell::Null);
        let mut head = format!("{}. {}", row.index + 1, show(Col::Title));
        if has(Col::Seconds) {
            head += &format!(": about {} ({})", show(Col::Seconds), show(Col::Percent));
        }
        let mut place =
            if has(Col::Module) { format!(" at {}", source_line(row)) } else { String::new() };
        let room = super::WIDTH
            .saturating_sub(head.chars().count() + place.chars().count() + " in ".len());
        if has(Col::Function) && room >= 12 {
            place += &format!(" in {}", shortened(&show(Col::Function), room));
        }
        let head = if has(Col::Seconds) { palette.finding(&head) } else { palette.warning(&head) };
        writeln!(out, "{head}{place}")?;
        for text in [show(Col::Evidence), format!("Try: {}", show(Col::Advice))] {
            writeln!(out, "{}", super::wrapped(&text, "   ", "   "))?;
        }
    }
    Ok(())
}
