//! How `sonde record` and its collector talk: a line of JSON, then perhaps some raw bytes.
//!
//! Both ends are the same binary, so none of this is an interface.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

/// Room for the longest command line, written as JSON.
const MAX_LINE_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Family {
    /// MPI calls by rank and callsite
    Mpi,
    /// None of these
    None,
}

/// What to measure, and the limits.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
pub struct Settings {
    /// What to measure, separated by commas
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        ignore_case = true,
        default_value = "mpi"
    )]
    pub collect: Vec<Family>,
    /// Count the MPI messages of at least this size as large
    #[arg(long, value_name = "BYTES", default_value_t = 65536)]
    pub message_threshold: u64,
    /// Look for separate debug files here too; repeatable
    #[arg(long, value_name = "DIR")]
    pub debug_dir: Vec<OsString>,
    /// The most processes, and the most threads, alive at once
    #[arg(long, value_name = "N", default_value_t = 65536, value_parser = limit(), help_heading = "Limits")]
    pub max_tasks: u32,
    /// The most MPI sites, counted once for each thread that calls them
    #[arg(long, value_name = "N", default_value_t = 1 << 20, value_parser = limit(), help_heading = "Limits")]
    pub max_sites: u32,
    /// Log what the collector and its eBPF programs do
    #[arg(long)]
    pub debug: bool,
}

fn limit() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=1 << 26)
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub settings: Settings,
    pub command: Vec<String>,
    /// Binaries to probe before the command starts.
    pub foreseen: Vec<OsString>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToCollector {
    Record(Box<Request>),
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromCollector {
    Ready,
    Notice(String),
    Failed(String),
    /// Its file follows.
    Profile {
        last: bool,
    },
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize, bytes: &[u8]) -> Result<()> {
    let mut line = serde_json::to_vec(&(message, bytes.len()))?;
    line.push(b'\n');
    socket.write_all(&line)?;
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
    let (message, length) = serde_json::from_slice(&line)?;
    ensure!(reader.take(length).read_to_end(&mut bytes)? as u64 == length);
    Ok((message, bytes))
}
