//! The counter collector, against `perf stat` on the same run.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{EVERYWHERE, HOST, USER};
use crate::harness::{Mpi, PROFILE, Report, Run, Scratch, Skip, Suite, Workload, machine};

/// How many pages each thread of faults.c touches.
const PAGES: f64 = 4001.0;

pub fn register(suite: &mut Suite) {
    suite.add(HOST, an_overflow_goes_to_the_function_that_has_it);
    suite.add(HOST.alone(), frequent_switches_have_their_cost);
    suite.add(EVERYWHERE, faults_and_cpu_time_agree_with_perf);
    suite.add(EVERYWHERE, an_event_of_another_pmu_agrees_with_perf);
    suite.add(HOST, instructions_agree_with_perf);
    suite.add(HOST, threads_processes_and_cpus_add_up);
    suite.add(EVERYWHERE, faults_and_switches_go_to_the_functions_that_have_them);
    suite.add(HOST, each_rank_has_its_counts);
    suite.add(HOST.alone(), a_running_process_is_counted);
    suite.add(HOST, an_event_that_was_not_counted_is_never_zero);
    suite.add(USER, an_unknown_event_is_refused);
    suite.add(HOST, a_stored_profile_is_costed_again);
}

/// Returns sonde's count of each event divided by perf's, or `None` where perf has no count.
fn over_perf<const N: usize>(scratch: &Scratch, events: [&str; N]) -> Result<[Option<f64>; N]> {
    // perf stops counting before a process frees its memory, which takes long under emulation.
    let (list, program) =
        (events.join(","), Workload::new("gcc", "faults.c").flags(["-DSPIN_MS=600"]).build()?);
    let mut record = scratch.record("counters", &["-e", &list])?;
    record.arg(machine::program("perf")?).args(["stat", "-x;", "-o", "perf.csv", "-e", &list]);
    record.arg(program).succeed()?;
    let (report, perf) = (scratch.report()?, fs::read_to_string(scratch.path("perf.csv"))?);
    report.expect_rows("losses", 0)?;
    Ok(events.map(|event| {
        let own = report
            .sum("counter_processes", json!({"name": "faults", "event": event}), "count")
            .unwrap_or(0);
        let fields = perf
            .lines()
            .map(|line| line.split(';').collect::<Vec<_>>())
            .find(|fields| fields.get(2) == Some(&event))?;
        Some(
            own as f64
                / fields[0].parse::<f64>().ok()?
                / if fields[1] == "msec" { 1e6 } else { 1.0 },
        )
    }))
}

fn faults_and_cpu_time_agree_with_perf(scratch: &Scratch) -> Result<()> {
    let [faults, time] =
        over_perf(scratch, ["page-faults", "task-clock"])?.map(|ratio| ratio.unwrap_or(0.0));
    ensure!((faults - 1.0).abs() <= 0.01, "page faults are {faults} of perf's");
    ensure!((time - 1.0).abs() <= 0.05, "CPU time is {time} of perf's");
    Ok(())
}

fn an_event_of_another_pmu_agrees_with_perf(scratch: &Scratch) -> Result<()> {
    let has_it = fs::exists("/sys/bus/event_source/devices/msr/events/tsc")?;
    ensure!(has_it, Skip("this kernel has no msr PMU".into()));
    let [ratio] = over_perf(scratch, ["msr/tsc/"])?.map(|ratio| ratio.unwrap_or(0.0));
    ensure!((ratio - 1.0).abs() <= 0.05, "ticks are {ratio} of perf's");
    // That PMU cannot sample, so nothing says where its events have happened.
    scratch.report()?.expect_rows("counter_functions", 0)
}

/// Migrations take the path of hardware events: a CPU's counter overflows.
fn an_overflow_goes_to_the_function_that_has_it(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "event_places.c").build()?;
    scratch.record("counters", &["-e", "cpu-migrations"])?.arg(program).arg("move").succeed()?;
    let report = scratch.report()?;
    let all = report.one("counters", json!({}))?.within("count", 150.0..)?.real("count")?;
    report
        .one("counter_functions", json!({"function": "sched_setaffinity"}))?
        .within("count", 0.7 * all..)
        .map(drop)
}

fn frequent_switches_have_their_cost(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "kernel_loops.c").build()?;
    let summary = scratch.record("counters,waits", &[])?.arg(program).arg("pipe").succeed()?.stderr;
    let report = scratch.report()?;
    let switches = report.one("counters", json!({"event": "context-switches"}))?.real("count")?;
    let cost = report.one("overhead", json!({"source": "context switches"}))?;
    cost.within("hits", 0.99 * switches..1.01 * switches)?.within("each_ns", 1.0..)?;
    // The heading and the warning give the same figure, and the split has the cost too.
    let percent = format!("{:.1}%", report.one("runs", json!({}))?.real("overhead_percent")?);
    let warnings = report.select("findings", json!({"kind": "overhead"}))?;
    ensure!(summary.contains(&format!("overhead of sonde: {percent}")), "{summary}");
    ensure!(
        warnings.iter().all(|row| row.text("evidence").is_ok_and(|text| text.contains(&percent))),
        "{summary}"
    );
    let own = report.one("wall_summary", json!({"part": "sonde"}))?;
    own.within("time_ns", 0.9 * cost.real("time_ns")?..).map(drop)
}

fn instructions_agree_with_perf(scratch: &Scratch) -> Result<()> {
    let [ratio] = over_perf(scratch, ["instructions:u"])?;
    let ratio = ratio.context(Skip("this machine has no hardware counters".into()))?;
    ensure!((ratio - 1.0).abs() <= 0.01, "instructions are {ratio} of perf's");
    Ok(())
}

fn record_faults(scratch: &Scratch) -> Result<Report> {
    let program = Workload::new("gcc", "faults.c").build()?;
    scratch.run_once(scratch.record("counters", &[])?.arg(program))?;
    scratch.report()
}

fn threads_processes_and_cpus_add_up(scratch: &Scratch) -> Result<()> {
    let (report, faults) = (record_faults(scratch)?, json!({"event": "page-faults"}));
    let all = report.one("counters", faults.clone())?.whole("count")?;
    for table in ["counter_threads", "counter_processes", "counter_cpus"] {
        ensure!(
            report.sum(table, faults.clone(), "count")? == all,
            "expected {all} in {}",
            report.show(table)?
        );
    }
    let threads = report.select("counter_threads", faults)?;
    ensure!(threads.len() == 6, "expected 6 threads in {}", report.show("counter_threads")?);
    threads.iter().try_for_each(|thread| thread.within("count", PAGES..PAGES + 200.0).map(drop))?;
    let touch =
        report.one("counter_functions", json!({"event": "page-faults", "function": "touch"}))?;
    touch.within("count", 3.0 * PAGES..=all as f64).map(drop)
}

/// On a busy machine `compute` is preempted, but far less often than `sleeper` sleeps.
fn faults_and_switches_go_to_the_functions_that_have_them(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "event_places.c").build()?;
    scratch.record("counters", &[])?.arg(program).succeed()?;
    let report = scratch.report()?;
    let count = |event, function| {
        let pattern = json!({"event": event, "function": function});
        report.sum("counter_functions", pattern, "count")
    };
    let is_right = (19_000..20_400).contains(&count("page-faults", "toucher")?)
        && count("page-faults", "compute")? < 200
        && (1500..2500).contains(&count("context-switches", "sleeper")?);
    ensure!(is_right, report.show("counter_functions")?);
    Ok(())
}

fn each_rank_has_its_counts(scratch: &Scratch) -> Result<()> {
    scratch.record("mpi,counters", &[])?.args(Mpi::Open.job(2, "ring.c")?).succeed()?;
    let report = scratch.report()?;
    for rank in 0..2 {
        let pid = report.one("mpi_ranks", json!({"rank": rank}))?.whole("pid")?;
        let count = report
            .one("counter_processes", json!({"pid": pid, "event": "page-faults"}))?
            .whole("count")?;
        report
            .one("counter_ranks", json!({"rank": rank, "event": "page-faults", "count": count}))?;
    }
    Ok(())
}

/// The process spins for the whole recording, on a CPU that it has to itself.
fn a_running_process_is_counted(scratch: &Scratch) -> Result<()> {
    let mut spin = scratch.command("sh");
    let mut target = spin.args(["-c", ": > ready; while :; do :; done"]).start()?;
    target.wait_for_file(&scratch.path("ready"))?;
    let pid = target.pid().to_string();
    scratch.attach("counters", &["--duration", "500ms", "-p", &pid])?.succeed()?;
    let report = scratch.report()?;
    let run = report.one("runs", json!({}))?.within("duration_ns", 0.5e9..0.7e9)?;
    let duration = run.real("duration_ns")?;
    report
        .one("counter_processes", json!({"name": "sh", "event": "task-clock"}))?
        .within("count", duration * 0.8..duration * 1.01)
        .map(drop)
}

fn an_event_that_was_not_counted_is_never_zero(scratch: &Scratch) -> Result<()> {
    // No processor counts stores to its instruction cache.
    scratch.record("counters", &["-e", "L1-icache-stores,faults"])?.arg("true").succeed()?;
    let report = scratch.report()?;
    report.one("counters", json!({"event": "L1-icache-stores", "count": null, "typical_s": null, "status": "not supported"}))?;
    report
        .one("counters", json!({"event": "page-faults", "status": "counted"}))?
        .within("count", 10.0..)
        .map(drop)
}

fn an_unknown_event_is_refused(scratch: &Scratch) -> Result<()> {
    scratch
        .record("counters", &["-e", "cylces"])?
        .args(["touch", "ran"])
        .finish()?
        .refused("cylces")?;
    ensure!(!scratch.has("ran"), "the command ran");
    Ok(())
}

fn a_stored_profile_is_costed_again(scratch: &Scratch) -> Result<()> {
    let count =
        record_faults(scratch)?.one("counters", json!({"event": "page-faults"}))?.real("count")?;
    fs::write(
        scratch.path("mine.toml"),
        "[faults]\nmin = \"1 ns\"\ntypical = \"100 clks\"\nmax = \"1000 ns\"\n",
    )?;
    let words = ["report", PROFILE, "--format", "json", "--costs", "mine.toml", "--mhz", "1000"];
    let report = Report::parse(&scratch.sonde()?.args(words).succeed()?.stdout)?;
    let faults =
        report.one("counters", json!({"event": "page-faults", "cost_source": "mine.toml"}))?;
    for (column, ns) in [("min_s", 1.0), ("typical_s", 100.0), ("max_s", 1000.0)] {
        faults.within(column, count * ns * 0.999e-9..count * ns * 1.001e-9)?;
    }
    Ok(())
}
