//! The peak of each process's resident memory.

use anyhow::Result;
use serde_json::json;

use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{Run, Scratch, Suite, Workload};

pub fn register(suite: &mut Suite) {
    suite.add(EVERYWHERE, that_of_an_ended_process_is_getrusages);
    suite.add(HOST, a_living_process_has_its_peak_so_far);
}

fn that_of_an_ended_process_is_getrusages(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "peak.c").build()?;
    let own: f64 = scratch.record("memory", &[])?.arg(program).succeed()?.stdout.parse()?;
    scratch
        .report()?
        .one("processes", json!({}))?
        .within("peak_rss_bytes", 0.98 * own..1.02 * own)
        .map(drop)
}

fn a_living_process_has_its_peak_so_far(scratch: &Scratch) -> Result<()> {
    let mut job = scratch.command(Workload::new("gcc", "peak.c").build()?).arg("wait").start()?;
    let pid = job.wait_for_pid(&scratch.path("ready.0"))?.to_string();
    scratch.attach("memory", &["-p", &pid, "--duration", "100ms"])?.succeed()?;
    let mib = f64::from(1 << 20);
    scratch
        .report()?
        .one("processes", json!({}))?
        .within("peak_rss_bytes", 63.0 * mib..70.0 * mib)
        .map(drop)
}
