//! The report for a terminal.

mod findings;
mod grid;
mod look;
mod views;

use std::collections::BTreeSet;
use std::io::{self, Write};

use self::grid::Marks;
pub use self::look::Look;
use self::views::{VIEWS, View};
use super::words::{self, shortened};
use crate::analyze::Analysis;
use crate::analyze::table::{Cell, Table, Unit};
use crate::profile::job::some_of;

const WIDTH: usize = 100;

/// What the tables of a summary may fill it up to, leaving room for a few notes and a prompt.
const SUMMARY_LINES: usize = 33;

/// Tables and columns that say nothing on a machine with one node.
const ABOUT_NODES: [&str; 4] = ["memory_traffic", "remote_percent", "cpu_nodes", "node_moves"];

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
    look: Look,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut page = Page { analysis, look, marks: Marks::default() };
    let mut notes = Vec::new();
    match *extent {
        Extent::Tables { names, rows } => {
            for (index, name) in names.iter().enumerate() {
                write!(out, "{}", if index > 0 { "\n" } else { "" })?;
                page.section(name, &analysis.table(name), rows, out)?;
            }
        }
        Extent::Report { rows } => {
            page.opening(out)?;
            if !analysis.profile.cache.points.is_empty() {
                super::cache::plot(&analysis.profile.cache, out)?;
            }
            for view in VIEWS.iter().filter(|view| {
                view.in_report
                    && rows > 0
                    && (has_nodes(analysis) || !ABOUT_NODES.contains(&view.table))
            }) {
                page.unless_empty(view, rows, out)?;
            }
            notes = [methods(analysis), caveats(analysis)].concat();
        }
        Extent::Summary => {
            out.write_all(&page.summary()?)?;
            notes = caveats(analysis);
        }
    }
    let marks = [
        (page.marks.estimate, "~ marks an estimate, from some of the calls or from samples."),
        (page.marks.lower_bound, ">= marks a lower bound."),
    ];
    let marks =
        marks.into_iter().filter(|&(is_used, _)| is_used).map(|(_, meaning)| meaning.to_owned());
    let lines: Vec<_> = marks.chain(notes).map(|line| wrapped(&line, "", "  ")).collect();
    if lines.is_empty() { Ok(()) } else { writeln!(out, "\n{}", lines.join("\n")) }
}

struct Page<'a> {
    analysis: &'a Analysis<'a>,
    look: Look,
    marks: Marks,
}

impl Page<'_> {
    fn opening(&self, out: &mut dyn Write) -> io::Result<()> {
        heading(self.analysis, out)?;
        let table = self.analysis.table("findings");
        if table.rows > 0 {
            writeln!(out, "\n{}", self.look.title("Findings"))?;
            findings::write(&table, self.look, out)
        } else if self.analysis.profile.runs.is_empty() {
            Ok(())
        } else {
            writeln!(out, "No findings.")
        }
    }

    /// The findings, and as many tables as fit; the first always.
    fn summary(&mut self) -> io::Result<Vec<u8>> {
        let (mut text, mut is_first) = (Vec::new(), true);
        self.opening(&mut text)?;
        for view in VIEWS.iter().filter(|view| view.summary_rows > 0) {
            let (before, marks) = (text.len(), self.marks);
            self.unless_empty(view, view.summary_rows, &mut text)?;
            if !is_first && memchr::memchr_iter(b'\n', &text).count() > SUMMARY_LINES {
                text.truncate(before);
                self.marks = marks;
            }
            is_first &= text.len() == before;
        }
        Ok(text)
    }

    fn unless_empty(&mut self, view: &View, rows: usize, out: &mut dyn Write) -> io::Result<()> {
        let table = self.analysis.table(view.table);
        if table.rows == 0 {
            return Ok(());
        }
        writeln!(out)?;
        self.section(view.table, &table, rows, out)
    }

    fn section(
        &mut self,
        name: &str,
        table: &Table,
        rows: usize,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let view = VIEWS.iter().find(|view| view.table == name);
        writeln!(out, "{}", self.look.title(view.map_or(name, |view| view.title)))?;
        let all = table.columns.iter().map(|column| (column.name, column.name));
        let mut columns = match view {
            Some(view) => view.columns.to_vec(),
            None if name == "findings" => return findings::write(table, self.look, out),
            None if table.rows == 1 => {
                let line = |(name, _)| {
                    wrapped(&shown(table, 0, name), &format!("  {name:25}"), &" ".repeat(27))
                };
                return all.map(line).try_for_each(|line| writeln!(out, "{line}"));
            }
            None => all.collect(),
        };
        // The number of a process or of a CPU means something only on its host.
        let first = columns.iter().position(|&(name, _)| matches!(name, "host" | "pid" | "cpu"));
        if let Some(index) = first.filter(|_| view.is_some() && hosts(self.analysis) > 1)
            && columns[index].0 != "host"
            && table.column("host").is_some()
        {
            columns.insert(index, ("host", "Host"));
        }
        if view.is_some() && table.column("world").is_some() && self.analysis.has_several_worlds() {
            columns.insert(0, ("world", "World"));
        }
        columns.retain(|(name, _)| {
            has_nodes(self.analysis) || view.is_none() || !ABOUT_NODES.contains(name)
        });
        grid::write(table, &columns, rows, (self.look, &mut self.marks), out)
    }
}

fn wrapped(text: &str, first: &str, later: &str) -> String {
    let options =
        textwrap::Options::new(WIDTH).word_splitter(textwrap::WordSplitter::NoHyphenation);
    // A path or a flag must stay whole, to be copied.
    textwrap::fill(text, options.initial_indent(first).subsequent_indent(later).break_words(false))
}

fn shown(table: &Table, row: usize, name: &str) -> String {
    words::cell(
        &table.cell(row, name),
        table.column(name).map_or(Unit::Plain, |column| column.unit),
    )
}

fn has_nodes(analysis: &Analysis) -> bool {
    analysis.profile.memory.nodes.len() > 1
}

fn hosts(analysis: &Analysis) -> usize {
    analysis.profile.runs.iter().map(|run| &run.host).collect::<BTreeSet<_>>().len()
}

fn heading<'a>(analysis: &'a Analysis<'a>, out: &mut dyn Write) -> io::Result<()> {
    let runs = analysis.table("runs");
    let (table, summed) =
        (analysis.table("processes"), analysis.profile.runs.iter().map(|run| run.summed_processes));
    let own =
        (0..table.rows).filter(|&row| table.cell(row, "pid") != Cell::Whole(0)).count() as u64;
    let processes =
        summed.filter(|_| analysis.profile.only.is_none()).fold(own, u64::saturating_add);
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
    if analysis.profile.only.is_some() {
        return writeln!(out, "That is a part of the job; shares are of this part.");
    }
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
    (0..losses.rows).map(lost).chain((0..notes.rows).map(note)).collect()
}

/// How the figures came about.
fn methods<'a>(analysis: &'a Analysis<'a>) -> Vec<String> {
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
            "Memory source {}: {}. {} samples on {about}{} pages, {} approximate, {} without a node; {} more gave no address.",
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
        format!("Costs: {tables}.{advice} {cpu}, at {mhz} MHz by {clock}.")
    });
    source.chain(prices).chain(truncated).collect()
}
