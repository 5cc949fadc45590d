//! `sonde cost`, `sonde cache` and `sonde calibrate`.

use std::fs::{self, File};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{GUEST, HOST, USER};
use crate::harness::{Report, Run, Scratch, Suite, Workload, machine};

const COUNTS: &str = "2000000000,,cycles,1,100.00,,\n3000000000,,instructions,1,100.00,,\n\
                      1000000,,branch-misses,1,50.00,,\n50000000,,LLC-load-misses,1,100.00,,\n";

const SMALL_CACHES: [&str; 5] = ["cache", "--cache-sizes", "32K,256K", "--repetitions", "1"];

pub fn register(suite: &mut Suite) {
    suite.add(USER, counts_become_seconds);
    suite.add(HOST, each_output_of_perf_gives_its_count);
    suite.add(USER, a_bad_line_or_cost_is_named);
    suite.add(USER, a_printed_table_loads_back_unchanged);
    suite.add(USER, the_cache_benchmark_needs_no_root_and_writes_each_format);
    suite.add(HOST, threads_and_events_have_their_own_points);
    suite.add(USER, a_size_beyond_free_memory_is_refused);
    suite.add(USER, a_cpu_that_others_use_is_named);
    suite.add(GUEST, each_pair_of_nodes_has_a_latency);
    suite.add(USER, later_runs_find_the_calibrated_table_under_the_users_own);
}

fn tables(scratch: &Scratch, words: &[&str]) -> Result<Report> {
    Report::parse(&scratch.sonde()?.args(words).args(["--format", "json"]).succeed()?.stdout)
}

fn cost(event: &str, [min, typical, max]: [&str; 3]) -> String {
    format!("[{event}]\nmin = \"{min}\"\ntypical = \"{typical}\"\nmax = \"{max}\"\n")
}

fn counts_become_seconds(scratch: &Scratch) -> Result<()> {
    fs::write(scratch.path("counts"), COUNTS)?;
    let table = cost("branch-misses", ["10 clks", "20 clks", "40 clks"])
        + &cost("LLC-load-misses", ["10 ns", "100 ns", "200 ns"]);
    fs::write(scratch.path("mine.toml"), table)?;
    let mut piped = scratch.sonde()?;
    piped.args(["cost", "--costs", "mine.toml", "--mhz", "2000", "--format", "json"]);
    let report =
        Report::parse(&piped.stdin(File::open(scratch.path("counts"))?).succeed()?.stdout)?;
    let rows = report.rows("counters")?;
    rows[0].expect(json!({"event": "cycles"}))?.within("typical_s", 0.999..1.001)?;
    // 5 s of misses cannot fit into 1 s of cycles.
    rows[1]
        .expect(json!({"event": "LLC-load-misses"}))?
        .within("typical_s", 0.999..1.001)?
        .within("max_s", 9.99..10.01)?;
    rows[3]
        .expect(json!({"event": "branch-misses", "counted_percent": 50.0}))?
        .within("typical_s", 0.00999..0.01001)?;
    report.one("statistics", json!({"name": "instructions_per_cycle", "value": 1.5}))?;
    let text = scratch.sonde()?.args(["cost", "counts"]).succeed()?;
    ensure!(
        text.stdout.contains("built-in defaults") && text.stdout.contains("MHz"),
        "the basis is missing: {text}"
    );
    Ok(())
}

fn each_output_of_perf_gives_its_count(scratch: &Scratch) -> Result<()> {
    let (perf, program) = (
        machine::program("perf")?,
        Workload::new("gcc", "faults.c").flags(["-DSPIN_MS=50"]).build()?,
    );
    for style in [
        "-x,",
        "-x; -r 2",
        "-j",
        "-x| -I 50",
        "-j -I 50",
        "-x, -I 50 --summary",
        "-B",
        "-r 2",
        "-I 50",
    ] {
        let mut stat = scratch.command(&perf);
        stat.arg("stat").args(style.split(' ')).args([
            "-o",
            "counts",
            "-e",
            "task-clock,faults:u,software/config=99,name=absent/",
        ]);
        stat.arg(&program).succeed()?;
        let report = tables(scratch, &["cost", "counts"])?;
        report
            .one("counters", json!({"event": "page-faults"}))?
            .within("count", 24_006.0..24_500.0)?;
        // Six threads spin for 50 ms each, and their page faults take some more.
        report.one("counters", json!({"event": "task-clock"}))?.within("count", 0.29e9..1.1e9)?;
        report.one("counters", json!({"event": "absent", "count": null}))?;
    }
    Ok(())
}

fn a_bad_line_or_cost_is_named(scratch: &Scratch) -> Result<()> {
    fs::write(scratch.path("counts"), format!("{COUNTS}many,,cycles\n"))?;
    scratch.sonde()?.args(["cost", "counts"]).finish()?.refused("line 5")?;
    let names = ["page_faults", "l2_rqsts.miss", "L2-dcache-loads"];
    fs::write(
        scratch.path("near.toml"),
        names.map(|name| cost(name, ["1 us", "2 us", "3 ms"])).concat(),
    )?;
    let warned =
        scratch.sonde()?.args(["cost", "--print-table", "--costs", "near.toml"]).succeed()?.stderr;
    ensure!(
        warned.lines().count() == 1 && warned.contains("page_faults; did you mean page-faults?"),
        warned
    );
    fs::write(scratch.path("mine.toml"), cost("cycles", ["1 ns", "-2 ns", "3 ns"]))?;
    scratch
        .sonde()?
        .args(["cost", "--print-table", "--costs", "mine.toml"])
        .finish()?
        .refused("mine.toml, line 3: cycles")
        .map(drop)
}

fn a_printed_table_loads_back_unchanged(scratch: &Scratch) -> Result<()> {
    fs::write(
        scratch.path("mine.toml"),
        cost("\"cpu/event=1/\"", ["0.5 NS", "2 cycles", "30 nsec"]),
    )?;
    let print = |table| {
        Ok::<_, anyhow::Error>(
            scratch.sonde()?.args(["cost", "--print-table", "--costs", table]).succeed()?.stdout,
        )
    };
    let first = print("mine.toml")?;
    fs::write(scratch.path("printed.toml"), &first)?;
    ensure!(
        first.contains("0.5 ns")
            && first.contains("[page-faults]")
            && print("printed.toml")? == first,
        "it printed {first}"
    );
    Ok(())
}

fn the_cache_benchmark_needs_no_root_and_writes_each_format(scratch: &Scratch) -> Result<()> {
    let run = |words: &[&str]| {
        Ok::<_, anyhow::Error>(scratch.sonde()?.args(SMALL_CACHES).args(words).succeed()?.stdout)
    };
    let report = Report::parse(&run(&["--format", "json", "--papi", "."])?)?;
    // There are six walks, two kernels, and three points in each of three regions.
    report.expect_rows("cache_points", 6 * 2 * 9)?;
    report.one("cache_points", json!({"pattern": 3, "stride": 128, "pages_per_block": 16, "bytes": 6888, "kernel": "read"}))?;
    report.one("cache_levels", json!({"level": "L2", "bytes": 262_144}))?;
    report.one("cache_levels", json!({"level": "memory", "bytes": null}))?;
    for file in ["cat::latencies.data.reads", "cat::latencies.data.writes"] {
        let text = fs::read_to_string(scratch.path(file))?;
        let start =
            "# L1:32768 L2:262144\n# PTRN=3, STRIDE=64, PPB=512.000000, ThreadCount=1\n6888 ";
        ensure!(
            text.starts_with("# Core: ")
                && text.contains(start)
                && text.lines().count() == 2 + 6 * 10,
            "{file} is {text}"
        );
    }
    let (csv, text) = (run(&["--format", "csv"])?, run(&[])?);
    ensure!(
        csv.starts_with("pattern,stride,") && csv.lines().count() == 1 + 6 * 2 * 9,
        "the CSV is {csv}"
    );
    ensure!(text.contains("ns  #") && text.contains("L1"), "the text is {text}");
    Ok(())
}

fn threads_and_events_have_their_own_points(scratch: &Scratch) -> Result<()> {
    let report = tables(
        scratch,
        &[&SMALL_CACHES[..], &["--threads", "2", "--points", "1", "-e", "page-faults"]].concat(),
    )?;
    for thread in 0..2 {
        let points =
            report.select("cache_points", json!({"thread": thread, "event": "page-faults"}))?;
        ensure!(points.len() == 6 * 2 * 3, "{}", report.show("cache_points")?);
        // The buffer was touched before the measurement.
        points
            .iter()
            .try_for_each(|point| point.within("events_per_access", 0.0..0.001).map(drop))?;
    }
    Ok(())
}

fn a_size_beyond_free_memory_is_refused(scratch: &Scratch) -> Result<()> {
    scratch
        .sonde()?
        .args(["cache", "--max-size", "900T"])
        .finish()?
        .refused("free memory")
        .map(drop)
}

fn a_cpu_that_others_use_is_named(scratch: &Scratch) -> Result<()> {
    // The benchmark takes the first CPU that it may use.
    let script = r#"taskset -pc "$(taskset -pc $$ | grep -o ': [0-9]*' | cut -c3-)" $$
        while :; do :; done & "$0" "$@"; status=$?; kill $!; exit $status"#;
    let mut shell = scratch.command("sh");
    let outcome = shell.args(["-c", script]).arg(machine::sonde()?).args(SMALL_CACHES).succeed()?;
    ensure!(outcome.stderr.contains("other work had the CPU"), "{outcome}");
    Ok(())
}

fn each_pair_of_nodes_has_a_latency(scratch: &Scratch) -> Result<()> {
    let report = tables(scratch, &[&SMALL_CACHES[..], &["--points", "1"]].concat())?;
    for (from, to) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        report
            .one("cache_nodes", json!({"cpu_node": from, "memory_node": to}))?
            .within("ns", 0.1..)?;
    }
    report.expect_rows("cache_nodes", 4)
}

fn later_runs_find_the_calibrated_table_under_the_users_own(scratch: &Scratch) -> Result<()> {
    let printed = scratch.sonde()?.arg("calibrate").succeed()?.stdout;
    for part in [
        "mhz = ",
        "[L1-dcache-load-misses]",
        "[LLC-load-misses]",
        "[dTLB-load-misses]",
        "[page-faults]",
        "[context-switches]",
    ] {
        ensure!(printed.contains(part), "{part} is not in {printed}");
    }
    fs::write(scratch.path(".config/sonde/costs.toml"), cost("LLC-load-misses", ["1 ns"; 3]))?;
    fs::write(scratch.path("counts"), COUNTS)?;
    let report = tables(scratch, &["cost", "counts"])?;
    for (event, source) in [
        ("branch-misses", "calibrated.toml"),
        ("LLC-load-misses", "costs.toml"),
        ("cycles", "defaults"),
    ] {
        let row = report.one("counters", json!({"event": event}))?;
        ensure!(row.text("cost_source")?.ends_with(source), "expected {source} in {row}");
    }
    Ok(())
}
