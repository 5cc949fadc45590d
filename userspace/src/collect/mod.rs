//! The privileged half of `sonde record`: attaches the probes, drains the maps, fills the profile.

pub mod calls;
pub mod counters;
mod folding;
mod holds;
mod members;
pub mod memory;
pub mod mpi;
mod overhead;
pub mod places;
pub mod recorder;
mod recording;
mod records;
mod samples;
pub mod settings;
mod unwind;
mod watchdog;

use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use anyhow::Result;
use sonde_common::task::Pid;

use self::folding::Folding;
use self::recording::Recording;
use crate::kernel::perf::Subject;
use crate::kernel::uprobes::Link;
use crate::profile::{Overhead, Profile};
use crate::target::modules::Module;
use crate::target::spaces::News;

pub use self::recording::load_programs;

pub const POLL_EVERY: Duration = Duration::from_millis(100);

/// One kind of measurement.
trait Collector {
    /// Opens its perf events on a part of the target.
    fn watch(&mut self, _: Subject) -> Result<()> {
        Ok(())
    }

    /// Whether it must be polled ahead of time. If not, it wakes the context when it must.
    fn is_urgent(&self, _: &mut Context) -> bool {
        false
    }

    /// Called every [`POLL_EVERY`].
    fn poll(&mut self, _: &mut Recording) -> Result<()> {
        Ok(())
    }

    /// `module` was mapped by `pid`, or is expected to be. A process may be waiting for this.
    fn mapped(&mut self, _: &mut Recording, _: Option<Pid>, _: &Arc<Module>) -> Result<()> {
        Ok(())
    }

    /// A process has forked, replaced code, called exec or ended.
    fn notice(&mut self, _: &mut Recording, _: &News) {}

    /// All news has been passed on, and the threads that wait for that are about to be released.
    fn catch_up(&mut self, _: &mut Recording) {}

    /// The recording has ended, and the last harvest is next.
    fn stop(&mut self) {}

    /// Puts in `profile` all that was measured so far. Processes that had died when this began
    /// are forgotten afterwards.
    fn harvest(&mut self, recording: &mut Recording, profile: &mut Profile) -> Result<()>;

    /// Just after a harvest: processes and threads have new ids, and some share one.
    fn fold(&mut self, _: &Folding) {}

    /// After the last harvest: what the probes cost. Those that are still in go to `links`.
    fn finish(&mut self, recording: &mut Recording, links: &mut Vec<Link>)
    -> Result<Vec<Overhead>>;
}
