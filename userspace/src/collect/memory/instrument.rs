//! Has accesses and page faults sampled.

use std::path::Path;

use anyhow::{Context, Result};
use sonde_common::config::State;
use sonde_common::sample::{STACK_PIECE, near_pieces};
use sonde_common::task::Pid;

use super::hardware;
use crate::collect::control::calibration::time_ns;
use crate::collect::control::{Instrumenter, LiveTarget, Samplers};
use crate::collect::options::MemorySource;
use crate::collect::settings::Sampling;
use crate::collect::sources::rings::Purpose;
use crate::kernel::memory::{map_and_unmap, unmap_nothing};
use crate::kernel::perf::sampler;
use crate::kernel::perf::{Attributes, Subject};
use crate::kernel::pmu;
use crate::profile::OverheadSource;
use crate::profile::memory::AccessSource;

/// Adds the events that sample memory, and says where the samples of accesses will come from.
pub fn add_samplers(
    wanted: MemorySource,
    samplers: &mut Samplers,
    live: &LiveTarget,
) -> Result<AccessSource> {
    let in_hardware = || hardware_groups(samplers, live);
    let groups = match wanted {
        MemorySource::Timer => Vec::new(),
        MemorySource::Hardware => in_hardware().context("cannot use --memory-source hardware")?,
        MemorySource::Auto => in_hardware().unwrap_or_default(),
    };
    samplers.add(vec![sampler::faults()], Purpose::Touches);
    samplers.add_clock()?;
    if groups.is_empty() {
        return Ok(AccessSource::Timer);
    }
    groups.into_iter().for_each(|group| samplers.add(group, Purpose::Accesses));
    Ok(AccessSource::Hardware)
}

/// A virtual machine may list these events and still refuse them, so they are tried.
fn hardware_groups(samplers: &Samplers, live: &LiveTarget) -> Result<Vec<Vec<Attributes>>> {
    let groups = hardware::groups(Path::new(pmu::DEVICES), samplers.sampling.frequency)?;
    let subject = if live.is_system_wide() { Subject::Everyone } else { Subject::Thread(Pid(0)) };
    for group in &groups {
        samplers
            .check(group, Purpose::Accesses, subject)
            .context("the kernel refuses the events")?;
    }
    Ok(groups)
}

/// Measures what the kernel's reports of mappings cost.
pub struct MappingCosts {
    /// A record copies up to this much of a stack.
    near_bytes: u64,
}

impl MappingCosts {
    pub fn new(sampling: Sampling) -> Self {
        Self { near_bytes: (near_pieces(sampling.stack_pieces) * STACK_PIECE).into() }
    }
}

impl Instrumenter for MappingCosts {
    fn measure(&mut self, live: &LiveTarget, source: &OverheadSource) -> Option<Result<u64>> {
        let ebpf = live.ebpf().ok()?;
        let added_ns = |work: fn()| {
            let [plain_ns, reported_ns] =
                [0, 1].map(|is_on| ebpf.set(State::Calibrating, is_on).map(|()| time_ns(work)));
            anyhow::Ok(reported_ns?.saturating_sub(plain_ns?))
        };
        // Only the record of a mapping has a stack.
        let copying_ns =
            || Ok(added_ns(map_and_unmap)?.saturating_sub(2 * added_ns(unmap_nothing)?));
        match source {
            OverheadSource::MemoryEvents => Some(added_ns(unmap_nothing)),
            OverheadSource::StackCopies => {
                Some(copying_ns().map(|time_ns| (time_ns << 10) / self.near_bytes.max(1)))
            }
            _ => None,
        }
    }
}
