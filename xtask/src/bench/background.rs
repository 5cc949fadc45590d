//! A command that runs while a benchmark does something else.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use super::outcome::Outcome;

const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(50);

/// Dropping it ends the command, so a benchmark that fails leaves nothing running.
pub struct Background {
    child: Child,
    name: String,
    start: Instant,
    /// Both streams go to a file, since nobody would empty a pipe meanwhile.
    log: NamedTempFile,
}

impl Background {
    pub fn start(command: &mut Command) -> Result<Self> {
        let (name, log) = (command.get_program().display().to_string(), NamedTempFile::new()?);
        let stream = || File::options().append(true).open(log.path());
        command.stdin(Stdio::null()).stdout(stream()?).stderr(stream()?);
        let child = command.spawn().with_context(|| format!("cannot start `{name}`"))?;
        Ok(Self { child, name, start: Instant::now(), log })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Fails if the command ends before `has_come` says that `what` has.
    pub fn wait_for(&mut self, what: &str, mut has_come: impl FnMut() -> bool) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !has_come() {
            if self.child.try_wait()?.is_some() || Instant::now() > deadline {
                bail!("`{}` never gave {what}:\n{}", self.name, self.output()?);
            }
            sleep(PAUSE);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Outcome> {
        let (status, output) = (self.child.wait()?, self.output()?);
        ensure!(status.success(), "`{}` failed ({status})\n{output}", self.name);
        Ok(Outcome { output, seconds: self.start.elapsed().as_secs_f64() })
    }

    fn output(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.log.path())?).into_owned())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // After SIGKILL, mpirun could not end its ranks.
        if let Ok(None) = self.child.try_wait()
            && kill(Pid::from_raw(self.pid().cast_signed()), Signal::SIGTERM).is_ok()
        {
            _ = self.child.wait();
        }
    }
}
