//! Lays one table out in aligned columns.

use std::io::{self, Write};

use comfy_table::{CellAlignment, presets};

use super::WIDTH;
use super::field::{Field, Marks};
use super::palette::Palette;
use crate::analyze::columns::Col;
use crate::analyze::table::{Cell, Table};
use crate::render::words::{self, shortened};

const MIN_NAME_WIDTH: usize = 12;
const GAP: usize = 2;

/// Writes the first `rows` rows. Each of `columns` is a field and its heading.
pub fn write(
    table: &Table,
    columns: &[(Field, &str)],
    rows: usize,
    (palette, marks): (Palette, &mut Marks),
    out: &mut dyn Write,
) -> io::Result<()> {
    let shown = rows.min(table.row_count);
    // A column that was not measured at all would only be a column of dashes.
    let cells = |col| table.rows().take(shown).map(move |row| row.cell(col));
    let has_values = |field| match field {
        Field::Column(col) => cells(col).any(|cell| cell != Cell::Null),
        _ => true,
    };
    let columns: Vec<_> =
        columns.iter().copied().filter(|&(field, _)| shown == 0 || has_values(field)).collect();
    let mut texts: Vec<Vec<_>> = columns
        .iter()
        .map(|&(field, heading)| {
            let cells = table.rows().take(shown).map(|row| field.text(row, marks));
            [heading.to_owned()].into_iter().chain(cells).collect()
        })
        .collect();

    let width =
        |texts: &Vec<String>| texts.iter().map(|text| text.chars().count()).max().unwrap_or(0);
    let mut widths: Vec<_> = texts.iter().map(width).collect();
    let is_number = |&(field, _): &(Field, _)| match field {
        Field::Column(col) => cells(col).any(|cell| cell.number().is_some()),
        _ => field == Field::MovedBytes,
    };
    let is_number: Vec<_> = columns.iter().map(is_number).collect();
    // The widest column of names shrinks a letter at a time, until the table fits. Sentences stay
    // whole.
    let is_name = |index: &usize| {
        !is_number[*index]
            && !matches!(
                columns[*index].0,
                Field::Column(Col::Text | Col::Cause | Col::Op | Col::Event)
            )
    };
    widths
        .iter_mut()
        .enumerate()
        .filter(|(index, _)| is_name(index))
        .for_each(|(_, width)| *width = WIDTH.min(*width));
    while widths.iter().sum::<usize>() + GAP * columns.len() > WIDTH
        && let Some(widest) = (0..columns.len()).filter(is_name).max_by_key(|&index| widths[index])
        && widths[widest] > MIN_NAME_WIDTH
    {
        widths[widest] -= 1;
    }
    for index in (0..columns.len()).filter(is_name) {
        let cut =
            if columns[index].0 == Field::Column(Col::Callers) { first_part } else { shortened };
        texts[index].iter_mut().skip(1).for_each(|name| *name = cut(name, widths[index]));
    }

    let mut grid = comfy_table::Table::new();
    grid.load_preset(presets::NOTHING);
    grid.add_rows((0..=shown).map(|row| texts.iter().map(move |column| &column[row])));
    for (column, is_number) in grid.column_iter_mut().zip(is_number) {
        column.set_padding((GAP as u16, 0));
        if is_number {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    for (index, line) in grid.lines().enumerate() {
        let line = line.trim_end();
        writeln!(out, "{}", if index == 0 { palette.headings(line) } else { line.into() })?;
    }
    if shown < table.row_count {
        writeln!(out, "  and {} more", words::count((table.row_count - shown) as u64))?;
    }
    Ok(())
}

fn first_part(text: &str, width: usize) -> String {
    match text.chars().count() > width {
        true => text.chars().take(width - 2).chain("..".chars()).collect(),
        false => text.into(),
    }
}
