//! The report for a terminal.

mod grid;
mod views;

use std::collections::BTreeSet;
use std::io::{self, Write};

use self::grid::Marks;
use self::views::VIEWS;
use super::words::{self, shortened};
use crate::analyze::Analysis;
use crate::analyze::table::{Cell, Table, Unit};
use crate::profile::job::some_of;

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
        let mut columns = view.map_or(all, |view| view.columns.to_vec());
        // The number of a process or of a CPU means something only on its host.
        let first = columns.iter().position(|&(name, _)| matches!(name, "host" | "pid" | "cpu"));
        if let Some(index) = first.filter(|_| view.is_some() && hosts(analysis) > 1)
            && columns[index].0 != "host"
            && table.column("host").is_some()
        {
            columns.insert(index, ("host", "Host"));
        }
        grid::write(&table, &columns, rows, &mut marks, out)?;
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

fn hosts(analysis: &Analysis) -> usize {
    analysis.profile.runs.iter().map(|run| &run.host).collect::<BTreeSet<_>>().len()
}

fn heading<'a>(analysis: &'a Analysis<'a>, out: &mut dyn Write) -> io::Result<()> {
    let runs = analysis.table("runs");
    let processes = analysis.profile.processes.len() as u64;
    let processes = format!(
        "{} {}",
        words::count(processes),
        if processes == 1 { "process" } else { "processes" }
    );
    let all = &analysis.profile.runs;
    let Some(longest) = (0..runs.rows).max_by_key(|&row| all.get(row).map(|run| run.duration_ns))
    else {
        return Ok(());
    };
    let hosts = hosts(analysis);
    let place = match hosts {
        1 => shown(&runs, 0, "host"),
        _ => format!("{} hosts", words::count(hosts as u64)),
    };
    writeln!(out, "{}", shortened(&shown(&runs, 0, "command"), 100))?;
    write!(out, "{} on {place}, {processes}. ", shown(&runs, longest, "duration_ns"))?;
    let partial = (0..runs.rows).filter(|&row| runs.cell(row, "partial") == Cell::Flag(true));
    let partial: Vec<_> = partial.map(|row| shown(&runs, row, "host")).collect();
    if !partial.is_empty() {
        let which = if hosts == 1 { String::new() } else { format!(" on {}", some_of(&partial)) };
        return writeln!(out, "Partial{which}: written while the recording still ran.");
    }
    let share = |row| match runs.cell(row, "overhead_percent") {
        Cell::Real(percent) => percent,
        _ => 0.0,
    };
    let worst = (0..runs.rows).max_by(|&a, &b| share(a).total_cmp(&share(b))).unwrap_or(0);
    let [percent, time, host] =
        ["overhead_percent", "overhead_ns", "host"].map(|name| shown(&runs, worst, name));
    match hosts {
        1 => writeln!(out, "Estimated overhead of sonde: {percent} ({time})."),
        _ => writeln!(out, "Estimated overhead of sonde: up to {percent} ({time} on {host})."),
    }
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
