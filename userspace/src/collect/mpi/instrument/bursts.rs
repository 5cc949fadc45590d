//! Keeps the cost of one process's probes within a budget.
//!
//! The probes stay in while hits are rare. Otherwise they go in for short bursts, and what they miss
//! in between is estimated.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use sonde_common::task::{Pid, Process};

use crate::collect::mpi::missed::{Missed, SharedMissed};
use crate::kernel::map::Map;
use crate::kernel::system::now_ns;
use crate::kernel::uprobes::Link;

const WATCH: Duration = Duration::from_millis(50);
const BURST: Duration = Duration::from_millis(3);
const MIN_PAUSE: Duration = Duration::from_millis(200);

/// A pause is at least this many times as long as attaching and detaching took.
const PAUSE_FACTOR: u64 = 10;

pub struct Request {
    pub pid: Pid,
    /// The first probes stay in, and the second may go in and out. Both have `Scope::Chosen`.
    pub steady: Arc<Link>,
    pub frequent: Arc<Link>,
    pub processes: Map<Pid, Process>,
    /// A hit costs this much, and this much more if the kernel single-steps it.
    pub hit_ns: u64,
    pub stepping_ns: u64,
    /// Hits may take this share of the time.
    pub budget: f64,
    /// This is asked once the probes are in, for [`Missed::is_early`].
    pub is_early: Box<dyn Fn() -> bool + Send>,
}

/// The thread that switches one process's probes. Dropping it waits until the probes are out.
pub struct Bursts {
    stop: Option<mpsc::Sender<()>>,
    attached: mpsc::Receiver<Result<()>>,
    pub missed: SharedMissed,
    thread: Option<JoinHandle<()>>,
}

impl Bursts {
    pub fn start(request: Request) -> Result<Self> {
        let ((stop, stopped), (done, attached)) = (mpsc::channel(), mpsc::channel());
        let missed = SharedMissed::default();
        let shared = missed.clone();
        let thread = std::thread::Builder::new().spawn(move || {
            let sleep = |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if let Err(error) = run(&request, &shared, &sleep, || drop(done.send(Ok(())))) {
                let _ = done.send(Err(error));
            }
        })?;
        Ok(Self { stop: Some(stop), attached, missed, thread: Some(thread) })
    }

    /// Tells whether the probes have gone in for the first time, or gives `None` if that is not yet known.
    pub fn outcome(&self, patience: Duration) -> Option<Result<()>> {
        match self.attached.recv_timeout(patience) {
            Err(RecvTimeoutError::Timeout) => None,
            outcome => Some(outcome.unwrap_or(Ok(()))),
        }
    }

    /// Returns the error with which the thread has ended, unless [`Self::outcome`] has given it.
    pub fn failure(&self) -> Option<anyhow::Error> {
        self.attached.try_iter().find_map(Result::err)
    }

    /// Begins to take the probes out.
    pub fn cancel(&mut self) {
        self.stop = None;
    }

    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Bursts {
    fn drop(&mut self) {
        self.cancel();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The hits of a process up to some time, and what they have cost.
#[derive(Clone, Copy)]
struct Reading {
    time_ns: u64,
    hits: u64,
    cost_ns: u64,
}

/// `sleep` gives false once it is time to end.
fn run(
    request: &Request,
    missed: &SharedMissed,
    sleep: &dyn Fn(Duration) -> bool,
    attached: impl FnOnce(),
) -> Result<()> {
    let read = || {
        let (hits, stepped) = request
            .processes
            .get(request.pid)
            .map_or((0, 0), |own| (own.mpi_hits, own.stepped_mpi_hits));
        Reading {
            time_ns: now_ns(),
            hits,
            cost_ns: hits * request.hit_ns + stepped * request.stepping_ns,
        }
    };
    // The probes of Init go in last, so a rank whose Init is seen misses nothing.
    let mut probes = request.frequent.reach(request.pid)?;
    let _steady = request.steady.reach(request.pid)?;
    missed.set(Missed { is_early: (request.is_early)(), ..Missed::default() });
    attached();
    let (mut window, mut before_attaching) = (WATCH, read());
    loop {
        let start = read();
        if !sleep(window) {
            return Ok(());
        }
        let end = read();
        let (time_ns, cost_ns) = (
            (end.time_ns - start.time_ns) as f64,
            end.cost_ns.saturating_sub(start.cost_ns) as f64,
        );
        if cost_ns <= time_ns * request.budget {
            (window, before_attaching) = (WATCH, end);
            continue;
        }
        drop(probes);
        let detached = read();
        // Without the probes, the process would have made those hits in less time.
        let rate =
            end.hits.saturating_sub(start.hits) as f64 / (time_ns - cost_ns).max(time_ns / 50.0);
        let since_ns = Some(missed.get().since_ns).filter(|&ns| ns != 0).unwrap_or(start.time_ns);
        missed.set(Missed { since_ns, pause: Some((detached.time_ns, rate)), ..missed.get() });
        let switching_ns =
            start.time_ns - before_attaching.time_ns + detached.time_ns - end.time_ns;
        let all_cost_ns = detached.cost_ns.saturating_sub(before_attaching.cost_ns) as f64;
        let pause_ns = (switching_ns * PAUSE_FACTOR).max((all_cost_ns / request.budget) as u64);
        if !sleep(MIN_PAUSE.max(Duration::from_nanos(pause_ns))) {
            return Ok(());
        }
        (window, before_attaching) = (BURST, read());
        probes = request.frequent.reach(request.pid)?;
        let hits = missed.get().hits_until(before_attaching.time_ns);
        missed.set(Missed { hits, pause: None, ..missed.get() });
    }
}
