//! How the ranks of a host share a collector, whenever they start and end, and whoever else is
//! there.

use std::fs;
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use serde_json::json;

use super::{files, final_report, variables};
use crate::cases::HOST;
use crate::harness::user::{self, User};
use crate::harness::{
    PROFILE, Run, Running, Scratch, Suite, Workload, machine, record_words, retry,
};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, a_late_rank_joins_and_the_first_may_go);
    suite.add(HOST, ranks_that_never_meet_share_the_file);
    suite.add(HOST, killed_ranks_leave_a_whole_profile);
    suite.add(HOST, a_failure_is_stored_before_the_launcher_hears_of_it);
    suite.add(HOST, a_user_calls_sudo_once_and_owns_the_file);
    suite.add(HOST, another_user_neither_joins_nor_takes_the_ranks);
    suite.add(HOST, a_refusal_by_sudo_reaches_the_rank);
    suite.add(HOST, a_file_that_is_no_profile_is_kept);
}

/// This script makes the file `$0`, and waits for `$0.stop`.
const WAIT: &str = r#": > $0; until [ -e $0.stop ]; do sleep 0.05; done"#;

fn rank(scratch: &Scratch, rank: u32, collect: &str, options: &[&str]) -> Result<Command> {
    let mut command = scratch.record(collect, options)?;
    command.envs(variables("job", rank, 2));
    Ok(command)
}

fn waiting(scratch: &Scratch, mut command: Command, name: &str) -> Result<Running> {
    let mut running = command.args(["sh", "-c", WAIT, name]).start()?;
    running.wait_for_file(&scratch.path(name))?;
    Ok(running)
}

fn release(scratch: &Scratch, running: Running, name: &str) -> Result<()> {
    fs::write(scratch.path(&format!("{name}.stop")), "")?;
    running.finish()?.exited_with(0).map(drop)
}

fn a_late_rank_joins_and_the_first_may_go(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "steps.c").build()?;
    let recorder = |number| rank(scratch, number, "cpu", &["--calls", "step"]);
    let first = waiting(scratch, recorder(0)?, "first")?;
    let mut second = recorder(1)?;
    second.args(["sh", "-c", r#""$@"; exec "$0""#]).arg(&program);
    let second = waiting(scratch, second, "second")?;
    release(scratch, first, "first")?;
    release(scratch, second, "second")?;
    let report = scratch.report()?;
    report.one("runs", json!({}))?.expect(json!({"partial": false}))?;
    report.one("call_edges", json!({"callee": "step", "calls": 1009, "exact": true}))?;
    Ok(())
}

fn ranks_that_never_meet_share_the_file(scratch: &Scratch) -> Result<()> {
    rank(scratch, 0, "none", &[])?.arg("true").succeed()?;
    scratch.report()?.note("missing 1 of the job's 2 ranks: 1")?;
    rank(scratch, 1, "none", &[])?.arg("echo").succeed()?;
    let report = scratch.report()?;
    report.one("processes", json!({"name": "true"}))?;
    report.one("processes", json!({"name": "echo"}))?;
    report.expect_rows("notes", 0)?;
    ensure!(files(scratch)?.len() == 1, "expected one file: {:?}", files(scratch)?);

    // The same rank again is another recording.
    rank(scratch, 0, "none", &[])?.arg("pwd").succeed()?;
    scratch.report()?.one("processes", json!({}))?.expect(json!({"name": "pwd"})).map(drop)
}

fn killed_ranks_leave_a_whole_profile(scratch: &Scratch) -> Result<()> {
    let first = waiting(scratch, rank(scratch, 0, "cpu", &[])?, "first")?;
    let second = waiting(scratch, rank(scratch, 1, "cpu", &[])?, "second")?;
    for running in [&first, &second] {
        killpg(running.pid(), Signal::SIGKILL)?;
    }
    final_report(scratch)?.expect_rows("notes", 0)
}

fn a_failure_is_stored_before_the_launcher_hears_of_it(scratch: &Scratch) -> Result<()> {
    let first = waiting(scratch, rank(scratch, 0, "none", &[])?, "first")?;
    rank(scratch, 1, "none", &[])?.arg("false").finish()?.exited_with(1)?;
    scratch.report()?.one("processes", json!({"name": "false"}))?;
    release(scratch, first, "first")
}

fn users_rank(user: &User, rank: u32) -> Result<Command> {
    let mut command = user.with_sudo()?;
    command.arg(&user.sonde).args(record_words("mpi", &[])).envs(variables("job", rank, 2));
    Ok(command)
}

fn a_user_calls_sudo_once_and_owns_the_file(scratch: &Scratch) -> Result<()> {
    let user = User::new(scratch)?;
    let sudo = machine::program("sudo")?;
    let log = scratch.path("calls");
    scratch.script("sudo", &format!(r#"echo "$3" >> {log:?}; exec {sudo:?} "$@""#))?;
    let mut ranks = [users_rank(&user, 0)?, users_rank(&user, 1)?];
    let mut running = Vec::new();
    for (command, name) in ranks.iter_mut().zip(["first", "second"]) {
        command.env("PATH", format!("{}:/usr/bin:/bin", scratch.folder().display()));
        running.push((command.args(["sh", "-c", WAIT, name]).start()?, name));
    }
    running.iter_mut().try_for_each(|(rank, name)| rank.wait_for_file(&scratch.path(name)))?;
    running.into_iter().try_for_each(|(rank, name)| release(scratch, rank, name))?;

    let calls = fs::read_to_string(log)?;
    ensure!(calls == "--own\n", "sudo was called with {calls:?}");
    let file = fs::metadata(scratch.path(PROFILE).join(&files(scratch)?[0]))?;
    ensure!((file.uid(), file.mode() & 0o777) == (user::ID, 0o600), "not the user's: {file:?}");
    scratch.report()?.expect_rows("notes", 0)
}

/// The test is the other user, since it runs as root.
fn another_user_neither_joins_nor_takes_the_ranks(scratch: &Scratch) -> Result<()> {
    let user = User::new(scratch)?;
    let first = waiting(scratch, users_rank(&user, 0)?, "first")?;
    let address = coordinators_address(&first)?;
    let (mut socket, mut answer) = (UnixStream::connect_addr(&address)?, Vec::new());
    socket.set_read_timeout(Some(machine::patience()))?;
    socket.read_to_end(&mut answer).context("the coordinator kept another user's connection")?;
    ensure!(answer.is_empty() && socket.write_all(b"\n").is_err(), "the coordinator answered");
    release(scratch, first, "first")?;

    let squatter = retry(|| Ok(UnixListener::bind_addr(&address)?))?;
    users_rank(&user, 1)?.arg("echo").succeed()?;
    squatter.accept()?.0.read_to_end(&mut answer)?;
    ensure!(answer.is_empty(), "the rank talked to another user's socket");
    scratch.report()?.one("processes", json!({"name": "echo"})).map(drop)
}

/// The address of the coordinator that `rank` has started, whose socket is its standard input.
fn coordinators_address(rank: &Running) -> Result<SocketAddr> {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", rank.pid()))?;
    let is_coordinator = |pid: &&str| {
        fs::read(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|words| words.ends_with(b"\0coordinator\0"))
    };
    let coordinator =
        children.split(' ').find(is_coordinator).context("the rank has no coordinator")?;
    let socket = fs::read_link(format!("/proc/{coordinator}/fd/0"))?.display().to_string();
    let inode = socket.trim_matches(|letter: char| !letter.is_ascii_digit());
    let table = String::from_utf8_lossy(&fs::read("/proc/net/unix")?).into_owned();
    let name = table.lines().find_map(|line| Some(line.split_once(&format!(" {inode} @"))?.1));
    Ok(SocketAddr::from_abstract_name(name.context("the coordinator has no socket")?)?)
}

fn a_refusal_by_sudo_reaches_the_rank(scratch: &Scratch) -> Result<()> {
    let user = User::new(scratch)?;
    let mut command = user.with_refusing_sudo()?;
    command.arg(&user.sonde).args(record_words("mpi", &[])).envs(variables("job", 0, 2));
    command.args(["touch", "started"]).finish()?.refused("sudo")?;
    ensure!(!scratch.has("started"), "the job started");
    Ok(())
}

fn a_file_that_is_no_profile_is_kept(scratch: &Scratch) -> Result<()> {
    fs::write(scratch.path(PROFILE), "results")?;
    rank(scratch, 0, "none", &[])?.args(["touch", "started"]).finish()?.refused("a directory")?;
    ensure!(fs::read(scratch.path(PROFILE))? == b"results", "the file was replaced");
    ensure!(!scratch.has("started"), "the job started");
    Ok(())
}
