//! Runs commands with a time limit, and leaves none of their processes behind.

use std::collections::BTreeSet;
use std::fmt;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use super::machine;

pub trait Run {
    fn start(&mut self) -> Result<Running>;

    fn finish(&mut self) -> Result<Outcome> {
        self.start()?.finish()
    }

    fn succeed(&mut self) -> Result<Outcome> {
        self.finish()?.exited_with(0)
    }
}

impl Run for Command {
    fn start(&mut self) -> Result<Running> {
        let words: Vec<_> = self.get_args().map(|word| word.to_string_lossy()).collect();
        let command = format!("{} {}", self.get_program().display(), words.join(" "));
        // The streams go to files, because nobody has to drain them, and a stray descendant cannot
        // hold them open.
        let (stdout, stderr) = (NamedTempFile::new()?, NamedTempFile::new()?);
        self.stdout(stdout.reopen()?).stderr(stderr.reopen()?);
        let child = self.spawn().with_context(|| format!("starting `{command}`"))?;
        let deadline = Instant::now() + machine::patience();
        Ok(Running { command, child, stdout, stderr, deadline })
    }
}

/// Dropping it kills the command and its descendants.
pub struct Running {
    command: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    deadline: Instant,
}

impl Running {
    pub fn finish(mut self) -> Result<Outcome> {
        loop {
            if let Some(status) = self.poll()? {
                return self.outcome(status);
            }
        }
    }

    /// Restarts the time limit, for a command that has had to run for as long as its case.
    pub fn with_new_deadline(mut self) -> Self {
        self.deadline = Instant::now() + machine::patience();
        self
    }

    /// Gives the command `factor` times the usual time.
    pub fn with_longer_deadline(mut self, factor: u32) -> Self {
        self.deadline = Instant::now() + factor * machine::patience();
        self
    }

    pub fn wait_for_file(&mut self, file: &Path) -> Result<()> {
        while !file.exists() {
            if let Some(status) = self.poll()? {
                bail!("{} never appeared: {}", file.display(), self.outcome(status)?);
            }
        }
        Ok(())
    }

    /// Waits for a file in which a process announces its id.
    pub fn wait_for_pid(&mut self, file: &Path) -> Result<Pid> {
        self.wait_for_file(file)?;
        Ok(Pid::from_raw(fs::read_to_string(file)?.parse()?))
    }

    /// Ends a recording of something that it did not start, and checks that it ends well.
    pub fn interrupt(self) -> Result<()> {
        self.press_ctrl_c()?;
        self.finish()?.exited_with(0).map(drop)
    }

    /// Signals the whole process group, as a terminal does.
    pub fn press_ctrl_c(&self) -> Result<()> {
        Ok(killpg(self.pid(), Signal::SIGINT)?)
    }

    fn poll(&mut self) -> Result<Option<ExitStatus>> {
        if Instant::now() > self.deadline {
            self.kill();
            let status = self.child.wait()?;
            bail!("timed out: {}", self.outcome(status)?);
        }
        let status = self.child.try_wait()?;
        if status.is_none() {
            sleep(Duration::from_millis(5));
        }
        Ok(status)
    }

    fn outcome(&self, status: ExitStatus) -> Result<Outcome> {
        let text = |file| fs::read(file).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let (stdout, stderr) = (text(&self.stdout)?, text(&self.stderr)?);
        Ok(Outcome { command: self.command.clone(), status, stdout, stderr })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// Launchers put each rank in a process group of its own, so killing one group is too little.
    fn kill(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            for pid in family(self.pid()) {
                // It may have ended by itself since it was listed.
                let _ = kill(pid, Signal::SIGKILL);
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
        let _ = self.child.wait();
    }
}

/// The letter that `ps` would show for a process, or `None` once it has ended.
pub fn state(pid: Pid) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| !"ZX".contains(*state))
}

/// The living collectors that this case has started. Its process adopts them.
pub fn collectors() -> Vec<Pid> {
    let has = |pid: &Pid, file: &str, word: &str| {
        let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        bytes.split(|&byte| byte == 0).any(|own| own == word.as_bytes())
    };
    // One listing can miss a process that changes parents meanwhile.
    let all = BTreeSet::from_iter([family(Pid::this()), family(Pid::this())].concat());
    let is_collector =
        |pid: &Pid| has(pid, "cmdline", "collector") && !has(pid, "comm", "probe-keeper\n");
    all.into_iter().filter(is_collector).collect()
}

/// A process and its descendants.
pub fn family(pid: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let children: String = lists.collect();
    let children = children.split_whitespace().filter_map(|child| child.parse().ok());
    [pid].into_iter().chain(children.map(Pid::from_raw).flat_map(family)).collect()
}

pub struct Outcome {
    command: String,
    status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn exited_with(self, code: i32) -> Result<Self> {
        ensure!(self.status.code() == Some(code), "expected exit status {code}: {self}");
        Ok(self)
    }

    /// Checks that no signal ended it, whatever its status.
    pub fn exited(self) -> Result<Self> {
        ensure!(self.status.signal().is_none(), "expected an exit: {self}");
        Ok(self)
    }

    /// Checks that sonde gave up with one message, which contains `subject`.
    pub fn refused(self, subject: &str) -> Result<Self> {
        let is_message = |line: &str| line.starts_with("sonde: ") && line.contains(subject);
        let lines: Vec<_> = self.stderr.lines().collect();
        ensure!(
            matches!(lines[..], [line] if is_message(line)) && self.stdout.is_empty(),
            "expected only one line, `sonde: ...{subject}...`: {self}"
        );
        self.exited_with(125)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(formatter, "`{command}` ended with {status}\nstdout:\n{stdout}stderr:\n{stderr}")
    }
}
