//! A job goes on as it was when sonde is killed, and gets its code back when sonde ends.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{ALL, gcc, install};
use crate::cases::USER;
use crate::harness::{
    Mpi, Needs, Place, Run, Scratch, Suite, collectors, eventually, image, machine, state,
};

pub fn register(suite: &mut Suite, needs: Needs) {
    suite.add(needs.long(), a_kill_at_any_moment_leaves_the_job_unharmed);
    suite.add(USER, a_command_that_outlives_its_recording_gets_its_code_back);
}

/// The shell and the program go through every kind of hold within the moments that are drawn.
fn a_kill_at_any_moment_leaves_the_job_unharmed(scratch: &Scratch) -> Result<()> {
    let program = install(scratch, Mpi::Mpich.workload("survivor.c"), "survivor")?;
    let (usual, span_ms) = if machine::place() == Place::Host { (6, 150) } else { (3, 3000) };
    let moments = std::env::var("SONDE_TEST_KILLS").ok().filter(|_| usual > 3);
    let mut random = fastrand::Rng::with_seed(18);
    for moment in 0..moments.map_or(Ok(usual), |text| text.parse())? {
        let (delay, victims) = (Duration::from_millis(random.u64(..span_ms)), random.u8(1..=3));
        let attempt = || -> Result<()> {
            for name in ["started", "stop", "status", "job.beats"] {
                let _ = fs::remove_file(scratch.path(name));
            }
            let mut record = scratch.record(ALL, &["-F", "99", "--calls", "survivor:tick"])?;
            let script = r#": > started; "$0" job > said 2>&1; /bin/echo $? > status"#;
            let mut sonde = record.args(["sh", "-c", script]).arg(&program).start()?;
            sonde.wait_for_file(&scratch.path("started"))?;
            sleep(delay);
            let client = (victims & 2 != 0).then(|| sonde.pid());
            let all = collectors().into_iter().filter(|_| victims & 1 != 0).chain(client);
            all.for_each(|pid| _ = kill(pid, Signal::SIGKILL));
            eventually("no collector is left", || Ok(collectors().is_empty()))?;
            let beats = || scratch.path("job.beats").metadata().map_or(0, |file| file.len());
            let before = beats();
            eventually("the job goes on", || Ok(beats() > before + 1 || scratch.has("status")))?;
            fs::write(scratch.path("stop"), "")?;
            eventually("the job ends", || Ok(scratch.read_all("status")?.ends_with('\n')))?;
            let said = [scratch.read_all("said")?, scratch.read_all("status")?].concat();
            ensure!(said == "all right\n0\n", "the job said {said:?}");
            Ok(())
        };
        attempt()
            .with_context(|| format!("moment {moment}: victims {victims}, after {delay:?}"))?;
    }
    Ok(())
}

fn a_command_that_outlives_its_recording_gets_its_code_back(scratch: &Scratch) -> Result<()> {
    let options = ["--calls", "*", "--calls", "libc:exec*", "--duration", "1s"];
    let mut sonde =
        scratch.record("memory", &options)?.arg(gcc(scratch, "churn.c")?).arg("busy").start()?;
    let pid: Pid = sonde.wait_for_pid(&scratch.path("ready.0"))?;
    eventually("the recording ends", || Ok(collectors().is_empty()))?;
    ensure!(state(pid).is_some(), "the command has ended");
    image::expect_none(&image::changed_code(pid, &["/churn", "/libc.so", "/ld-"])?)?;
    fs::write(scratch.path("stop"), "")?;
    sonde.finish()?.exited_with(0).map(drop)
}
