//! Says what each table of a diff compares, and how it recognises its rows.

use hashbrown::HashMap;

use super::DiffTableId;
use super::matching::RowIdentity;
use super::waiting::{self, Waiting};
use crate::analyze::columns::Col;
use crate::analyze::memory::objects::kind_name;
use crate::analyze::table::{Cell, Row, Table, total};
use crate::analyze::{Analysis, TableId, cpu};
use crate::profile::Profile;
use crate::profile::code::SONDE_MODULE;
use crate::profile::counters::{TASK_CLOCK, is_clock};
use crate::profile::memory::{AccessSource, ObjectKind};
use crate::profile::mpi::Rank;

/// Describes one table of a diff: where its rows come from, and which of their columns it compares.
pub struct TableSpec {
    pub id: DiffTableId,
    pub table: for<'a> fn(&'a Analysis<'a>) -> Table<'a>,
    /// These columns say what a row is.
    pub labels: &'static [Col],
    /// These columns are shown for each side, without a change.
    pub sides: &'static [Col],
    pub figures: &'static [Figure],
    /// A row's impact comes from this figure, or from the first of `figures` if this is `None`.
    pub judged: Option<Figure>,
    /// This column counts the random samples or events behind the judged figure, which gives its
    /// noise.
    pub effective_samples: Option<Col>,
    /// Tells whether a row that a profile's table lacks did not happen, as opposed to not being
    /// measured.
    pub is_complete: fn(&Profile) -> bool,
    /// The rows or their figures differ with the [`Method`](crate::profile::Method) of the recording.
    pub depends_on_method: bool,
    pub identities: for<'a> fn(&'a Analysis<'a>, &Table) -> Vec<RowIdentity>,
    /// Gives the waiting in each row's judged figure. A table that has none gives no rows.
    pub waiting: for<'a> fn(&'a Analysis<'a>, &Table) -> Vec<Waiting>,
    /// Takes the run before and the profile after, and returns for each kind of row the amount that
    /// its impact is a share of.
    pub baselines: for<'a> fn(&'a Analysis<'a>, &Profile) -> Baselines,
}

impl TableSpec {
    pub fn judged(&self) -> &Figure {
        self.judged.as_ref().unwrap_or(&self.figures[0])
    }
}

/// Maps a kind of row to the amount that its impact is a share of, or to `None` if it has none.
pub type Baselines = Box<dyn Fn(&str) -> Option<f64>>;

/// A column whose values are shown before and after, with their change.
pub struct Figure {
    pub column: Col,
    /// Tells whether the figure is zero, and not unknown, for a row that a profile's table lacks.
    pub lacking_is_zero: fn(&Profile) -> bool,
}

const fn figure(column: Col, lacking_is_zero: fn(&Profile) -> bool) -> Figure {
    Figure { column, lacking_is_zero }
}

/// The rows of the table `totals`.
#[derive(Clone, Copy)]
pub enum Total {
    Elapsed,
    Cpu,
    App,
    Mpi,
}

impl Total {
    pub fn name(self) -> &'static str {
        match self {
            Self::Elapsed => "elapsed",
            Self::Cpu => "cpu",
            Self::App => "app",
            Self::Mpi => "mpi",
        }
    }
}

/// These totals are the sums of the rows of these tables.
pub const SUMS: [(Total, DiffTableId); 2] =
    [(Total::Cpu, DiffTableId::Functions), (Total::Mpi, DiffTableId::Sites)];

pub const SPECS: &[TableSpec] = &[
    TableSpec {
        id: DiffTableId::Totals,
        table: totals,
        labels: &[Col::Total],
        sides: &[],
        figures: &[figure(Col::TimeNs, never)],
        judged: None,
        effective_samples: Some(Col::EffectiveSamples),
        is_complete: never,
        depends_on_method: false,
        identities: |_, table| named(table, Col::Total),
        waiting: |analysis, table| {
            let of = |row| match text(row, Col::Total) == Total::Cpu.name() {
                true => Waiting::in_all_samples(analysis),
                false => Waiting::exposed(row, Col::TimeNs),
            };
            table.rows().map(of).collect()
        },
        baselines: |before, _| {
            let (cpu_ns, app_ns) = (cpu_ns(before.shown()), before.mpi().app_ns);
            // Elapsed time and app time depend on the machine's load too, so they are not judged.
            Box::new(move |total| match total {
                _ if total == Total::Cpu.name() => Some(cpu_ns as f64),
                _ if total == Total::Mpi.name() => Some(app_ns as f64),
                _ => None,
            })
        },
    },
    TableSpec {
        id: DiffTableId::Sites,
        table: site_table,
        labels: &[Col::Op, Col::Function, Col::File, Col::Module, Col::Callers, Col::Estimated],
        sides: &[Col::Line, Col::Exact],
        figures: &[
            figure(Col::TimeNs, has_all_times),
            figure(Col::Calls, has_all_sites),
            figure(Col::SentBytes, has_all_sites),
            figure(Col::IoBytes, has_all_sites),
            figure(Col::RmaBytes, has_all_sites),
        ],
        judged: Some(figure(Col::MpiNs, has_all_times)),
        effective_samples: Some(Col::EffectiveSamples),
        is_complete: has_all_sites,
        depends_on_method: false,
        identities: sites,
        waiting: |_, table| table.rows().map(|row| Waiting::exposed(row, Col::MpiNs)).collect(),
        baselines: |before, _| one_baseline(Some(before.mpi().app_ns as f64)),
    },
    TableSpec {
        id: DiffTableId::Functions,
        table: |analysis| analysis.table(TableId::Functions),
        labels: &[Col::Function, Col::File, Col::Module],
        sides: &[Col::Exact],
        figures: &[
            figure(Col::SelfNs, is_sampled),
            figure(Col::TotalNs, is_sampled),
            figure(Col::Calls, never),
        ],
        judged: None,
        effective_samples: Some(Col::SelfSamples),
        is_complete: |profile| is_sampled(profile) || !profile.calls.callees.is_empty(),
        depends_on_method: true,
        identities: functions,
        waiting: waiting::in_functions,
        baselines: |before, _| {
            let cpu_ns = cpu_ns(before.shown()) as f64;
            Box::new(move |kind| (kind != SONDE_MODULE).then_some(cpu_ns))
        },
    },
    TableSpec {
        id: DiffTableId::Objects,
        table: |analysis| analysis.table(TableId::MemoryObjects),
        labels: &[Col::Kind, Col::Name, Col::File, Col::Module],
        sides: &[Col::Line],
        figures: &[
            figure(Col::Samples, has_memory),
            figure(Col::RemoteSamples, has_memory),
            figure(Col::Bytes, never),
        ],
        judged: None,
        effective_samples: Some(Col::Samples),
        is_complete: has_memory,
        depends_on_method: true,
        identities: objects,
        waiting: |_, _| Vec::new(),
        baselines: |before, after| {
            let memory = &before.shown().memory;
            let samples = memory.accesses.iter().map(|(_, totals)| totals.samples);
            let all = total(samples.chain([memory.without_address]));
            // The timer's samples of memory are those of the functions over again.
            let is_repeated = memory.source == Some(AccessSource::Timer)
                && is_sampled(before.profile)
                && is_sampled(after);
            one_baseline(
                (sample_memory_alike(before.profile, after) && !is_repeated).then_some(all as f64),
            )
        },
    },
    TableSpec {
        id: DiffTableId::Events,
        table: |analysis| analysis.table(TableId::Counters),
        labels: &[Col::Event],
        sides: &[],
        figures: &[figure(Col::TypicalS, never), figure(Col::Count, never)],
        judged: None,
        effective_samples: Some(Col::Count),
        is_complete: never,
        depends_on_method: true,
        identities: |_, table| named(table, Col::Event),
        waiting: |_, _| Vec::new(),
        baselines: |before, after| {
            let events = before.table(TableId::Counters);
            let clock = events.rows().find(|&row| text(row, Col::Event) == TASK_CLOCK);
            let clock_ns = clock.and_then(|row| row.cell(Col::Count).number());
            let seconds = clock_ns.unwrap_or(cpu_ns(before.shown()) as f64) / 1e9;
            // A clock is the CPU time over again.
            let has_times = is_sampled(before.profile) && is_sampled(after);
            Box::new(move |event| (!(has_times && is_clock(event))).then_some(seconds))
        },
    },
];

fn never(_: &Profile) -> bool {
    false
}

fn is_sampled(profile: &Profile) -> bool {
    profile.cpu.period_ns > 0
}

fn has_all_sites(profile: &Profile) -> bool {
    let mpi = &profile.mpi;
    // A rare call may fall between all bursts.
    !mpi.ranks.is_empty() && !mpi.incomplete && mpi.ranks.iter().all(|rank| !rank.in_bursts)
}

fn has_all_times(profile: &Profile) -> bool {
    let has_times =
        |rank: &Rank| if rank.sampled { is_sampled(profile) } else { !profile.mpi.untimed };
    has_all_sites(profile) && profile.mpi.ranks.iter().all(has_times)
}

fn has_memory(profile: &Profile) -> bool {
    profile.memory.source.is_some()
}

pub fn sample_memory_alike(before: &Profile, after: &Profile) -> bool {
    let rates = [before, after].map(|profile| profile.cpu.period_ns);
    before.memory.source == after.memory.source && (rates[0] == rates[1] || rates.contains(&0))
}

/// Counts the program's CPU samples, which leaves out those in sonde's own code.
fn samples(profile: &Profile) -> u64 {
    let own = profile.cpu.samples.iter().filter(|(sample, _)| !cpu::is_in_sonde(profile, sample));
    total(own.map(|&(_, count)| count))
}

fn cpu_ns(profile: &Profile) -> u64 {
    samples(profile).saturating_mul(profile.cpu.period_ns)
}

/// Returns how many random samples would make `time_ns` as noisy as it is, if `sampled_ns` of it
/// come from CPU samples and the rest is measured.
fn effective_samples(profile: &Profile, time_ns: u64, sampled_ns: u64) -> Option<f64> {
    let variance = sampled_ns as f64 * profile.cpu.period_ns as f64;
    (variance > 0.0).then(|| (time_ns as f64).powi(2) / variance)
}

/// Gives `mpi_sites` the columns that a site is judged by.
fn site_table<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let judged = Table::of(analysis.mpi().sites.iter().map(|group| &group.all))
        .column(Col::MpiNs, |all| all.mpi_ns())
        .column(Col::EffectiveSamples, |all| {
            effective_samples(analysis.profile, all.mpi_ns()?, all.sums.sampled_ns)
        });
    let mut table = analysis.table(TableId::MpiSites);
    table.columns.extend(judged.build().columns);
    table
}

fn one_baseline(whole: Option<f64>) -> Baselines {
    Box::new(move |_| whole)
}

fn totals<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, job, mpi) = (analysis.profile, analysis.shown(), analysis.mpi());
    let has_ranks = !profile.mpi.ranks.is_empty();
    let sampled_ns = total(mpi.ops.iter().map(|op| op.all.sums.sampled_ns));
    let rows = [
        (Total::Elapsed, profile.runs.iter().map(|run| run.duration_ns).max(), None),
        (Total::Cpu, is_sampled(profile).then(|| cpu_ns(job)), Some(samples(job) as f64)),
        (Total::App, has_ranks.then_some(mpi.app_ns), None),
        (
            Total::Mpi,
            mpi.has_times().then_some(mpi.mpi_ns),
            effective_samples(profile, mpi.mpi_ns, sampled_ns),
        ),
    ];
    Table::of(rows.into_iter().filter(|(_, time, _)| time.is_some()))
        .column(Col::Total, |(total, ..)| total.name())
        .column(Col::TimeNs, |(_, time, _)| time)
        .column(Col::EffectiveSamples, |(.., effective_samples)| effective_samples)
        .build()
}

/// Returns a cell as text, which is empty if the cell is null.
fn text(row: Row, column: Col) -> String {
    match row.cell(column) {
        Cell::Text(text) => text.into_owned(),
        Cell::Integer(value) => value.to_string(),
        _ => String::new(),
    }
}

fn fingerprint(row: Row, columns: &[Col]) -> Vec<Option<String>> {
    let known = |column| Some(last_part(&text(row, column)).to_owned());
    columns.iter().map(|&column| known(column).filter(|text| !text.is_empty())).collect()
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Adds a row's file, line and function to its identity. `name` is the function's name.
fn add_position(identity: &mut RowIdentity, row: Row, name: &str) {
    let [file, module] = [Col::File, Col::Module].map(|column| text(row, column));
    let path = if file.is_empty() { module } else { file };
    let bare = name.rfind('(').filter(|&at| at > 0).map_or(name, |at| &name[..at]);
    identity.scopes[0] += &format!("{name}\0{}\0", last_part(&path));
    identity.scopes[1] += &format!("{bare}\0");
    identity.position.0 += &path;
    let at = [Col::Line, Col::Offset].into_iter().find_map(|column| row.cell(column).number());
    identity.position.1.extend(at.map(|at| at as u64));
}

fn named(table: &Table, column: Col) -> Vec<RowIdentity> {
    let identity = |row| RowIdentity { kind: text(row, column), ..RowIdentity::default() };
    table.rows().map(identity).collect()
}

fn sites<'a>(analysis: &'a Analysis<'a>, table: &Table) -> Vec<RowIdentity> {
    let mut identities = named(table, Col::Op);
    let rows: HashMap<_, _> = table.rows().map(|row| (text(row, Col::Site), row.index)).collect();
    let frames = analysis.table(TableId::MpiSiteFrames);
    for frame in frames.rows() {
        if let Some(&row) = rows.get(&text(frame, Col::Site)) {
            add_position(&mut identities[row], frame, &text(frame, Col::Function));
        }
    }
    for (row, identity) in table.rows().zip(&mut identities) {
        identity.fingerprint = fingerprint(row, &[Col::Calls, Col::MaxBytes]);
    }
    identities
}

fn functions<'a>(_: &'a Analysis<'a>, table: &Table) -> Vec<RowIdentity> {
    let identity = |row| {
        let mut identity =
            RowIdentity { fingerprint: fingerprint(row, &[Col::Module]), ..RowIdentity::default() };
        if text(row, Col::Module) == SONDE_MODULE {
            identity.kind = SONDE_MODULE.into();
        }
        let file = text(row, Col::File);
        identity.fingerprint.push(file.rsplit('/').nth(1).map(str::to_owned));
        add_position(&mut identity, row, &text(row, Col::Function));
        identity
    };
    table.rows().map(identity).collect()
}

fn objects<'a>(_: &'a Analysis<'a>, table: &Table) -> Vec<RowIdentity> {
    let mut identities = named(table, Col::Kind);
    for (row, identity) in table.rows().zip(&mut identities) {
        let name = text(row, Col::Name);
        // A mapped file is named by its path.
        add_position(identity, row, if name.starts_with('/') { last_part(&name) } else { &name });
        identity.fingerprint = fingerprint(row, &[Col::Bytes]);
        // An address or a temporary file's name is new in each run.
        if name.starts_with("0x") || identity.kind == kind_name(ObjectKind::Shared) {
            identity.scopes[1] = text(row, Col::Bytes);
        }
    }
    identities
}
