//! Running other programs, with errors that name the command.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{fs, io, iter};

use anyhow::{Context, Result, ensure};

use crate::setup::Unavailable;

pub trait Run {
    /// Runs to the end, and fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;

    /// Like `run`, with all output on standard error, which keeps standard output for results.
    fn run_aside(&mut self) -> Result<()>;

    /// Like `run`, and returns the standard output without surrounding white space.
    fn read(&mut self) -> Result<String>;

    /// Like `run`, and adds the standard output to `copy` as it passes.
    fn run_copying(&mut self, copy: &mut String) -> Result<()>;

    /// Whether the program starts and succeeds. Its output is dropped.
    fn succeeds(&mut self) -> bool;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn run_aside(&mut self) -> Result<()> {
        self.stdout(io::stderr()).run()
    }

    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| cannot_start(self))?;
        ensure!(
            output.status.success(),
            "`{}` failed ({})\n{}",
            describe(self),
            output.status,
            String::from_utf8_lossy(&output.stderr).trim_end()
        );
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    fn run_copying(&mut self, copy: &mut String) -> Result<()> {
        let mut child = self.stdout(Stdio::piped()).spawn().with_context(|| cannot_start(self))?;
        let output = child.stdout.take().context("the output is no pipe")?;
        for line in BufReader::new(output).split(b'\n') {
            let line = format!("{}\n", String::from_utf8_lossy(&line?));
            io::stdout().write_all(line.as_bytes())?;
            copy.push_str(&line);
        }
        let status = child.wait()?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn succeeds(&mut self) -> bool {
        let status = self.stdout(Stdio::null()).stderr(Stdio::null()).status();
        status.is_ok_and(|status| status.success())
    }
}

fn describe(command: &Command) -> String {
    let words = iter::once(command.get_program()).chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start `{}`", command.get_program().display())
}

pub fn is_root() -> bool {
    // The kernel gives a process's folder to its effective user.
    fs::metadata("/proc/self").is_ok_and(|folder| folder.uid() == 0)
}

/// A command that runs as root. sudo drops the environment, so pass variables through `env`.
///
/// It is [`Unavailable`] to a user who has no sudo, or whom sudo refuses.
pub fn as_root(program: &str) -> Result<Command> {
    static MAY_SUDO: LazyLock<bool> =
        LazyLock::new(|| Command::new("sudo").args(["env", "true"]).succeeds());
    if is_root() {
        return Ok(Command::new(program));
    }
    ensure!(*MAY_SUDO, Unavailable("this needs root, and sudo is missing or refuses".into()));
    let mut command = Command::new("sudo");
    command.arg(program);
    Ok(command)
}
