//! `--function`, and the source that it shows.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use anyhow::{Result, ensure};

use super::{ALL, line_with, percentage, text};
use crate::cases::HOST;
use crate::harness::{Browser, Mpi, PROFILE, Run, Scratch, Suite, line_of, source, user};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, a_function_has_its_source_callers_callees_calls_waits_and_data);
    suite.add(HOST, a_file_that_has_changed_or_gone_is_named_and_not_shown);
    suite.add(HOST, a_file_that_is_newer_than_its_binary_is_not_shown);
    suite.add(HOST, the_profile_has_the_text_only_if_asked);
    suite.add(HOST, source_is_read_as_the_user_behind_sudo);
    suite.add(HOST, another_users_program_cannot_name_a_secret_as_its_source);
    suite.add(HOST, a_python_function_has_its_source);
}

const LONG_LINE: &str = "/* the long line */";

/// Builds `program` from a copy of the workload, which the case may then change.
fn build(scratch: &Scratch, compiler: &str, name: &str) -> Result<()> {
    scratch.copy(&source(name), name)?;
    let mut command = scratch.command(compiler);
    command
        .args(["-g", "-O2", "-pthread", name, "-o", "program", "-I"])
        .arg(source("."))
        .succeed()
        .map(drop)
}

fn record_shares(scratch: &Scratch, options: &[&str]) -> Result<()> {
    build(scratch, "gcc", "shares.c")?;
    scratch.record("cpu", options)?.arg("./program").succeed().map(drop)
}

fn a_function_has_its_source_callers_callees_calls_waits_and_data(scratch: &Scratch) -> Result<()> {
    build(scratch, "mpicc.openmpi", "amdahl.c")?;
    scratch
        .record(ALL, &["--calls", "finish"])?
        .args(Mpi::Open.launch(2, "./program")?)
        .succeed()?;
    let at = |text| Ok::<_, anyhow::Error>(format!("amdahl.c:{}", line_of("amdahl.c", text)?));
    let shown = text(scratch, &["--function", "fin?sh"])?;
    for parts in [
        &["usleep(100000);", " ms "][..],
        &["MPI_Allreduce(MPI_IN_PLACE", "%", "s "],
        &["%", " 2  main ", &at("the last call")?],
        &["%", " MPI_Allreduce ", &at("the wait */")?],
        &["  Allreduce ", " 2 ", &at("the wait */")?],
        &["sleep ", &at("the nap")?],
        &["16.0 MiB", &at("the block")?],
    ] {
        line_with(&shown, parts)?;
    }
    let whole = line_with(&text(scratch, &["--table", "functions"])?, &[" solve "])?[0].to_owned();
    for (name, line) in [("solve", "the parallel call"), ("relax", "the inlined loop")] {
        let shown = text(scratch, &["--function", name])?;
        let words = line_with(&shown, &[line])?;
        ensure!(
            percentage(words[0])? > 10.0 && words[2] == line_of("amdahl.c", line)?.to_string(),
            "{shown}"
        );
        ensure!((percentage(words[0])? - percentage(&whole)?).abs() < 1.0, "{whole} in\n{shown}");
    }
    scratch
        .sonde()?
        .args(["report", PROFILE, "--function", "absent*"])
        .finish()?
        .refused("absent*")?;

    scratch.sonde()?.args(["report", PROFILE, "-o", "page.html"]).succeed()?;
    let mut page = Browser::open(scratch, "page.html")?;
    page.click("#functions .link", "setup")?;
    page.evaluate("new Promise(done => setTimeout(done))")?;
    page.expect(
        "#neighbours .listing tr",
        &format!("%{}    SPIN(200); /* the serial", line_of("amdahl.c", "the serial loop")?),
    )?;
    page.close()?;
    scratch.sonde()?.args(["report", PROFILE, "-o", "page.html", "--no-source"]).succeed()?;
    ensure!(
        !fs::read_to_string(scratch.path("page.html"))?.contains("SPIN"),
        "the page has source"
    );
    Ok(())
}

fn expect_withheld(scratch: &Scratch, shown: &str, reason: &str) -> Result<()> {
    let path = scratch.path("shares.c").display().to_string();
    ensure!(shown.contains(&format!("{path}\nThe source is not shown: {reason}")), "{shown}");
    ensure!(!shown.contains("SPIN"), "the source is shown:\n{shown}");
    line_with(shown, &["% ", &format!(" {}", line_of("shares.c", LONG_LINE)?)]).map(drop)
}

fn a_file_that_has_changed_or_gone_is_named_and_not_shown(scratch: &Scratch) -> Result<()> {
    record_shares(scratch, &[])?;
    let (path, inner) = (scratch.path("shares.c"), || text(scratch, &["--function", "inner"]));
    let original = fs::read_to_string(&path)?;
    // A new time alone is no change.
    fs::write(&path, &original)?;
    line_with(&inner()?, &[LONG_LINE, "%"])?;
    fs::write(&path, format!("\n{original}"))?;
    expect_withheld(scratch, &inner()?, "it has changed")?;
    fs::remove_file(&path)?;
    expect_withheld(scratch, &inner()?, "it is missing")?;
    fs::create_dir(scratch.path("moved"))?;
    fs::write(scratch.path("moved/shares.c"), original)?;
    line_with(&text(scratch, &["--function", "inner", "--source-dir", "moved"])?, &[LONG_LINE])
        .map(drop)
}

fn a_file_that_is_newer_than_its_binary_is_not_shown(scratch: &Scratch) -> Result<()> {
    build(scratch, "gcc", "shares.c")?;
    let built = fs::metadata(scratch.path("program"))?.modified()?;
    let file = fs::File::options().write(true).open(scratch.path("shares.c"))?;
    file.set_modified(built + std::time::Duration::from_millis(1))?;
    scratch.record("cpu", &["--keep-source"])?.arg("./program").succeed()?;
    expect_withheld(scratch, &text(scratch, &["--function", "inner"])?, "it was newer")
}

fn the_profile_has_the_text_only_if_asked(scratch: &Scratch) -> Result<()> {
    for options in [&[][..], &["--keep-source"]] {
        record_shares(scratch, options)?;
        ensure!(
            scratch.stored()?.to_string().contains(LONG_LINE) != options.is_empty(),
            "with {options:?}"
        );
    }
    fs::remove_file(scratch.path("shares.c"))?;
    line_with(&text(scratch, &["--function", "inner"])?, &[LONG_LINE]).map(drop)
}

fn source_is_read_as_the_user_behind_sudo(scratch: &Scratch) -> Result<()> {
    build(scratch, "gcc", "shares.c")?;
    fs::set_permissions(scratch.path("shares.c"), Permissions::from_mode(0o600))?;
    chown(scratch.folder(), Some(user::ID), None)?;
    let as_user = [("SUDO_UID", user::ID.to_string()), ("SUDO_GID", user::ID.to_string())];
    scratch.record("cpu", &[])?.arg("./program").succeed()?;
    let mut report = scratch.sonde()?;
    report.args(["report", PROFILE, "--function", "inner"]).envs(as_user);
    expect_withheld(scratch, &report.succeed()?.stdout, "it cannot be read")?;

    let user = user::User::new(scratch)?;
    let words = ["record", "-o", PROFILE, "--keep-source", "--", "./program"];
    user.with_sudo()?.arg(&user.sonde).args(words).succeed()?;
    scratch.report()?.one("runs", serde_json::json!({"method": "ebpf"}))?;
    ensure!(
        !scratch.stored()?.to_string().contains(LONG_LINE),
        "the collector has read root's file"
    );
    Ok(())
}

fn another_users_program_cannot_name_a_secret_as_its_source(scratch: &Scratch) -> Result<()> {
    let user = user::User::new(scratch)?;
    fs::write(scratch.path("secret"), "the password\n")?;
    fs::set_permissions(scratch.path("secret"), Permissions::from_mode(0o600))?;
    let code = "int main(void) {\n#line 1 \"secret\"\nfor (;;) {}}";
    fs::write(scratch.path("liar.c"), code)?;
    scratch.command("gcc").args(["-g", "liar.c", "-o", "liar"]).succeed()?;
    let mut job = user
        .without_sudo()?
        .args(["/bin/sh", "-c", "printf $$ > new; /bin/mv new pid; exec ./liar"])
        .start()?;
    let pid = job.wait_for_pid(&scratch.path("pid"))?.to_string();
    scratch.attach("cpu", &["--keep-source", "--duration", "500ms", "-p", &pid])?.succeed()?;
    let shown = text(scratch, &["--function", "main"])?;
    ensure!(
        shown.contains("secret\nThe source is not shown") && !shown.contains("password"),
        "{shown}"
    );
    Ok(())
}

fn a_python_function_has_its_source(scratch: &Scratch) -> Result<()> {
    let script =
        "def add():\n    total = 0\n    for i in range(9**7): total += i  # \x1b[2J here\nadd()\n";
    fs::write(scratch.path("add.py"), script)?;
    scratch.record("cpu", &[])?.args(["/usr/bin/python3", "add.py"]).succeed()?;
    let shown = text(scratch, &["--function", "add"])?;
    ensure!(percentage(line_with(&shown, &[r"# \u{1b}[2J here"])?[1])? > 30.0, "{shown}");
    Ok(())
}
