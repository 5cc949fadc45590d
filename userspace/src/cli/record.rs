//! `sonde record`: runs the job and writes the profile, both as the user.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal::{self, *};
use nix::unistd::Uid;

use super::connection::Connection;
use super::output::{Output, PRIVATE};
use super::pricing::Prices;
use super::{FAILED, elevate, say};
use crate::collect::calls::pattern::Pattern;
use crate::collect::counters;
use crate::collect::mpi::library::Library;
use crate::collect::protocol::Request;
use crate::collect::settings::{Family, Settings};
use crate::kernel::signals::Signals;
use crate::profile::counters::Pricing;
use crate::symbols::elf::Elf;
use crate::target::foresee;
use crate::target::job::Job;
use crate::target::running::Target;
use crate::target::user::{self, User};

/// Those that would end sonde, and that people and batch systems send to a job.
const FORWARDED: [Signal; 7] = [SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM];

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to store the profile
    #[arg(short, long, value_name = "FILE", default_value = "sonde.profile")]
    output: PathBuf,
    /// Stop recording after this long, such as 500ms, 2s or 5m; the target goes on
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    prices: Prices,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Subject {
    /// Profile a running process and its descendants; repeatable
    #[arg(short, long, value_name = "PID", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Profile a cgroup and those below it
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Profile the whole system
    #[arg(short, long)]
    all: bool,
    /// The program to run, and its arguments
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub async fn run(arguments: Arguments) -> Result<u8> {
    let user = User::behind_sudo();
    // Root is given up before anything is read or written, so the collector has to come first.
    // Without root it comes last: nobody should type a password only to hear of a typing error.
    let give_up_root =
        |user: &User| elevate::connect(true).and_then(|socket| user.assume().map(|()| socket));
    let early = user.as_ref().map(give_up_root).transpose()?;
    let output = Output::check(&arguments.output, PRIVATE)?;
    let request =
        request(&arguments.subject, arguments.settings, arguments.prices.here(user.as_ref())?)?;
    let whole_machine = !request.target.belongs_to(Uid::effective().as_raw());
    let socket = early.map_or_else(|| elevate::connect(whole_machine), Ok)?;

    let signals = Signals::take(FORWARDED.into_iter().chain([SIGCHLD]))?;
    let mut connection = Connection::open(socket, request, output)?;
    if let Some(signal) = connection.until_ready(&signals).await? {
        return Ok(128 + signal as u8);
    }
    let mut job = None;
    if let Some((program, rest)) = arguments.subject.command.split_first() {
        match Job::start(program, rest, user.as_ref(), &signals) {
            Ok(started) => job = Some(started),
            Err(error) => {
                say(&format!("cannot run {}: {error}", program.display()));
                return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
            }
        }
    }

    let mut deadline =
        std::pin::pin!(tokio::time::sleep(arguments.duration.unwrap_or(Duration::MAX)));
    let mut status = 0;
    while connection.is_open || job.is_some() {
        tokio::select! {
            () = &mut deadline, if !connection.is_stopping => connection.stop(),
            () = connection.handle_next(), if connection.is_open => {}
            received = signals.next() => {
                let received = received?;
                let is_news = received.signal == SIGCHLD;
                match &mut job {
                    Some(job) if !is_news => job.forward(&received),
                    Some(running) => if let Some(code) = running.status()? {
                        (status, job) = (code, None);
                        connection.stop();
                    },
                    None if !is_news => connection.stop(),
                    None => {}
                }
            }
        }
    }
    Ok(if connection.summarise() || status != 0 { status } else { FAILED })
}

fn request(subject: &Subject, mut settings: Settings, pricing: Pricing) -> Result<Request> {
    counters::events(&settings)?;
    for directory in &mut settings.debug_dir {
        let found = std::fs::canonicalize(&directory);
        *directory = found
            .with_context(|| format!("cannot use --debug-dir {}", directory.display()))?
            .into();
    }
    for text in &mut settings.calls {
        *text = Pattern::with_real_path(text);
        Pattern::parse(text).with_context(|| format!("cannot use --calls '{text}'"))?;
    }
    let wants_mpi = settings.collect.contains(&Family::Mpi);

    let foreseen =
        if settings.has_probes() { foresee::binaries(&subject.command) } else { Vec::new() };
    for path in foreseen.iter().filter(|_| wants_mpi) {
        if let Ok(Ok(elf)) = user::open(path, None).map(Elf::open) {
            Library::recognise(&elf, path)?;
        }
    }
    let (target, command) = match subject {
        Subject { all: true, .. } => (Target::System, vec!["the whole system".into()]),
        Subject { cgroup: Some(path), .. } => {
            (Target::cgroup(path)?, vec![format!("cgroup {}", path.display())])
        }
        Subject { pid, command, .. } if command.is_empty() => (
            Target::processes(pid)?,
            ["process".into()].into_iter().chain(pid.iter().map(u32::to_string)).collect(),
        ),
        Subject { command, .. } => {
            (Target::Command, command.iter().map(|word| word.to_string_lossy().into()).collect())
        }
    };
    Ok(Request {
        settings,
        target,
        command,
        pricing,
        foreseen: foreseen.into_iter().map(Into::into).collect(),
    })
}
