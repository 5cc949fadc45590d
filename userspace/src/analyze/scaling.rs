//! Runs of one program at several sizes: their speed-up, and what does not shrink.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use hashbrown::HashMap;

use super::Analysis;
use super::columns::Col;
use super::routine::Routine;
use super::runtime::Runtime;
use super::source_line::SourceLine;
use super::table::{Table, percent, total};
use super::wall::openmp::teams;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScalingTableId {
    Runs,
    Functions,
    Sites,
    Notes,
}

impl ScalingTableId {
    pub const ALL: &[Self] = &[Self::Runs, Self::Functions, Self::Sites, Self::Notes];

    pub fn name(self) -> &'static str {
        match self {
            Self::Runs => "runs",
            Self::Functions => "functions",
            Self::Sites => "sites",
            Self::Notes => "notes",
        }
    }
}

/// A function or an MPI site, in terms that are the same in each run.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    op: Option<String>,
    function: Option<String>,
    file: Option<String>,
    line: Option<u32>,
    module: Option<String>,
    offset: Option<u64>,
}

/// What is kept of one run, so that its profile can be freed.
pub struct Point {
    path: String,
    size: u64,
    ranks: usize,
    time_ns: u64,
    /// A map is `None` if the run has not measured that.
    functions: Option<BTreeMap<Place, u64>>,
    sites: Option<BTreeMap<Place, u64>>,
    notes: Vec<String>,
}

impl Point {
    /// Takes a folded analysis. Unless it is given, the size is the number of ranks or of working threads.
    pub fn of<'a>(analysis: &'a Analysis<'a>, path: String, size: Option<u64>) -> Self {
        let (profile, ranks) = (analysis.profile, analysis.profile.mpi.ranks.len());
        let counts_threads = ranks == 0 || !teams(analysis).is_empty();
        let threads = if counts_threads { analysis.wall().working().count() } else { 0 };
        let size = size.unwrap_or(ranks.max(threads).max(1) as u64);
        let app_ns = profile.mpi.ranks.iter().map(|rank| rank.app_ns).max();
        let time_ns = app_ns.or(profile.runs.iter().map(|run| run.duration_ns).max()).unwrap_or(0);
        let cpus = total(profile.runs.iter().map(|run| run.cpus.into()));
        let notes = [
            (
                profile.runs.iter().any(|run| run.partial),
                "was written while the recording still ran",
            ),
            (profile.runs.iter().any(|run| run.failed), "is of a command that failed"),
            (!profile.losses.is_empty(), "has lost events, which `sonde report` lists"),
            ((1..size).contains(&cpus), "has more ranks or threads than its hosts have CPUs"),
            (profile.cpu.period_ns == 0, "has no CPU samples"),
        ];
        let notes = notes.into_iter().filter(|&(holds, _)| holds);
        Self {
            functions: (profile.cpu.period_ns > 0).then(|| functions(analysis, size)),
            sites: (ranks == 0 || analysis.mpi().has_times()).then(|| sites(analysis)),
            notes: notes.map(|(_, text)| format!("{path} {text}")).collect(),
            path,
            size,
            ranks,
            time_ns,
        }
    }
}

/// Gives each function the self time of its busiest thread, since the others may be waiting for that one.
/// The time inside MPI is left to the sites.
fn functions<'a>(analysis: &'a Analysis<'a>, size: u64) -> BTreeMap<Place, u64> {
    let (profile, code) = (analysis.shown(), &analysis.shown().code);
    let mut samples = HashMap::<_, HashMap<_, u64>>::new();
    for &(sample, count) in &profile.cpu.samples {
        let innermost = sample.stack.map(|stack| Routine::at(code, profile.stacks[stack].0));
        let routine = sample.in_kernel.then_some(Routine::Kernel).or(innermost);
        let threads = samples.entry(routine.unwrap_or(Routine::Unnamed(None, None))).or_default();
        let sum = threads.entry(sample.thread).or_default();
        *sum = sum.saturating_add(count);
    }
    let (has_sites, mut all) = (analysis.mpi().has_times(), BTreeMap::<_, u64>::new());
    for (routine, threads) in samples {
        let name = routine.name(code);
        if has_sites && Runtime::entered_by(&name) == Some(Runtime::Mpi) {
            continue;
        }
        // Threads that follow each other are no more than the run's size at a time.
        let most =
            threads.values().copied().fold(total(threads.values().copied()) / size, u64::max);
        let line = SourceLine {
            function: Some(&name),
            file: routine.file(code),
            module: routine.module(code),
            ..SourceLine::default()
        };
        let sum = all.entry(Place::of(None, line)).or_default();
        *sum = sum.saturating_add(most.saturating_mul(profile.cpu.period_ns));
    }
    all
}

/// Gives each site the time of the mean rank.
fn sites<'a>(analysis: &'a Analysis<'a>) -> BTreeMap<Place, u64> {
    let (mpi, mut all) = (analysis.mpi(), BTreeMap::<_, u64>::new());
    for group in &mpi.sites {
        let sum = all.entry(Place::of(Some(&group.site.op), group.source_line)).or_default();
        *sum = sum.saturating_add(group.all.mpi_ns().unwrap_or(0) / mpi.ranks.len().max(1) as u64);
    }
    all
}

impl Place {
    /// Folders are left out, since each run may have had a copy of the program.
    fn of(op: Option<&str>, line: SourceLine) -> Self {
        let name = |path: &str| path.rsplit('/').next().map(str::to_owned);
        Self {
            op: op.map(str::to_owned),
            function: line.function.map(str::to_owned),
            file: line.file.and_then(name),
            line: line.line,
            module: line.module.and_then(name),
            offset: line.offset.filter(|_| line.line.is_none()),
        }
    }
}

pub struct Scaling {
    /// The sizes rise. The first run is the one that the others are compared with.
    points: Vec<Point>,
    /// The work grows with the size, so the time should stay the same.
    pub is_weak: bool,
    notes: Vec<String>,
}

impl Scaling {
    pub fn of(mut points: Vec<Point>, is_weak: bool) -> Result<Self> {
        points.sort_by_key(|point| (point.size, point.time_ns));
        let mut notes = Vec::new();
        points.dedup_by(|slower, fastest| {
            let is_same = slower.size == fastest.size;
            notes.extend(is_same.then(|| {
                format!(
                    "{} is left out for {}, which is as large and faster",
                    slower.path, fastest.path
                )
            }));
            is_same
        });
        ensure!(
            points.len() > 1,
            "all runs have the size {}; record others, or give their sizes with --sizes",
            points.first().map_or(0, |point| point.size)
        );
        notes.extend(points.iter().flat_map(|point| point.notes.clone()));
        Ok(Self { points, is_weak, notes })
    }

    /// Returns what a time of the first run would be in another, if it scaled perfectly.
    fn ideal_ns(&self, first_ns: u64, point: &Point) -> u64 {
        if self.is_weak { first_ns } else { (first_ns as f64 / self.growth(point)) as u64 }
    }

    fn growth(&self, point: &Point) -> f64 {
        point.size as f64 / self.points[0].size as f64
    }

    pub fn table(&self, id: ScalingTableId) -> Table<'_> {
        match id {
            ScalingTableId::Runs => self.runs(),
            ScalingTableId::Functions => self.places(|point| point.functions.as_ref(), false),
            ScalingTableId::Sites => self.places(|point| point.sites.as_ref(), true),
            ScalingTableId::Notes => Table::of(&self.notes).column(Col::Text, |text| text).build(),
        }
    }

    fn runs(&self) -> Table<'_> {
        let ideal_ns = |point| self.ideal_ns(self.points[0].time_ns, point);
        let efficiency = move |point| percent(ideal_ns(point), point.time_ns);
        Table::of(&self.points)
            .column(Col::Path, |point| &point.path)
            .column(Col::Size, |point| point.size)
            .column(Col::Ranks, |point| Some(point.ranks).filter(|&ranks| ranks > 0))
            .column(Col::TimeNs, |point| point.time_ns)
            .column(Col::IdealNs, ideal_ns)
            .column(Col::Speedup, move |point| {
                Some(efficiency(point)? / 100.0 * self.growth(point))
            })
            .column(Col::EfficiencyPercent, efficiency)
            .build()
    }

    /// Builds a row for each place and run. The places come by their excess in the largest run.
    fn places(
        &self,
        of: fn(&Point) -> Option<&BTreeMap<Place, u64>>,
        are_sites: bool,
    ) -> Table<'_> {
        let time_ns = move |(place, point): (&Place, &Point)| {
            Some(of(point)?.get(place).copied().unwrap_or(0))
        };
        let ideal_ns =
            move |(place, point)| Some(self.ideal_ns(time_ns((place, &self.points[0]))?, point));
        let excess_ns = move |row| Some(time_ns(row)? as f64 - ideal_ns(row)? as f64);
        let places: BTreeSet<_> =
            self.points.iter().filter_map(of).flat_map(BTreeMap::keys).collect();
        let mut places = Vec::from_iter(places);
        let last_ns =
            |place| self.points.last().and_then(|point| excess_ns((place, point))).unwrap_or(0.0);
        places.sort_by(|a, b| last_ns(b).total_cmp(&last_ns(a)));
        let rows = places
            .into_iter()
            .flat_map(|place| self.points.iter().map(move |point| (place, point)));
        let mut table = Table::of(rows);
        if are_sites {
            table = table.column(Col::Op, |(place, _)| place.op.as_ref());
        }
        table = table
            .column(Col::Function, |(place, _)| place.function.as_ref())
            .column(Col::File, |(place, _)| place.file.as_ref())
            .column(Col::Module, |(place, _)| place.module.as_ref());
        if are_sites {
            table = table
                .column(Col::Line, |(place, _)| place.line)
                .column(Col::Offset, |(place, _)| place.offset);
        }
        table
            .column(Col::Size, |(_, point)| point.size)
            .column(Col::TimeNs, time_ns)
            .column(Col::IdealNs, ideal_ns)
            .column(Col::ExcessNs, excess_ns)
            .column(Col::Percent, move |row| Some(100.0 * excess_ns(row)? / row.1.time_ns as f64))
            .build()
    }

    /// Keeps the places whose excess is at least this percentage of the largest run. Each has its rows together.
    pub fn worst(&self, id: ScalingTableId, least_percent: f64) -> Table<'_> {
        let (table, runs) = (self.table(id), self.points.len());
        let lasts = table.rows().skip(runs - 1).step_by(runs);
        let count = lasts.take_while(|row| row.real(Col::Percent) >= Some(least_percent)).count();
        table.only(|row| row.index < count * runs)
    }
}
