//! The target or sonde is in another mount or PID namespace.

use std::fs;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::service;
use crate::cases::HOST;
use crate::harness::{PROFILE, Run, Scratch, Suite, machine};

const NEW_PIDS: [&str; 4] = ["--pid", "--fork", "--kill-child", "--mount-proc"];

pub fn register(suite: &mut Suite) {
    suite.add(HOST, the_target_has_its_own_mounts_and_pids);
    suite.add(HOST, sonde_has_mounts_that_hide_the_binary);
    suite.add(HOST, sonde_attaches_inside_a_pid_namespace);
}

fn the_target_has_its_own_mounts_and_pids(scratch: &Scratch) -> Result<()> {
    service::install(scratch)?;
    fs::create_dir(scratch.path("private"))?;
    let script =
        r#"mount -t tmpfs none private && mv service private && exec private/service "$0""#;
    let target = service::start(scratch, &mut unshare(scratch, &NEW_PIDS, script)?, "target")?;
    let outer = target.pid();
    let pid = fs::read_to_string(format!("/proc/{outer}/task/{outer}/children"))?;
    let sonde = scratch.attach("cpu", &["--calls", "tick", "-p", pid.trim()])?.start()?;
    let report = service::check_alone(scratch, target, sonde)?;
    report.one("cpu_processes", json!({"pid": pid.trim().parse::<u32>()?})).map(drop)
}

fn sonde_has_mounts_that_hide_the_binary(scratch: &Scratch) -> Result<()> {
    let program = scratch.path("hidden/service");
    fs::create_dir(scratch.path("hidden"))?;
    fs::rename(service::install(scratch)?, &program)?;
    let target = service::start(scratch, &mut scratch.command(program), "target")?;
    let script = format!("mount -t tmpfs none hidden && {}", exec_sonde(&target.pid().to_string()));
    let sonde = unshare(scratch, &["--mount"], &script)?.arg(machine::sonde()?).start()?;
    service::check_alone(scratch, target, sonde).map(drop)
}

fn sonde_attaches_inside_a_pid_namespace(scratch: &Scratch) -> Result<()> {
    service::install(scratch)?;
    let wait = "until [ -e target.ready ]; do sleep 0.01; done";
    // The shell stays, to reap the service.
    let script = format!("./service target & {wait}; ({}) && wait $!", exec_sonde("$!"));
    let mut both = unshare(scratch, &NEW_PIDS, &script)?.arg(machine::sonde()?).start()?;
    service::release(scratch, &mut both, &["target"])?;
    both.finish()?.exited_with(0)?;
    service::check(scratch, 1)?.one("cpu_processes", json!({"pid": 2})).map(drop)
}

/// A shell command, for a script whose `$0` is sonde.
fn exec_sonde(pid: &str) -> String {
    format!(r#"exec "$0" record -o {PROFILE} --collect cpu --calls tick -p {pid}"#)
}

fn unshare(scratch: &Scratch, flags: &[&str], script: &str) -> Result<Command> {
    let mut command = scratch.command(machine::program("unshare")?);
    command.args(flags).args(["sh", "-c", script]);
    Ok(command)
}
