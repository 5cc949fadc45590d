//! The variable that brings sonde's library in, and the programs that must not get it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{ALL, gcc, install, job, report};
use crate::cases::calls::builds::GRAPH;
use crate::cases::{HOST, USER};
use crate::harness::{Mpi, Run, Scratch, Skip, Suite, Workload, machine};

pub fn register(suite: &mut Suite) {
    let kinds =
        ["statically", "32-bit", "glibc", "AddressSanitizer", "set-uid", "container", "sandbox"];
    suite.add_for_each(HOST, kinds, a_child_that_cannot_have_the_library_runs_as_it_would_alone);
    suite.add(USER, the_users_own_preloaded_library_keeps_working);
    suite.add(USER, no_program_sees_the_library_in_its_environment);
    suite.add(USER, a_child_with_an_empty_environment_is_counted);
}

/// `reason` is a word of the note.
fn a_child_that_cannot_have_the_library_runs_as_it_would_alone(
    _: &Scratch,
    reason: &str,
) -> Result<()> {
    let (scratch, graph) = (&Scratch::unprivileged()?, || Workload::new("gcc", "graph.c"));
    let workload = match reason {
        "statically" => graph().flags(["-static"]),
        "32-bit" => {
            Workload::new("gcc", "narrow.c").flags(["-m32", "-nostdlib", "-static", "-fno-pie"])
        }
        "glibc" => Workload::new("musl-gcc", "graph.c"),
        "AddressSanitizer" => graph().flags(["-fsanitize=address"]),
        _ => graph(),
    };
    let child = install(scratch, workload, "child")?;
    if reason == "set-uid" {
        fs::set_permissions(&child, Permissions::from_mode(0o4755))?;
    }
    let wrapper = match reason {
        "container" => format!("{} --dev-bind / /", machine::program("bwrap")?.display()),
        "sandbox" => format!("{} getsid", gcc(scratch, "refuser.c")?.display()),
        _ => String::new(),
    };
    let words = ["sh", "-c", &format!("{wrapper} ./child > out 2>&1; echo $?; cat out")];
    let alone = scratch.command("env").args(words).succeed()?.stdout;
    let runs = ["0\n", "42\n"].iter().any(|status| alone.starts_with(status));
    runs.then_some(()).context(Skip(format!("it does not run here: {alone}")))?;
    let recorded = scratch.record(ALL, &[])?.args(words).succeed()?;
    ensure!(recorded.stdout == alone, "expected {alone:?}: {recorded}");
    let report = report(scratch)?;
    let note = report.note("child and its children run without sonde's library")?;
    ensure!(note.contains(reason), "{note}");
    Ok(())
}

fn the_users_own_preloaded_library_keeps_working(scratch: &Scratch) -> Result<()> {
    let tool = install(scratch, Mpi::Open.workload("tally_tool.c").shared(), "tool.so")?;
    let mut record = scratch.record("mpi", &[])?;
    record.env("LD_PRELOAD", &tool).args([
        "sh",
        "-c",
        r#"printenv LD_PRELOAD; exec "$@" > /dev/null"#,
        "sh",
    ]);
    let outcome = record.args(job(scratch, Mpi::Open, 2, "ring.c")?).succeed()?;
    ensure!(outcome.stdout == format!("{}\n", tool.display()), "{outcome}");
    let tally = scratch.read_all("tally")?;
    ensure!(tally.matches("Sendrecv 101 ").count() == 2, "the tool has counted {tally}");
    report(scratch)?.one("mpi_ops", json!({"op": "Sendrecv", "calls": 202})).map(drop)
}

/// A launcher passes on to other hosts what it finds there.
fn no_program_sees_the_library_in_its_environment(scratch: &Scratch) -> Result<()> {
    let script = "env; sh -c env; tr '\\0' '\\n' < /proc/$$/environ";
    let printed = scratch.record("mpi", &[])?.args(["bash", "-c", script]).succeed()?.stdout;
    let found: Vec<_> =
        printed.lines().filter(|line| line.starts_with("LD_") || line.contains("/fd/")).collect();
    ensure!(found == ["LD_PRELOAD="; 3], "{found:?}");
    Ok(())
}

fn a_child_with_an_empty_environment_is_counted(scratch: &Scratch) -> Result<()> {
    let mut record = scratch.record("none", &["--calls", "graph:*"])?;
    record.args(["env", "-i"]).arg(gcc(scratch, "graph.c")?).succeed()?;
    report(scratch)?.expect_edges(GRAPH)
}
