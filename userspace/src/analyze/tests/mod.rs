//! Reports of profiles that are built by hand, so that every figure is known.

mod estimates;
mod mpi_time;
mod own_cost;
mod worlds;

use serde_json::{Value, json};

use super::Analysis;
use super::diff::Diff;
use super::table::Table;
use crate::profile::code::{Frame, Location};
use crate::profile::mpi::{InFlight, Rank, Site, SiteTotals, Spread, Volume};
use crate::profile::{Id, Process, Profile, Run};
use crate::render::text::{self, Extent, Look};
use crate::render::{html, mpip};

const MS: u64 = 1_000_000;

/// Gives a profile of one host, with no rank yet.
fn recording() -> Profile {
    let mut profile = Profile::default();
    profile.runs.add(Run { host: "a".into(), ..Run::default() });
    profile
}

/// Gives a profile with one rank, which made these calls.
fn lone_rank(app_ms: u64, calls: &[(&str, SiteTotals)]) -> Profile {
    let mut profile = recording();
    add_rank(&mut profile, (0, 0), app_ms, calls);
    profile
}

/// Adds a process that is the given rank of the world with the given key.
fn add_rank<'p>(
    profile: &'p mut Profile,
    (world, rank): (u64, u32),
    app_ms: u64,
    calls: &[(&str, SiteTotals)],
) -> &'p mut Rank {
    let (run, pid) = (Id::new(0), 100 + profile.processes.len() as u32);
    let process = profile.processes.add(Process { run, pid, name: "solver".into() });
    let sites = calls.iter().map(|&(op, sums)| (site(profile, op), sums)).collect();
    let rank = Rank { world, app_ns: app_ms * MS, sites, ..Rank::new(process, Some(rank)) };
    profile.mpi.ranks.push(rank);
    profile.mpi.ranks.last_mut().unwrap()
}

/// Each operation is called from one line.
fn site(profile: &mut Profile, op: &str) -> Id<Site> {
    if let Some((id, _)) = profile.mpi.sites.with_ids().find(|(_, site)| site.op == op) {
        return id;
    }
    let stack = vec![location(profile, "/bin/solver")];
    profile.mpi.sites.add(Site {
        op: op.into(),
        volume: ["Send", "Allreduce"].contains(&op).then_some(Volume::Sent),
        stack,
        polls: op == "Test",
        collective: ["Barrier", "Allreduce", "Reduce"].contains(&op),
    })
}

/// Adds a place in a module, with a line and a function of its own.
fn location(profile: &mut Profile, module: &str) -> Id<Location> {
    let (code, number) = (&mut profile.code, profile.mpi.sites.len() as u32 + 1);
    let known = code.paths.with_ids().find(|(_, path)| *path == module).map(|(id, _)| id);
    let module = Some(known.unwrap_or_else(|| code.paths.add(module.into())));
    let frame =
        Frame { function: None, file: Some(code.paths.add("a.c".into())), line: Some(number) };
    let offset = 0x40 * (code.locations.len() as u64 + 1);
    code.locations.add(Location {
        module,
        offset,
        function_offset: Some(offset),
        frames: vec![frame],
    })
}

/// Gives calls of equal length, with 8 bytes each.
fn timed(calls: u64, time_ms: u64) -> SiteTotals {
    let even = |sum| Spread { count: calls, sum, min: sum / calls, max: sum / calls };
    SiteTotals { calls, timed: even(time_ms * MS), sized: even(8 * calls), ..SiteTotals::default() }
}

/// Leaves the last rank in a call.
fn hang(profile: &mut Profile, op: &str, waited_ms: u64, overlapped_ms: u64) {
    let (site, [waited_ns, overlapped_ns]) =
        (site(profile, op), [waited_ms, overlapped_ms].map(|ms| ms * MS));
    let call = InFlight { site, waited_ns, began_earlier: false, overlapped_ns };
    profile.mpi.ranks.last_mut().unwrap().in_flight.push(call);
}

/// Gives a list with the named cells of each row.
fn cells(table: &Table, columns: &str) -> Value {
    let columns = || columns.split(' ').map(|name| table.column(name).unwrap());
    let row = |row| columns().map(|column| json!(column.cell(row))).collect::<Value>();
    (0..table.rows).map(row).collect()
}

fn rows(profile: &Profile, table: &str, columns: &str) -> Value {
    cells(&Analysis::new(profile).table(table), columns)
}

/// Gives a table of the diff with a threshold of 1%.
fn changes(profiles: [&Profile; 2], table: &str, columns: &str) -> Value {
    let [before, after] = profiles.map(Analysis::new);
    cells(&Diff::of([&before, &after], Some(1.0)).table(table), columns)
}

fn written(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut out = Vec::new();
    write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

/// Gives the text report, with one space between any two words.
fn text_report(profile: &Profile) -> String {
    let (extent, look) = (Extent::Report { rows: 20 }, Look { has_colour: false });
    let text = written(|out| text::write(&Analysis::new(profile), &extent, look, out));
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn mpip_report(profile: &Profile) -> String {
    written(|out| mpip::write(&Analysis::new(profile), &mpip::Options::default(), out))
}

fn page_data(profile: &Profile) -> Value {
    let page = written(|out| html::write(&Analysis::new(profile), out));
    let element = page.split_once("id=\"data\"").unwrap().1.split_once('>').unwrap().1;
    serde_json::from_str(element.split_once("</script>").unwrap().0).unwrap()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}
