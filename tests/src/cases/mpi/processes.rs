//! Which processes are ranks of the profile, and when it ends.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;

use super::check_workload;
use crate::cases::HOST;
use crate::harness::{Mpi, PROFILE, Run, Running, Scratch, Suite, Workload, ledger};

pub fn register(suite: &mut Suite) {
    suite.add_for_each_mpi(HOST, ranks_are_found_behind_wrapper_scripts);
    suite.add_for_each_mpi(HOST, ranks_are_found_through_fork_spawn_and_a_threads_exec);
    suite.add_for_each_mpi(HOST, a_ranks_children_are_not_ranks);
    suite.add_for_each_mpi(HOST, a_child_that_was_forked_before_init_is_the_rank);
    suite.add_for_each_mpi(HOST, a_program_without_a_launcher_is_rank_0);
    suite.add_for_each_mpi(HOST, other_jobs_never_show);
    suite.add_for_each_mpi(HOST, ctrl_c_ends_the_job_and_gives_a_profile);
    suite.add(HOST, calls_after_the_duration_are_left_out);
}

fn ranks_are_found_behind_wrapper_scripts(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let forks = scratch.script("forks", r#"date > /dev/null; "$@" || exit; sleep 0.05"#)?;
    let execs = scratch.script("execs", r#"exec "$@""#)?;
    let program = mpi.workload("sites.c").build()?;
    let mut command = scratch.record("mpi", &[])?;
    command.args([&forks, &execs]).args(mpi.launch(2, &forks)?).args([execs, program]).succeed()?;
    ledger::check(scratch).map(drop)
}

fn ranks_are_found_through_fork_spawn_and_a_threads_exec(
    scratch: &Scratch,
    mpi: Mpi,
) -> Result<()> {
    let relay = Workload::new("gcc", "relay.c").build()?;
    let mut command = scratch.record("mpi", &[])?;
    command.args(mpi.launch(2, &relay)?).arg("fork").arg(&relay).arg("spawn").arg(&relay);
    command.arg("thread").arg(mpi.workload("sites.c").build()?).succeed()?;
    ledger::check(scratch).map(drop)
}

fn a_ranks_children_are_not_ranks(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_workload(scratch, mpi, 2, "forks.c").map(drop)
}

fn a_child_that_was_forked_before_init_is_the_rank(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let library = mpi.workload("sites.c").shared().flags(["-Dmain=run"]).build()?;
    let program = Workload::new("gcc", "run_forked.c").flags([&library]).build()?;
    scratch.record("mpi", &[])?.args(mpi.launch(2, program)?).succeed()?;
    ledger::check(scratch).map(drop)
}

fn a_program_without_a_launcher_is_rank_0(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    scratch.record("mpi", &[])?.arg(mpi.workload("sites.c").build()?).succeed()?;
    ledger::check(scratch).map(drop)
}

/// One other job runs throughout. A second calls Init while the probes are in.
fn other_jobs_never_show(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let (early_folder, late_folder) = (Scratch::new()?, Scratch::new()?);
    let early = start_bystander(&early_folder, mpi)?;
    let lingers = r#""$@" || exit; : > done; until [ -e leave ]; do sleep 0.01; done"#;
    let mut command = scratch.record("mpi", &[])?;
    command.arg(scratch.script("lingers", lingers)?).args(mpi.job(2, "sites.c")?);
    let mut recording = command.start()?;
    recording.wait_for_file(&scratch.path("done"))?;
    let late = start_bystander(&late_folder, mpi)?;
    fs::write(scratch.path("leave"), "")?;
    recording.finish()?.exited_with(0)?;

    for (folder, bystander) in [(&early_folder, early), (&late_folder, late)] {
        fs::write(folder.path("stop"), "")?;
        bystander.finish()?.exited_with(0)?;
    }
    let report = ledger::check(scratch)?;
    let strangers = report.select("processes", json!({"name": "steady"}))?;
    ensure!(strangers.is_empty(), "another job is in {}", report.show("processes")?);
    Ok(())
}

fn start_bystander(scratch: &Scratch, mpi: Mpi) -> Result<Running> {
    let [launcher, arguments @ ..] = mpi.job(2, "steady.c")?;
    let mut running = scratch.command(launcher).args(arguments).start()?;
    running.wait_for_file(&scratch.path("ready"))?;
    Ok(running)
}

/// Nothing else would end this job, and its ranks never reach Finalize.
fn ctrl_c_ends_the_job_and_gives_a_profile(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let mut running = scratch.record("mpi", &[])?.args(mpi.job(2, "steady.c")?).start()?;
    running.wait_for_file(&scratch.path("ready"))?;
    running.press_ctrl_c()?;
    running.finish()?.exited()?;

    let report = scratch.report()?;
    report.one("mpi_sites", json!({"op": "Barrier", "function": "main", "calls": 26}))?;
    report.one("mpi_sites", json!({"op": "Allreduce", "ranks": 2}))?;
    for rank in report.rows("mpi_ranks")? {
        ensure!(rank.whole("mpi_ns")? < rank.whole("app_ns")?, "app time is too short: {rank}");
    }
    report.expect_rows("mpi_ranks", 2)
}

fn calls_after_the_duration_are_left_out(scratch: &Scratch) -> Result<()> {
    let mut command = scratch.record("mpi", &["--duration", "200ms"])?;
    let wait = format!(r#"until [ -e {PROFILE} ]; do sleep 0.02; done; exec "$@""#);
    command.arg(scratch.script("late", &wait)?);
    command.args(Mpi::Mpich.job(2, "sites.c")?).succeed()?;
    // The job is left to finish.
    ledger::Ledger::read(scratch)?;
    let report = scratch.report_of(PROFILE)?;
    report.one("runs", json!({"partial": false}))?.within("duration_ns", 0.2e9..1e9)?;
    report.expect_rows("mpi_sites", 0)
}
