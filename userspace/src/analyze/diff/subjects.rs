//! What is compared: a row here for each table of a diff.

use hashbrown::HashMap;

use super::DiffTableId;
use super::matching::Identity;
use crate::analyze::columns::Col;
use crate::analyze::memory::objects::kind_name;
use crate::analyze::table::{Cell, Row, Table, total};
use crate::analyze::{Analysis, TableId, cpu};
use crate::profile::Profile;
use crate::profile::code::SONDE_MODULE;
use crate::profile::counters::TASK_CLOCK;
use crate::profile::memory::ObjectKind;
use crate::profile::mpi::Rank;

pub struct Subject {
    pub id: DiffTableId,
    pub table: for<'a> fn(&'a Analysis<'a>) -> Table<'a>,
    /// Columns that say what a row is.
    pub labels: &'static [Col],
    /// Columns that are shown for each side, without a change.
    pub sides: &'static [Col],
    pub figures: &'static [Figure],
    /// The figure that is judged, if it is not the first.
    pub judged: Option<Figure>,
    /// The column that counts the chance events behind the judged figure.
    pub draws: Option<Col>,
    /// Whether a row that the table lacks did not happen.
    pub is_complete: fn(&Profile) -> bool,
    pub identities: for<'a> fn(&'a Analysis<'a>, &Table) -> Vec<Identity>,
    /// What the judged figure is a share of, for each kind of row, given the profile after too.
    pub wholes: for<'a> fn(&'a Analysis<'a>, &Profile) -> Wholes,
}

impl Subject {
    pub fn judged(&self) -> &Figure {
        self.judged.as_ref().unwrap_or(&self.figures[0])
    }
}

pub type Wholes = Box<dyn Fn(&str) -> Option<f64>>;

pub struct Figure {
    pub column: Col,
    /// Whether it is zero for a row that the table lacks.
    pub lacking_is_zero: fn(&Profile) -> bool,
}

const fn figure(column: Col, lacking_is_zero: fn(&Profile) -> bool) -> Figure {
    Figure { column, lacking_is_zero }
}

/// The rows of the table `totals`.
#[derive(Clone, Copy)]
enum Total {
    Elapsed,
    Cpu,
    App,
    Mpi,
}

impl Total {
    fn name(self) -> &'static str {
        match self {
            Self::Elapsed => "elapsed",
            Self::Cpu => "cpu",
            Self::App => "app",
            Self::Mpi => "mpi",
        }
    }
}

pub const SUBJECTS: &[Subject] = &[
    Subject {
        id: DiffTableId::Totals,
        table: totals,
        labels: &[Col::Total],
        sides: &[],
        figures: &[figure(Col::TimeNs, never)],
        judged: None,
        draws: Some(Col::EffectiveSamples),
        is_complete: never,
        identities: |_, table| named(table, Col::Total),
        wholes: |before, _| {
            let (cpu_ns, app_ns) = (cpu_ns(before.profile), before.mpi().app_ns);
            // Times on the wall say as much about the machine's load.
            Box::new(move |total| match total {
                _ if total == Total::Cpu.name() => Some(cpu_ns as f64),
                _ if total == Total::Mpi.name() => Some(app_ns as f64),
                _ => None,
            })
        },
    },
    Subject {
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
        draws: Some(Col::EffectiveSamples),
        is_complete: has_all_sites,
        identities: sites,
        wholes: |before, _| same(Some(before.mpi().app_ns as f64)),
    },
    Subject {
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
        draws: Some(Col::SelfSamples),
        is_complete: |profile| is_sampled(profile) || !profile.calls.callees.is_empty(),
        identities: functions,
        wholes: |before, _| {
            let cpu_ns = cpu_ns(before.profile) as f64;
            Box::new(move |kind| (kind != SONDE_MODULE).then_some(cpu_ns))
        },
    },
    Subject {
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
        draws: Some(Col::Samples),
        is_complete: has_memory,
        identities: objects,
        wholes: |before, after| {
            let memory = &before.profile.memory;
            let samples = memory.accesses.iter().map(|(_, tally)| tally.samples);
            let all = total(samples.chain([memory.without_address]));
            same(sample_memory_alike(before.profile, after).then_some(all as f64))
        },
    },
    Subject {
        id: DiffTableId::Events,
        table: |analysis| analysis.table(TableId::Counters),
        labels: &[Col::Event],
        sides: &[],
        figures: &[figure(Col::TypicalS, never), figure(Col::Count, never)],
        judged: None,
        draws: Some(Col::Count),
        is_complete: never,
        identities: |_, table| named(table, Col::Event),
        wholes: |before, _| {
            let events = before.table(TableId::Counters);
            let clock = events.rows().find(|&row| text(row, Col::Event) == TASK_CLOCK);
            let clock_ns = clock.and_then(|row| row.cell(Col::Count).number());
            same(Some(clock_ns.unwrap_or(cpu_ns(before.profile) as f64) / 1e9))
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

/// Those in sonde's own code are not the program's.
fn samples(profile: &Profile) -> u64 {
    let own = profile.cpu.samples.iter().filter(|(sample, _)| !cpu::is_in_sonde(profile, sample));
    total(own.map(|&(_, count)| count))
}

fn cpu_ns(profile: &Profile) -> u64 {
    samples(profile).saturating_mul(profile.cpu.period_ns)
}

/// How many chance events would make a time as noisy as it is, if `sampled_ns` of it come from
/// CPU samples and the rest is measured.
fn draws(profile: &Profile, time_ns: u64, sampled_ns: u64) -> Option<f64> {
    let variance = sampled_ns as f64 * profile.cpu.period_ns as f64;
    (variance > 0.0).then(|| (time_ns as f64).powi(2) / variance)
}

/// Gives `mpi_sites` the columns that a site is judged by.
fn site_table<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let judged = Table::of(analysis.mpi().sites.iter().map(|group| &group.all))
        .column(Col::MpiNs, |all| all.mpi_ns())
        .column(Col::EffectiveSamples, |all| {
            draws(analysis.profile, all.mpi_ns()?, all.sums.sampled_ns)
        });
    let mut table = analysis.table(TableId::MpiSites);
    table.columns.extend(judged.build().columns);
    table
}

fn same(whole: Option<f64>) -> Wholes {
    Box::new(move |_| whole)
}

fn totals<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, mpi) = (analysis.profile, analysis.mpi());
    let has_ranks = !profile.mpi.ranks.is_empty();
    let sampled_ns = total(mpi.ops.iter().map(|op| op.all.sums.sampled_ns));
    let rows = [
        (Total::Elapsed, profile.runs.iter().map(|run| run.duration_ns).max(), None),
        (Total::Cpu, is_sampled(profile).then(|| cpu_ns(profile)), Some(samples(profile) as f64)),
        (Total::App, has_ranks.then_some(mpi.app_ns), None),
        (Total::Mpi, mpi.has_times().then_some(mpi.mpi_ns), draws(profile, mpi.mpi_ns, sampled_ns)),
    ];
    Table::of(rows.into_iter().filter(|(_, time, _)| time.is_some()))
        .column(Col::Total, |(total, ..)| total.name())
        .column(Col::TimeNs, |(_, time, _)| time)
        .column(Col::EffectiveSamples, |(.., draws)| draws)
        .build()
}

/// Empty if it is unknown.
fn text(row: Row, column: Col) -> String {
    match row.cell(column) {
        Cell::Text(text) => text.into_owned(),
        Cell::Whole(value) => value.to_string(),
        _ => String::new(),
    }
}

fn traits(row: Row, columns: &[Col]) -> Vec<Option<String>> {
    let known = |column| Some(last_part(&text(row, column)).to_owned());
    columns.iter().map(|&column| known(column).filter(|text| !text.is_empty())).collect()
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Adds a row's place to an identity. `name` is its function's.
fn place(identity: &mut Identity, row: Row, name: &str) {
    let [file, module] = [Col::File, Col::Module].map(|column| text(row, column));
    let path = if file.is_empty() { module } else { file };
    let bare = name.rfind('(').filter(|&at| at > 0).map_or(name, |at| &name[..at]);
    identity.scopes[0] += &format!("{name}\0{}\0", last_part(&path));
    identity.scopes[1] += &format!("{bare}\0");
    identity.position.0 += &path;
    let at = [Col::Line, Col::Offset].into_iter().find_map(|column| row.cell(column).number());
    identity.position.1.extend(at.map(|at| at as u64));
}

fn named(table: &Table, column: Col) -> Vec<Identity> {
    let identity = |row| Identity { kind: text(row, column), ..Identity::default() };
    table.rows().map(identity).collect()
}

fn sites<'a>(analysis: &'a Analysis<'a>, table: &Table) -> Vec<Identity> {
    let mut identities = named(table, Col::Op);
    let rows: HashMap<_, _> = table.rows().map(|row| (text(row, Col::Site), row.index)).collect();
    let frames = analysis.table(TableId::MpiSiteFrames);
    for frame in frames.rows() {
        if let Some(&row) = rows.get(&text(frame, Col::Site)) {
            place(&mut identities[row], frame, &text(frame, Col::Function));
        }
    }
    for (row, identity) in table.rows().zip(&mut identities) {
        identity.traits = traits(row, &[Col::Calls, Col::MaxBytes]);
    }
    identities
}

fn functions<'a>(_: &'a Analysis<'a>, table: &Table) -> Vec<Identity> {
    let identity = |row| {
        let mut identity = Identity { traits: traits(row, &[Col::Module]), ..Identity::default() };
        if text(row, Col::Module) == SONDE_MODULE {
            identity.kind = SONDE_MODULE.into();
        }
        let file = text(row, Col::File);
        identity.traits.push(file.rsplit('/').nth(1).map(str::to_owned));
        place(&mut identity, row, &text(row, Col::Function));
        identity
    };
    table.rows().map(identity).collect()
}

fn objects<'a>(_: &'a Analysis<'a>, table: &Table) -> Vec<Identity> {
    let mut identities = named(table, Col::Kind);
    for (row, identity) in table.rows().zip(&mut identities) {
        let name = text(row, Col::Name);
        // A mapped file is named by its path.
        place(identity, row, if name.starts_with('/') { last_part(&name) } else { &name });
        identity.traits = traits(row, &[Col::Bytes]);
        // An address or a temporary file's name is new in each run.
        if name.starts_with("0x") || identity.kind == kind_name(ObjectKind::Shared) {
            identity.scopes[1] = text(row, Col::Bytes);
        }
    }
    identities
}
