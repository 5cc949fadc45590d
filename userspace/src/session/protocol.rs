//! How `sonde record` and its collector talk: a line of JSON, then perhaps some raw bytes.
//!
//! Both ends are the same binary, so none of this is an interface.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sonde_common::task::Pid;
use tokio::sync::mpsc;

use crate::collect::settings::Settings;
use crate::profile::counters::Pricing;
use crate::profile::job::Job;
use crate::target::running::Target;
use crate::target::user::User;

/// Room for the longest command line, written as JSON.
const MAX_LINE_BYTES: u64 = 64 << 20;

/// The `sonde record` that a collector works for.
pub struct Client {
    pub pid: Pid,
    /// `None` for root.
    pub user: Option<User>,
    /// Not only the user's own processes.
    pub may_see_all: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Progress {
    pub seconds: u64,
    pub processes: u64,
    pub samples: u64,
    pub lost: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub settings: Settings,
    pub target: Target,
    /// Or words for the target.
    pub command: Vec<String>,
    pub pricing: Pricing,
    /// Binaries to probe before the command starts.
    pub predicted: Vec<OsString>,
    /// Under a launcher.
    pub job: Option<Job>,
}

/// A rank's `sonde record`, which is about to start its command.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launcher {
    /// For the answer.
    pub ticket: u64,
    pub pid: u32,
    pub rank: u32,
    pub predicted: Vec<OsString>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Arrival {
    pub request: Request,
    pub rank: u32,
    /// The host's, in the job's directory.
    pub file: OsString,
    pub directory: OsString,
}

/// The coordinator answers as a collector does.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToCoordinator {
    Arrive(Box<Arrival>),
    Leave { has_failed: bool },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToCollector {
    Record(Box<Request>),
    Follow(Launcher),
    /// Send a profile now.
    Snapshot,
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromCollector {
    Ready,
    Progress(Progress),
    Notice(String),
    Failed(String),
    /// Its file follows.
    Profile {
        last: bool,
    },
    Following {
        ticket: u64,
        refusal: Option<String>,
    },
    SnapshotSent,
    /// From a coordinator: the rank may exit.
    Done {
        summary: String,
    },
}

/// `length` is that of the bytes that follow.
pub fn line(message: &impl Serialize, length: usize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&(message, length))?;
    line.push(b'\n');
    Ok(line)
}

pub fn parse<T: DeserializeOwned>(line: &[u8]) -> Result<(T, u64)> {
    Ok(serde_json::from_slice(line)?)
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize, bytes: &[u8]) -> Result<()> {
    socket.write_all(&line(message, bytes.len())?)?;
    Ok(socket.write_all(bytes)?)
}

/// Messages with their bytes. It closes when the other end does.
pub type Inbox<T> = mpsc::Receiver<(T, Vec<u8>)>;

pub fn inbox<T: DeserializeOwned + Send + 'static>(socket: &UnixStream) -> Result<Inbox<T>> {
    let mut reader = BufReader::new(socket.try_clone()?);
    let (sender, inbox) = mpsc::channel(1);
    std::thread::Builder::new().spawn(move || {
        while receive(&mut reader).is_ok_and(|message| sender.blocking_send(message).is_ok()) {}
    })?;
    Ok(inbox)
}

fn receive<T: DeserializeOwned>(reader: &mut impl BufRead) -> Result<(T, Vec<u8>)> {
    let (mut line, mut bytes) = (Vec::new(), Vec::new());
    reader.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    let (message, length) = parse(&line)?;
    ensure!(reader.take(length).read_to_end(&mut bytes)? as u64 == length);
    Ok((message, bytes))
}
