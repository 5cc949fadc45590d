//! The report for a terminal.

mod field;
mod findings;
mod grid;
mod palette;
mod views;
mod wall;

use std::collections::BTreeSet;
use std::io::{self, Write};

use self::field::{Field, Marks, cell_text};
pub use self::palette::Palette;
use self::views::{View, views};
use super::words::{self, shortened};
use crate::analyze::columns::Col;
use crate::analyze::table::{Row, Table};
use crate::analyze::{Analysis, TableId};
use crate::profile::job::some_of;

const WIDTH: usize = 100;

/// The tables of a summary fill it up to this many lines, which leaves room for a few notes and a
/// prompt.
const SUMMARY_LINES: usize = 33;

/// These columns say nothing on a machine with one NUMA node.
const NUMA_COLUMNS: [Col; 3] = [Col::RemotePercent, Col::CpuNodes, Col::NodeMoves];

/// Says how much of a profile to show.
pub enum Extent<'a> {
    /// The summary after a recording fits one screen.
    Summary,
    Report {
        rows: usize,
    },
    Tables {
        ids: &'a [TableId],
        rows: usize,
    },
}

pub fn write<'a>(
    analysis: &'a Analysis<'a>,
    extent: &Extent,
    palette: Palette,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut page = Page { analysis, palette, marks: Marks::default() };
    let mut notes = Vec::new();
    match *extent {
        Extent::Tables { ids, rows } => {
            for (index, &id) in ids.iter().enumerate() {
                write!(out, "{}", if index > 0 { "\n" } else { "" })?;
                page.section(id, &analysis.table(id), rows, out)?;
            }
        }
        Extent::Report { rows } => {
            page.opening(out)?;
            if !analysis.profile.cache.points.is_empty() {
                super::cache::plot(&analysis.profile.cache, out)?;
            }
            for view in views().filter(|view| {
                view.in_report
                    && rows > 0
                    && (has_nodes(analysis) || view.table != TableId::MemoryTraffic)
            }) {
                page.unless_empty(view, rows, out)?;
            }
            notes = [methods(analysis), caveats(analysis)].concat();
        }
        Extent::Summary => {
            out.write_all(&page.summary()?)?;
            notes = truncation(analysis, 0.05).into_iter().chain(caveats(analysis)).collect();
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
    palette: Palette,
    marks: Marks,
}

impl Page<'_> {
    fn opening(&self, out: &mut dyn Write) -> io::Result<()> {
        heading(self.analysis, out)?;
        if let Some(split) = wall::sentence(&self.analysis.table(TableId::WallSummary)) {
            writeln!(out, "{}", wrapped(&split, "", "  "))?;
        }
        let table = self.analysis.table(TableId::Findings);
        if table.row_count > 0 {
            writeln!(out, "\n{}", self.palette.title("Findings"))?;
            findings::write(&table, self.palette, out)
        } else if self.analysis.profile.runs.is_empty() {
            Ok(())
        } else {
            writeln!(out, "{}", self.analysis.why_no_findings())
        }
    }

    /// Returns the findings, and as many tables as fit. The first table is shown even if it does
    /// not fit.
    fn summary(&mut self) -> io::Result<Vec<u8>> {
        let (mut text, mut is_first) = (Vec::new(), true);
        self.opening(&mut text)?;
        for view in views().filter(|view| view.summary_rows > 0) {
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
        if table.row_count == 0 {
            return Ok(());
        }
        writeln!(out)?;
        self.section(view.table, &table, rows, out)
    }

    fn section(
        &mut self,
        id: TableId,
        table: &Table,
        rows: usize,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let view = views().find(|view| view.table == id);
        writeln!(out, "{}", self.palette.title(view.map_or(id.name(), |view| view.title)))?;
        let all = table.columns.iter();
        let columns = match view {
            Some(view) => self.fields_of(view, table),
            None if id == TableId::Findings => return findings::write(table, self.palette, out),
            None if table.row_count == 1 => {
                for column in all {
                    let (name, value) = (column.name(), cell_text(table.row(0), column.col()));
                    writeln!(out, "{}", wrapped(&value, &format!("  {name:25}"), &" ".repeat(27)))?;
                }
                return Ok(());
            }
            None => all.map(|column| (Field::Column(column.col()), column.name())).collect(),
        };
        grid::write(table, &columns, rows, (self.palette, &mut self.marks), out)
    }

    /// Fits a view's fields to the numbers of hosts, worlds and NUMA nodes that the profile has.
    fn fields_of(&self, view: &View, table: &Table) -> Vec<(Field, &'static str)> {
        let mut fields = view.fields.to_vec();
        // The number of a process or of a CPU means something only on its host.
        let first = fields
            .iter()
            .position(|(field, _)| matches!(field, Field::Column(Col::Host | Col::Pid | Col::Cpu)));
        if let Some(index) = first.filter(|_| hosts(self.analysis) > 1)
            && fields[index].0 != Field::Column(Col::Host)
            && table.column(Col::Host).is_some()
        {
            fields.insert(index, (Field::Column(Col::Host), "Host"));
        }
        if table.column(Col::World).is_some() && self.analysis.has_several_worlds() {
            fields.insert(0, (Field::Column(Col::World), "World"));
        }
        if !has_nodes(self.analysis) {
            fields.retain(
                |(field, _)| !matches!(field, Field::Column(col) if NUMA_COLUMNS.contains(col)),
            );
        }
        fields
    }
}

fn wrapped(text: &str, first: &str, later: &str) -> String {
    let options =
        textwrap::Options::new(WIDTH).word_splitter(textwrap::WordSplitter::NoHyphenation);
    // A path or a flag must stay whole, to be copied.
    textwrap::fill(text, options.initial_indent(first).subsequent_indent(later).break_words(false))
}

fn has_nodes(analysis: &Analysis) -> bool {
    analysis.profile.memory.nodes.len() > 1
}

fn hosts(analysis: &Analysis) -> usize {
    analysis.profile.runs.iter().map(|run| &run.host).collect::<BTreeSet<_>>().len()
}

fn heading<'a>(analysis: &'a Analysis<'a>, out: &mut dyn Write) -> io::Result<()> {
    let runs = analysis.table(TableId::Runs);
    let (table, summed) = (
        analysis.table(TableId::Processes),
        analysis.profile.runs.iter().map(|run| run.summed_processes),
    );
    let own = table.rows().filter(|row| row.integer(Col::Pid) != Some(0)).count() as u64;
    let processes =
        summed.filter(|_| analysis.profile.only.is_none()).fold(own, u64::saturating_add);
    let processes = format!(
        "{} {}",
        words::count(processes),
        if processes == 1 { "process" } else { "processes" }
    );
    let Some(longest) = runs.rows().max_by_key(|row| row.integer(Col::DurationNs)) else {
        return Ok(());
    };
    let hosts = hosts(analysis);
    let place = match hosts {
        1 => cell_text(runs.row(0), Col::Host),
        _ => format!("{} hosts", words::count(hosts as u64)),
    };
    writeln!(out, "{}", shortened(&cell_text(runs.row(0), Col::Command), 100))?;
    write!(out, "{} on {place}, {processes}. ", cell_text(longest, Col::DurationNs))?;
    if analysis.profile.only.is_some() {
        return writeln!(out, "That is a part of the job; shares are of this part.");
    }
    let partial = runs.rows().filter(|row| row.is(Col::Partial));
    let partial: Vec<_> = partial.map(|row| cell_text(row, Col::Host)).collect();
    if !partial.is_empty() {
        let which = if hosts == 1 { String::new() } else { format!(" on {}", some_of(&partial)) };
        return writeln!(out, "Partial{which}: written while the recording still ran.");
    }
    let share = |row: Row| row.real(Col::OverheadPercent).unwrap_or(0.0);
    let worst = runs.rows().max_by(|&a, &b| share(a).total_cmp(&share(b))).unwrap_or(longest);
    let [percent, time, host] =
        [Col::OverheadPercent, Col::OverheadNs, Col::Host].map(|name| cell_text(worst, name));
    match hosts {
        1 => writeln!(out, "Estimated overhead of sonde: {percent} ({time})."),
        _ => writeln!(out, "Estimated overhead of sonde: up to {percent} ({time} on {host})."),
    }
}

fn caveats<'a>(analysis: &'a Analysis<'a>) -> Vec<String> {
    let (losses, notes) = (analysis.table(TableId::Losses), analysis.table(TableId::Notes));
    let lost =
        |row| format!("Lost: {} {}.", cell_text(row, Col::Count), cell_text(row, Col::Cause));
    let note = |row| format!("Note: {}.", cell_text(row, Col::Text));
    let calls = analysis.table(TableId::CallSummary);
    let counted = |row| {
        let [all, agent, probes, neither] =
            [Col::Matched, Col::ByAgent, Col::ByProbes, Col::Uncounted]
                .map(|col| cell_text(row, col));
        format!(
            "Functions that --calls matched: {all}. Counted by the agent: {agent}, by probes: {probes}, not at all: {neither}."
        )
    };
    calls.rows().map(counted).chain(losses.rows().map(lost)).chain(notes.rows().map(note)).collect()
}

/// Returns sentences that say how the figures came about.
fn methods<'a>(analysis: &'a Analysis<'a>) -> Vec<String> {
    let [memory, basis] = [TableId::MemorySummary, TableId::CostBasis].map(|id| analysis.table(id));
    let mut sentences = Vec::new();
    for row in memory.rows().filter(|row| row.integer(Col::Samples) != Some(0)) {
        let show = |col| cell_text(row, col);
        let about = if row.is(Col::TouchedPagesEstimated) { "about " } else { "" };
        sentences.push(format!(
            "Memory source {}: {}. {} samples on {about}{} pages, {} approximate, \
             {} without a node; {} more gave no address.",
            show(Col::Source),
            show(Col::Meaning),
            show(Col::Samples),
            show(Col::TouchedPages),
            show(Col::ApproximateSamples),
            show(Col::NoNodeSamples),
            show(Col::NoAddressSamples),
        ));
    }
    for row in basis.rows() {
        let [cpu, mhz, clock, tables] =
            [Col::Cpu, Col::Mhz, Col::MhzSource, Col::CostSources].map(|col| cell_text(row, col));
        let advice = match analysis.uses_built_in_costs() {
            true => " `sonde calibrate` measures this machine's.",
            false => "",
        };
        let tables = if tables.is_empty() { "none for these events".into() } else { tables };
        sentences.push(format!("Costs: {tables}.{advice} {cpu}, at {mhz} MHz by {clock}."));
    }
    sentences.extend(truncation(analysis, 0.0));
    sentences
}

/// Says how many stacks are truncated, if that is more than `share` of them.
fn truncation<'a>(analysis: &'a Analysis<'a>, share: f64) -> Option<String> {
    let table = analysis.table(TableId::CpuSummary);
    let (row, columns) = (table.rows().next()?, [Col::TruncatedSamples, Col::Samples]);
    let [part, all] = columns.map(|col| row.integer(col).unwrap_or(0) as f64);
    (part > share * all).then(|| {
        let [part, all] = columns.map(|col| cell_text(row, col));
        format!("Truncated: {part} of {all} stacks, whose outer callers get no total time.")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Profile;

    /// A column that a table lacks reads as null, so the report would silently leave it out.
    #[test]
    fn each_view_names_only_columns_that_its_table_has() {
        let profile = Profile::default();
        let analysis = Analysis::new(&profile);
        for view in views() {
            let table = analysis.table(view.table);
            for &(field, _) in view.fields {
                if let Field::Column(col) = field {
                    assert!(table.column(col).is_some(), "{:?} lacks {col:?}", view.table);
                }
            }
        }
    }
}
