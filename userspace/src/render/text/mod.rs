//! The report for a terminal.

mod grid;
mod views;

use std::io::{self, Write};

use self::grid::Marks;
use self::views::VIEWS;
use super::words::{self, shortened};
use crate::analyze::Analysis;
use crate::analyze::table::{Cell, Table, Unit};

/// How much to show.
pub enum Extent<'a> {
    /// One screen, after a recording.
    Summary,
    Report {
        rows: usize,
    },
    Tables {
        names: &'a [&'a str],
        rows: usize,
    },
}

pub fn write<'a>(
    analysis: &'a Analysis<'a>,
    extent: &Extent,
    out: &mut dyn Write,
) -> io::Result<()> {
    let whole = !matches!(extent, Extent::Tables { .. });
    let chosen: Vec<_> = match *extent {
        Extent::Summary => VIEWS.iter().map(|view| (view.table, view.summary_rows)).collect(),
        Extent::Report { rows } => {
            VIEWS.iter().filter(|view| view.in_report).map(|view| (view.table, rows)).collect()
        }
        Extent::Tables { names, rows } => names.iter().map(|&name| (name, rows)).collect(),
    };
    if whole {
        heading(analysis, out)?;
        if !analysis.profile.cache.points.is_empty() {
            super::cache::plot(&analysis.profile.cache, out)?;
        }
    }
    let mut marks = Marks::default();
    for (index, (name, rows)) in chosen.into_iter().filter(|&(_, rows)| rows > 0).enumerate() {
        let table = analysis.table(name);
        if whole && table.rows == 0 {
            continue;
        }
        let view = VIEWS.iter().find(|view| view.table == name);
        let all: Vec<_> = table.columns.iter().map(|column| (column.name, column.name)).collect();
        let gap = if whole || index > 0 { "\n" } else { "" };
        writeln!(out, "{gap}{}", view.map_or(name, |view| view.title))?;
        grid::write(&table, view.map_or(&all, |view| view.columns), rows, &mut marks, out)?;
    }
    let mut lines = Vec::new();
    lines.extend(
        marks.estimate.then(|| "~ marks an estimate: only some polling calls are timed.".into()),
    );
    lines.extend(marks.lower_bound.then(|| ">= marks a lower bound.".into()));
    if whole {
        lines.extend(caveats(analysis));
    }
    if !lines.is_empty() {
        writeln!(out, "\n{}", lines.join("\n"))?;
    }
    Ok(())
}

fn shown(table: &Table, row: usize, name: &str) -> String {
    words::cell(
        &table.cell(row, name),
        table.column(name).map_or(Unit::Plain, |column| column.unit),
    )
}

fn heading<'a>(analysis: &'a Analysis<'a>, out: &mut dyn Write) -> io::Result<()> {
    let runs = analysis.table("runs");
    let processes = analysis.profile.processes.len() as u64;
    let processes = format!(
        "{} {}",
        words::count(processes),
        if processes == 1 { "process" } else { "processes" }
    );
    for row in 0..runs.rows {
        let show = |name| shown(&runs, row, name);
        writeln!(out, "{}", shortened(&show("command"), 100))?;
        write!(out, "{} on {}, {processes}. ", show("duration_ns"), show("host"))?;
        if runs.cell(row, "partial") == Cell::Flag(true) {
            writeln!(out, "Partial: written while the recording still ran.")?;
        } else {
            writeln!(
                out,
                "Estimated overhead of sonde: {} ({}).",
                show("overhead_percent"),
                show("overhead_ns")
            )?;
        }
    }
    Ok(())
}

fn caveats<'a>(analysis: &'a Analysis<'a>) -> Vec<String> {
    let (losses, notes) = (analysis.table("losses"), analysis.table("notes"));
    let lost =
        |row| format!("Lost: {} {}.", shown(&losses, row, "count"), shown(&losses, row, "cause"));
    let note = |row| format!("Note: {}.", shown(&notes, row, "text"));
    let cpu = analysis.table("cpu_summary");
    let truncated = (0..cpu.rows)
        .filter(|&row| cpu.cell(row, "truncated_samples") != Cell::Whole(0))
        .map(|row| {
            let [part, all] = ["truncated_samples", "samples"].map(|name| shown(&cpu, row, name));
            format!("Truncated: {part} of {all} stacks, whose outer callers get no total time.")
        });
    let memory = analysis.table("memory_summary");
    let source = (0..memory.rows).filter(|&row| memory.cell(row, "samples") != Cell::Whole(0)).map(|row| {
        let show = |name| shown(&memory, row, name);
        let about = if memory.cell(row, "touched_pages_estimated") == Cell::Flag(true) { "about " } else { "" };
        format!(
            "Memory source {}: {}.\n  {} samples on {about}{} pages, {} approximate, {} without a node; {} more gave no address.",
            show("source"), show("meaning"), show("samples"), show("touched_pages"),
            show("approximate_samples"), show("no_node_samples"), show("no_address_samples"),
        )
    });
    let basis = analysis.table("cost_basis");
    let prices = (0..basis.rows).map(|row| {
        let [cpu, mhz, clock, tables] =
            ["cpu", "mhz", "mhz_source", "cost_sources"].map(|name| shown(&basis, row, name));
        let advice = if tables.contains("built-in") {
            " `sonde calibrate` measures this machine's."
        } else {
            ""
        };
        format!("Costs: {tables}.{advice}\n  {cpu}, at {mhz} MHz by {clock}.")
    });
    source
        .chain(prices)
        .chain((0..losses.rows).map(lost))
        .chain(truncated)
        .chain((0..notes.rows).map(note))
        .collect()
}
