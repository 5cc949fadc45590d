//! The privileged half of `sonde record`: attaches the probes, drains the maps, fills the profile.

mod holds;
pub mod mpi;
mod overhead;
mod places;
pub mod protocol;
pub mod recorder;
mod recording;
mod writer;

use std::sync::Arc;

use anyhow::Result;
use sonde_common::task::Pid;

use self::recording::Recording;
use crate::kernel::uprobes::Link;
use crate::profile::{Overhead, Profile};
use crate::target::modules::Module;

pub use self::recording::load_programs;

/// One kind of measurement.
trait Collector {
    /// `module` was mapped by `pid`, or is expected to be. A process may be waiting for this.
    fn mapped(&mut self, _: &mut Recording, _: Option<Pid>, _: &Arc<Module>) -> Result<()> {
        Ok(())
    }

    /// Puts in `profile` all that was measured so far. Processes that had died when this began
    /// are forgotten afterwards.
    fn harvest(&mut self, recording: &mut Recording, profile: &mut Profile) -> Result<()>;

    /// After the last harvest: what the probes cost. Those that are still in go to `links`.
    fn finish(&mut self, recording: &mut Recording, links: &mut Vec<Link>)
    -> Result<Vec<Overhead>>;
}
