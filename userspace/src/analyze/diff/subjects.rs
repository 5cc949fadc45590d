//! What is compared: a row here for each table of a diff.

use hashbrown::HashMap;

use super::matching::Identity;
use crate::analyze::table::{Cell, Table, Unit, total};
use crate::analyze::{Analysis, cpu};
use crate::profile::Profile;

pub struct Subject {
    pub name: &'static str,
    pub table: for<'a> fn(&'a Analysis<'a>) -> Table<'a>,
    /// Columns that say what a row is.
    pub labels: &'static [&'static str],
    /// Columns that are shown for each side, without a change.
    pub sides: &'static [(&'static str, [&'static str; 2])],
    /// The first is the one that is judged.
    pub figures: &'static [Figure],
    /// The column that counts the chance events behind the first figure.
    pub draws: Option<&'static str>,
    /// Whether a row that the table lacks did not happen.
    pub is_complete: fn(&Profile) -> bool,
    pub identities: for<'a> fn(&'a Analysis<'a>, &Table) -> Vec<Identity>,
    /// What the first figure is a share of, for each kind of row, given the profile after too.
    pub wholes: for<'a> fn(&'a Analysis<'a>, &Profile) -> Wholes,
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
        draws: Some("samples"),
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
        table: |analysis| analysis.table("mpi_sites"),
        labels: &["op", "function", "file", "module", "callers", "estimated"],
        sides: &[LINE, EXACT],
        figures: &[
            figure!("time_ns", Nanoseconds, has_all_times),
            figure!("calls", Count, has_all_sites),
            figure!("sent_bytes", Bytes, has_all_sites),
            figure!("io_bytes", Bytes, has_all_sites),
            figure!("rma_bytes", Bytes, has_all_sites),
        ],
        draws: None,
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
        draws: Some("self_samples"),
        is_complete: |profile| is_sampled(profile) || !profile.calls.callees.is_empty(),
        identities: functions,
        wholes: |before, _| same(Some(cpu_ns(before.profile) as f64)),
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
    !profile.mpi.ranks.is_empty() && !profile.mpi.incomplete
}

fn has_all_times(profile: &Profile) -> bool {
    has_all_sites(profile) && !profile.mpi.untimed
}

fn has_memory(profile: &Profile) -> bool {
    profile.memory.source.is_some()
}

pub fn sample_memory_alike(before: &Profile, after: &Profile) -> bool {
    let rates = [before, after].map(|profile| profile.cpu.period_ns);
    before.memory.source == after.memory.source && (rates[0] == rates[1] || rates.contains(&0))
}

fn cpu_ns(profile: &Profile) -> u64 {
    cpu::samples(profile).saturating_mul(profile.cpu.period_ns)
}

fn same(whole: Option<f64>) -> Wholes {
    Box::new(move |_| whole)
}

fn totals<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, mpi) = (analysis.profile, analysis.mpi());
    let has_ranks = !profile.mpi.ranks.is_empty();
    let rows = [
        ("elapsed", profile.runs.iter().map(|run| run.duration_ns).max(), None),
        ("cpu", is_sampled(profile).then(|| cpu_ns(profile)), Some(cpu::samples(profile))),
        ("app", has_ranks.then_some(mpi.app_ns), None),
        ("mpi", (has_ranks && !profile.mpi.untimed).then_some(mpi.mpi_ns), None),
    ];
    Table::of(rows.into_iter().filter(|(_, time, _)| time.is_some()))
        .plain("total", |(name, ..)| name)
        .plain("time_ns", |(_, time, _)| time)
        .plain("samples", |(.., samples)| samples)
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
