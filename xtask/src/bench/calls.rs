//! What counting calls costs.

use std::fs;

use anyhow::{Result, ensure};

use super::lab::Lab;
use super::mpi_job::Job;
use super::outcome::Outcome;
use super::pairing::interleave;
use super::perf;
use super::profile::Profile;
use super::table::Row;
use crate::process::{Run, as_root};

/// How many calls call_cost.c makes: its ROUNDS times its CALLS.
const CALLS: u64 = 100_000;

/// How many calls each thread of counted_calls.c makes under sonde, and under uftrace, which stores each.
const THREAD_CALLS: [u64; 2] = [20_000_000, 1_000_000];

pub fn cost(lab: &Lab) -> Result<Vec<Row>> {
    lab.compile("gcc", "counted_calls", &["-pthread"])?;
    let mut rows = Vec::new();
    for threads in [1, 2] {
        let [many, few] = THREAD_CALLS
            .map(|calls| ["./counted_calls".into(), threads.to_string(), calls.to_string()]);
        let (many, few) = (many.each_ref().map(String::as_str), few.each_ref().map(String::as_str));
        let mut sonde = || {
            let (outcome, profile) = Profile::record(lab, &["--calls", "counted"], &many)?;
            let calls = profile.calls_by_callee().get("counted").copied();
            ensure!(calls == Some(threads * THREAD_CALLS[0]), "the profile has {calls:?} calls");
            outcome.number_after("ns a call")
        };
        let mut uftrace = || {
            let options =
                ["record", "--no-libcall", "--no-event", "-d", "trace", "-P", "^counted$"];
            let outcome = Outcome::of(lab.command("uftrace").args(options).args(few))?;
            let report = lab.command("uftrace").args(["report", "-d", "trace"]).read()?;
            let calls = (threads * THREAD_CALLS[1]).to_string();
            ensure!(
                report.split_whitespace().any(|word| word == calls),
                "uftrace lacks calls:\n{report}"
            );
            lab.remove("trace")?;
            outcome.number_after("ns a call")
        };
        let mut plain =
            || Outcome::of(lab.command(many[0]).args(&many[1..]))?.number_after("ns a call");
        let [sonde, uftrace, plain] = interleave(
            lab.rounds,
            [("sonde", &mut sonde), ("uftrace", &mut uftrace), ("plain", &mut plain)],
        )?;
        let row = Row::compare(&sonde.less(&plain), &uftrace.less(&plain), "ns", Some(0.1));
        rows.push(row.about(&format!("added, in {threads} threads")));
    }
    Ok(rows)
}

pub fn lammps(lab: &Lab) -> Result<Vec<Row>> {
    lab.copy_input("melt.lammps")?;
    let job = Job::new(lab, "-np 2 lmp -in melt.lammps -log none");
    let mut sonde = || {
        let (outcome, profile) = job.recorded(&["--calls", "liblammps*:*"])?;
        let functions = profile.calls_by_callee().len();
        ensure!(functions > 500, "the profile has the calls of {functions} functions");
        outcome.number_after("Loop time of")
    };
    let mut plain = || job.plain()?.number_after("Loop time of");
    let [sonde, plain] = interleave(lab.rounds, [("sonde", &mut sonde), ("plain", &mut plain)])?;
    Ok(vec![Row::compare(&sonde, &plain, "s", Some(1.15))])
}

pub fn probes(lab: &Lab) -> Result<Vec<Row>> {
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
    for functions in [5_000, 10_000, 100_000] {
        fs::write(lab.folder().join("many.s"), program_calling(functions))?;
        lab.command("gcc").args(["-o", &format!("many{functions}"), "many.s"]).run_aside()?;
    }
    let sonde = |functions: usize, probes| {
        let options = ["--probes", probes, "--calls", "*"];
        let (outcome, profile) = Profile::record(lab, &options, &[&format!("./many{functions}")])?;
        let calls = profile.calls_by_callee();
        let wrong =
            (0..functions).filter(|number| calls.get(&*format!("f{number}")) != Some(&1)).count();
        ensure!(wrong == 0, "{wrong} of {functions} functions lack their one call in the profile");
        Ok(outcome.seconds)
    };
    let [most, fewer, probed, perf] = interleave(
        lab.rounds,
        [
            ("100,000 functions", &mut || sonde(100_000, "auto")),
            ("10,000", &mut || sonde(10_000, "auto")),
            ("5,000 with probes", &mut || sonde(5_000, "kernel")),
            ("perf", &mut || Ok(perf::record(lab, &[], &["./many100000"])?.0.seconds)),
        ],
    )?;
    Ok(vec![
        Row::compare(&most, &perf, "s", Some(3.0)),
        Row::compare(&most, &fewer, "s", Some(10.0)),
        Row::compare(&probed, &perf, "s", Some(1.0)),
    ])
}

/// The nanoseconds of one call.
fn call_under_sonde(lab: &Lab, function: &str) -> Result<f64> {
    let options = ["--collect", "none", "--probes", "kernel", "--no-guard", "--calls", function];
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

/// The assembly source of a program that calls each function once and exits.
fn program_calling(functions: usize) -> String {
    let function = |name: &str, body: &str| {
        format!(
            ".globl {name}\n.type {name}, @function\n.p2align 4\n{name}:\n.cfi_startproc\npush %rbx\n\
             .cfi_def_cfa_offset 16\n{body}pop %rbx\n.cfi_def_cfa_offset 8\nret\n.cfi_endproc\n.size {name}, . - {name}\n"
        )
    };
    let callees = (0..functions)
        .map(|number| function(&format!("f{number}"), &format!("lea {number}(%rdi), %eax\n")));
    let calls: String = (0..functions).map(|number| format!("call f{number}\n")).collect();
    let main = function("main", &format!("{calls}xor %eax, %eax\n"));
    callees.chain([main, ".section .note.GNU-stack, \"\", @progbits\n".into()]).collect()
}
