//! Finds which data the target accesses, from which CPUs, and on which NUMA nodes that data is.

mod allocation;
mod blocks;
mod collector;
pub mod hardware;
mod instrument;
mod mappings;
mod objects;
mod pages;
mod sharing;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::Result;

use self::collector::MemoryCollector;
use self::instrument::{MemoryProbes, add_samplers};
use super::aggregate::Collector;
use super::control::{Instrumenter, LiveTarget, Samplers};
use super::settings::MemorySettings;
use crate::kernel::numa::{self, Topology};

pub(super) fn start(
    settings: MemorySettings,
    samplers: &mut Samplers,
    live: &LiveTarget,
) -> Result<(Box<dyn Instrumenter>, Box<dyn Collector>)> {
    let source = add_samplers(settings.source, samplers, live)?;
    let collector = MemoryCollector::new(source, Topology::read(Path::new(numa::SYSTEM))?);
    Ok((
        Box::new(MemoryProbes::new(settings.tracks_allocations, samplers.sampling)),
        Box::new(collector),
    ))
}
