//! Follows a running guest through the files that `init.sh` writes in the exchange folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

/// A boot takes about ten seconds on an idle host.
const BOOT_TIMEOUT: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(20);
/// This much of the console is enough for an oops with its registers and call trace.
const CONSOLE_LINES: usize = 100;

/// Runs `qemu` to its end, passes the job's output on, and returns the job's exit status.
pub fn run(
    mut qemu: Command,
    exchange: &Path,
    timeout: Duration,
    log: Option<&File>,
) -> Result<u8> {
    let console_path = exchange.join("console");
    let console = File::create(&console_path)?;
    qemu.stdin(Stdio::null()).stdout(console.try_clone()?).stderr(console);
    let mut output = Output::create(exchange, log)?;
    let mut qemu = qemu.spawn().context("cannot start QEMU through `setpriv`")?;

    let ended = follow(&mut qemu, &mut output, exchange, timeout);
    qemu.kill().and_then(|()| qemu.wait()).context("cannot stop QEMU")?;

    let console = String::from_utf8_lossy(&fs::read(console_path)?).into_owned();
    let status = fs::read_to_string(exchange.join("status")).ok();
    verdict(ended, &console, status.as_deref()).map_err(|error| match tail(&console) {
        lines if lines.is_empty() => error,
        lines => anyhow!("{error:#}\nthe guest's console ends with:\n{lines}"),
    })
}

fn follow(qemu: &mut Child, output: &mut Output, exchange: &Path, timeout: Duration) -> Result<()> {
    let power_on = Instant::now();
    let mut started = None;
    loop {
        // This is asked before the copy, so that the last copy misses nothing.
        let ended = qemu.try_wait()?;
        output.pass_on().context("cannot pass the guest's output on")?;
        if let Some(status) = ended {
            ensure!(status.success(), "QEMU failed ({status})");
            return Ok(());
        }
        started = started.or_else(|| exchange.join("started").exists().then(Instant::now));
        match started {
            None if power_on.elapsed() > BOOT_TIMEOUT => {
                bail!("the guest hangs: no boot after {}", humantime::format_duration(BOOT_TIMEOUT))
            }
            Some(started) if started.elapsed() > timeout => bail!(
                "the command has not ended after {}: it hangs, or it needs a longer --timeout",
                humantime::format_duration(timeout)
            ),
            _ => thread::sleep(POLL),
        }
    }
}

fn verdict(ended: Result<()>, console: &str, status: Option<&str>) -> Result<u8> {
    // A panic explains a hang, and spoils a success.
    if let Some((_, reason)) = console.split_once("Kernel panic - not syncing: ") {
        bail!("the guest's kernel panicked: {}", reason.lines().next().unwrap_or_default());
    }
    ended?;
    let status = status.and_then(|status| status.trim().parse().ok());
    status.context("the guest stopped before the command ended")
}

fn tail(console: &str) -> String {
    let lines: Vec<_> = console.lines().collect();
    lines[lines.len().saturating_sub(CONSOLE_LINES)..].join("\n")
}

/// The files to which the guest appends the job's output, each open at the first unread byte.
struct Output<'a> {
    stdout: File,
    stderr: File,
    /// This file takes both streams, in place of this process's streams.
    log: Option<&'a File>,
}

impl<'a> Output<'a> {
    fn create(exchange: &Path, log: Option<&'a File>) -> io::Result<Self> {
        let create = |name| File::create_new(exchange.join(name));
        Ok(Self { stdout: create("stdout")?, stderr: create("stderr")?, log })
    }

    fn pass_on(&mut self) -> io::Result<()> {
        if let Some(mut log) = self.log {
            io::copy(&mut self.stdout, &mut log)?;
            return io::copy(&mut self.stderr, &mut log).map(drop);
        }
        io::copy(&mut self.stdout, &mut io::stdout())?;
        io::stdout().flush()?;
        io::copy(&mut self.stderr, &mut io::stderr()).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_outranks_a_status_and_a_hang() {
        let console = "[ 9.1] Kernel panic - not syncing: Fatal exception\r\n[ 9.2] Offset: 0\r\n";
        for ended in [Ok(()), Err(anyhow!("hangs"))] {
            let error = verdict(ended, console, Some("0\n")).unwrap_err();
            assert_eq!(error.to_string(), "the guest's kernel panicked: Fatal exception");
        }
    }

    #[test]
    fn only_a_whole_status_counts() {
        assert_eq!(verdict(Ok(()), "", Some("137\n")).unwrap(), 137);
        assert!(verdict(Ok(()), "", Some("")).is_err());
        assert!(verdict(Ok(()), "", None).is_err());
    }
}
