//! Lays one table out in aligned columns.

use std::io::{self, Write};

use comfy_table::{CellAlignment, presets};

use super::WIDTH;
use super::look::Look;
use super::views::{FIRST_TOUCH, FUNCTION, MOVED, SOURCE, WRITER};
use crate::analyze::table::{Cell, Table, Unit, total};
use crate::render::words::{self, inert, shortened};

const MIN_NAME_WIDTH: usize = 12;
const GAP: usize = 2;

/// The columns that a row's `estimated` is about.
const ESTIMATED: [&str; 7] = [
    "time_ns",
    "mpi_ns",
    "mean_ns",
    "waited_ns",
    "parallel_percent",
    "load_balance_percent",
    "communication_percent",
];

/// Which marks have been printed, and so need explaining.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    pub estimate: bool,
    pub lower_bound: bool,
}

/// `columns` are names and headings.
pub fn write(
    table: &Table,
    columns: &[(&str, &str)],
    rows: usize,
    (look, marks): (Look, &mut Marks),
    out: &mut dyn Write,
) -> io::Result<()> {
    let shown = rows.min(table.rows);
    // A column that was not measured at all would only be a column of dashes.
    let has_values = |name| {
        table.column(name).is_none_or(|column| (0..shown).any(|row| column.cell(row) != Cell::Null))
    };
    let columns: Vec<_> =
        columns.iter().copied().filter(|&(name, _)| shown == 0 || has_values(name)).collect();
    let mut texts: Vec<Vec<_>> = columns
        .iter()
        .map(|&(name, heading)| {
            let cells = (0..shown).map(|row| text(table, row, name, marks));
            [heading.to_owned()].into_iter().chain(cells).collect()
        })
        .collect();

    let width =
        |texts: &Vec<String>| texts.iter().map(|text| text.chars().count()).max().unwrap_or(0);
    let mut widths: Vec<_> = texts.iter().map(width).collect();
    let is_number = |name| {
        (0..shown).any(|row| matches!(table.cell(row, name), Cell::Whole(_) | Cell::Real(_)))
    };
    let is_number: Vec<_> =
        columns.iter().map(|&(name, _)| name == MOVED || is_number(name)).collect();
    // The widest column of names gives way, a letter at a time. Sentences stay whole.
    let is_name = |index: &usize| {
        !is_number[*index] && !matches!(columns[*index].0, "text" | "cause" | "op" | "event")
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
        let cut = if columns[index].0 == "callers" { first_part } else { shortened };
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
        writeln!(out, "{}", if index == 0 { look.headings(line) } else { line.into() })?;
    }
    if shown < table.rows {
        writeln!(out, "  and {} more", words::count((table.rows - shown) as u64))?;
    }
    Ok(())
}

fn first_part(text: &str, width: usize) -> String {
    match text.chars().count() > width {
        true => text.chars().take(width - 2).chain("..".chars()).collect(),
        false => text.into(),
    }
}

/// A row's file and line, or else its offset.
pub fn source(table: &Table, row: usize) -> String {
    text(table, row, SOURCE, &mut Marks::default())
}

fn text(table: &Table, row: usize, name: &str, marks: &mut Marks) -> String {
    let cell = |name: &str| table.cell(row, name);
    let whole = |name| if let Cell::Whole(value) = cell(name) { Some(value) } else { None };
    let last_part = |name: &str| match cell(name) {
        Cell::Text(path) => path.rsplit('/').next().map(inert),
        _ => None,
    };
    let (value, unit) = match name {
        FUNCTION if cell("function") == Cell::Null => {
            return format!("[{}]", last_part("module").unwrap_or("unknown".into()));
        }
        FUNCTION => (cell("function"), Unit::Plain),
        SOURCE => {
            return match (last_part("file"), whole("line"), whole("offset")) {
                (Some(file), Some(line), _) => format!("{file}:{line}"),
                (_, _, Some(offset)) => format!("+{offset:#x}"),
                (file, ..) => file.or(last_part("module")).unwrap_or_default(),
            };
        }
        FIRST_TOUCH | WRITER => {
            let [function, file, line] = match name {
                WRITER => ["writer_function", "writer_file", "writer_line"],
                _ => ["first_touch_function", "first_touch_file", "first_touch_line"],
            };
            return match (last_part(file), whole(line)) {
                (Some(file), Some(line)) => format!("{file}:{line}"),
                _ => words::cell(&cell(function), Unit::Plain),
            };
        }
        // Clocks count nanoseconds.
        "count" if matches!(cell("event"), Cell::Text(event) if event.contains("-clock")) => {
            (cell(name), Unit::Nanoseconds)
        }
        MOVED => {
            let kinds: Option<Vec<_>> =
                ["sent_bytes", "io_bytes", "rma_bytes"].map(whole).into_iter().collect();
            (kinds.map(total).into(), Unit::Bytes)
        }
        _ => (cell(name), table.column(name).map_or(Unit::Plain, |column| column.unit)),
    };
    let is_raised = |flag| cell(flag) == Cell::Flag(true);
    let is_scaled = is_raised("calls_estimated")
        && matches!(name, "calls" | "messages" | "bytes" | MOVED | "mpi_ns");
    let is_estimate = ESTIMATED.contains(&name) && is_raised("estimated");
    let is_lower_bound = matches!(name, "calls" | "mpi_ns" | "waited_ns")
        && cell("exact") == Cell::Flag(false)
        || matches!(name, MOVED | "bytes") && whole("unsized_calls") > Some(0);
    let mark = match value {
        Cell::Null => "",
        _ if is_scaled => "~",
        _ if is_lower_bound => ">=",
        _ if is_estimate => "~",
        _ => "",
    };
    marks.estimate |= mark == "~";
    marks.lower_bound |= mark == ">=";
    format!("{mark}{}", words::cell(&value, unit))
}
