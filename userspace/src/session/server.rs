//! The collector's side of its talk with `sonde record`, and the timers that drive a recording.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::protocol::{self, Client, FromCollector, Inbox, ToCollector};
use super::writer::Writer;
use crate::collect::POLL_EVERY;
use crate::collect::recorder::Recorder;
use crate::kernel::signals::ENDING;
use crate::kernel::system::run_first;

/// With the time to write one, a killed run loses at most 5 s.
const SNAPSHOT_EVERY: Duration = Duration::from_secs(4);

/// For a job that is killed early, and sonde with it.
const EARLY_SNAPSHOT: Duration = Duration::from_secs(1);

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
    while !recorder.target_has_ended() {
        tokio::select! {
            cause = recorder.woken() => recorder.attend_to(cause)?,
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
