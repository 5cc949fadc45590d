//! One recording, from its request to its last profile.

use std::ffi::OsString;
use std::future::poll_fn;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use sonde_common::config::State;
use sonde_common::task::Pid;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::calls::Calls;
use super::counters::{Counters, LAST_TURN_NS};
use super::folding::Folding;
use super::holds::Holds;
use super::members::Members;
use super::mpi::Mpi;
use super::protocol::{
    self, Client, FromCollector, Inbox, Launcher, Progress, Request, ToCollector,
};
use super::recording::Recording;
use super::samples::Samples;
use super::settings::Family;
use super::writer::Writer;
use super::{Collector, POLL_EVERY};
use crate::kernel::programs::Logger;
use crate::kernel::signals::ENDING;
use crate::kernel::system::{
    has_descriptors, host_name, kernel_release, now_ns, online_cpus, run_first,
};
use crate::kernel::uprobes;
use crate::profile::counters::Pricing;
use crate::profile::{Id, Profile, Run};
use crate::symbols::SYSTEM_LOADER;
use crate::target::modules::{Access, Module, Modules};
use crate::target::running::Target;
use crate::target::spaces::{News, Spaces};

/// With the time to write one, a killed run loses at most 5 s.
const SNAPSHOT_EVERY: Duration = Duration::from_secs(4);

/// For a job that is killed early, and sonde with it.
const EARLY_SNAPSHOT: Duration = Duration::from_secs(1);

/// For the maps, the programs and the events of a small machine. Each binary takes another.
const FEWEST_DESCRIPTORS: usize = 110;

const PROGRESS_EVERY: Duration = Duration::from_secs(1);

/// Records for the `client` at the other end of `socket`.
pub async fn serve(socket: UnixStream, client: Client) -> Result<()> {
    let mut inbox = protocol::inbox(&socket)?;
    let (writer, thread) = Writer::start(socket)?;
    let _ = log::set_boxed_logger(Box::new(writer.clone()));
    std::panic::set_hook(Box::new(|panic| log::error!("the collector {panic}")));
    if let Err(error) = record(&mut inbox, &writer, client).await {
        writer.send(FromCollector::Failed(format!("{error:#}")));
    }
    writer.close();
    let _ = thread.join();
    Ok(())
}

async fn record(inbox: &mut Inbox<ToCollector>, writer: &Writer, client: Client) -> Result<()> {
    let Some((ToCollector::Record(request), _)) = inbox.recv().await else {
        bail!("no request came")
    };
    let debug = request.settings.debug;
    log::set_max_level(if debug { log::LevelFilter::Debug } else { log::LevelFilter::Warn });
    let is_launched = request.job.is_some();
    // Slurm signals every process of a step. The collector ends with its client instead.
    for ending in ENDING.into_iter().filter(|_| is_launched) {
        drop(signal(SignalKind::from_raw(ending as i32))?);
    }
    let mut recorder = Recorder::start(*request, client)?;
    // From here on, threads spin until this one has seen to them.
    run_first();
    writer.send(FromCollector::Ready);

    let [mut polls, mut progress, mut snapshots] = [POLL_EVERY, PROGRESS_EVERY, SNAPSHOT_EVERY]
        .map(|period| {
            let mut timer = interval_at(Instant::now() + period, period);
            timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
            timer
        });
    if is_launched {
        // At once, or an older job's file could pass for this one's.
        recorder.snapshot(writer)?;
    }
    snapshots.reset_after(EARLY_SNAPSHOT);
    while !recorder.members.have_all_ended(&recorder.recording) {
        let urgent = poll_fn(|context| {
            let any = recorder.collectors.iter().any(|each| each.is_urgent(context));
            if any { Poll::Ready(()) } else { Poll::Pending }
        });
        tokio::select! {
            () = recorder.holds.waiting() => recorder.catch_up().map(drop)?,
            () = recorder.recording.sideband.readable() => recorder.catch_up().map(drop)?,
            () = urgent => recorder.poll()?,
            _ = polls.tick() => recorder.poll()?,
            _ = progress.tick() => writer.send(FromCollector::Progress(recorder.progress())),
            _ = snapshots.tick() => if !writer.is_busy() {
                recorder.snapshot(writer)?;
            },
            received = inbox.recv() => match received {
                Some((ToCollector::Follow(launcher), _)) => {
                    let refusal = recorder.follow(&launcher).err().map(|error| format!("{error:#}"));
                    writer.send(FromCollector::Following { ticket: launcher.ticket, refusal });
                }
                Some((ToCollector::Snapshot, _)) => {
                    recorder.snapshot(writer)?;
                    writer.send(FromCollector::SnapshotSent);
                }
                _ => break,
            },
        }
    }
    recorder.finish(writer)
}

struct Recorder {
    // Probes go before the programs that they run.
    collectors: Vec<Box<dyn Collector>>,
    holds: Holds,
    members: Members,
    logger: Option<Logger>,
    recording: Recording,
    run: Run,
    pricing: Pricing,
    start_ns: u64,
    online: Vec<u32>,
}

impl Recorder {
    fn start(request: Request, client: Client) -> Result<Self> {
        let Request { settings, target, command, foreseen, pricing, job } = request;
        ensure!(
            has_descriptors(FEWEST_DESCRIPTORS),
            "sonde needs {FEWEST_DESCRIPTORS} free file descriptors, and may not raise its limit; raise ulimit -Hn"
        );
        let debug_directories = settings.debug_dir.iter().map(Into::into).collect();
        let modules = Modules::new(Access { debug_directories, user: client.user.clone() });
        let spaces = Spaces::new(modules, [Pid(std::process::id()), client.pid]);
        let mut recording = Recording::new(settings, target == Target::System, spaces)?;
        recording.set(State::Stopped, 1)?;

        let mut collectors: Vec<Box<dyn Collector>> = Vec::new();
        if recording.settings.collect.contains(&Family::Mpi) {
            collectors.push(Box::new(Mpi::new(&mut recording)?));
        }
        if !recording.settings.calls.is_empty() {
            collectors.push(Box::new(Calls::new(&recording)?));
        }

        if recording.settings.collect.contains(&Family::Counters) {
            collectors.push(Box::new(Counters::new(&mut recording)?));
        }
        if recording.settings.takes_samples() {
            collectors.push(Box::new(Samples::new(&mut recording)?));
        }
        let mut recorder = Self {
            holds: Holds::new(&mut recording)?,
            members: Members::attach(target, &client, &mut recording, &mut collectors)?,
            collectors,
            logger: recording.settings.debug.then(|| recording.programs.logger()).transpose()?,
            recording,
            run: Run {
                host: host_name(),
                kernel: kernel_release(),
                command,
                nonce: fastrand::u64(..),
                job,
                ..Run::default()
            },
            pricing,
            start_ns: 0,
            online: online_cpus()?,
        };
        recorder.foresee(&foreseen)?;
        recorder.foresee(&[SYSTEM_LOADER.into()])?;
        recorder.catch_up()?;
        recorder.run.started_s = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        recorder.start_ns = now_ns();
        recorder.recording.set(State::Stopped, 0)?;
        Ok(recorder)
    }

    fn foresee(&mut self, binaries: &[OsString]) -> Result<()> {
        for path in binaries {
            if let Ok(module) = self.recording.spaces.modules.named(Path::new(path)) {
                self.mapped(None, &module)?;
            }
        }
        Ok(())
    }

    fn follow(&mut self, launcher: &Launcher) -> Result<()> {
        self.members.follow(Pid(launcher.pid), &mut self.recording, &mut self.collectors)?;
        self.catch_up()?;
        // The rank waits for the answer.
        self.recording.is_held = true;
        self.foresee(&launcher.foreseen)?;
        self.run.ranks.push(launcher.rank);
        Ok(())
    }

    /// Deals with all that the target has done, and releases the threads that wait for that.
    /// Returns the time up to which it did.
    fn catch_up(&mut self) -> Result<u64> {
        let time_ns = self.recording.refresh();
        let mut adopted = Vec::new();
        for news in self.recording.spaces.take_news() {
            let outcome = match news {
                News::Born(pid) => {
                    self.holds.born(pid);
                    continue;
                }
                News::Died(pid) => {
                    self.holds.died(pid);
                    continue;
                }
                News::Adopted(pid) => {
                    adopted.push(pid);
                    self.members.welcome(&mut self.recording, pid)
                }
                News::Mapped(pid, module) => {
                    self.recording.is_held = !adopted.contains(&pid);
                    self.mapped(Some(pid), &module)
                }
            };
            // The job is running, and the rest of its profile is still worth having.
            if let Err(error) = outcome
                && self.recording.note(format!("{error:#}"))
            {
                log::warn!("{error:#}");
            }
        }
        self.members.include_stragglers(&mut self.recording)?;
        self.recording.set(State::CaughtUp, time_ns)?;
        self.logger.iter_mut().for_each(Logger::flush);
        Ok(time_ns)
    }

    fn mapped(&mut self, pid: Option<Pid>, module: &Arc<Module>) -> Result<()> {
        let mut outcome = self.holds.mapped(&mut self.recording, module);
        for collector in &mut self.collectors {
            outcome = outcome.and(collector.mapped(&mut self.recording, pid, module));
        }
        outcome
    }

    fn poll(&mut self) -> Result<()> {
        self.notice_new_cpus();
        self.members.find_newcomers(&mut self.recording);
        self.collectors.iter_mut().try_for_each(|each| each.poll(&mut self.recording))?;
        self.catch_up().map(drop)
    }

    /// The kernel ends a CPU's own events when it goes offline, and never starts them again.
    fn notice_new_cpus(&mut self) {
        let Ok(online) = online_cpus() else { return };
        let before = std::mem::replace(&mut self.online, online);
        if self.members.are_open_ended()
            || self.recording.settings.collect.contains(&Family::Counters)
        {
            let new = self.online.iter().filter(|cpu| before.binary_search(cpu).is_err());
            new.for_each(|_| self.recording.lose("CPUs that came online: nothing is counted on them, nor sampled by -a and --cgroup"));
        }
    }

    fn progress(&self) -> Progress {
        Progress {
            seconds: (now_ns() - self.start_ns) / 1_000_000_000,
            processes: self.recording.spaces.processes.len() as u64 + self.run.summed_processes,
            samples: self.recording.samples,
            lost: self.recording.losses().iter().map(|loss| loss.count).sum(),
        }
    }

    fn harvest(&mut self) -> Result<Profile> {
        let time_ns = self.catch_up()?;
        let recording = &mut self.recording;
        if !has_descriptors(4) {
            recording.note("sonde ran out of file descriptors, so some binaries were neither probed nor named (raise ulimit -Hn)".into());
        }
        let mut profile = Profile::default();
        self.collectors.iter_mut().try_for_each(|each| each.harvest(recording, &mut profile))?;
        recording.spaces.forget_before(time_ns.saturating_sub(LAST_TURN_NS));
        self.members.drop_leavers(recording);
        let duration_ns = time_ns - self.start_ns;
        profile.runs.add(Run { duration_ns, partial: true, ..self.run.clone() });
        profile.processes = recording.spaces.processes.clone();
        profile.threads = recording.spaces.threads.clone();
        profile.counters.pricing = self.pricing.clone();
        profile.losses = recording.losses();
        let ids = profile
            .processes
            .iter()
            .map(|row| row.pid)
            .chain(profile.threads.iter().map(|row| row.tid));
        if ids.chain(profile.counters.rows.iter().map(|(owner, _)| owner.tid)).any(|id| id == 0) {
            recording.note("the idlest of the processes and threads that ended are summed by name, under the id 0 (raise --max-ended)".into());
        }
        profile.notes = recording.notes.clone();
        Ok(profile)
    }

    fn snapshot(&mut self, writer: &Writer) -> Result<()> {
        let draft = self.harvest()?;
        self.fold(&draft);
        writer.finish(draft, self.recording.places.take_fresh(), false);
        Ok(())
    }

    fn fold(&mut self, latest: &Profile) {
        let limit = self.recording.settings.max_ended.unwrap_or(if self.members.are_open_ended() {
            1000
        } else {
            1 << 16
        });
        let Some(folding) = Folding::apply(&mut self.recording.spaces, latest, limit as usize)
        else {
            return;
        };
        self.collectors.iter_mut().for_each(|each| each.fold(&folding));
        self.run.summed_processes += folding.count;
    }

    fn finish(mut self, writer: &Writer) -> Result<()> {
        self.recording.set(State::Stopped, 1)?;
        let mut profile = self.harvest()?;
        self.recording.set(State::CaughtUp, u64::MAX)?;
        self.recording.set(State::NoHolds, 1)?;
        self.recording.set(State::Calibrating, 1)?;
        let holds = std::mem::take(&mut self.holds.links);
        let holds = std::thread::Builder::new().spawn(|| uprobes::detach(holds))?;
        let mut links = Vec::new();
        let run = &mut profile.runs[Id::new(0)];
        run.partial = false;
        for collector in &mut self.collectors {
            match collector.finish(&mut self.recording, &mut links) {
                Ok(overhead) => run.overhead.extend(overhead),
                Err(error) => {
                    self.recording.note(format!("the overhead is not known: {error:#}"));
                }
            }
        }
        profile.notes = self.recording.notes.clone();
        writer.finish(profile, self.recording.places.take_fresh(), true);
        // The user need not wait for probes that no living process has, nor while the maps are freed.
        let is_gone = self.recording.spaces.living().next().is_none();
        let (idle, active) =
            links.into_iter().partition(|link| link.is_own || is_gone && link.is_for_family());
        uprobes::detach(active);
        if is_gone {
            writer.close();
        }
        uprobes::detach(idle);
        let _ = holds.join();
        writer.close();
        Ok(())
    }
}
