//! Every check that a change must pass.

mod end_to_end;
mod lint;
mod script;
mod summary;

use std::fs::File;
use std::process::{Command, ExitCode, Stdio};
use std::thread::JoinHandle;

use anyhow::Result;
use clap::ValueEnum;

pub use self::end_to_end::Suite;
use self::summary::Summary;
use crate::process::Run;
use crate::setup::{self, Purpose, Series, Unavailable};
use crate::workspace::Workspace;
use crate::{agent, ebpf};

const UNIT_TESTS: [&str; 3] =
    ["test", "--release", "--config=profile.release.package.sonde.opt-level=1"];

/// Runs every step even after a failure, so that one run shows all that is wrong.
pub fn run(workspace: &Workspace, filter: Option<&str>) -> ExitCode {
    let mut summary = Summary::default();
    // Installing leaves a core idle. The step `build` says what is wrong if this fails.
    let mut build = workspace.cargo();
    build.args(["build", "--release", "--package=sonde", "--package=sonde-tests"]);
    let early_build = build.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    summary.step("packages", || setup::packages(Purpose::Test));
    summary.step("Open MPI 5 and MPICH 5", setup::newer_mpi);
    summary.step("mpi4py", setup::virtual_environment);
    let slurm = summary.step("Slurm", setup::slurm);
    summary.step("LLVM", setup::llvm);
    summary.step("rustfmt", || lint::rustfmt(workspace));
    summary.step("gofmt and go vet", || lint::go(workspace));
    summary.step("pyflakes and mypy", || lint::python(workspace));
    summary.step("shellcheck", || lint::shellcheck(workspace));
    summary.step("Prettier, tsc, ESLint", || script::lint(workspace));
    let _ = early_build.map(|mut build| build.wait());
    let suite = summary.step("build", || Suite::build(workspace, filter));
    let suite = || suite.as_ref().ok_or_else(|| Unavailable("the build failed".into()));
    let packages = summary.step("tarball and .deb", || suite()?.package());
    let given = [
        ("SONDE_TEST_SLURM", slurm.as_ref()),
        ("SONDE_TEST_TARBALL", packages.as_ref().map(|packages| &packages.tarball)),
        ("SONDE_TEST_DEB", packages.as_ref().map(|packages| &packages.deb)),
    ];
    let spare_time = compile_in_spare_time(workspace);
    summary.step("end-to-end tests", || suite()?.run_on_host(&given));
    let _ = spare_time.join();
    summary.step("clippy", || lint::clippy(workspace));
    summary.step("clippy on eBPF", || lint::clippy_ebpf(workspace));
    summary.step("eBPF object", || ebpf::check(workspace));
    summary.step("clippy on the agent", || lint::clippy_agent(workspace));
    summary.step("agent", || agent::check(workspace));
    summary.step("unit tests", || unit_tests(workspace, filter));
    summary.print()
}

/// The end-to-end tests that need another kernel, or a machine that is free to disturb.
pub fn run_in_guests(workspace: &Workspace, filter: Option<&str>) -> ExitCode {
    let mut summary = Summary::default();
    summary.step("packages", || setup::packages(Purpose::Test));
    let suite = summary.step("build", || Suite::build(workspace, filter));
    let suite = || suite.as_ref().ok_or_else(|| Unavailable("the build failed".into()));
    // Each guest is emulated on one thread.
    let guests = Series::value_variants().iter().map(|&series| {
        (format!("guest {series}"), move |log: &File| suite()?.run_in_guest(series, log))
    });
    summary.side_by_side(&workspace.target.join("logs"), guests);
    summary.print()
}

fn unit_tests(workspace: &Workspace, filter: Option<&str>) -> Result<()> {
    // The release profile shares its compiled dependencies with the end-to-end tests.
    workspace.cargo().args(UNIT_TESTS).args(["--no-fail-fast", "--"]).args(filter).run()
}

/// The end-to-end tests mostly wait, so what later steps need is compiled whenever a core is idle.
/// Those steps say what is wrong if this fails.
fn compile_in_spare_time(workspace: &Workspace) -> JoinHandle<()> {
    // A scheduler that groups by session weighs a policy only within one.
    const WHEN_IDLE: &str = r#"echo 19 >/proc/self/autogroup; exec chrt --idle 0 "$@""#;
    let unit_tests = [&UNIT_TESTS[..], &["--no-run"]].concat();
    let commands = [
        &unit_tests[..],
        &lint::CLIPPY,
        &["xtask", "ebpf", "--check"],
        &["xtask", "agent", "--check"],
    ]
    .map(|words| {
        let mut idle = Command::new("setsid");
        idle.args(["--wait", "sh", "-c", WHEN_IDLE, "sh"])
            .arg(workspace.cargo().get_program())
            .args(words)
            .current_dir(&workspace.root);
        idle.stdout(Stdio::null()).stderr(Stdio::null());
        idle
    });
    std::thread::spawn(|| commands.into_iter().for_each(|mut command| drop(command.status())))
}
