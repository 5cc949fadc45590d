//! The findings, as paragraphs.

use std::io::{self, Write};

use super::grid::source;
use super::look::Look;
use super::shown;
use crate::analyze::table::{Cell, Table};
use crate::render::words::shortened;

pub fn write(table: &Table, look: Look, out: &mut dyn Write) -> io::Result<()> {
    for row in 0..table.rows {
        let (show, has) =
            (|name| shown(table, row, name), |name| table.cell(row, name) != Cell::Null);
        let mut head = format!("{}. {}", row + 1, show("title"));
        if has("seconds") {
            head += &format!(": about {} ({})", show("seconds"), show("percent"));
        }
        let mut place =
            if has("module") { format!(" at {}", source(table, row)) } else { String::new() };
        let room = super::WIDTH
            .saturating_sub(head.chars().count() + place.chars().count() + " in ".len());
        if has("function") && room >= 12 {
            place += &format!(" in {}", shortened(&show("function"), room));
        }
        let head = if has("seconds") { look.finding(&head) } else { look.warning(&head) };
        writeln!(out, "{head}{place}")?;
        for text in [show("evidence"), format!("Try: {}", show("advice"))] {
            writeln!(out, "{}", super::wrapped(&text, "   ", "   "))?;
        }
    }
    Ok(())
}
