//! What counting calls costs.

use std::fs;

use anyhow::{Result, ensure};

use super::lab::Lab;
use super::outcome::Outcome;
use super::pairing::interleave;
use super::perf;
use super::profile::Profile;
use super::table::Row;
use crate::process::{Run, as_root};

/// How many calls call_cost.c makes: its ROUNDS times its CALLS.
const CALLS: u64 = 100_000;

/// How many functions the program of `startup` has, besides `main`.
const FUNCTIONS: usize = 5_000;

pub fn cost(lab: &Lab) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    // Some distributions' gcc has -fcf-protection on by default.
    for (flag, build, targets) in
        [("-fcf-protection=none", "", [1.2, 0.25]), ("-fcf-protection", ", endbr64", [0.25, 0.25])]
    {
        lab.compile("gcc", "call_cost", &[flag])?;
        for (function, target) in ["pushes", "reserves"].into_iter().zip(targets) {
            let case = format!("{function}{build}");
            eprintln!("{case}");
            let [sonde, bpftrace] = interleave(
                lab.rounds,
                [
                    ("sonde", &mut || call_under_sonde(lab, function)),
                    ("bpftrace", &mut || call_under_bpftrace(lab, function)),
                ],
            )?;
            rows.push(Row::compare(&sonde, &bpftrace, "ns", Some(target)).about(&case));
        }
    }
    Ok(rows)
}

pub fn startup(lab: &Lab) -> Result<Vec<Row>> {
    let names: Vec<_> = (0..FUNCTIONS).map(|number| format!("function_{number}")).collect();
    fs::write(lab.folder().join("many.c"), program_calling(&names))?;
    lab.command("gcc").args(["-g", "-O2", "-o", "many", "many.c"]).run_aside()?;
    let mut sonde = || {
        let (outcome, profile) = Profile::record(lab, &["--calls", "*"], &["./many"])?;
        let calls = profile.calls_by_callee();
        let wrong = names.iter().filter(|name| calls.get(name.as_str()) != Some(&1)).count();
        ensure!(wrong == 0, "{wrong} of {FUNCTIONS} functions lack their one call in the profile");
        Ok(outcome.seconds)
    };
    let mut perf = || Ok(perf::record(lab, &[], &["./many"])?.0.seconds);
    let [sonde, perf] = interleave(lab.rounds, [("sonde", &mut sonde), ("perf", &mut perf)])?;
    Ok(vec![Row::compare(&sonde, &perf, "s", Some(1.0))])
}

/// The nanoseconds of one call.
fn call_under_sonde(lab: &Lab, function: &str) -> Result<f64> {
    let options = ["--collect", "none", "--no-guard", "--calls", function];
    let (outcome, profile) = Profile::record(lab, &options, &["./call_cost"])?;
    let calls = profile.calls_by_callee().get(function).copied().unwrap_or(0);
    ensure!(calls == CALLS, "the profile has {calls} calls of {function}, not {CALLS}");
    outcome.number_after(function)
}

/// The nanoseconds of one call under bpftrace, which counts by the return address on top of the
/// stack.
fn call_under_bpftrace(lab: &Lab, function: &str) -> Result<f64> {
    let script =
        format!(r#"uprobe:./call_cost:{function} {{ @calls[*(uint64 *)reg("sp")] = count(); }}"#);
    let mut bpftrace = as_root("bpftrace")?;
    bpftrace.current_dir(lab.folder()).args(["-e", &script, "-c", "./call_cost"]);
    let outcome = Outcome::of(&mut bpftrace)?;
    let edges = outcome.output.lines().filter_map(|line| line.strip_prefix("@calls["));
    // A read of the stack that fails gives the caller 0.
    let known = edges.filter_map(|edge| edge.split_once("]: ")).filter(|edge| edge.0 != "0");
    let calls: u64 = known.filter_map(|(_, calls)| calls.parse::<u64>().ok()).sum();
    ensure!(calls == CALLS, "bpftrace counted {calls} calls of {function}, not {CALLS}");
    outcome.number_after(function)
}

/// The C source of a program that calls each function once and exits.
fn program_calling(names: &[String]) -> String {
    let (mut functions, mut calls) = (String::new(), String::new());
    for (number, name) in names.iter().enumerate() {
        functions += &format!("__attribute__((noipa)) void {name}(void) {{ sink = {number}; }}\n");
        calls += &format!("    {name}();\n");
    }
    format!("static volatile int sink;\n{functions}int main(void) {{\n{calls}}}\n")
}
