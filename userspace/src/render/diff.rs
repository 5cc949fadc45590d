//! A diff for a terminal.

use std::io::{self, Write};

use comfy_table::{CellAlignment, presets};

use super::words::{self, inert, shortened};
use crate::analyze::diff::{Diff, NOTES};
use crate::analyze::table::{Cell, Table, Unit};

const WIDTH: usize = 100;
const MIN_NAME_WIDTH: usize = 8;
const GAP: usize = 2;

struct View {
    table: &'static str,
    title: &'static str,
    /// The columns that name a row.
    names: &'static [&'static str],
    /// The figure that is shown before and after.
    figure: &'static str,
    /// One whose change alone is shown, and its heading.
    second: Option<(&'static str, &'static str)>,
}

#[rustfmt::skip]
const VIEWS: &[View] = &[
    View { table: "totals", title: "Total time", names: &["total"], figure: "time_ns", second: None },
    View { table: "sites", title: "MPI time by callsite", names: &["op", "function"], figure: "time_ns", second: Some(("calls", "Calls")) },
    View { table: "functions", title: "Self time by function", names: &["function"], figure: "self_ns", second: Some(("calls", "Calls")) },
    View { table: "objects", title: "Memory samples by object", names: &["kind", "name"], figure: "samples", second: Some(("bytes", "Size")) },
    View { table: "events", title: "Events", names: &["event"], figure: "count", second: Some(("typical_s", "Cost")) },
];

const MARKS: [(&str, &str); 4] = [
    ("!", "! grew past --fail-above."),
    ("*", "* marks a change beyond its margin for noise and renaming."),
    ("?", "? marks a row that was matched among others like it."),
    ("~", "~ marks a time that is an estimate on either side."),
];

pub fn write(diff: &Diff, tables: &[&str], most: usize, out: &mut dyn Write) -> io::Result<()> {
    let (mut parts, mut marks) = (Vec::new(), String::new());
    for view in VIEWS.iter().filter(|view| tables.contains(&view.table)) {
        let table = diff.table(view.table);
        let rows: Vec<_> = (0..table.rows).filter(|&row| is_news(view, &table, row)).collect();
        let shown = &rows[..most.min(rows.len())];
        marks.extend(shown.iter().map(|&row| mark(&table, row)));
        let mut part = match (table.rows, rows.len()) {
            (0, _) => continue,
            (_, 0) => format!("{}: no change", view.title),
            _ => format!("{}\n{}", view.title, grid(view, &table, shown)),
        };
        if shown.len() < rows.len() {
            part += &format!("\n  and {} more", words::count((rows.len() - shown.len()) as u64));
        }
        parts.push(part);
    }
    let legend = MARKS.into_iter().filter(|(mark, _)| marks.contains(mark));
    let mut lines = vec!["Impact is the change as a share of the whole run before.".to_owned()];
    lines.extend(legend.map(|(_, meaning)| meaning.to_owned()));
    if tables.contains(&NOTES) {
        lines.extend(diff.notes().iter().map(|note| format!("Note: {}.", inert(note))));
    }
    parts.push(lines.join("\n"));
    writeln!(out, "{}", parts.join("\n\n"))
}

/// Whether the view would show something of it.
fn is_news(view: &View, table: &Table, row: usize) -> bool {
    [view.figure].into_iter().chain(view.second.map(|(figure, _)| figure)).any(|figure| {
        let [before, after] =
            ["before", "after"].map(|side| table.cell(row, &format!("{side}_{figure}")));
        before != after
    })
}

fn mark(table: &Table, row: usize) -> String {
    let flag = |column| table.cell(row, column) == Cell::Flag(true);
    let verdict = match ["impact_percent", "margin_percent"].map(|column| table.cell(row, column)) {
        _ if flag("regression") => "!",
        [Cell::Real(impact), Cell::Real(margin)] if impact.abs() > margin => "*",
        _ => "",
    };
    let when = |column, mark| if flag(column) { mark } else { "" };
    [verdict, when("guessed", "?"), when("estimated", "~")].concat()
}

fn grid(view: &View, table: &Table, rows: &[usize]) -> String {
    let column = |heading: &str, cell: &dyn Fn(usize) -> String| -> Vec<String> {
        [heading.to_owned()].into_iter().chain(rows.iter().map(|&row| cell(row))).collect()
    };
    let figure = |heading, name: String| column(heading, &|row| figure(table, row, &name));
    let mut columns = vec![
        figure("Before", format!("before_{}", view.figure)),
        figure("After", format!("after_{}", view.figure)),
        figure("Change", format!("change_{}", view.figure)),
        figure("Impact", "impact_percent".into()),
    ];
    columns.extend(view.second.map(|(name, heading)| figure(heading, format!("change_{name}"))));
    columns.retain(|column| column[1..].iter().any(|text| text != "-"));
    let numbers = columns.len();
    columns.push(column("", &|row| mark(table, row)));
    // The name and the source share the room that the figures leave.
    let width = |column: &Vec<String>| column.iter().map(|text| text.chars().count() + GAP).max();
    let room = WIDTH.saturating_sub(columns.iter().filter_map(width).sum::<usize>() + GAP);
    let most = (room / 2).max(MIN_NAME_WIDTH);
    let sources = column("Source", &|row| shortened(&source(table, row), most));
    let room = room.saturating_sub(width(&sources).unwrap_or(0));
    columns.push(sources);
    columns.retain(|column| column[1..].iter().any(|text| !text.is_empty()));
    let name = |row| {
        let parts = view.names.iter().map(|name| words::cell(&table.cell(row, name), Unit::Plain));
        let mut parts: Vec<_> = parts.collect();
        let last = parts.pop().unwrap_or_default();
        let start: String = parts.iter().map(|part| format!("{part} ")).collect();
        let room = room.saturating_sub(start.len()).max(MIN_NAME_WIDTH);
        start + &shortened(&last, room)
    };
    columns.insert(0, column("", &name));

    let mut grid = comfy_table::Table::new();
    grid.load_preset(presets::NOTHING);
    grid.add_rows((0..=rows.len()).map(|row| columns.iter().map(move |column| &column[row])));
    for (index, column) in grid.column_iter_mut().enumerate() {
        column.set_padding((GAP as u16, 0));
        if (1..=numbers).contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    grid.trim_fmt()
}

/// Only changes are real numbers, and they get a sign.
fn figure(table: &Table, row: usize, name: &str) -> String {
    let unit = table.column(name).map_or(Unit::Plain, |column| column.unit);
    let is_clock =
        matches!(table.cell(row, "event"), Cell::Text(event) if event.contains("-clock"));
    let unit = if is_clock && unit == Unit::Count { Unit::Nanoseconds } else { unit };
    match table.cell(row, name) {
        Cell::Real(0.0) => "0".into(),
        Cell::Real(change) if unit == Unit::Percent && change.abs() < 0.05 => "0.0%".into(),
        Cell::Real(change) => {
            let size = match unit {
                Unit::Count => Cell::Whole(change.abs() as u64),
                _ => Cell::Real(change.abs()),
            };
            format!("{}{}", if change < 0.0 { '-' } else { '+' }, words::cell(&size, unit))
        }
        cell => words::cell(&cell, unit),
    }
}

/// `solver.c:12>15` for a line that has moved.
fn source(table: &Table, row: usize) -> String {
    let file = ["file", "module"].into_iter().find_map(|column| match table.cell(row, column) {
        Cell::Text(path) => path.rsplit('/').next().map(inert),
        _ => None,
    });
    let lines = match ["before_line", "after_line"].map(|column| table.cell(row, column)) {
        [Cell::Whole(old), Cell::Whole(new)] if old != new => format!(":{old}>{new}"),
        [Cell::Whole(line), _] | [_, Cell::Whole(line)] => format!(":{line}"),
        _ => String::new(),
    };
    let status = match table.cell(row, "status") {
        Cell::Text(status) if status == "added" || status == "removed" => format!(" {status}"),
        _ => String::new(),
    };
    format!("{}{lines}{status}", file.unwrap_or_default()).trim_start().to_owned()
}
