//! Code that a process generates is named from its perf map.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cases::HOST;
use crate::harness::{Report, Run, Scratch, Suite, Workload, machine};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, by_the_last_name_in_the_map);
    suite.add_for_each(HOST, ["stale", "none"], without_a_map_a_note_says_so);
    suite.add(HOST, in_node);
    suite.add(HOST, in_java);
}

fn by_the_last_name_in_the_map(scratch: &Scratch) -> Result<()> {
    generate(scratch, "good")?
        .function("long Loop.run(int)")?
        .within("self_percent", 70.0..)
        .map(drop)
}

fn without_a_map_a_note_says_so(scratch: &Scratch, map: &str) -> Result<()> {
    let report = generate(scratch, map)?;
    report.note("/tmp/perf-PID.map")?;
    report.function("[anon]")?.within("self_percent", 70.0..).map(drop)
}

fn in_node(scratch: &Scratch) -> Result<()> {
    let script = "function churn(n) { let x = 1; for (let i = 0; i < n; i++) x = x * 1.0000001 + 1; return x }
        for (let i = 0; i < 2000; i++) globalThis.sink = churn(200000);
        console.log(`/tmp/perf-${process.pid}.map`)";
    let mut record = scratch.record("cpu", &[])?;
    record.arg(machine::program("node")?).args([
        "--perf-basic-prof",
        "--no-turbo-inlining",
        "-e",
        script,
    ]);
    expect_churn(scratch, &mut record, 30.0)
}

fn in_java(scratch: &Scratch) -> Result<()> {
    let program = r#"class Loop {
        static double churn(int n) { double x = 1; for (int i = 0; i < n; i++) x = x * 1.0000001 + 1; return x; }
        public static void main(String[] words) {
            double sum = 0;
            for (int i = 0; i < 4000; i++) sum += churn(200000);
            if (sum > 0) System.out.println("/tmp/perf-" + ProcessHandle.current().pid() + ".map");
        }
    }"#;
    fs::write(scratch.path("Loop.java"), program)?;
    scratch.command(machine::program("javac")?).arg("Loop.java").succeed()?;
    let mut record = scratch.record("cpu", &[])?;
    record
        .arg(machine::program("java")?)
        .args(["-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit"]);
    expect_churn(
        scratch,
        record.args(["-XX:-Inline", "-XX:-UsePerfData", "-cp", ".", "Loop"]),
        60.0,
    )
}

/// The job prints the path of its map.
fn expect_churn(scratch: &Scratch, record: &mut Command, least_percent: f64) -> Result<()> {
    fs::remove_file(record.succeed()?.stdout.trim())?;
    let (report, mut percent) = (scratch.report()?, 0.0);
    for row in report.rows("functions")? {
        percent +=
            if row.text("function")?.contains("churn") { row.real("self_percent")? } else { 0.0 };
    }
    ensure!(percent > least_percent, report.show("functions")?);
    Ok(())
}

fn generate(scratch: &Scratch, map: &str) -> Result<Report> {
    let program = Workload::new("gcc", "generator.c").build()?;
    let path = scratch.record("cpu", &[])?.arg(program).arg(map).succeed()?.stdout;
    if map != "none" {
        fs::remove_file(path.trim())?;
    }
    scratch.report()
}
