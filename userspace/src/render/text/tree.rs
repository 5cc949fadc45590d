//! The table `call_tree`, as an indented tree.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::WIDTH;
use super::field::cell_text;
use super::palette::Palette;
use crate::analyze::columns::Col;
use crate::analyze::table::Table;
use crate::render::words::{self, shortened};

/// The levels below this are indented no further, and have their number.
const MAX_INDENT: usize = 40;

/// Writes the heaviest `rows` nodes. Under each, the heaviest callee comes first.
pub fn write(table: &Table, rows: usize, palette: Palette, out: &mut dyn Write) -> io::Result<()> {
    // The sort is stable, so a node still comes after its parent.
    let mut kept: Vec<_> = table.rows().collect();
    kept.sort_by_cached_key(|row| Reverse(row.integer(Col::TotalSamples)));
    kept.truncate(rows);
    let (mut children, mut pending) = (vec![Vec::new(); table.row_count], Vec::new());
    for &row in kept.iter().rev() {
        match row.integer(Col::Parent) {
            Some(parent) => children[parent as usize].push(row),
            None => pending.push((row, 0)),
        }
    }
    writeln!(out, "{}", palette.title("CPU time by function, under its callers"))?;
    writeln!(out, "{}", palette.headings("  Total%   Self%  Function"))?;
    while let Some((row, depth)) = pending.pop() {
        let [total, own, name] =
            [Col::TotalPercent, Col::SelfPercent, Col::Function].map(|col| cell_text(row, col));
        let level = if depth > MAX_INDENT { format!("({depth}) ") } else { String::new() };
        let start = format!("  {total:>6}  {own:>6}  {}{level}", " ".repeat(depth.min(MAX_INDENT)));
        writeln!(out, "{start}{}", shortened(&name, WIDTH - start.len()))?;
        pending.extend(children[row.index].iter().map(|&child| (child, depth + 1)));
    }
    match table.row_count - kept.len() {
        0 => Ok(()),
        rest => writeln!(out, "  and {} more", words::count(rest as u64)),
    }
}
