//! What `--function` shows.

use std::io::{self, Write};

use super::field::{Field, cell_text};
use super::grid::{self, Kind};
use super::page::Page;
use super::wrapped;
use crate::analyze::columns::Col;
use crate::analyze::focus::Focus;
use crate::analyze::listing::Listing;
use crate::analyze::routine::Routine;
use crate::analyze::table::{Cell, Row};
use crate::render::words::{self, first_part, inert, shortened};

const MAX_FUNCTIONS: usize = 3;
const MAX_NAMED: usize = 8;
const ROWS: usize = 8;

/// The functions come from the heaviest.
pub fn write(
    page: &mut Page,
    routines: &[Routine],
    rows: Option<usize>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (shown, others) = routines.split_at(routines.len().min(MAX_FUNCTIONS));
    for (index, &routine) in shown.iter().enumerate() {
        write!(out, "{}", if index > 0 { "\n\n" } else { "" })?;
        one(page, &Focus::of(page.analysis, routine), rows.unwrap_or(ROWS), out)?;
    }
    let name = |own: &Routine| shortened(&inert(&own.name(&page.analysis.shown().code)), 60);
    let names: Vec<_> = others.iter().take(MAX_NAMED).map(name).collect();
    let note = (!others.is_empty()).then(|| {
        let rest = if others.len() > MAX_NAMED { " and others" } else { "" };
        format!(
            "{} more match, with less time: {}{rest}.",
            words::count(others.len() as u64),
            names.join(", ")
        )
    });
    page.closing(note.as_slice(), out)
}

fn one(page: &mut Page, focus: &Focus, rows: usize, out: &mut dyn Write) -> io::Result<()> {
    let row = focus.figures.row(0);
    let show = |col| cell_text(row, col);
    writeln!(out, "{}", page.palette.title(&wrapped(&show(Col::Function), "", "  ")))?;
    if row.cell(Col::Module) != Cell::Null {
        writeln!(out, "In {}", show(Col::Module))?;
    }
    if row.cell(Col::SelfPercent) != Cell::Null {
        let [own, own_ns, total, total_ns] =
            [Col::SelfPercent, Col::SelfNs, Col::TotalPercent, Col::TotalNs].map(show);
        writeln!(
            out,
            "{own} of all CPU time ({own_ns}) in itself and what was inlined, {total} ({total_ns}) with its callees."
        )?;
    }
    if focus.listings.is_empty() && row.cell(Col::File) == Cell::Null {
        writeln!(
            out,
            "It has no source lines. For those, record a build with -g, or use --debug-dir."
        )?;
    }
    for listing in &focus.listings {
        source(page, listing, out)?;
    }
    let fields = [
        (Field::Column(Col::TotalPercent), "Total%"),
        (Field::Column(Col::TotalNs), "Total"),
        (Field::Column(Col::Calls), "Calls"),
        (Field::Column(Col::Function), "Function"),
        (Field::SourceLine, "At"),
    ];
    for (title, table) in [("Called by", &focus.callers), ("Calls", &focus.callees)] {
        if table.row_count > 0 {
            writeln!(out, "\n{}", page.palette.title(title))?;
            grid::write(table, &fields, rows, (page.palette, &mut page.marks), out)?;
        }
    }
    focus.parts.iter().try_for_each(|(id, table)| page.unless_empty(*id, table, rows, out))
}

fn source(page: &Page, listing: &Listing, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "\n{}", page.palette.title(&inert(listing.file)))?;
    if let Some(problem) = listing.problem {
        writeln!(out, "The source is not shown: {problem}.")?;
    }
    // An empty row stands for the lines that are left out.
    let mut rows = Vec::<Option<Row>>::new();
    for row in listing.lines.rows() {
        let next = rows.last().and_then(|last| Some((*last)?.integer(Col::Line)? + 1));
        let is_apart =
            listing.problem.is_none() && next.is_some() && next != row.integer(Col::Line);
        rows.extend(is_apart.then_some(None).into_iter().chain([Some(row)]));
    }
    let indent = |row: Row| row.text(Col::Text)?.find(|letter| letter != ' ');
    let margin = listing.lines.rows().filter_map(indent).min().unwrap_or(0);
    let columns = [
        (Col::SelfPercent, "Self%"),
        (Col::TotalPercent, "Total%"),
        (Col::MpiNs, "In MPI"),
        (Col::WaitedNs, "Waited"),
        (Col::Line, "Line"),
        (Col::Text, ""),
    ];
    let columns = columns
        .into_iter()
        .filter(|&(col, _)| listing.lines.rows().any(|row| row.cell(col) != Cell::Null));
    let column = |(col, heading): (Col, &str)| {
        let cell = |row: &Option<Row>| match row.filter(|row| row.cell(col) != Cell::Null) {
            Some(row) if col == Col::Text => cell_text(row, col).chars().skip(margin).collect(),
            Some(row) => cell_text(row, col),
            None => if col == Col::Line { "..." } else { "" }.into(),
        };
        let kind = if col == Col::Text { Kind::Name(first_part) } else { Kind::Number };
        (kind, [heading.to_owned()].into_iter().chain(rows.iter().map(cell)).collect())
    };
    grid::lay_out(columns.map(column).collect(), page.palette, out)
}
