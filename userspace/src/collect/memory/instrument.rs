//! Has accesses and page faults sampled, and probes the C library where memory is mapped and, on
//! request, allocated.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use hashbrown::HashSet;
use sonde_common::sample::{
    Allocator, Mmap, Mremap, Munmap, Payload, RecordKind, STACK_PIECE, near_pieces,
};
use sonde_common::task::Pid;

use super::hardware;
use crate::arch::placement::{Needs, after_only_call, after_system_calls, place};
use crate::arch::stubs::{self, Stub};
use crate::collect::control::calibration::{Stubs, cost_ns};
use crate::collect::control::{Instrumenter, LiveTarget, ModuleOrigin, Samplers};
use crate::collect::options::MemorySource;
use crate::collect::settings::Sampling;
use crate::kernel::perf::sampler::{self, Sampler};
use crate::kernel::perf::{Attributes, Subject};
use crate::kernel::pmu;
use crate::kernel::uprobes::{Detaching, Link, Point};
use crate::profile::OverheadSource;
use crate::profile::memory::AccessSource;
use crate::symbols::elf::Elf;
use crate::symbols::table::Symbols;
use crate::target::modules::{Module, ModuleId};

const MAPPERS: [(&str, RecordKind); 3] =
    [("mmap", Mmap::KIND), ("mremap", Mremap::KIND), ("munmap", Munmap::KIND)];

/// UCX hooks the C library's functions, and some versions then come here. These call libc's `syscall`, which
/// returns with the registers as the kernel left them.
const UCX_MAPPERS: [(&str, RecordKind); 2] =
    [("ucm_orig_mmap_syscall", Mmap::KIND), ("ucm_orig_munmap_syscall", Munmap::KIND)];

const ALLOCATORS: [(&str, Allocator); 8] = [
    ("malloc", Allocator::MALLOC),
    ("valloc", Allocator::MALLOC),
    ("calloc", Allocator::CALLOC),
    ("realloc", Allocator::REALLOC),
    ("memalign", Allocator::MEMALIGN),
    ("aligned_alloc", Allocator::MEMALIGN),
    ("posix_memalign", Allocator::POSIX_MEMALIGN),
    ("free", Allocator::FREE),
];

/// Adds the events that sample memory, and says where the samples of accesses will come from.
pub fn add_samplers(
    wanted: MemorySource,
    samplers: &mut Samplers,
    live: &LiveTarget,
) -> Result<AccessSource> {
    let in_hardware = || hardware_groups(samplers.sampling.frequency, live);
    let groups = match wanted {
        MemorySource::Timer => Vec::new(),
        MemorySource::Hardware => in_hardware().context("cannot use --memory-source hardware")?,
        MemorySource::Auto => in_hardware().unwrap_or_default(),
    };
    samplers.add(vec![sampler::faults()], "fault_sample")?;
    samplers.add_clock()?;
    if groups.is_empty() {
        return Ok(AccessSource::Timer);
    }
    groups.into_iter().try_for_each(|group| samplers.add(group, "access_sample"))?;
    Ok(AccessSource::Hardware)
}

/// A virtual machine may list these events and still refuse them, so they are tried.
fn hardware_groups(frequency: u32, live: &LiveTarget) -> Result<Vec<Vec<Attributes>>> {
    let groups = hardware::groups(Path::new(pmu::DEVICES), frequency)?;
    let program = live.ebpf.programs.perf_program("access_sample")?;
    let subject = if live.is_system_wide() { Subject::Everyone } else { Subject::Thread(Pid(0)) };
    for group in &groups {
        Sampler::open(group, subject, program.as_fd()).context("the kernel refuses the events")?;
    }
    Ok(groups)
}

#[derive(Default)]
pub struct MemoryProbes {
    tracks_allocations: bool,
    /// A record copies up to this much of a stack.
    near_bytes: u64,
    seen: HashSet<ModuleId>,
    mappers: Vec<Link>,
    allocators: Vec<Link>,
    /// The probes of the allocators are taken out once a Go program has started.
    given_up: Option<Detaching>,
}

impl MemoryProbes {
    pub fn new(tracks_allocations: bool, sampling: Sampling) -> Self {
        let near_bytes = (near_pieces(sampling.stack_pieces) * STACK_PIECE).into();
        Self { tracks_allocations, near_bytes, ..Self::default() }
    }
}

impl Instrumenter for MemoryProbes {
    fn mapped(
        &mut self,
        live: &mut LiveTarget,
        module: &Arc<Module>,
        _: ModuleOrigin,
    ) -> Result<()> {
        let Some(elf) = module.elf().filter(|_| self.seen.insert(module.id)) else { return Ok(()) };
        let tracks_all = self.tracks_allocations;
        if tracks_all && elf.section_range(".gopclntab").is_some() {
            let allocators = std::mem::take(&mut self.allocators);
            self.given_up.get_or_insert_with(|| Detaching::start(allocators));
            live.diagnostics.note("--track-allocations is off from the start of a Go program, which its return probes could crash".into());
        }
        // Few binaries call these two, and one that defines the others defines them too.
        if !(elf.mentions("mremap\0") || tracks_all && elf.mentions("posix_memalign\0")) {
            return Ok(());
        }
        let symbols = Symbols::read([elf]);
        let function = |name: &str| {
            symbols.find(name).map(|found| (elf.read(found.address, found.size), found.address))
        };
        let mut points = Vec::new();
        for (name, RecordKind(kind)) in MAPPERS {
            let addresses = function(name).map(|(code, start)| after_system_calls(&code, start));
            points.extend(
                addresses
                    .into_iter()
                    .flatten()
                    .filter_map(|address| point(elf, address, kind.into())),
            );
        }
        for (name, RecordKind(kind)) in UCX_MAPPERS {
            let address = function(name).and_then(|(code, start)| after_only_call(&code, start));
            points.extend(address.and_then(|address| point(elf, address, kind.into())));
        }
        self.mappers.push(live.attach("mapping_changed", elf, &points)?);
        if !tracks_all || self.given_up.is_some() {
            return Ok(());
        }
        let (mut entries, mut offsets) = (Vec::new(), HashSet::new());
        for (name, Allocator(cookie)) in ALLOCATORS {
            let needs = Needs { arguments: 3, frame_bytes: 0, counts_repeats: false };
            let found = function(name)
                .and_then(|(code, start)| point(elf, place(&code, start, needs).address, cookie));
            entries.extend(found.filter(|point| offsets.insert(point.file_offset)));
        }
        let returns: Vec<_> =
            entries.iter().copied().filter(|point| point.cookie != Allocator::FREE.0).collect();
        self.allocators.push(live.attach("allocator_return", elf, &returns)?);
        self.allocators.push(live.attach("allocator_enter", elf, &entries)?);
        Ok(())
    }

    fn measure(&mut self, live: &LiveTarget, source: &OverheadSource) -> Option<Result<u64>> {
        // Each measurement adds a probe to the same stub. Only the second copies a stack.
        let mut add_probe = |RecordKind(kind)| {
            let (before_ns, probe) =
                (cost_ns(stubs::emulated_event), [(stubs::emulated_event as Stub, kind.into())]);
            self.mappers.push(Stubs::probe(&live.ebpf.uprobes, "mapping_changed", &probe)?);
            Ok(cost_ns(stubs::emulated_event).saturating_sub(before_ns))
        };
        match source {
            OverheadSource::MemoryEvents => Some(add_probe(Munmap::KIND)),
            OverheadSource::StackCopies => {
                Some(add_probe(Mmap::KIND).map(|time_ns| (time_ns << 10) / self.near_bytes.max(1)))
            }
            _ => None,
        }
    }

    fn take_links(&mut self) -> Vec<Link> {
        self.given_up = None;
        self.mappers.drain(..).chain(self.allocators.drain(..)).collect()
    }
}

fn point(elf: &Elf, address: u64, cookie: u64) -> Option<Point> {
    Some(Point { file_offset: elf.code_offset_of(address)?, cookie })
}
