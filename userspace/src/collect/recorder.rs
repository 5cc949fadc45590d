//! One recording, from its request to its last profile.

use std::ffi::OsString;
use std::future::poll_fn;
use std::path::Path;
use std::sync::Arc;
use std::task::Poll;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use sonde_common::config::State;
use sonde_common::task::Pid;

use super::Collector;
use super::calls::Calls;
use super::counters::{Counters, LAST_TURN_NS};
use super::folding::Folding;
use super::holds::Holds;
use super::members::Members;
use super::mpi::Mpi;
use super::overhead;
use super::recording::Recording;
use super::samples::Samples;
use super::settings::Family;
use super::watchdog::Watchdog;
use crate::arch::SYSTEM_LOADER;
use crate::kernel::programs::Logger;
use crate::kernel::system::{has_descriptors, host_name, kernel_release, now_ns, online_cpus};
use crate::kernel::uprobes::{self, Detaching};
use crate::profile::counters::Pricing;
use crate::profile::{Id, Profile, Run};
use crate::session::protocol::{Client, Launcher, Progress, Request};
use crate::session::writer::Writer;
use crate::target::agent::permission::Permission;
use crate::target::modules::{Access, Module, Modules};
use crate::target::running::Target;
use crate::target::spaces::{News, Spaces};

/// For the maps, the programs and the events of a small machine. Each binary takes another.
const FEWEST_DESCRIPTORS: usize = 110;

const NEW_CPU: &str =
    "CPUs that came online: nothing is counted on them, nor sampled by -a and --cgroup";

/// What cannot wait for the next poll.
pub enum Cause {
    /// The target has started, ended or mapped something, and may be held for that.
    Target,
    Collector,
}

pub struct Recorder {
    // Probes go before the programs that they run.
    collectors: Vec<Box<dyn Collector>>,
    holds: Holds,
    _watchdog: Watchdog,
    members: Members,
    logger: Option<Logger>,
    recording: Recording,
    run: Run,
    pricing: Pricing,
    start_ns: u64,
    online: Vec<u32>,
}

impl Recorder {
    pub fn start(request: Request, client: Client) -> Result<Self> {
        let Request { settings, target, command, predicted, pricing, job } = request;
        ensure!(
            has_descriptors(FEWEST_DESCRIPTORS),
            "sonde needs {FEWEST_DESCRIPTORS} free file descriptors, and may not raise its limit; raise ulimit -Hn"
        );
        let debug_directories = settings.debug_dir.iter().map(Into::into).collect();
        let user = client.user.clone();
        let reads_all_mapped = client.may_see_all
            && user.as_ref().is_some_and(|user| !target.belongs_to(user.uid.as_raw()));
        let modules = Modules::new(Access { debug_directories, user, reads_all_mapped });
        let permission = Permission {
            user: client.user.as_ref().map(|user| (user.uid.as_raw(), user.gid.as_raw())),
            is_launched: target == Target::Command,
        };
        let spaces = Spaces::new(modules, client.pid);
        let mut recording = Recording::new(settings, target == Target::System, spaces)?;
        recording.set(State::Stopped, 1)?;

        let mut collectors: Vec<Box<dyn Collector>> = Vec::new();
        if recording.settings.collect.contains(&Family::Mpi) {
            collectors.push(Box::new(Mpi::new(&mut recording, permission)?));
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
            _watchdog: Watchdog::start(recording.state.clone())?,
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
        recorder.foresee(&predicted)?;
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

    pub fn follow(&mut self, launcher: &Launcher) -> Result<()> {
        self.members.follow(Pid(launcher.pid), &mut self.recording, &mut self.collectors)?;
        self.catch_up()?;
        // The rank waits for the answer.
        self.recording.is_held = true;
        self.foresee(&launcher.predicted)?;
        self.run.ranks.push(launcher.rank);
        Ok(())
    }

    pub fn target_has_ended(&self) -> bool {
        self.members.have_all_ended(&self.recording)
    }

    pub async fn woken(&mut self) -> Cause {
        let urgent = poll_fn(|context| {
            let any = self.collectors.iter().any(|each| each.is_urgent(context));
            if any { Poll::Ready(()) } else { Poll::Pending }
        });
        tokio::select! {
            () = self.holds.waiting() => Cause::Target,
            () = self.recording.sideband.readable() => Cause::Target,
            () = urgent => Cause::Collector,
        }
    }

    pub fn attend_to(&mut self, cause: Cause) -> Result<()> {
        match cause {
            Cause::Target => self.catch_up().map(drop),
            Cause::Collector => self.poll(),
        }
    }

    /// Deals with all that the target has done, and releases the threads that wait for that.
    /// Returns the time up to which it did.
    fn catch_up(&mut self) -> Result<u64> {
        let time_ns = self.recording.refresh();
        self.members.end_hidden(&mut self.recording);
        // Dealing with news can make more.
        while let news @ [_, ..] = &self.recording.spaces.take_news()[..] {
            self.pass_on(news);
        }
        self.members.include_stragglers(&mut self.recording)?;
        self.collectors.iter_mut().for_each(|each| each.catch_up(&mut self.recording));
        self.recording.set(State::CaughtUp, time_ns)?;
        self.logger.iter_mut().for_each(Logger::flush);
        Ok(time_ns)
    }

    fn pass_on(&mut self, all: &[News]) {
        let mut adopted = Vec::new();
        for news in all {
            self.collectors.iter_mut().for_each(|each| each.notice(&mut self.recording, news));
            let outcome = match *news {
                News::Forked { .. } | News::Remapped(_) | News::Exec(_) | News::Hidden(_) => {
                    continue;
                }
                News::Born(pid) => {
                    self.holds.born(pid);
                    continue;
                }
                News::Died(pid) => {
                    self.holds.died(pid);
                    self.members.notice_if_hidden(&mut self.recording, pid);
                    continue;
                }
                News::Adopted(pid) => {
                    adopted.push(pid);
                    self.members.welcome(&mut self.recording, pid)
                }
                News::Mapped(pid, ref module) => {
                    self.recording.is_held = !adopted.contains(&pid);
                    self.mapped(Some(pid), module)
                }
            };
            // The job is running, and the rest of its profile is still worth having.
            if let Err(error) = outcome
                && self.recording.note(format!("{error:#}"))
            {
                log::warn!("{error:#}");
            }
        }
    }

    fn mapped(&mut self, pid: Option<Pid>, module: &Arc<Module>) -> Result<()> {
        let mut outcome = self.holds.mapped(&mut self.recording, module);
        for collector in &mut self.collectors {
            outcome = outcome.and(collector.mapped(&mut self.recording, pid, module));
        }
        outcome
    }

    pub fn poll(&mut self) -> Result<()> {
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
            new.for_each(|_| self.recording.lose(NEW_CPU));
        }
    }

    pub fn progress(&self) -> Progress {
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

    pub fn snapshot(&mut self, writer: &Writer) -> Result<()> {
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

    pub fn finish(mut self, writer: &Writer) -> Result<()> {
        self.recording.set(State::Stopped, 1)?;
        self.collectors.iter_mut().for_each(|each| each.stop());
        let mut profile = self.harvest()?;
        let waits = overhead::waits(&self.recording);
        self.recording.set(State::CaughtUp, u64::MAX)?;
        self.recording.set(State::NoHolds, 1)?;
        self.recording.set(State::Calibrating, 1)?;
        let holds = Detaching::start(std::mem::take(&mut self.holds.links));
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
        overhead::add(&mut run.overhead, waits);
        profile.notes = self.recording.notes.clone();
        writer.finish(profile, self.recording.places.take_fresh(), true);
        // The user need not wait for probes that no living process has, nor while the maps are freed.
        let is_gone = self.recording.spaces.living().next().is_none();
        let (idle, active) =
            links.into_iter().partition(|link| link.is_own || is_gone && link.is_for_family());
        uprobes::detach(active);
        // This puts back the code that was patched.
        self.collectors.clear();
        if is_gone {
            writer.close();
        }
        uprobes::detach(idle);
        drop(holds);
        writer.close();
        Ok(())
    }
}
