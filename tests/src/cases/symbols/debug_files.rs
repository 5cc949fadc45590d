//! A stripped program's names and lines come from its separate debug file.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cases::HOST;
use crate::harness::{PROFILE, Report, Run, Scratch, Suite, Workload, line_of, machine, source};

const BUILD_ID: &str = "5a0123456789abcdef0123456789abcdef012345";

pub fn register(suite: &mut Suite) {
    suite.add(HOST, by_build_id_in_a_debug_dir);
    suite.add(HOST, by_build_id_in_the_systems_folder);
    suite.add(HOST, the_systems_lines_are_left_to_the_last_profile);
    suite.add_for_each(HOST, ["none", "zlib", "zstd"], by_debuglink_with_compression);
    suite.add(HOST, without_one_code_is_named_by_its_offset);
}

fn by_build_id_in_a_debug_dir(scratch: &Scratch) -> Result<()> {
    split(scratch, &format!("0x{BUILD_ID}"), "none")?;
    let folder = scratch.path("symbols/.build-id").join(&BUILD_ID[..2]);
    fs::create_dir_all(&folder)?;
    fs::rename(scratch.path("lines.dbg"), folder.join(format!("{}.debug", &BUILD_ID[2..])))?;
    expect_names(&record(scratch, &["--debug-dir", "symbols"])?)
}

/// libc does not export this function, so only the file from libc6-dbg names it.
fn by_build_id_in_the_systems_folder(scratch: &Scratch) -> Result<()> {
    scratch.copy(&Workload::new("gcc", "stacks.c").build()?, "program")?;
    let report = record(scratch, &[])?;
    let caller = report.function("__libc_start_call_main")?.within("total_percent", 50.0..)?;
    caller.text("file").map(drop)
}

fn the_systems_lines_are_left_to_the_last_profile(scratch: &Scratch) -> Result<()> {
    let script = r#""$0" direct 200; until test -e go; do sleep 0.1; done; "$0" direct 200"#;
    let program = Workload::new("gcc", "stacks.c").build()?;
    let mut sonde = scratch.record("cpu", &[])?.args(["sh", "-c", script]).arg(program).start()?;
    sonde.wait_for_file(&scratch.path(PROFILE))?;
    let in_libc = |report: &Report| {
        let rows = report.select("lines", json!({"function": "__libc_start_call_main"}))?;
        anyhow::Ok((rows.len(), rows.iter().filter(|row| row.whole("line").is_ok()).count()))
    };
    let partial = scratch.report()?;
    ensure!(matches!(in_libc(&partial)?, (1.., 0)), partial.show("lines")?);
    partial.function("burn")?.text("file")?;
    fs::write(scratch.path("go"), "")?;
    sonde.finish()?.exited_with(0)?;
    let last = scratch.report()?;
    // A sample in `exit` gives the function a second line.
    let (rows, with_lines) = in_libc(&last)?;
    ensure!(rows > 0 && with_lines == rows, last.show("lines")?);
    last.function("__libc_start_call_main")?.text("file").map(drop)
}

fn by_debuglink_with_compression(scratch: &Scratch, compression: &str) -> Result<()> {
    split(scratch, "none", compression)?;
    objcopy(scratch, &["--add-gnu-debuglink=lines.dbg", "program"])?;
    expect_names(&record(scratch, &[])?)
}

fn without_one_code_is_named_by_its_offset(scratch: &Scratch) -> Result<()> {
    split(scratch, "sha1", "none")?;
    let report = record(scratch, &[])?;
    report.note("'burn' matched no function")?;
    let rows = report.select("functions", json!({"module": scratch.path("program")}))?;
    let mut percent = 0.0;
    for row in rows {
        ensure!(row.text("function")?.starts_with("[program+0x"), "a name is made up in {row}");
        percent += row.real("self_percent")?;
    }
    ensure!(percent > 50.0, "the program has {percent}% of {}", report.show("functions")?);
    Ok(())
}

/// Makes a stripped `program`, and its debug file `lines.dbg`.
fn split(scratch: &Scratch, build_id: &str, compression: &str) -> Result<()> {
    let workload = Workload::new("gcc", "stacks.c").flags([format!("-Wl,--build-id={build_id}")]);
    scratch.copy(&workload.build()?, "program")?;
    let compress = format!("--compress-debug-sections={compression}");
    objcopy(scratch, &["--only-keep-debug", &compress, "program", "lines.dbg"])?;
    objcopy(scratch, &["--strip-all", "program"])
}

fn objcopy(scratch: &Scratch, words: &[&str]) -> Result<()> {
    scratch.command(machine::program("objcopy")?).args(words).succeed().map(drop)
}

fn record(scratch: &Scratch, options: &[&str]) -> Result<Report> {
    let options = [&["--calls", "burn"], options].concat();
    scratch.record("cpu", &options)?.args(["./program", "direct", "150"]).succeed()?;
    scratch.report()
}

fn expect_names(report: &Report) -> Result<()> {
    report.expect_edges(&[("enter", "burn", 1)])?;
    let line = line_of("stacks.c", "void burn")?;
    let place = json!({"function": "burn", "file": source("stacks.c"), "line": line});
    report.one("lines", place)?.within("self_percent", 50.0..).map(drop)
}
