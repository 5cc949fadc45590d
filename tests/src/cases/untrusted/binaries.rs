//! A binary that lies costs its own names or lines, and nothing else.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{capped, shell};
use crate::cases::HOST;
use crate::harness::{Report, Run, Scratch, Suite, Workload, record_words};

pub fn register(suite: &mut Suite) {
    suite.add_for_each(HOST, ["deep", "wide"], costly_dwarf_is_given_up);
    suite.add(HOST, cyclic_dwarf_ends);
    suite.add(HOST, a_compressed_bomb_is_not_unpacked);
    suite.add(HOST, links_to_pipes_devices_and_holes_are_passed_over);
    suite.add(HOST.alone(), a_name_that_would_take_years_stays_mangled);
    suite.add(HOST, false_symbols_get_no_breakpoint);
    suite.add(HOST, a_program_that_is_only_named_runs_no_code);
}

fn costly_dwarf_is_given_up(scratch: &Scratch, kind: &str) -> Result<()> {
    bomb(scratch, kind)?;
    record(scratch)?.note("program is damaged or too costly").map(drop)
}

fn cyclic_dwarf_ends(scratch: &Scratch) -> Result<()> {
    bomb(scratch, "cyclic")?;
    let report = record(scratch)?;
    ensure!(report.note("too costly").is_err(), "{}", report.show("notes")?);
    Ok(())
}

/// The section is named and packed as a table of symbols' names, which the collector itself reads.
fn a_compressed_bomb_is_not_unpacked(scratch: &Scratch) -> Result<()> {
    const MIB: u64 = 1500;
    let header = [2, MIB << 20, 1].map(u64::to_le_bytes).concat();
    let packed = zstd::encode_all(&vec![b'a'; 1 << 20][..], 1)?.repeat(MIB as usize);
    let mut elf = fs::read(Workload::new("gcc", "bombs.c").flags(["-g0", "-Dcyclic"]).build()?)?;
    let number = |at: usize, bytes| {
        elf[at..][..bytes].iter().rfold(0, |sum, &byte| sum << 8 | byte as usize)
    };
    let headers = (0..number(0x3c, 2)).map(|index| number(0x28, 8) + 64 * index);
    // Linkers put the names of the symbols last but one.
    let at = headers.rev().nth(1).unwrap_or_default();
    const COMPRESSED: usize = 0x800;
    for (field, value) in [(8, COMPRESSED), (24, elf.len()), (32, header.len() + packed.len())] {
        elf[at + field..][..8].copy_from_slice(&value.to_le_bytes());
    }
    fs::write(scratch.script("program", "")?, [elf, header, packed].concat())?;
    scratch.record("cpu", &[])?.arg("./program").succeed()?;
    let report = scratch.report()?;
    let rows = report.select("functions", json!({"module": scratch.path("program")}))?;
    ensure!(!rows.is_empty(), "no samples in {}", report.show("functions")?);
    for row in rows {
        ensure!(row.text("function")?.starts_with("[program"), "the bomb named {row}");
    }
    Ok(())
}

fn links_to_pipes_devices_and_holes_are_passed_over(scratch: &Scratch) -> Result<()> {
    let workload = Workload::new("gcc", "bombs.c").flags(["-g0", "-Wl,--build-id=none"]);
    scratch.copy(&workload.build()?, "whole")?;
    // The debuglink leads to a pipe, a device and a terabyte of holes in turn.
    shell(
        scratch,
        "cp whole lines; objcopy --strip-debug --add-gnu-debuglink=lines whole program
         mkdir .debug symbols; mv lines symbols; truncate -s 1T symbols/lines
         mkfifo lines; ln -s /dev/zero .debug/lines",
    )?;
    record_with(scratch, &["--debug-dir", "symbols"])?;
    shell(
        scratch,
        r"printf 'lines\0id' > link; objcopy --add-section .gnu_debugaltlink=link whole program",
    )?;
    record(scratch).map(drop)
}

fn a_name_that_would_take_years_stays_mangled(scratch: &Scratch) -> Result<()> {
    bomb(scratch, "cyclic")?;
    let name = format!("_Z1fIX{}", "nw".repeat(40));
    shell(
        scratch,
        &format!("objcopy --redefine-sym main={name} --redefine-sym burn=_Z4burnv program"),
    )?;
    capped(scratch, 1024)?
        .args(record_words("none", &["--calls", "burn"]))
        .arg("./program")
        .succeed()?;
    scratch.report()?.expect_edges(&[(&name, "burn()", 1)])
}

fn false_symbols_get_no_breakpoint(scratch: &Scratch) -> Result<()> {
    // This puts the constants in the segment of the code.
    let program = Workload::new("gcc", "false_symbols.c").flags(["-Wl,-z,noseparate-code"]);
    scratch.record("none", &["--calls", "f_*"])?.arg(program.build()?).succeed()?;
    scratch.report()?.expect_edges(&[("main", "f_framed", 3), ("main", "f_bare", 5)])
}

/// To list a program's libraries, the loader would run its auditors.
fn a_program_that_is_only_named_runs_no_code(scratch: &Scratch) -> Result<()> {
    shell(
        scratch,
        r#"echo 'int creat(const char *, int);
                 unsigned la_version(unsigned own) { creat("ran", 0600); return own; }' > audit.c
           gcc -shared -fPIC audit.c -o audit.so
           echo 'int main(void) {}' | gcc -xc - -Wl,--audit=$PWD/audit.so -o program"#,
    )?;
    scratch.record("mpi", &[])?.args(["ls", "./program"]).succeed()?;
    ensure!(!scratch.has("ran"), "the auditor ran");
    shell(scratch, "./program; test -e ran").map(drop)
}

fn bomb(scratch: &Scratch, kind: &str) -> Result<()> {
    let workload = Workload::new("gcc", "bombs.c").flags(["-g0", &format!("-D{kind}")]);
    scratch.copy(&workload.build()?, "program").map(drop)
}

fn record(scratch: &Scratch) -> Result<Report> {
    record_with(scratch, &[])
}

/// Checks that the program's counts and time are there, under the names of its symbols.
fn record_with(scratch: &Scratch, options: &[&str]) -> Result<Report> {
    let options = [&["--calls", "burn"], options].concat();
    capped(scratch, 1024)?.args(record_words("cpu", &options)).arg("./program").succeed()?;
    let report = scratch.report()?;
    report.expect_edges(&[("main", "burn", 1)])?;
    report.function("burn")?.within("self_samples", 1.0..)?;
    Ok(report)
}
