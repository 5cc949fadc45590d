//! `sonde record`'s end of the connection to its collector.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Result, anyhow, bail};
use hashbrown::HashSet;
use nix::sys::signal::Signal;

use super::output::Output;
use super::say;
use super::status::StatusLine;
use crate::analyze::Analysis;
use crate::collect::protocol::{self, FromCollector, Inbox, Request, ToCollector};
use crate::kernel::signals::Signals;
use crate::profile::file;
use crate::render::text::{self, Extent};
use crate::target::running::Target;

pub struct Connection {
    socket: UnixStream,
    inbox: Inbox<FromCollector>,
    output: Output,
    status: StatusLine,
    /// What the summary need not repeat.
    said: HashSet<String>,
    outcome: Outcome,
    /// False once the collector has gone, and its probes with it.
    pub is_open: bool,
    pub is_stopping: bool,
}

enum Outcome {
    Pending,
    Failed,
    Profile { bytes: Vec<u8>, is_stored: bool },
}

impl Connection {
    pub fn open(socket: UnixStream, request: Request, output: Output) -> Result<Self> {
        let status = StatusLine::new(request.target == Target::Command);
        protocol::send(&socket, &ToCollector::Record(Box::new(request)), &[])?;
        Ok(Self {
            inbox: protocol::inbox(&socket)?,
            socket,
            output,
            status,
            said: HashSet::new(),
            outcome: Outcome::Pending,
            is_open: true,
            is_stopping: false,
        })
    }

    /// Gives the signal that came first, if one did.
    pub async fn until_ready(&mut self, signals: &Signals) -> Result<Option<Signal>> {
        loop {
            tokio::select! {
                message = self.inbox.recv() => match message.map(|(message, _)| message) {
                    Some(FromCollector::Ready) => return Ok(None),
                    Some(FromCollector::Notice(text)) => self.say(text),
                    Some(FromCollector::Failed(text)) => return Err(anyhow!(text)),
                    _ => bail!("the collector ended before it was ready"),
                },
                received = signals.next() => match received?.signal {
                    Signal::SIGCHLD => {}
                    signal => return Ok(Some(signal)),
                },
            }
        }
    }

    pub fn stop(&mut self) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            let _ = protocol::send(&self.socket, &ToCollector::Stop, &[]);
        }
    }

    pub async fn handle_next(&mut self) {
        const GOES_ON: &str = "the job goes on, but is no longer recorded";
        let Some((message, bytes)) = self.inbox.recv().await else {
            if matches!(self.outcome, Outcome::Pending) {
                self.say(format!("the collector has died; {GOES_ON}"));
            }
            self.is_open = false;
            return self.status.clear();
        };
        match message {
            FromCollector::Ready => {}
            FromCollector::Progress(progress) => self.status.show(&progress),
            FromCollector::Notice(text) => self.say(text),
            FromCollector::Failed(text) => {
                self.say(format!("{text}; {GOES_ON}"));
                self.outcome = Outcome::Failed;
            }
            FromCollector::Profile { last: false } if self.output.is_stream => {}
            FromCollector::Profile { last } => {
                let stored = self.output.write(|file| file.write_all(&bytes));
                let message = stored.as_ref().err().map(|error| format!("{error:#}"));
                message
                    .filter(|text| last || !self.said.contains(text))
                    .into_iter()
                    .for_each(|text| self.say(text));
                if last {
                    self.outcome = Outcome::Profile { bytes, is_stored: stored.is_ok() };
                }
            }
        }
    }

    fn say(&mut self, text: String) {
        self.status.clear();
        say(&text);
        self.said.insert(text);
    }

    /// Whether the whole profile is stored.
    pub fn summarise(self) -> bool {
        let Outcome::Profile { bytes, is_stored } = self.outcome else { return false };
        let show = || -> Result<()> {
            let mut profile = file::decode(&bytes[..], u64::MAX)?;
            profile.notes.retain(|note| !self.said.contains(note));
            let mut summary = vec![b'\n'];
            text::write(&Analysis::new(&profile), &Extent::Summary, &mut summary)?;
            if is_stored && !self.output.is_stream {
                writeln!(summary, "\nFor more: sonde report {}", self.output.path.display())?;
            }
            Ok(io::stderr().write_all(&summary)?)
        };
        if let Err(error) = show() {
            say(&format!("{error:#}"));
        }
        is_stored
    }
}
