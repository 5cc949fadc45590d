//! Real programs print what they always do, with every function of their libraries patched.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cases::HOST;
use crate::harness::{Mpi, Probes, Report, Run, Scratch, Suite, Workload, machine, source};

pub fn register(suite: &mut Suite) {
    suite.with_probes(&[Probes::Agent], |suite| {
        suite.add(HOST, python_with_libc_and_the_loader);
        suite.add(HOST, gdb_with_libstdcxx);
        suite.add(HOST, go_with_its_runtime);
        suite.add(HOST.long(), lammps);
    });
}

/// Runs a command with and without sonde, and compares the lines that `matters`.
fn compare(
    scratch: &Scratch,
    patterns: &[&str],
    words: &[&str],
    matters: fn(&&str) -> bool,
) -> Result<Report> {
    let plain = scratch.command(words[0]).args(&words[1..]).succeed()?;
    let options: Vec<_> = patterns.iter().flat_map(|pattern| ["--calls", pattern]).collect();
    let recorded = scratch.record("cpu,mpi,memory", &options)?.args(words).succeed()?;
    let lines = |text: &str| text.lines().filter(matters).map(str::to_owned).collect::<Vec<_>>();
    let expected = lines(&plain.stdout);
    ensure!(!expected.is_empty() && expected == lines(&recorded.stdout), "{plain}\n{recorded}");
    let report = scratch.report()?;
    report.expect_rows("losses", 0).map(|()| report)
}

/// Checks that at least this many functions ran, and that few of those that were matched are not exact.
fn expect_exact(report: &Report, least: usize) -> Result<()> {
    let exact = report.select("functions", json!({"exact": true}))?;
    let ran = exact.iter().filter(|row| row.whole("calls").is_ok_and(|calls| calls > 0)).count();
    let (short, all) = (
        report.rows("call_shortfalls")?.len() as u64,
        report.sum("call_summary", json!({}), "matched")?,
    );
    ensure!(ran >= least && 100 * short <= all, "{ran} ran, and {short} of {all} fall short");
    Ok(())
}

fn python_with_libc_and_the_loader(scratch: &Scratch) -> Result<()> {
    let program = "import concurrent.futures as futures, decimal, json, re, subprocess, zlib
with futures.ThreadPoolExecutor(4) as pool:
    roots = list(pool.map(lambda n: str(decimal.Decimal(n).sqrt()), range(3000)))
print(zlib.crc32(re.sub('1+', 'x', json.dumps(roots)).encode()), subprocess.check_output(['echo', 'child']))";
    expect_exact(&compare(scratch, &["*:*"], &["/usr/bin/python3", "-c", program], |_| true)?, 800)
}

/// gdb throws an exception for each command that fails.
fn gdb_with_libstdcxx(scratch: &Scratch) -> Result<()> {
    let (gdb, program) = (machine::program("gdb")?, Workload::new("g++", "names.cpp").build()?);
    let [gdb, program] = [&gdb, &program].map(|path| path.to_string_lossy());
    let words =
        [&gdb, "-batch", "-nx", "-ex", "print absent", "-ex", "info functions halo", &program];
    let report = compare(scratch, &["libstdc++:*", "libgcc_s:*", "libc:*"], &words, |_| true)?;
    report.function("__cxa_throw")?.within("calls", 1.0..)?;
    expect_exact(&report, 300)
}

fn go_with_its_runtime(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("go", "goroutines.go").build()?;
    let report = compare(scratch, &["*"], &[&program.to_string_lossy()], |_| true)?;
    report.function("runtime.newstack")?.expect(json!({"exact": true}))?.within("calls", 7.0..)?;
    report.expect_edges(&[("main.descend", "main.bottom", 7)])
}

fn lammps(scratch: &Scratch) -> Result<()> {
    let mut words = Vec::from(Mpi::Open.launch(2, machine::program("lmp")?)?);
    words.extend(["-log".into(), "none".into(), "-in".into(), source("melt.lammps").into()]);
    let words: Vec<_> = words.iter().filter_map(|word| word.to_str()).collect();
    let is_thermo = |line: &&str| {
        line.split_whitespace().filter(|word| word.parse::<f64>().is_ok()).count() == 6
            && !line.contains(['|', '('])
    };
    let report = compare(scratch, &["liblammps*:*"], &words, is_thermo)?;
    report
        .function("LAMMPS_NS::PairLJCut::compute(int, int)")?
        .expect(json!({"calls": 2 * 1001, "exact": true}))?;
    expect_exact(&report, 500)
}
