//! A job whose threads are in MPI all the time outlasts any number of recordings, however they end.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::rounds;
use super::survivor::{self, Survivor, with_library};
use crate::cases::HOST;
use crate::harness::{
    PROFILE, Probes, Run, Running, Scratch, Suite, collectors, eventually, image,
};

const WORKLOAD: &str = "four_threads.c";

pub fn register(suite: &mut Suite) {
    suite.with_probes(&[Probes::Agent], |suite| {
        suite.add(HOST.long(), attaches_and_detaches);
        suite.add(HOST.long(), kills_at_any_moment);
        suite.add(HOST.long(), kills_while_the_agent_is_first_loaded);
        suite.add(HOST, a_recording_with_kernel_probes_removes_what_a_kill_left);
    });
}

/// What a process would have more of, if recordings left something behind.
#[derive(Debug, PartialEq)]
struct Footprint {
    mappings: usize,
    /// The mappings of the files that sonde brought, of which every process has the same number.
    own_mappings: usize,
    descriptors: Vec<u32>,
}

struct Job<'a> {
    scratch: &'a Scratch,
    running: Running,
    target: Survivor,
}

impl<'a> Job<'a> {
    /// The workload must have been installed. One job may follow another.
    fn start(scratch: &'a Scratch) -> Result<Self> {
        for file in ["stop", "job.pid", "job.beats"] {
            let _ = fs::remove_file(scratch.path(file));
        }
        let command = scratch.command(scratch.path("survivor"));
        let running = with_library(scratch, command).arg("job").start()?;
        Ok(Self { scratch, running, target: Survivor::find(scratch, "job")? })
    }

    fn attach(&self, options: &[&str]) -> Result<Running> {
        let _ = fs::remove_file(self.scratch.path(PROFILE));
        self.scratch.attach("mpi", options)?.args(["-p", &self.target.pid.to_string()]).start()
    }

    /// Returns once the agent has counted some calls.
    fn attach_fully(&self) -> Result<Running> {
        let mut sonde = self.attach(&[])?;
        sonde.wait_for_file(&self.scratch.path(PROFILE))?;
        self.target.expect_to_go_on()?;
        Ok(sonde)
    }

    /// Records some calls, and checks that the code is then as it was.
    fn record(&self) -> Result<Footprint> {
        self.attach_fully()?.interrupt()?;
        image::expect_none(&self.target.changes()?)?;
        let report = self.scratch.report()?;
        let sends = report.one("mpi_ops", json!({"op": "Sendrecv"}))?;
        sends.expect(json!({"sent_bytes": 8 * sends.whole("calls")?, "unsized_calls": 0}))?;
        self.footprint()
    }

    /// Kills the collector if `victims` has bit 0, and the front end if it has bit 1.
    fn kill(&self, sonde: Running, victims: u8) -> Result<()> {
        if victims & 1 != 0 {
            for collector in collectors() {
                let _ = kill(collector, Signal::SIGKILL);
            }
        }
        if victims & 2 != 0 {
            let _ = kill(sonde.pid(), Signal::SIGKILL);
        } else {
            // There may have been no collector to kill yet.
            let _ = kill(sonde.pid(), Signal::SIGINT);
        }
        sonde.finish()?;
        eventually("no collector is left", || Ok(collectors().is_empty()))?;
        self.target.expect_to_go_on()
    }

    fn footprint(&self) -> Result<Footprint> {
        let (maps, descriptors) =
            (image::mappings(self.target.pid)?, image::descriptors(self.target.pid)?);
        Ok(Footprint {
            mappings: maps.lines().count(),
            own_mappings: maps.matches("/memfd:sonde").count(),
            descriptors: descriptors.into_iter().map(|(number, _)| number).collect(),
        })
    }

    fn finish(self) -> Result<()> {
        survivor::expect_right_results(self.scratch, self.running)
    }
}

fn expect_no_growth(first: &Footprint, now: &Footprint) -> Result<()> {
    ensure!(first == now, "the job had {first:?}, and now has {now:?}");
    Ok(())
}

fn attaches_and_detaches(scratch: &Scratch) -> Result<()> {
    survivor::install(scratch, WORKLOAD)?;
    let job = Job::start(scratch)?;
    let first = job.record()?;
    for round in 1..rounds("SONDE_TEST_ATTACHES", 5)? {
        let outcome = job.record().and_then(|now| expect_no_growth(&first, &now));
        outcome.with_context(|| format!("round {round}"))?;
    }
    job.finish()
}

fn kills_at_any_moment(scratch: &Scratch) -> Result<()> {
    const BRIEFLY: [&str; 2] = ["--duration", "50ms"];
    survivor::install(scratch, WORKLOAD)?;
    let job = Job::start(scratch)?;
    let (first, start) = (job.record()?, Instant::now());
    job.attach(&BRIEFLY)?.finish()?.exited_with(0)?;
    let (whole, mut random) = (start.elapsed(), fastrand::Rng::with_seed(12));
    for round in 0..rounds("SONDE_TEST_KILLS", 6)? {
        let (delay, victims) = (whole.mul_f64(random.f64()), random.u8(1..=3));
        let sonde = job.attach(&BRIEFLY)?;
        sleep(delay);
        let outcome =
            job.kill(sonde, victims).and_then(|()| expect_no_growth(&first, &job.footprint()?));
        outcome.with_context(|| format!("round {round}: victims {victims}, after {delay:?}"))?;
    }
    expect_no_growth(&first, &job.record()?)?;
    job.finish()
}

/// Loading takes only milliseconds, so each moment is counted from the first patch.
fn kills_while_the_agent_is_first_loaded(scratch: &Scratch) -> Result<()> {
    survivor::install(scratch, WORKLOAD)?;
    let unhurt = Job::start(scratch)?;
    let usual = unhurt.record()?;
    unhurt.finish()?;
    let mut random = fastrand::Rng::with_seed(12);
    // Each round needs a new job and a second recording, so there are fewer.
    for round in 0..rounds("SONDE_TEST_KILLS", 6)?.div_ceil(2) {
        let delay = Duration::from_millis(20).mul_f64(random.f64().powi(2));
        let attempt = || {
            let job = Job::start(scratch)?;
            let sonde = job.attach(&[])?;
            let mut found = Vec::new();
            eventually("the collector starts", || {
                found = collectors();
                Ok(!found.is_empty())
            })?;
            job.target.spin_until_patched()?;
            sleep(delay);
            found.into_iter().for_each(|collector| _ = kill(collector, Signal::SIGKILL));
            job.kill(sonde, 3)?;
            let now = job.record()?;
            expect_no_growth(&usual, &Footprint { mappings: usual.mappings, ..now })?;
            job.finish()
        };
        attempt().with_context(|| format!("round {round}, after {delay:?}"))?;
    }
    Ok(())
}

fn a_recording_with_kernel_probes_removes_what_a_kill_left(scratch: &Scratch) -> Result<()> {
    survivor::install(scratch, WORKLOAD)?;
    let job = Job::start(scratch)?;
    job.kill(job.attach_fully()?, 3)?;
    let options = [Probes::Kernel.options(), &["--duration", "300ms"]].concat();
    job.attach(&options)?.finish()?.exited_with(0)?;
    job.target.expect_unharmed()?;
    let report = scratch.report_of(PROFILE)?;
    report.expect_probes(Probes::Kernel)?;
    report.one("mpi_ops", json!({"op": "Sendrecv"}))?.within("calls", 1.0..)?;
    job.finish()
}
