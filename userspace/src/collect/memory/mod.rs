//! Finds which data the target accesses, from which CPUs, and on which NUMA nodes that data is.

mod allocation;
mod blocks;
mod collector;
pub mod hardware;
mod instrument;
mod mappings;
mod objects;
mod pages;
mod resident;
mod sharing;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::Result;

use self::collector::MemoryCollector;
use self::instrument::{MemoryProbes, add_samplers};
use self::resident::ResidentCollector;
use super::aggregate::Collector;
use super::control::{Instrumenter, LiveTarget, Samplers};
use super::settings::MemorySettings;
use crate::kernel::numa::{self, Topology};

type Collectors = [Box<dyn Collector>; 2];

pub(super) fn start(
    settings: MemorySettings,
    samplers: &mut Samplers,
    live: &LiveTarget,
) -> Result<(Box<dyn Instrumenter>, Collectors)> {
    let source = add_samplers(settings.source, samplers, live)?;
    let collector =
        MemoryCollector::new(source, Topology::read(Path::new(numa::SYSTEM))?, &live.diagnostics);
    Ok((
        Box::new(MemoryProbes::new(settings.tracks_allocations, samplers.sampling)),
        [Box::new(collector), Box::new(ResidentCollector::default())],
    ))
}
