//! What the default collectors cost programs that live in the kernel, their neighbours, and a command
//! that does nothing.

use std::fs;
use std::time::SystemTime;

use anyhow::{Result, ensure};

use super::background::Background;
use super::lab::Lab;
use super::outcome::Outcome;
use super::pairing::{Arms, Series, interleave};
use super::profile::Profile;
use super::table::Row;
use crate::process::Run;

const PROGRAM: &str = "./kernel_loops";
const ROUND: &str = "round";

/// Each loop comes with its target.
const LOOPS: [(&str, Option<f64>); 5] = [
    ("pipe", Some(1.4)),
    ("mprotect", Some(1.2)),
    ("mmap", None),
    ("read", None),
    ("getppid", None),
];

/// The slow-down that a report states should be within this factor of the measured one.
const ESTIMATE_FACTOR: f64 = 1.25;

const LIBRARIES: u32 = 2000;

fn plain(lab: &Lab, name: &str) -> Result<f64> {
    Outcome::of(lab.command(PROGRAM).args([name, "0.5"]))?.number_after(ROUND)
}

fn compile(lab: &Lab) -> Result<()> {
    lab.compile("gcc", "kernel_loops", &["-pthread"])
}

pub fn loops(lab: &Lab) -> Result<Vec<Row>> {
    compile(lab)?;
    let mut rows = Vec::new();
    for (name, target) in LOOPS {
        let mut arms = Arms::default();
        arms.add("sonde", || {
            let (outcome, profile) = Profile::record(lab, &[], &[PROGRAM, name, "0.5"])?;
            ensure!(profile.cpu_samples() > 25, "the profile lacks its samples");
            let round_ns = outcome.number_after(ROUND)?;
            Ok([round_ns, round_ns * (1.0 - profile.overhead_percent() / 100.0)])
        });
        arms.add("plain", || Ok([plain(lab, name)?; 2]));
        let [measured, mut corrected] = arms.run(lab.rounds)?;
        corrected[0].name = "(sonde less its estimate)";
        rows.push(Row::compare(&measured[0], &measured[1], "ns", target).about(name));
        for [arm, base] in [[0, 1], [1, 0]] {
            rows.push(
                Row::compare(&corrected[arm], &corrected[base], "ns", Some(ESTIMATE_FACTOR))
                    .about(name),
            );
        }
    }
    Ok(rows)
}

/// The loops run beside a recording of a process that sleeps.
pub fn bystander(lab: &Lab) -> Result<Vec<Row>> {
    compile(lab)?;
    let mut rows = Vec::new();
    for (name, _) in LOOPS {
        let mut beside = || {
            lab.remove("ready")?;
            let mut record = Profile::command(lab);
            let mut sonde =
                Background::start(record.args(["sh", "-c", ": > ready; exec sleep 1"]))?;
            sonde.wait_for("its start", || lab.folder().join("ready").exists())?;
            let round_ns = plain(lab, name)?;
            sonde.finish().and_then(|_| Profile::take(lab)).map(|_| round_ns)
        };
        let [beside, plain] = interleave(
            lab.rounds,
            [("beside sonde", &mut beside), ("plain", &mut || plain(lab, name))],
        )?;
        rows.push(Row::compare(&beside, &plain, "ns", None).about(name));
    }
    Ok(rows)
}

pub fn nothing(lab: &Lab) -> Result<Vec<Row>> {
    // The collector frees the last probes after `sonde record` has ended, and that must slow neither arm.
    let settled = |seconds: f64| {
        std::thread::sleep(std::time::Duration::from_millis(500));
        Ok(1e3 * seconds)
    };
    let mut sonde = || settled(Profile::record(lab, &[], &["true"])?.0.seconds);
    let mut perf = || settled(Outcome::of(lab.command("perf").args(["stat", "true"]))?.seconds);
    let [sonde, perf] =
        interleave(lab.rounds, [("sonde record", &mut sonde), ("perf stat", &mut perf)])?;
    Ok(vec![Row::compare(&sonde, &perf, "ms", Some(15.0))])
}

pub fn libraries(lab: &Lab) -> Result<Vec<Row>> {
    compile(lab)?;
    fs::write(lab.folder().join("library.c"), "int next(int number) { return number + 1; }\n")?;
    lab.command("gcc").args(["-g", "-shared", "-fPIC", "library.c", "-o", "0.so"]).run_aside()?;
    for index in 1..LIBRARIES {
        fs::copy(lab.folder().join("0.so"), lab.folder().join(format!("{index}.so")))?;
    }
    let mut sonde = || {
        let outcome = Outcome::of(Profile::command(lab).args([
            PROGRAM,
            "libraries",
            &LIBRARIES.to_string(),
        ]))?;
        let now_s = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
        Profile::take(lab)?;
        Ok(now_s - outcome.number_after("ended")?)
    };
    let [after] = interleave(lab.rounds, [("after the job's end", &mut sonde)])?;
    let limit = Series { name: "limit", values: vec![2.0; lab.rounds] };
    Ok(vec![Row::compare(&after, &limit, "s", Some(1.0))])
}
