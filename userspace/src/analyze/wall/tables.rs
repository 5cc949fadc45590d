//! The tables of wall time and of waits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;

use super::{Part, Split, TimedThread};
use crate::analyze::Analysis;
use crate::analyze::columns::Col;
use crate::analyze::program_line::calling_line;
use crate::analyze::source_line::SourceLine;
use crate::analyze::table::{Table, percent};
use crate::profile::code::Location;
use crate::profile::stack::Stack;
use crate::profile::waits::{Activity, FileTotals, WaitKind};
use crate::profile::{Id, Process, Profile};

pub fn threads<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, ranks) = (analysis.profile, analysis.ranks_by_process());
    let mut rows: Vec<_> = analysis.wall().threads.iter().collect();
    rows.sort_by_key(|own| (!own.is_working, Reverse(own.split.wall_ns()), own.id));
    let table = Table::of(rows)
        .thread(profile, |own| own.id)
        .column(Col::Rank, move |own| Some(ranks.get(&profile.threads[own.id].process)?.1))
        .column(Col::Working, |own| own.is_working)
        .column(Col::WallNs, |own| own.split.wall_ns());
    Part::ALL
        .into_iter()
        .fold(table, |table, (part, _, column)| table.column(column, move |own| own.split[part]))
        .build()
}

/// Builds the job's split, which is that of its working threads, with its spread over the ranks.
pub fn summary<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, working) = (analysis.profile, analysis.wall().working());
    let job = Split::sum(working.clone().map(|own| &own.split));
    let mut ranks = HashMap::<_, Split>::new();
    for own in working.clone().filter(|_| profile.mpi.ranks.len() > 1) {
        let rank = ranks.entry(profile.threads[own.id].process).or_default();
        *rank = Split::sum([&*rank, &own.split]);
    }
    let (threads, wall_ns) = (working.count(), job.wall_ns());
    let row = |(part, name, _): (Part, &'static str, Col)| {
        let shares = || ranks.values().filter_map(|rank| percent(rank[part], rank.wall_ns()));
        (name, job[part], shares().reduce(f64::min), shares().reduce(f64::max))
    };
    let mut rows: Vec<_> = Part::ALL.into_iter().filter(|_| wall_ns > 0).map(row).collect();
    rows.sort_by_key(|&(_, time_ns, ..)| Reverse(time_ns));
    Table::of(rows)
        .column(Col::Part, |(name, ..)| name)
        .column(Col::TimeNs, |(_, time_ns, ..)| time_ns)
        .column(Col::Percent, move |(_, time_ns, ..)| percent(time_ns, wall_ns))
        .column(Col::MinPercent, |(.., least, _)| least)
        .column(Col::MaxPercent, |(.., most)| most)
        .column(Col::Threads, move |_| threads)
        .build()
}

/// The time that some threads have waited in one way at one of the program's lines.
#[derive(Clone, Copy)]
pub struct WaitingLine<'a> {
    pub kind: WaitKind,
    pub source_line: SourceLine<'a>,
    pub time_ns: u64,
    /// For this much of the time, the threads were on a CPU in a system call for I/O.
    pub running_ns: u64,
    /// The threads waited here for others to end.
    pub is_join: bool,
}

/// Sums the waits of the threads that `is_wanted` accepts by kind and line, longest first. Blocking
/// inside MPI and OpenMP is left out, since it belongs to those parts.
pub fn waiting_lines<'a>(
    analysis: &'a Analysis<'a>,
    is_wanted: impl Fn(&TimedThread) -> bool,
) -> Vec<WaitingLine<'a>> {
    waiting_lines_of(analysis, is_wanted, |_| true)
}

fn waiting_lines_of<'a>(
    analysis: &'a Analysis<'a>,
    is_wanted: impl Fn(&TimedThread) -> bool,
    is_wanted_stack: impl Fn(Option<Id<Stack>>) -> bool,
) -> Vec<WaitingLine<'a>> {
    let (profile, wall) = (analysis.profile, analysis.wall());
    let wanted = |thread| wall.thread(thread).filter(|own| is_wanted(own));
    let blocked = profile.waits.places.iter().filter_map(|(wait, time_ns)| {
        let is_own = !matches!(Part::of_wait(wait), Part::Mpi | Part::Openmp | Part::Sonde);
        wanted(wait.thread)
            .filter(|_| is_own)
            .map(|_| (wait.kind, wait.stack, *time_ns, 0, wait.within == Activity::Join))
    });
    let in_io = profile.cpu.samples.iter().filter(|(sample, _)| sample.activity == Activity::Io);
    let running = in_io.filter_map(|(sample, count)| {
        let time_ns = (*count as f64 * wanted(sample.thread)?.sample_ns) as u64;
        Some((WaitKind::Io, sample.stack, time_ns, time_ns, false))
    });
    let (mut lines, mut of_stack) = (BTreeMap::new(), HashMap::new());
    for (kind, stack, time_ns, running_ns, is_join) in
        blocked.chain(running).filter(|row| is_wanted_stack(row.1))
    {
        let source_line = *of_stack
            .entry(stack)
            .or_insert_with(|| calling_line(profile, stack).unwrap_or_default());
        let fresh = WaitingLine { kind, source_line, time_ns: 0, running_ns: 0, is_join };
        let line = lines.entry((kind, source_line.key())).or_insert(fresh);
        line.time_ns = line.time_ns.saturating_add(time_ns);
        line.running_ns = line.running_ns.saturating_add(running_ns);
    }
    let mut lines: Vec<_> = lines.into_values().collect();
    lines.sort_by_key(|line| Reverse(line.time_ns));
    lines
}

/// Builds the table of waits. Those of the working threads come first, so that helpers which only
/// idle do not lead it.
pub fn waits<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    waits_of(analysis, |_| true)
}

/// Builds that table from the stacks that have a location which `is_wanted` accepts.
pub fn waits_under<'a>(
    analysis: &'a Analysis<'a>,
    is_wanted: impl Fn(Id<Location>) -> bool,
) -> Table<'a> {
    waits_of(analysis, |stack| analysis.profile.stacks.locations(stack).any(&is_wanted))
}

fn waits_of<'a>(
    analysis: &'a Analysis<'a>,
    is_wanted: impl Fn(Option<Id<Stack>>) -> bool,
) -> Table<'a> {
    let rows = [true, false].into_iter().flat_map(|is_working| {
        let lines = waiting_lines_of(analysis, |own| own.is_working == is_working, &is_wanted);
        lines.into_iter().map(move |line| (line, is_working))
    });
    Table::of(rows)
        .column(Col::Kind, |(line, _)| line.kind.name())
        .source_line(|(line, _)| line.source_line)
        .column(Col::TimeNs, |(line, _)| line.time_ns)
        .column(Col::CpuNs, |(line, _)| line.running_ns)
        .column(Col::Working, |(_, is_working)| is_working)
        .build()
}

/// Sums the I/O of all processes by path, with the longest time first.
fn file_totals(profile: &Profile) -> Vec<(&str, FileTotals)> {
    let mut files = BTreeMap::<&str, FileTotals>::new();
    for (file, totals) in &profile.waits.files {
        files.entry(&file.path).or_default().add(totals);
    }
    let mut files = Vec::from_iter(files);
    files.sort_by_key(|(_, totals)| Reverse(totals.time_ns));
    files
}

pub fn files<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    Table::of(file_totals(analysis.profile))
        .column(Col::Path, |(path, _)| path)
        .column(Col::Reads, |(_, totals)| totals.reads)
        .column(Col::Writes, |(_, totals)| totals.writes)
        .column(Col::Syncs, |(_, totals)| totals.syncs)
        .column(Col::ReadBytes, |(_, totals)| totals.read_bytes)
        .column(Col::WrittenBytes, |(_, totals)| totals.written_bytes)
        .column(Col::TimeNs, |(_, totals)| totals.time_ns)
        .build()
}

/// Returns the CPUs that any thread of each process was allowed to run on.
pub fn allowed_cpus(profile: &Profile) -> HashMap<Id<Process>, BTreeSet<u32>> {
    let mut all = HashMap::<_, BTreeSet<_>>::new();
    for (thread, totals) in &profile.waits.threads {
        all.entry(profile.threads[*thread].process).or_default().extend(&totals.allowed_cpus);
    }
    all
}

/// Writes CPUs as the kernel does, such as `0-3,8`.
pub fn cpu_list(cpus: &BTreeSet<u32>) -> String {
    let cpus = Vec::from_iter(cpus.iter().copied());
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    cpus.chunk_by(|&a, &b| b - a == 1).map(range).collect::<Vec<_>>().join(",")
}
