//! One recording, from its request to its last profile.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use sonde_common::config::State;
use sonde_common::task::{Pid, Role};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::holds::Holds;
use super::protocol::{self, Family, FromCollector, Inbox, Request, ToCollector};
use super::recording::Recording;
use super::writer::Writer;
use super::{Collector, mpi};
use crate::kernel::perf::Subject;
use crate::kernel::perf::sideband::Sideband;
use crate::kernel::programs::Logger;
use crate::kernel::system::{host_name, kernel_release, now_ns};
use crate::kernel::uprobes;
use crate::profile::{Id, Profile, Run};
use crate::symbols::SYSTEM_LOADER;
use crate::target::modules::{Access, Module, Modules};
use crate::target::spaces::{News, Spaces};
use crate::target::user::User;

/// With the time to write one, a killed run loses at most 5 s.
const SNAPSHOT_EVERY: Duration = Duration::from_secs(4);

const SIDEBAND_BYTES: usize = 512 << 10;

/// Records for the process `client` at the other end of `socket`.
pub async fn serve(socket: UnixStream, client: Pid, user: Option<User>) -> Result<()> {
    let mut inbox = protocol::inbox(&socket)?;
    let (writer, thread) = Writer::start(socket)?;
    let _ = log::set_boxed_logger(Box::new(writer.clone()));
    std::panic::set_hook(Box::new(|panic| log::error!("the collector {panic}")));
    if let Err(error) = record(&mut inbox, &writer, client, user).await {
        writer.send(FromCollector::Failed(format!("{error:#}")));
    }
    writer.close();
    let _ = thread.join();
    Ok(())
}

async fn record(
    inbox: &mut Inbox<ToCollector>,
    writer: &Writer,
    client: Pid,
    user: Option<User>,
) -> Result<()> {
    let Some((ToCollector::Record(request), _)) = inbox.recv().await else {
        bail!("no request came")
    };
    let debug = request.settings.debug;
    log::set_max_level(if debug { log::LevelFilter::Debug } else { log::LevelFilter::Warn });
    let mut recorder = Recorder::start(*request, client, user)?;
    writer.send(FromCollector::Ready);

    let mut snapshots = interval_at(Instant::now() + SNAPSHOT_EVERY, SNAPSHOT_EVERY);
    snapshots.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            () = recorder.holds.waiting() => recorder.catch_up().map(drop)?,
            () = recorder.sideband.readable() => recorder.catch_up().map(drop)?,
            _ = snapshots.tick() => if !writer.is_busy() {
                let draft = recorder.harvest()?;
                writer.finish(draft, recorder.recording.places.take_fresh(), false);
            },
            _ = inbox.recv() => return recorder.finish(writer),
        }
    }
}

struct Recorder {
    // Probes go before the programs that they run.
    collectors: Vec<Box<dyn Collector>>,
    holds: Holds,
    sideband: Sideband,
    logger: Option<Logger>,
    recording: Recording,
    run: Run,
    start_ns: u64,
}

impl Recorder {
    fn start(request: Request, client: Pid, user: Option<User>) -> Result<Self> {
        let Request { settings, command, foreseen } = request;
        let debug_directories = settings.debug_dir.iter().map(Into::into).collect();
        let own = Pid(std::process::id());
        let spaces = Spaces::new(Modules::new(Access { debug_directories, user }), [own, client]);
        let mut recording = Recording::new(settings, spaces)?;
        recording.enrol(own, Role::COLLECTOR)?;
        recording.enrol(client, Role::LAUNCHER)?;
        let mut sideband = Sideband::new(SIDEBAND_BYTES)?;
        sideband.watch(Subject::Thread(client))?;

        let mut collectors: Vec<Box<dyn Collector>> = Vec::new();
        if recording.settings.collect.contains(&Family::Mpi) {
            collectors.push(Box::new(mpi::Mpi::new(&recording)?));
        }
        let mut recorder = Self {
            collectors,
            holds: Holds::new(&mut recording, client)?,
            sideband,
            logger: recording.settings.debug.then(|| recording.programs.logger()).transpose()?,
            recording,
            run: Run { host: host_name(), kernel: kernel_release(), command, ..Run::default() },
            start_ns: 0,
        };
        for path in foreseen.iter().map(Path::new).chain([Path::new(SYSTEM_LOADER)]) {
            if let Ok(module) = recorder.recording.spaces.modules.named(path) {
                recorder.mapped(None, &module)?;
            }
        }
        recorder.run.started_s = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        recorder.start_ns = now_ns();
        Ok(recorder)
    }

    /// Deals with all that the target has done, and releases the threads that wait for that.
    /// Returns the time up to which it did.
    fn catch_up(&mut self) -> Result<u64> {
        let time_ns = now_ns();
        self.sideband.drain().into_iter().for_each(|record| self.recording.spaces.apply(record));
        for news in self.recording.spaces.take_news() {
            match news {
                News::Born(pid) => self.holds.born(pid),
                News::Died(pid) => self.holds.died(pid),
                // The job is running, and the rest of its profile is still worth having.
                News::Mapped(pid, module) => {
                    if let Err(error) = self.mapped(Some(pid), &module) {
                        log::warn!("{error:#}");
                        self.recording.note(format!("{error:#}"));
                    }
                }
            }
        }
        self.recording.set(State::CaughtUp, time_ns)?;
        self.logger.iter_mut().for_each(Logger::flush);
        Ok(time_ns)
    }

    fn mapped(&mut self, pid: Option<Pid>, module: &Arc<Module>) -> Result<()> {
        if !self.collectors.is_empty() {
            self.holds.mapped(&self.recording, module)?;
        }
        self.collectors
            .iter_mut()
            .try_for_each(|each| each.mapped(&mut self.recording, pid, module))
    }

    fn harvest(&mut self) -> Result<Profile> {
        let time_ns = self.catch_up()?;
        let recording = &mut self.recording;
        let mut profile = Profile::default();
        self.collectors.iter_mut().try_for_each(|each| each.harvest(recording, &mut profile))?;
        recording.spaces.forget_before(time_ns);
        let duration_ns = time_ns - self.start_ns;
        profile.runs.add(Run { duration_ns, partial: true, ..self.run.clone() });
        profile.processes = recording.spaces.processes.clone();
        profile.losses = recording.losses();
        profile.notes = recording.notes.clone();
        Ok(profile)
    }

    fn finish(mut self, writer: &Writer) -> Result<()> {
        self.recording.set(State::Stopped, 1)?;
        let mut profile = self.harvest()?;
        self.recording.set(State::CaughtUp, u64::MAX)?;
        let holds = std::mem::take(&mut self.holds.links);
        let holds = std::thread::Builder::new().spawn(|| uprobes::detach(holds))?;
        let mut links = Vec::new();
        let run = &mut profile.runs[Id::new(0)];
        run.partial = false;
        for collector in &mut self.collectors {
            match collector.finish(&mut self.recording, &mut links) {
                Ok(overhead) => run.overhead.extend(overhead),
                Err(error) => profile.notes.push(format!("the overhead is not known: {error:#}")),
            }
        }
        writer.finish(profile, self.recording.places.take_fresh(), true);
        uprobes::detach(links);
        let _ = holds.join();
        Ok(())
    }
}
