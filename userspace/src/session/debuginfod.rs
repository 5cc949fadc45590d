//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, into the cache that other tools use too.
//!
//! The collector says what it lacks once the recording has ended. The process that it works for does the
//! fetching, since that has the user's ids and variables.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::NamedTempFile;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use ureq::tls::{RootCerts, TlsConfig};

use crate::analyze::amount::bytes;
use crate::collect::symbolizer::WantedFile;
use crate::symbols::debug_file::cached_path;
use crate::target::user::User;

/// A server that sends nothing for this long is given up, unless `DEBUGINFOD_TIMEOUT` has another time.
const PATIENCE: Duration = Duration::from_secs(5);

/// An empty file in the cache says that no server had that build. elfutils believes it for this long.
const MISS_LASTS: Duration = Duration::from_secs(600);

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

fn servers() -> Vec<String> {
    let all = env::var("DEBUGINFOD_URLS").unwrap_or_default();
    // The other words are rules for checking signatures.
    let urls = all.split_whitespace().filter(|word| !word.starts_with("ima:"));
    urls.map(|url| url.trim_end_matches('/').to_owned()).collect()
}

fn number(variable: &str) -> Option<u64> {
    env::var(variable).ok()?.parse().ok().filter(|&number| number > 0)
}

/// Gives the folder of the cache, if there are servers. `user` is the one behind sudo.
pub fn cache(user: Option<&User>) -> Option<PathBuf> {
    let path = |variable| env::var_os(variable).filter(|own| !own.is_empty()).map(PathBuf::from);
    let home = user.and_then(User::home).or_else(|| path("HOME"));
    let old =
        home.as_ref().map(|home| home.join(".debuginfod_client_cache")).filter(|own| own.is_dir());
    let usual = || {
        Some(
            path("XDG_CACHE_HOME")
                .or(home.map(|home| home.join(".cache")))?
                .join("debuginfod_client"),
        )
    };
    let cache = path("DEBUGINFOD_CACHE_PATH").or(old).or_else(usual);
    std::path::absolute(cache.filter(|_| !servers().is_empty())?).ok()
}

pub enum Event {
    /// This is for the user to read.
    Message(String),
    /// The cache has all that can be had of the last files that were wanted.
    Done,
}

pub struct Downloads {
    requests: Option<mpsc::Sender<Vec<WantedFile>>>,
    cache: Option<PathBuf>,
    sender: UnboundedSender<Event>,
    events: UnboundedReceiver<Event>,
}

impl Downloads {
    pub fn new(cache: Option<PathBuf>) -> Self {
        let (sender, events) = unbounded_channel();
        Self { requests: None, cache, sender, events }
    }

    pub fn start(&mut self, wanted: Vec<WantedFile>) {
        if let Some(cache) = self.cache.take() {
            let (requests, queue) = mpsc::channel::<Vec<_>>();
            let mut fetcher = Fetcher { cache, servers: servers(), events: self.sender.clone() };
            let work = move || queue.iter().for_each(|wanted| fetcher.fetch_all(&wanted));
            self.requests = thread::Builder::new().spawn(work).ok().map(|_| requests);
        }
        if self.requests.as_ref().is_none_or(|requests| requests.send(wanted).is_err()) {
            let _ = self.sender.send(Event::Done);
        }
    }

    /// Stops waiting for the downloads, if they have begun.
    pub fn give_up(&mut self) {
        if self.requests.take().is_some() {
            (self.sender, self.events) = unbounded_channel();
            let _ = self.sender.send(Event::Done);
        }
    }

    pub async fn next(&mut self) -> Event {
        self.events.recv().await.unwrap_or(Event::Done)
    }
}

struct Fetcher {
    cache: PathBuf,
    /// These servers have not failed.
    servers: Vec<String>,
    events: UnboundedSender<Event>,
}

/// What a download's thread reports.
enum Step {
    /// So many bytes have come, of so many.
    Got(u64, Option<u64>),
    /// The result tells whether the server has the file.
    Ended(Result<bool>),
}

impl Fetcher {
    fn fetch_all(&mut self, wanted: &[WantedFile]) {
        for file in wanted {
            let path = cached_path(&self.cache, &file.build_id);
            let is_recent = |own: &fs::Metadata| {
                own.modified().ok()?.elapsed().ok().map(|age| age < MISS_LASTS)
            };
            if !fs::metadata(&path).is_ok_and(|own| own.len() > 0 || is_recent(&own) == Some(true))
            {
                self.fetch(file, &path);
            }
        }
        let _ = self.events.send(Event::Done);
    }

    fn fetch(&mut self, file: &WantedFile, path: &Path) {
        let servers = self.servers.clone();
        for server in &servers {
            match self.download(server, file, path) {
                Ok(true) => return,
                Ok(false) => {}
                Err(error) => {
                    self.say(format!(
                        "no more debug information is fetched from {server}: {error:#}"
                    ));
                    self.servers.retain(|own| own != server);
                }
            }
        }
        if !servers.is_empty() && servers == self.servers {
            let _ = path.parent().map(fs::create_dir_all);
            let _ = File::create(path);
        }
    }

    fn say(&self, text: String) {
        let _ = self.events.send(Event::Message(text));
    }

    /// A thread does the work, so that one time limit covers every way in which a server can be silent.
    fn download(&self, server: &str, file: &WantedFile, path: &Path) -> Result<bool> {
        let ((sender, steps), path) = (mpsc::channel(), path.to_owned());
        let url = format!("{server}/buildid/{}/debuginfo", file.build_id);
        thread::Builder::new()
            .spawn(move || sender.send(Step::Ended(transfer(&url, &path, &sender))))?;
        let patience = number("DEBUGINFOD_TIMEOUT").map_or(PATIENCE, Duration::from_secs);
        let (start, mut next_message) = (Instant::now(), Instant::now());
        loop {
            let step = steps.recv_timeout(patience);
            let (got, size) = match step.map_err(|_| anyhow!("it was silent for {patience:?}"))? {
                Step::Ended(outcome) => return outcome,
                Step::Got(got, size) => (got, size),
            };
            let is_slow =
                number("DEBUGINFOD_MAXTIME").is_some_and(|most| start.elapsed().as_secs() >= most);
            let is_large =
                number("DEBUGINFOD_MAXSIZE").is_some_and(|most| size.unwrap_or(got) > most);
            ensure!(
                !is_slow && !self.events.is_closed(),
                "it takes longer than DEBUGINFOD_MAXTIME"
            );
            if is_large {
                self.say(format!(
                    "the debug information of {} is larger than DEBUGINFOD_MAXSIZE",
                    file.name
                ));
                // That is no miss, which other tools would believe.
                return Ok(true);
            }
            if Instant::now() >= next_message {
                let of = size.map(|size| format!(" of {}", bytes(size as f64))).unwrap_or_default();
                self.say(format!(
                    "fetching the debug information of {}: {}{of}",
                    file.name,
                    bytes(got as f64)
                ));
                next_message = Instant::now() + PROGRESS_EVERY;
            }
        }
    }
}

/// It ends early once nobody listens to its steps.
fn transfer(url: &str, path: &Path, steps: &mpsc::Sender<Step>) -> Result<bool> {
    #[expect(
        deprecated,
        reason = "the files are public, and the other provider takes minutes to build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let tls = tls.unversioned_rustls_crypto_provider(provider).build();
    let agent =
        ureq::Agent::config_builder().tls_config(tls).user_agent("sonde").build().new_agent();
    let mut body = match agent.get(url).call() {
        Err(ureq::Error::StatusCode(404)) => return Ok(false),
        response => response?.into_body(),
    };
    let (size, folder) = (body.content_length(), path.parent().context("the cache has no folder")?);
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let (mut partial, mut reader) = (NamedTempFile::new_in(folder)?, body.as_reader());
    let (mut buffer, mut got) = (vec![0; 256 << 10], 0);
    while let length @ 1.. = reader.read(&mut buffer)? {
        partial.write_all(&buffer[..length])?;
        got += length as u64;
        steps.send(Step::Got(got, size)).ok().context("it was given up")?;
    }
    partial.persist(path)?;
    Ok(true)
}
