//! Runs each case in a process of its own, which adopts whatever the case leaves behind.
//!
//! Threads would not do. A program that one case has just written cannot be run while a child that
//! another case has forked still holds it open.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::time::TimeValLike;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::suite::Case;
use super::{Skip, family, machine};

/// How long the processes that outlive a case have to end by themselves. A collector takes a moment
/// to remove its probes.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
pub enum Verdict {
    Passed,
    Failed(String),
    Ignored(String),
}

#[derive(Serialize, Deserialize)]
pub struct Finished {
    pub verdict: Verdict,
    /// The CPU time of the case and of every process that it started.
    pub cpu_seconds: f64,
}

/// Runs `case` in a copy of this program. `shared` is the run's folder, which has a copy of sonde.
pub fn run(case: &Case, shared: &Path) -> Finished {
    let attempt = || -> Result<Finished> {
        let output = Command::new(env::current_exe()?)
            .args(["--case", &case.name])
            .env(machine::SONDE, shared.join("sonde"))
            .env(machine::SHARED, shared)
            .stdin(Stdio::null())
            .output()?;
        serde_json::from_slice(&output.stdout).with_context(|| {
            format!(
                "the case ended with {}: {}",
                output.status,
                String::from_utf8_lossy(&output.stderr)
            )
        })
    };
    attempt().unwrap_or_else(|error| Finished {
        verdict: Verdict::Failed(format!("{error:#}")),
        cpu_seconds: 0.0,
    })
}

/// The other end of [`run`]: runs `case` here, and prints how it went.
pub fn serve(case: &Case) -> Result<()> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let verdict = match case.run() {
        Ok(()) => Verdict::Passed,
        Err(error) => match error.downcast_ref::<Skip>() {
            Some(Skip(reason)) => Verdict::Ignored(reason.replace('\n', " ")),
            None => Verdict::Failed(format!("{error:#}")),
        },
    };
    end_descendants();
    let mut cpu_seconds = 0.0;
    for whose in [UsageWho::RUSAGE_SELF, UsageWho::RUSAGE_CHILDREN] {
        let usage = getrusage(whose)?;
        cpu_seconds += (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
    }
    println!("{}", serde_json::to_string(&Finished { verdict, cpu_seconds })?);
    Ok(())
}

/// Returns once this process has no child left, so that none disturbs a later case.
fn end_descendants() {
    let deadline = Instant::now() + GRACE;
    while let Ok(status) = waitpid(None, Some(WaitPidFlag::WNOHANG)) {
        if status != WaitStatus::StillAlive {
            continue;
        }
        if Instant::now() > deadline {
            for pid in family(Pid::this()).into_iter().skip(1) {
                // It may have ended by itself since it was listed.
                let _ = kill(pid, Signal::SIGKILL);
            }
        }
        sleep(Duration::from_millis(5));
    }
}
