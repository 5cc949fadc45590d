//! What is compared: a row here for each table of a diff.

use hashbrown::HashMap;

use super::matching::Identity;
use crate::analyze::table::{Cell, Table, Unit, total};
use crate::analyze::{Analysis, cpu};
use crate::profile::Profile;
use crate::profile::code::SONDE_MODULE;
use crate::profile::mpi::Rank;

pub struct Subject {
    pub name: &'static str,
    pub table: for<'a> fn(&'a Analysis<'a>) -> Table<'a>,
    /// Columns that say what a row is.
    pub labels: &'static [&'static str],
    /// Columns that are shown for each side, without a change.
    pub sides: &'static [(&'static str, [&'static str; 2])],
    pub figures: &'static [Figure],
    /// The figure that is judged, if it is not the first.
    pub judged: Option<Figure>,
    /// The column that counts the chance events behind the judged figure.
    pub draws: Option<&'static str>,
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
    pub column: &'static str,
    pub unit: Unit,
    /// Before, after, and the change.
    pub names: [&'static str; 3],
    /// Whether it is zero for a row that the table lacks.
    pub lacking_is_zero: fn(&Profile) -> bool,
}

macro_rules! figure {
    ($column:literal, $unit:ident, $lacking_is_zero:expr) => {
        Figure {
            column: $column,
            unit: Unit::$unit,
            names: [
                concat!("before_", $column),
                concat!("after_", $column),
                concat!("change_", $column),
            ],
            lacking_is_zero: $lacking_is_zero,
        }
    };
}

const LINE: (&str, [&str; 2]) = ("line", ["before_line", "after_line"]);
const EXACT: (&str, [&str; 2]) = ("exact", ["before_exact", "after_exact"]);

pub const SUBJECTS: &[Subject] = &[
    Subject {
        name: "totals",
        table: totals,
        labels: &["total"],
        sides: &[],
        figures: &[figure!("time_ns", Nanoseconds, never)],
        judged: None,
        draws: Some("draws"),
        is_complete: never,
        identities: |_, table| named(table, "total"),
        wholes: |before, _| {
            let (cpu_ns, app_ns) = (cpu_ns(before.profile), before.mpi().app_ns);
            // Times on the wall say as much about the machine's load.
            Box::new(move |total| match total {
                "cpu" => Some(cpu_ns as f64),
                "mpi" => Some(app_ns as f64),
                _ => None,
            })
        },
    },
    Subject {
        name: "sites",
        table: site_table,
        labels: &["op", "function", "file", "module", "callers", "estimated"],
        sides: &[LINE, EXACT],
        figures: &[
            figure!("time_ns", Nanoseconds, has_all_times),
            figure!("calls", Count, has_all_sites),
            figure!("sent_bytes", Bytes, has_all_sites),
            figure!("io_bytes", Bytes, has_all_sites),
            figure!("rma_bytes", Bytes, has_all_sites),
        ],
        judged: Some(figure!("mpi_ns", Nanoseconds, has_all_times)),
        draws: Some("draws"),
        is_complete: has_all_sites,
        identities: sites,
        wholes: |before, _| same(Some(before.mpi().app_ns as f64)),
    },
    Subject {
        name: "functions",
        table: |analysis| analysis.table("functions"),
        labels: &["function", "file", "module"],
        sides: &[EXACT],
        figures: &[
            figure!("self_ns", Nanoseconds, is_sampled),
            figure!("total_ns", Nanoseconds, is_sampled),
            figure!("calls", Count, never),
        ],
        judged: None,
        draws: Some("self_samples"),
        is_complete: |profile| is_sampled(profile) || !profile.calls.callees.is_empty(),
        identities: functions,
        wholes: |before, _| {
            let cpu_ns = cpu_ns(before.profile) as f64;
            Box::new(move |kind| (kind != SONDE_MODULE).then_some(cpu_ns))
        },
    },
    Subject {
        name: "objects",
        table: |analysis| analysis.table("memory_objects"),
        labels: &["kind", "name", "file", "module"],
        sides: &[LINE],
        figures: &[
            figure!("samples", Count, has_memory),
            figure!("remote_samples", Count, has_memory),
            figure!("bytes", Bytes, never),
        ],
        judged: None,
        draws: Some("samples"),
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
        name: "events",
        table: |analysis| analysis.table("counters"),
        labels: &["event"],
        sides: &[],
        figures: &[figure!("typical_s", Seconds, never), figure!("count", Count, never)],
        judged: None,
        draws: Some("count"),
        is_complete: never,
        identities: |_, table| named(table, "event"),
        wholes: |before, _| {
            let events = before.table("counters");
            let clock = (0..events.rows).find(|&row| text(&events, row, "event") == "task-clock");
            let clock_ns = clock.and_then(|row| number(&events.cell(row, "count")));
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
        .plain("mpi_ns", |all| all.mpi_ns())
        .plain("draws", |all| draws(analysis.profile, all.mpi_ns()?, all.sums.sampled_ns));
    let mut table = analysis.table("mpi_sites");
    table.columns.extend(judged.done().columns);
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
        ("elapsed", profile.runs.iter().map(|run| run.duration_ns).max(), None),
        ("cpu", is_sampled(profile).then(|| cpu_ns(profile)), Some(samples(profile) as f64)),
        ("app", has_ranks.then_some(mpi.app_ns), None),
        ("mpi", mpi.has_times().then_some(mpi.mpi_ns), draws(profile, mpi.mpi_ns, sampled_ns)),
    ];
    Table::of(rows.into_iter().filter(|(_, time, _)| time.is_some()))
        .plain("total", |(name, ..)| name)
        .plain("time_ns", |(_, time, _)| time)
        .plain("draws", |(.., draws)| draws)
        .done()
}

pub fn number(cell: &Cell) -> Option<f64> {
    match *cell {
        Cell::Whole(value) => Some(value as f64),
        Cell::Real(value) => Some(value),
        _ => None,
    }
}

/// Empty if it is unknown.
fn text(table: &Table, row: usize, column: &str) -> String {
    match table.cell(row, column) {
        Cell::Text(text) => text.into_owned(),
        Cell::Whole(value) => value.to_string(),
        _ => String::new(),
    }
}

fn traits(table: &Table, row: usize, columns: &[&str]) -> Vec<Option<String>> {
    let known = |column: &&str| Some(last_part(&text(table, row, column)).to_owned());
    columns.iter().map(|column| known(column).filter(|text| !text.is_empty())).collect()
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Adds a row's place to an identity. `name` is its function's.
fn place(identity: &mut Identity, table: &Table, row: usize, name: &str) {
    let [file, module] = ["file", "module"].map(|column| text(table, row, column));
    let path = if file.is_empty() { module } else { file };
    let bare = name.rfind('(').filter(|&at| at > 0).map_or(name, |at| &name[..at]);
    identity.scopes[0] += &format!("{name}\0{}\0", last_part(&path));
    identity.scopes[1] += &format!("{bare}\0");
    identity.position.0 += &path;
    let at = ["line", "offset"].into_iter().find_map(|column| number(&table.cell(row, column)));
    identity.position.1.extend(at.map(|at| at as u64));
}

fn named(table: &Table, column: &str) -> Vec<Identity> {
    let identity = |row| Identity { kind: text(table, row, column), ..Identity::default() };
    (0..table.rows).map(identity).collect()
}

fn sites<'a>(analysis: &'a Analysis<'a>, table: &Table) -> Vec<Identity> {
    let mut identities = named(table, "op");
    let rows: HashMap<_, _> = (0..table.rows).map(|row| (text(table, row, "site"), row)).collect();
    let frames = analysis.table("mpi_site_frames");
    for frame in 0..frames.rows {
        if let Some(&row) = rows.get(&text(&frames, frame, "site")) {
            place(&mut identities[row], &frames, frame, &text(&frames, frame, "function"));
        }
    }
    for (row, identity) in identities.iter_mut().enumerate() {
        identity.traits = traits(table, row, &["calls", "max_bytes"]);
    }
    identities
}

fn functions<'a>(_: &'a Analysis<'a>, table: &Table) -> Vec<Identity> {
    let identity = |row| {
        let mut identity =
            Identity { traits: traits(table, row, &["module"]), ..Identity::default() };
        if text(table, row, "module") == SONDE_MODULE {
            identity.kind = SONDE_MODULE.into();
        }
        let file = text(table, row, "file");
        identity.traits.push(file.rsplit('/').nth(1).map(str::to_owned));
        place(&mut identity, table, row, &text(table, row, "function"));
        identity
    };
    (0..table.rows).map(identity).collect()
}

fn objects<'a>(_: &'a Analysis<'a>, table: &Table) -> Vec<Identity> {
    let mut identities = named(table, "kind");
    for (row, identity) in identities.iter_mut().enumerate() {
        let name = text(table, row, "name");
        // A mapped file is named by its path.
        place(identity, table, row, if name.starts_with('/') { last_part(&name) } else { &name });
        identity.traits = traits(table, row, &["bytes"]);
        // An address or a temporary file's name is new in each run.
        if name.starts_with("0x") || identity.kind == "shared" {
            identity.scopes[1] = text(table, row, "bytes");
        }
    }
    identities
}
