//! Where exports go, and when they are refused.

use std::fs;

use anyhow::{Result, ensure};

use super::{export, record};
use crate::cases::{HOST, USER};
use crate::harness::{PROFILE, Run, Scratch, Suite, machine};

const FORMATS: [&str; 4] = ["callgrind", "pprof", "dot", "folded"];

pub fn register(suite: &mut Suite) {
    suite.add(USER, the_name_decides_the_format);
    suite.add(USER, a_failed_write_leaves_the_old_file);
    suite.add(HOST, refuses_a_profile_with_nothing_to_export);
    suite.add(HOST, refuses_options_that_do_not_fit);
    suite.add(USER, keeps_binary_off_a_terminal);
}

fn the_name_decides_the_format(scratch: &Scratch) -> Result<()> {
    scratch.use_stored_profile()?;
    for (name, format) in [
        ("x.pb.gz", "pprof"),
        ("x.pprof", "pprof"),
        ("callgrind.out", "callgrind"),
        ("callgrind.out.4242", "callgrind"),
        ("x.callgrind", "callgrind"),
        ("x.dot", "dot"),
        ("x.GV", "dot"),
        ("x.folded", "folded"),
        ("x.collapsed", "folded"),
        ("callgrind.out.json", "json"),
        ("x.gz", "text"),
    ] {
        export(scratch, &["-o", name])?;
        export(scratch, &["-o", "named.csv", "--format", format])?;
        let is_same = fs::read(scratch.path(name))? == fs::read(scratch.path("named.csv"))?;
        ensure!(is_same, "{name} is not {format}");
    }
    Ok(())
}

fn a_failed_write_leaves_the_old_file(scratch: &Scratch) -> Result<()> {
    scratch.use_stored_profile()?;
    fs::create_dir(scratch.path("out"))?;
    fs::write(scratch.path("out/old"), "old")?;
    // The limit would hold for a file on standard error too, so that goes through a pipe.
    let limited = r#"trap '' XFSZ; { prlimit --fsize=40 "$@"; echo "status $?"; } 2>&1 | cat"#;
    let report = |format| vec!["report", PROFILE, "--format", format];
    let formats = FORMATS.into_iter().chain(["text", "json"]);
    for words in formats.map(report).chain([vec!["diff", PROFILE, PROFILE]]) {
        let mut command = scratch.command("sh");
        command.args(["-c", limited, "sh"]).arg(machine::sonde()?).args(&words);
        let said = command.args(["-o", "out/old"]).succeed()?.stdout;
        ensure!(said.contains("cannot write out/old") && said.contains("status 125"), "{said}");
        let is_kept = fs::read(scratch.path("out/old"))? == b"old";
        ensure!(
            is_kept && fs::read_dir(scratch.path("out"))?.count() == 1,
            "{words:?} left a part"
        );
    }
    Ok(())
}

fn refuses_a_profile_with_nothing_to_export(scratch: &Scratch) -> Result<()> {
    scratch.record("mpi", &[])?.arg("true").succeed()?;
    for format in FORMATS {
        let words = ["report", PROFILE, "--format", format, "-o", "out"];
        scratch.sonde()?.args(words).finish()?.refused("no samples, calls or MPI sites")?;
        ensure!(!scratch.has("out"), "{format} left a file");
    }
    Ok(())
}

fn refuses_options_that_do_not_fit(scratch: &Scratch) -> Result<()> {
    record(scratch, "none")?;
    for (options, subject) in [
        ("--format folded --metric cpu", "no metric cpu; it has calls"),
        ("--format dot --table functions", "--table"),
        ("--format dot --max-nodes 0", "--max-nodes"),
        ("--format folded --max-nodes 5", "--max-nodes"),
        ("--format callgrind --metric calls", "--metric"),
        ("--lines", "--lines"),
    ] {
        let mut command = scratch.sonde()?;
        command.args(["report", PROFILE]).args(options.split(' ')).finish()?.refused(subject)?;
    }
    Ok(())
}

fn keeps_binary_off_a_terminal(scratch: &Scratch) -> Result<()> {
    scratch.use_stored_profile()?;
    let on_terminal = |end: &str| {
        let line = format!(r#""$SONDE" report {PROFILE} --format pprof {end}"#);
        let mut script = scratch.command(machine::program("script")?);
        script.env("SONDE", machine::sonde()?).args(["-qec", &line, "/dev/null"]).finish()
    };
    for end in ["", "-o /dev/tty"] {
        let screen = on_terminal(end)?.exited_with(125)?.stdout;
        ensure!(screen.lines().count() == 1 && screen.contains("binary"), "it shows {screen:?}");
    }
    on_terminal("> piped")?.exited_with(0)?;
    ensure!(fs::read(scratch.path("piped"))?.starts_with(b"\x1f\x8b"), "that is no gzip file");
    Ok(())
}
