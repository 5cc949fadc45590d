//! A diff for a terminal.

use std::io::{self, Write};

use comfy_table::{CellAlignment, presets};

use super::words::{self, inert, shortened};
use crate::analyze::columns::{Col, ColumnKey, Unit};
use crate::analyze::diff::{Diff, DiffTableId, RowStatus};
use crate::analyze::table::{Cell, Row};
use crate::profile::counters::is_clock;

const WIDTH: usize = 100;
const MIN_NAME_WIDTH: usize = 8;
const GAP: usize = 2;

struct View {
    table: DiffTableId,
    title: &'static str,
    /// These columns name a row.
    names: &'static [Col],
    /// This figure is shown before and after.
    figure: Col,
    /// Of this figure only the change is shown, under the given heading.
    second: Option<(Col, &'static str)>,
}

const VIEWS: &[View] = &[
    View {
        table: DiffTableId::Totals,
        title: "Total time",
        names: &[Col::Total],
        figure: Col::TimeNs,
        second: None,
    },
    View {
        table: DiffTableId::Sites,
        title: "MPI time by callsite",
        names: &[Col::Op, Col::Function],
        figure: Col::TimeNs,
        second: Some((Col::Calls, "Calls")),
    },
    View {
        table: DiffTableId::Functions,
        title: "Self time by function",
        names: &[Col::Function],
        figure: Col::SelfNs,
        second: Some((Col::Calls, "Calls")),
    },
    View {
        table: DiffTableId::Objects,
        title: "Memory samples by object",
        names: &[Col::Kind, Col::Name],
        figure: Col::Samples,
        second: Some((Col::Bytes, "Size")),
    },
    View {
        table: DiffTableId::Events,
        title: "Events",
        names: &[Col::Event],
        figure: Col::Count,
        second: Some((Col::TypicalS, "Cost")),
    },
];

const MARKS: [(&str, &str); 4] = [
    ("!", "! grew past --fail-above."),
    ("*", "* marks a change beyond its margin for noise and renaming."),
    ("?", "? marks a row that was matched among others like it."),
    ("~", "~ marks a time that is an estimate on either side."),
];

pub fn write(
    diff: &Diff,
    tables: &[DiffTableId],
    most: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (mut parts, mut marks) = (Vec::new(), String::new());
    for view in VIEWS.iter().filter(|view| tables.contains(&view.table)) {
        let table = diff.table(view.table);
        let rows: Vec<_> = table.rows().filter(|&row| has_changed(view, row)).collect();
        let shown = &rows[..most.min(rows.len())];
        marks.extend(shown.iter().map(|&row| mark(row)));
        let mut part = match (table.row_count, rows.len()) {
            (0, _) => continue,
            (_, 0) => format!("{}: no change", view.title),
            _ => format!("{}\n{}", view.title, grid(view, shown)),
        };
        if shown.len() < rows.len() {
            part += &format!("\n  and {} more", words::count((rows.len() - shown.len()) as u64));
        }
        parts.push(part);
    }
    let legend = MARKS.into_iter().filter(|(mark, _)| marks.contains(mark));
    let mut lines = vec!["Impact is the change as a share of the whole run before.".to_owned()];
    lines.extend(legend.map(|(_, meaning)| meaning.to_owned()));
    if tables.contains(&DiffTableId::Notes) {
        lines.extend(diff.notes().iter().map(|note| format!("Note: {}.", inert(note))));
    }
    parts.push(lines.join("\n"));
    writeln!(out, "{}", parts.join("\n\n"))
}

/// Tells whether any figure that the view shows differs between the two sides.
fn has_changed(view: &View, row: Row) -> bool {
    let mut figures = [view.figure].into_iter().chain(view.second.map(|(figure, _)| figure));
    figures.any(|figure| row.cell(figure.before()) != row.cell(figure.after()))
}

fn mark(row: Row) -> String {
    let verdict = match [Col::ImpactPercent, Col::MarginPercent].map(|column| row.cell(column)) {
        _ if row.is(Col::Regression) => "!",
        [Cell::Real(impact), Cell::Real(margin)] if impact.abs() > margin => "*",
        _ => "",
    };
    let when = |column, mark| if row.is(column) { mark } else { "" };
    [verdict, when(Col::Guessed, "?"), when(Col::Estimated, "~")].concat()
}

fn grid(view: &View, rows: &[Row]) -> String {
    let column = |heading: &str, cell: &dyn Fn(Row) -> String| -> Vec<String> {
        [heading.to_owned()].into_iter().chain(rows.iter().map(|&row| cell(row))).collect()
    };
    let figure = |heading, key| column(heading, &|row| figure(row, key));
    let mut columns = vec![
        figure("Before", view.figure.before()),
        figure("After", view.figure.after()),
        figure("Change", view.figure.change()),
        figure("Impact", Col::ImpactPercent.into()),
    ];
    columns.extend(view.second.map(|(name, heading)| figure(heading, name.change())));
    columns.retain(|column| column[1..].iter().any(|text| text != "-"));
    let numbers = columns.len();
    columns.push(column("", &|row| mark(row)));
    // The name and the source share the room that the figures leave.
    let width = |column: &Vec<String>| column.iter().map(|text| text.chars().count() + GAP).max();
    let room = WIDTH.saturating_sub(columns.iter().filter_map(width).sum::<usize>() + GAP);
    let most = (room / 2).max(MIN_NAME_WIDTH);
    let sources = column("Source", &|row| shortened(&source(row), most));
    let room = room.saturating_sub(width(&sources).unwrap_or(0));
    columns.push(sources);
    columns.retain(|column| column[1..].iter().any(|text| !text.is_empty()));
    let name = |row: Row| {
        let parts = view.names.iter().map(|&name| words::cell(&row.cell(name), Unit::Plain));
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

/// Writes one figure. Only changes are real numbers, and they get a sign.
fn figure(row: Row, key: ColumnKey) -> String {
    let unit = match key.col.unit() {
        Unit::Count if row.text(Col::Event).is_some_and(|event| is_clock(&event)) => {
            Unit::Nanoseconds
        }
        unit => unit,
    };
    match row.cell(key) {
        Cell::Real(0.0) => "0".into(),
        Cell::Real(change) if unit == Unit::Percent && change.abs() < 0.05 => "0.0%".into(),
        Cell::Real(change) => {
            let size = match unit {
                Unit::Count => Cell::Integer(change.abs() as u64),
                _ => Cell::Real(change.abs()),
            };
            format!("{}{}", if change < 0.0 { '-' } else { '+' }, words::cell(&size, unit))
        }
        cell => words::cell(&cell, unit),
    }
}

/// Writes a row's file and line, such as `solver.c:12>15` for a line that has moved.
fn source(row: Row) -> String {
    let file = [Col::File, Col::Module].into_iter().find_map(|column| match row.cell(column) {
        Cell::Text(path) if !path.starts_with('[') => path.rsplit('/').next().map(inert),
        _ => None,
    });
    let lines = match [Col::Line.before(), Col::Line.after()].map(|column| row.cell(column)) {
        [Cell::Integer(old), Cell::Integer(new)] if old != new => format!(":{old}>{new}"),
        [Cell::Integer(line), _] | [_, Cell::Integer(line)] => format!(":{line}"),
        _ => String::new(),
    };
    let status = [RowStatus::Added, RowStatus::Removed]
        .into_iter()
        .find(|status| row.cell(Col::Status) == status.name().into())
        .map_or(String::new(), |status| format!(" {}", status.name()));
    format!("{}{lines}{status}", file.unwrap_or_default()).trim_start().to_owned()
}
