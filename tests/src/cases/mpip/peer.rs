//! The comparison with real mpiP, where `MPIP_LIB` names its library.

use std::{env, fs};

use anyhow::{Context, Result};

use super::report;
use super::sections::{Section, Sections, expect_same, word};
use crate::cases::HOST;
use crate::harness::{Mpi, Run, Scratch, Skip, Suite, machine};

/// mpiP's options, and the same for `sonde record` and `sonde report`.
const OPTIONS: &[(&str, &str, &str)] = &[
    ("-r", "", "--format mpip"),
    ("-c", "", "--format mpip-concise"),
    ("-d", "", "--format mpip --no-detail"),
    ("-c -d", "", "--format mpip-concise --no-detail"),
    // The option -n is left out: with it, an mpiP that has BFD lists its own wrappers as the
    // callsites.
    ("-e", "", "--format mpip --fixed-point"),
    ("-c -e", "", "--format mpip-concise --fixed-point"),
    ("-m 104", "--message-threshold 104", "--format mpip --large-messages"),
    ("-y -p", "", "--format mpip --collective-histogram --point-to-point-histogram"),
    ("-k 0", "--depth 0", "--format mpip"),
    ("-k 0 -c", "--depth 0", "--format mpip-concise"),
    ("-k 3", "--depth 3", "--format mpip"),
];

/// The local calls of ring.c, which mpiP times and sonde does not probe.
const LOCAL: [&str; 2] = ["Type_commit", "Type_free"];

pub fn register(suite: &mut Suite) {
    suite.add_for_each(HOST, OPTIONS.iter().map(|row| row.0), real_mpip_writes_the_same);
}

fn real_mpip_writes_the_same(scratch: &Scratch, options: &str) -> Result<()> {
    let library = env::var_os("MPIP_LIB").ok_or(Skip("MPIP_LIB is not set".into()))?;
    let (_, recording, reporting) =
        OPTIONS.iter().find(|row| row.0 == options).context("no such options")?;
    let [launcher, flag, ranks, ring] = Mpi::Open.job(3, "ring.c")?;
    // An mpiP without BFD tells sites apart by address, so the ranks must load at the same one.
    let mut mpirun = scratch.command(machine::program("setarch")?);
    mpirun.arg("-R").args([&launcher, &flag, &ranks]).env("MPIP", options).arg("-x");
    mpirun.arg(format!("LD_PRELOAD={}", fs::canonicalize(library)?.display()));
    mpirun.arg(&ring).succeed()?;
    let mut files = fs::read_dir(scratch.folder())?.flatten().map(|entry| entry.path());
    let file = files.find(|path| path.extension().is_some_and(|extension| extension == "mpiP"));
    let mut theirs = Sections::parse(&fs::read_to_string(file.context("mpiP wrote no report")?)?)?;
    theirs.all.iter_mut().try_for_each(drop_local_calls)?;

    let recording = Vec::from_iter(recording.split_whitespace());
    scratch.record("mpi", &recording)?.args([launcher, flag, ranks, ring]).succeed()?;
    let mut ours = report(scratch, reporting)?;
    let has_no_lines = |sites: &Section| sites.rows().all(|row| word(row, 2).starts_with("0x"));
    if theirs.find("Callsites").is_ok_and(has_no_lines) {
        [&mut ours, &mut theirs].into_iter().for_each(drop_places);
    }
    expect_same(&ours.masked()?, &theirs.masked()?)
}

/// Removes the rows of the [`LOCAL`] calls, and takes them off the count in the title.
fn drop_local_calls(section: &mut Section) -> Result<()> {
    let is_local = |group: &&[String]| group[0].split(' ').any(|word| LOCAL.contains(&word));
    let is_counted = |row: &&String| match section.title.starts_with("Callsites") {
        true => word(row, 1) == "0",
        false => word(row, 2) != "*",
    };
    let dropped = section.groups()?.filter(is_local).flatten().filter(is_counted).count();
    let kept = section.groups()?.filter(|group| !is_local(group)).flatten();
    section.lines = section.lines.iter().take(1).chain(kept).cloned().collect();
    section.lines.dedup_by(|below, above| below.is_empty() && above.is_empty());
    if let Some((title, count)) = section.title.rsplit_once(": ") {
        section.title = format!("{title}: {}", count.parse::<usize>()? - dropped);
    }
    Ok(())
}

/// Leaves each callsite its number and operation, for an mpiP that knows no source lines.
fn drop_places(report: &mut Sections) {
    for section in report.all.iter_mut().filter(|section| section.title.starts_with("Callsites")) {
        section.lines.retain(|line| ["Lev", "0"].contains(&word(line, 1)));
        for line in &mut section.lines {
            *line = format!("{:>3} {}", word(line, 0), line.rsplit(' ').next().unwrap_or_default());
        }
    }
}
