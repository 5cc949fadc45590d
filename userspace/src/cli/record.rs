//! `sonde record`: runs the job and writes the profile, both as the user.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use hashbrown::HashSet;
use nix::sys::signal::Signal::{self, *};

use super::output::{Output, PRIVATE};
use super::{FAILED, elevate, say};
use crate::analyze::Analysis;
use crate::collect::mpi::library::Library;
use crate::collect::protocol::{
    self, Family, FromCollector, Inbox, Request, Settings, ToCollector,
};
use crate::kernel::signals::Signals;
use crate::profile::file;
use crate::render::text::{self, Extent};
use crate::symbols::elf::Elf;
use crate::target::foresee;
use crate::target::job::Job;
use crate::target::user::{self, User};

/// Those that would end sonde, and that people and batch systems send to a job.
const FORWARDED: [Signal; 7] = [SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM];

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to store the profile
    #[arg(short, long, value_name = "FILE", default_value = "sonde.profile")]
    output: PathBuf,
    /// Stop recording after this long, such as 500ms, 2s or 5m; the command goes on
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    settings: Settings,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(mut arguments: Arguments) -> Result<u8> {
    let user = User::behind_sudo();
    // Root is given up before anything is read or written, so the collector has to come first.
    // Without root it comes last: nobody should type a password only to hear of a typing error.
    let early = user
        .as_ref()
        .map(|user| elevate::connect().and_then(|socket| user.assume().map(|()| socket)));
    let early = early.transpose()?;
    let output = Output::check(&arguments.output, PRIVATE)?;
    let request = request(&mut arguments)?;
    let socket = early.map_or_else(elevate::connect, Ok)?;

    let signals = Signals::take(FORWARDED.into_iter().chain([SIGCHLD]))?;
    let mut link = Link {
        inbox: protocol::inbox(&socket)?,
        socket,
        output,
        said: HashSet::new(),
        outcome: None,
    };
    protocol::send(&link.socket, &ToCollector::Record(Box::new(request)), &[])?;
    if let Some(signal) = link.until_ready(&signals).await? {
        return Ok(128 + signal as u8);
    }
    let (program, rest) = arguments.command.split_first().context("there is no command")?;
    let mut job = match Job::start(program, rest, user.as_ref(), &signals) {
        Ok(job) => job,
        Err(error) => {
            say(&format!("cannot run {}: {error}", program.display()));
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    };

    let mut deadline =
        std::pin::pin!(tokio::time::sleep(arguments.duration.unwrap_or(Duration::MAX)));
    let (mut status, mut open, mut stopped) = (None, true, false);
    while open || status.is_none() {
        let stop = tokio::select! {
            message = link.inbox.recv(), if open => {
                open = link.handle(message);
                false
            }
            () = &mut deadline, if !stopped => true,
            received = signals.next() => {
                let received = received?;
                if status.is_none() && received.signal != SIGCHLD {
                    job.forward(&received);
                }
                status = job.status()?;
                status.is_some()
            }
        };
        if stop && !std::mem::replace(&mut stopped, true) {
            let _ = protocol::send(&link.socket, &ToCollector::Stop, &[]);
        }
    }
    let recorded = link.summarise();
    Ok(status.filter(|&status| recorded || status != 0).unwrap_or(FAILED))
}

fn request(arguments: &mut Arguments) -> Result<Request> {
    let settings = &mut arguments.settings;
    for directory in &mut settings.debug_dir {
        let found = std::fs::canonicalize(&directory);
        *directory = found
            .with_context(|| format!("cannot use --debug-dir {}", directory.display()))?
            .into();
    }
    let mut foreseen = Vec::new();
    if settings.collect.contains(&Family::Mpi) {
        foreseen = foresee::binaries(&arguments.command);
        for path in &foreseen {
            if let Ok(Ok(elf)) = user::open(path, None).map(Elf::open) {
                Library::recognise(&elf, path)?;
            }
        }
    }
    Ok(Request {
        settings: settings.clone(),
        command: arguments.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        foreseen: foreseen.into_iter().map(Into::into).collect(),
    })
}

/// This end of the connection to the collector.
struct Link {
    socket: UnixStream,
    inbox: Inbox<FromCollector>,
    output: Output,
    /// What the summary need not repeat.
    said: HashSet<String>,
    /// The last profile and whether it was stored; or `None` in it, if there will be none.
    outcome: Option<Option<(Vec<u8>, bool)>>,
}

impl Link {
    /// Gives the signal that came first, if one did.
    async fn until_ready(&mut self, signals: &Signals) -> Result<Option<Signal>> {
        loop {
            tokio::select! {
                message = self.inbox.recv() => match message.map(|(message, _)| message) {
                    Some(FromCollector::Ready) => return Ok(None),
                    Some(FromCollector::Notice(text)) => say(&text),
                    Some(FromCollector::Failed(text)) => return Err(anyhow!(text)),
                    _ => bail!("the collector ended before it was ready"),
                },
                received = signals.next() => match received?.signal {
                    SIGCHLD => {}
                    signal => return Ok(Some(signal)),
                },
            }
        }
    }

    /// False once the collector has gone, and its probes with it.
    fn handle(&mut self, message: Option<(FromCollector, Vec<u8>)>) -> bool {
        let Some((message, bytes)) = message else {
            if self.outcome.is_none() {
                say("the collector has died; the job goes on, but is no longer recorded");
            }
            return false;
        };
        match message {
            FromCollector::Ready => {}
            FromCollector::Notice(text) => {
                say(&text);
                self.said.insert(text);
            }
            FromCollector::Failed(text) => {
                say(&format!("{text}; the job goes on, but is no longer recorded"));
                self.outcome.get_or_insert(None);
            }
            FromCollector::Profile { last: false } if self.output.is_stream => {}
            FromCollector::Profile { last } => {
                let stored = self.output.write(|file| file.write_all(&bytes));
                let stored = stored.inspect_err(|error| say(&format!("{error:#}"))).is_ok();
                self.outcome = last.then_some(Some((bytes, stored)));
            }
        }
        true
    }

    /// Whether the whole profile is stored.
    fn summarise(self) -> bool {
        let Some(Some((bytes, stored))) = self.outcome else { return false };
        let show = || -> Result<()> {
            let mut profile = file::decode(&bytes[..], u64::MAX)?;
            profile.notes.retain(|note| !self.said.contains(note));
            let mut summary = vec![b'\n'];
            text::write(&Analysis::new(&profile), &Extent::Summary, &mut summary)?;
            Ok(io::stderr().write_all(&summary)?)
        };
        if let Err(error) = show() {
            say(&format!("{error:#}"));
        }
        if stored && !self.output.is_stream {
            let _ =
                writeln!(io::stderr(), "\nFor more: sonde report {}", self.output.path.display());
        }
        stored
    }
}
