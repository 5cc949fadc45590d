//! Root collects, but the profile has nothing from a file that its user cannot read.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;

use super::shell;
use crate::cases::HOST;
use crate::harness::user::User;
use crate::harness::{PROFILE, Run, Scratch, Suite, Workload, record_words};

const SECRET: &str = "secret_formula";

pub fn register(suite: &mut Suite) {
    suite.add_for_each(HOST, ["711", "4711"], a_program_that_may_only_be_run);
    suite.add_for_each(HOST, ["sonde", "sudo sonde"], a_file_that_is_mapped_but_closed);
    suite.add_for_each(HOST, ["711", "4755"], a_program_that_cannot_be_sampled_is_named);
    suite.add(HOST, a_debug_file_that_is_closed);
    suite.add(HOST, a_cost_table_that_leads_to_roots_file);
}

fn a_program_that_may_only_be_run(scratch: &Scratch, mode: &str) -> Result<()> {
    let user = install(scratch)?;
    shell(scratch, &format!("chmod {mode} program"))?;
    record(&user, "sonde")?.args(["sh", "-c", "./program; ./program"]).succeed()?;
    expect_secret(scratch, false)
}

fn a_program_that_cannot_be_sampled_is_named(scratch: &Scratch, mode: &str) -> Result<()> {
    let user = User::new(scratch)?;
    shell(scratch, &format!("cp /bin/sleep closed; chmod {mode} closed"))?;
    record(&user, "sonde")?.args(["sh", "-c", "sleep 0.2; ./closed 1"]).succeed()?;
    let report = scratch.report()?;
    report.note("closed is set-uid or unreadable")?;
    ensure!(report.show("notes")?.matches("set-uid").count() == 1, report.show("notes")?);
    Ok(())
}

/// The job is given the file open, and later takes its own right to read it away.
fn a_file_that_is_mapped_but_closed(scratch: &Scratch, how: &str) -> Result<()> {
    let user = install(scratch)?;
    scratch.copy(&Workload::new("gcc", "borrower.c").build()?, "borrower")?;
    let offset =
        shell(scratch, &format!("chown 65534 program; nm program | grep {SECRET} | cut -c-16"))?;
    for (mode, is_shown) in [("400", true), ("000", false)] {
        let job = format!("exec 3< program; chmod {mode} program; ./borrower {offset}");
        record(&user, how)?.args(["sh", "-c", &job]).succeed()?;
        expect_secret(scratch, is_shown)?;
    }
    scratch.report()?.note("program is no readable").map(drop)
}

fn a_debug_file_that_is_closed(scratch: &Scratch) -> Result<()> {
    let user = install(scratch)?;
    shell(
        scratch,
        "mkdir -p closed/open; objcopy --only-keep-debug program closed/open/lines
         objcopy --strip-all --add-gnu-debuglink=closed/open/lines program; chmod -R a+rX closed",
    )?;
    let mut insider = scratch.command("sh");
    let mut insider =
        insider.args(["-c", "cd closed/open; : > ../../in; exec sleep 600"]).start()?;
    insider.wait_for_file(&scratch.path("in"))?;
    let through_proc = format!("chmod 700 closed; ln -sf /proc/{}/cwd/lines .", insider.pid());
    for (change, is_shown) in [
        ("ln -s closed/open/lines .", true),
        ("chmod 600 closed/open/lines", false),
        (&format!("chmod 644 closed/open/lines; {through_proc}"), false),
    ] {
        shell(scratch, change)?;
        record(&user, "sonde")?.arg("./program").succeed()?;
        expect_secret(scratch, is_shown)?;
        let own = json!({"module": scratch.path("program")});
        ensure!(scratch.report()?.sum("functions", own, "self_samples")? > 0, "it has no samples");
    }
    Ok(())
}

fn a_cost_table_that_leads_to_roots_file(scratch: &Scratch) -> Result<()> {
    let user = User::new(scratch)?;
    shell(
        scratch,
        &format!("mkdir sonde; echo '{SECRET} = 1' > sonde/costs.toml; chmod 600 sonde/*"),
    )?;
    let mut command = scratch.command(&user.sonde);
    command.envs([("SUDO_UID", "65534"), ("SUDO_GID", "65534")]);
    command.env("XDG_CONFIG_HOME", scratch.folder()).args(["cost", "--print-table"]);
    command.finish()?.refused("Permission denied").map(drop)
}

fn install(scratch: &Scratch) -> Result<User<'_>> {
    scratch.copy(&Workload::new("gcc", "confidential.c").build()?, "program")?;
    User::new(scratch)
}

fn record(user: &User, how: &str) -> Result<Command> {
    let mut command = user.with_sudo()?;
    command.args(how.strip_suffix(" sonde")).arg(&user.sonde);
    command.args(record_words("mpi,cpu,memory,counters", &["--calls", "s?cret*"]));
    Ok(command)
}

/// Looks for the secret in the file itself, whether a table shows it or not.
fn expect_secret(scratch: &Scratch, is_shown: bool) -> Result<()> {
    let json = String::from_utf8(zstd::decode_all(fs::File::open(scratch.path(PROFILE))?)?)?;
    for secret in [SECRET, "confidential.c"] {
        ensure!(json.contains(secret) == is_shown, "{secret} should be there: {is_shown}");
    }
    Ok(())
}
