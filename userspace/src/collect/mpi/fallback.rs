//! The processes that the agent cannot enter. They get entry probes, which give counts and bytes,
//! and samples, which give an estimate of the time at each site.

use std::ops::ControlFlow;
use std::os::fd::{AsFd, OwnedFd};
use std::task::Context;

use anyhow::Result;
use hashbrown::HashMap;
use sonde_common::sample::{Header, ThreadState};
use sonde_common::task::Pid;

use super::agents::Refusal;
use super::bindings::Bindings;
use super::bursts::{Bursts, Missed};
use super::harvest::Ranks;
use super::running::Running;
use super::sighting;
use crate::collect::Recording;
use crate::collect::records::{Body, RecordSource};
use crate::collect::unwind::Unwinder;
use crate::kernel::perf::Subject;
use crate::kernel::perf::sampler::{self, Sampler};
use crate::kernel::proc;
use crate::kernel::programs::Ring;
use crate::kernel::system::now_ns;
use crate::profile::Id;
use crate::profile::mpi::{InFlight, Probes, Rank, Site, Spread};

/// The share of a process's time that its entry probes may take.
pub const BUDGET: f64 = 0.05;

/// A thread that has stayed in one call for this long is reported as being in it.
const STUCK_NS: u64 = 200_000_000;

pub struct Fallback {
    program: OwnedFd,
    ring: Ring,
    period_ns: u64,
    unwinder: Unwinder,
    processes: HashMap<Pid, Probed>,
}

#[derive(Default)]
struct Probed {
    /// One for each library.
    bursts: Vec<Bursts>,
    samplers: Vec<Sampler>,
    /// It had made no call that counts when its probes went in.
    is_early: bool,
    /// For the profile, if it turns out to be a rank.
    note: String,
    sampled_ns: HashMap<Id<Site>, u64>,
    /// By thread.
    stays: HashMap<Pid, Stay>,
    /// The [`first_epoch`](sonde_common::mpi::Rank::first_epoch) that those times are since.
    first_epoch: u32,
}

/// A stretch in which every sample found a thread at one site, and its process made no call.
struct Stay {
    site: Id<Site>,
    calls: u64,
    first_ns: u64,
    last_ns: u64,
}

impl Probed {
    fn add_sample(&mut self, sample: &Header, site: Option<Id<Site>>, calls: u64) {
        let (thread, time_ns) = (sample.thread, sample.time_ns);
        let is_paused = self.bursts.iter().any(|bursts| bursts.missed().is_paused());
        let stay = self.stays.remove(&thread);
        if let Some(site) = site.filter(|_| !is_paused) {
            let stay = stay.filter(|stay| (stay.site, stay.calls) == (site, calls));
            let first_ns = stay.map_or(time_ns, |stay| stay.first_ns);
            self.stays.insert(thread, Stay { site, calls, first_ns, last_ns: time_ns });
        }
    }
}

impl Fallback {
    pub fn new(recording: &mut Recording) -> Result<Self> {
        Ok(Self {
            program: recording.programs.perf_program("mpi_sample")?,
            ring: recording.programs.ring("MPI_SAMPLES")?,
            period_ns: 1_000_000_000 / u64::from(recording.settings.frequency),
            unwinder: Unwinder::default(),
            processes: HashMap::new(),
        })
    }

    /// Takes on a process whose probes are in.
    pub fn add(&mut self, refusal: &Refusal, bursts: Bursts) -> Result<()> {
        let (pid, reason) = (refusal.pid, &refusal.reason);
        let name = proc::name(pid).unwrap_or_default();
        let note = format!(
            "{name} has entry probes in place of the agent, so its MPI times are estimates: {reason}"
        );
        let probed = self.processes.entry(pid).or_default();
        (probed.note, probed.is_early) = (note, refusal.is_early);
        probed.bursts.push(bursts);
        if probed.samplers.is_empty() {
            for thread in proc::threads(pid) {
                let clock = [sampler::clock(self.period_ns)];
                probed.samplers.extend(Sampler::open(
                    &clock,
                    Subject::Thread(thread),
                    self.program.as_fd(),
                )?);
            }
        }
        Ok(())
    }

    pub fn end(&mut self, pid: Pid) {
        if let Some(probed) = self.processes.get_mut(&pid) {
            probed.bursts.iter_mut().for_each(Bursts::cancel);
            probed.samplers.clear();
        }
    }

    pub fn end_all(&mut self) {
        self.processes
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|pid| self.end(pid));
    }

    pub fn is_filling(&self, context: &mut Context) -> bool {
        self.ring.is_filling(context)
    }

    /// Adds the samples that are there to their sites.
    pub fn drain(&mut self, recording: &mut Recording, ranks: &mut Ranks, bindings: &Bindings) {
        let start_ns = recording.refresh();
        let by_pid: HashMap<_, _> =
            ranks.running.values().map(|running| (running.raw.pid, running)).collect();
        self.ring.drain(&mut |record| {
            let (sample, Body::Tick(tick)) = (&record.header, record.body) else {
                return ControlFlow::Continue(());
            };
            let life = recording.spaces.life(sample.pid, sample.time_ns);
            if let (Some(probed), Some(life)) = (self.processes.get_mut(&sample.pid), life) {
                let running = by_pid.get(&sample.pid);
                let rank = running.map(|running| &running.raw);
                if let Some(rank) = rank.filter(|rank| rank.first_epoch != probed.first_epoch) {
                    (probed.first_epoch, probed.sampled_ns) = (rank.first_epoch, HashMap::new());
                }
                let walk = self.unwinder.unwind(record, life, &mut recording.places);
                let sighting =
                    sighting::find(walk.places, bindings, &mut ranks.sites, &mut recording.places);
                // A thread that is in the kernel at the very start of the function is in its probe.
                let sighting = sighting.filter(|seen| {
                    seen.operation.recipe.kind.is_counted()
                        && (seen.depth > 0 || sample.state == ThreadState::USER)
                });
                let is_paused =
                    rank.is_some_and(|rank| rank.since_ns == 0 && rank.stopped_ns < sample.time_ns);
                let calls = running.map_or(0, |running| running.meter.calls + running.meter.polls);
                probed.add_sample(sample, sighting.as_ref().map(|seen| seen.site), calls);
                if let Some(seen) = sighting.filter(|_| !is_paused) {
                    *probed.sampled_ns.entry(seen.site).or_default() += tick.weight_ns;
                }
            }
            if sample.time_ns > start_ns {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
    }

    /// Puts the estimates into a rank that has just been harvested.
    pub fn complete(&self, running: &Running, rank: &mut Rank) {
        let Some(probed) =
            self.processes.get(&running.raw.pid).filter(|_| rank.probes == Probes::Kernel)
        else {
            return;
        };
        (rank.sampled, rank.late) = (true, rank.late && !probed.is_early);
        (rank.timeline, rank.threaded) = Default::default();
        let end_ns = if running.raw.since_ns == 0 {
            running.raw.stopped_ns
        } else {
            running.died_ns.unwrap_or(now_ns())
        };
        for missed in probed.bursts.iter().map(Bursts::missed).filter(|missed| missed.since_ns != 0)
        {
            rank.in_bursts = true;
            scale_up(rank, running, &missed, end_ns);
        }
        for (site, sums) in &mut rank.sites {
            sums.sampled_ns = probed.sampled_ns.get(site).copied().unwrap_or(0);
        }
        let calls = running.meter.calls + running.meter.polls;
        let is_stuck = |stay: &&Stay| {
            stay.calls == calls
                && stay.last_ns - stay.first_ns >= STUCK_NS
                && stay.last_ns + STUCK_NS >= end_ns
        };
        for &Stay { site, first_ns, last_ns, .. } in probed.stays.values().filter(is_stuck) {
            // Its time is among the site's samples already.
            let waited_ns = last_ns - first_ns;
            rank.in_flight.push(InFlight {
                site,
                waited_ns,
                began_earlier: true,
                overlapped_ns: waited_ns,
            });
        }
    }

    /// Why these processes have no agent, where they have entry probes.
    pub fn notes(&self, pids: impl Iterator<Item = Pid>) -> impl Iterator<Item = String> {
        pids.filter_map(|pid| Some(self.processes.get(&pid)?.note.clone()))
    }

    /// Forgets the processes that have ended, once their ranks are complete.
    pub fn retain(&mut self, stays: impl Fn(Pid) -> bool) {
        self.processes
            .retain(|&pid, probed| stays(pid) || !probed.bursts.iter().all(Bursts::has_ended));
    }
}

/// Shares the hits that were missed among the sites that were in use meanwhile.
fn scale_up(rank: &mut Rank, running: &Running, missed: &Missed, end_ns: u64) {
    let is_busy = |site: &Id<Site>| {
        running.last_calls.get(site).is_some_and(|&last_ns| last_ns >= missed.since_ns)
    };
    let seen: u64 =
        rank.sites.iter().filter(|(site, _)| is_busy(site)).map(|(_, sums)| sums.calls).sum();
    let factor = 1.0 + missed.hits(end_ns) / seen.max(1) as f64;
    let scaled = |number: u64| (number as f64 * factor).round() as u64;
    // One that was called a few times is more likely a step of the program than part of its loop.
    for (_, sums) in rank.sites.iter_mut().filter(|(site, sums)| is_busy(site) && sums.calls >= 10)
    {
        (sums.calls, sums.large) = (scaled(sums.calls), scaled(sums.large));
        sums.sized =
            Spread { count: scaled(sums.sized.count), sum: scaled(sums.sized.sum), ..sums.sized };
    }
}
