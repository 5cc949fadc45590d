//! What the commands offer, and what they do with an earlier output.

use anyhow::{Result, ensure};

use crate::cases::{HOST, USER};
use crate::harness::{Mpi, Run, Scratch, Suite, machine};

pub fn register(suite: &mut Suite) {
    suite.add(USER, help_has_only_the_options_that_do_something);
    suite.add(HOST, a_plain_recording_keeps_a_launchers_directory);
}

fn help_has_only_the_options_that_do_something(scratch: &Scratch) -> Result<()> {
    let help = |command| {
        Ok::<_, anyhow::Error>(scratch.sonde()?.args([command, "--help"]).succeed()?.stdout)
    };
    let foreign =
        ["--fixed-point", "--metric", "--max-nodes", "--function", "pprof", "mpip", "mpi_sites"];
    for word in foreign {
        ensure!(help("report")?.contains(word), "report lacks {word}");
        for command in ["cost", "cache", "scaling", "diff"] {
            ensure!(!help(command)?.contains(word), "{command} offers {word}");
        }
    }
    ensure!(help("cache")?.contains("cache_levels") && !help("cost")?.contains("cache_levels"));
    Ok(())
}

fn a_plain_recording_keeps_a_launchers_directory(scratch: &Scratch) -> Result<()> {
    for round in ["first", "second"] {
        let words = ["record", "--collect", "cpu", "--", "true", round];
        scratch
            .command("env")
            .args(Mpi::Open.launch(1, machine::sonde()?)?)
            .args(words)
            .succeed()?;
        scratch.sonde()?.args(["record", "--", "./absent"]).finish()?.exited_with(127)?;
        ensure!(
            scratch.path("sonde.profile").is_dir(),
            "a failed recording has moved the directory"
        );
        let said = scratch.sonde()?.args(words).arg("plain").succeed()?.stderr;
        ensure!(said.contains("directory is now sonde.profile.old"), "{said}");
    }
    for (name, command) in [
        ("sonde.profile.old", "true first"),
        ("sonde.profile.old.1", "true first plain"),
        ("sonde.profile.old.2", "true second"),
        ("sonde.profile", "true second plain"),
    ] {
        scratch.report_of(name)?.one("runs", serde_json::json!({"command": command}))?;
    }
    std::fs::write(scratch.path("sonde.profile.old/notes.txt"), "")?;
    let words = ["record", "-o", "sonde.profile.old", "--", "true"];
    scratch.sonde()?.args(words).finish()?.refused("not a file").map(drop)
}
