//! Times some of the polling calls.
//!
//! A return probe doubles the cost of a call, and a program may poll millions of times. So the
//! return probes stay in while polls are rare, and otherwise go in for short bursts.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use sonde_common::config::State;

use crate::kernel::map::Map;
use crate::kernel::uprobes::{Link, Point, Scope, Uprobes};
use crate::target::modules::Module;

/// Timing this many a second costs about 1% of one CPU.
const RARE_PER_SECOND: f64 = 10_000.0;

const WATCH: Duration = Duration::from_millis(50);
const BURST: Duration = Duration::from_millis(3);
const MIN_PAUSE: Duration = Duration::from_millis(400);

/// A pause is at least this many times as long as attaching and detaching took.
const PAUSE_FACTOR: u32 = 10;

/// The bursts end when this is stopped or dropped.
pub struct Bursts {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Option<Link>>,
}

impl Bursts {
    pub fn start(
        uprobes: Arc<Uprobes>,
        state: Map<u32, u64>,
        module: Arc<Module>,
        points: Vec<Point>,
    ) -> Result<Self> {
        let attach = move || match module.elf() {
            Some(elf) => uprobes.attach("mpi_poll_return", &elf.file, &points, Scope::File),
            None => Ok(Link::default()),
        };
        let mut link = attach()?;
        let (stop, stopped) = mpsc::channel();
        let sleep = move |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
        let timed = move || state.get(State::TimedPolls as u32).unwrap_or(0);
        let thread = std::thread::Builder::new().spawn(move || {
            let (mut window, mut attaching) = (WATCH, Duration::ZERO);
            loop {
                let (before, start) = (timed(), Instant::now());
                if !sleep(window) {
                    return Some(link);
                }
                if timed().saturating_sub(before) as f64
                    <= RARE_PER_SECOND * start.elapsed().as_secs_f64()
                {
                    window = WATCH;
                    continue;
                }
                let start = Instant::now();
                drop(link);
                if !sleep(MIN_PAUSE.max((attaching + start.elapsed()) * PAUSE_FACTOR)) {
                    return None;
                }
                let start = Instant::now();
                link = attach()
                    .inspect_err(|error| log::warn!("polls are no longer timed: {error:#}"))
                    .ok()?;
                (window, attaching) = (BURST, start.elapsed());
            }
        })?;
        Ok(Self { stop, thread })
    }

    /// The return probes, if they are in.
    pub fn stop(self) -> Option<Link> {
        drop(self.stop);
        self.thread.join().ok()?
    }
}
